# SPDX-License-Identifier: MIT
"""Several guests. The command runs on the first, and the others wait until it has ended.

Every guest is told each one's state: "off", "booting", or "up" and the number of its boot.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count

from .guest import Guest
from .host import in_background
from .network import Network, name_of
from .verdict import FAILED, TIMED_OUT, Plan, Verdict, boot_and_watch, empty_log


class Cluster:
    def __init__(self, plans: list[Plan]) -> None:
        self.plans = plans
        self.network = Network(len(plans))
        # Guards what follows, and is notified when a state changes or the run ends.
        self.changed = threading.Condition()
        self.states = ["booting"] * len(plans)
        self.guests: dict[int, Guest] = {}
        self.failures: list[Verdict] = []
        self.ending = False

    def run(self) -> list[Verdict]:
        """Gives the verdicts that have a problem, the cause first; or else the command's."""
        others = [in_background(self.keep, number) for number in range(1, len(self.plans))]
        verdict = Verdict(FAILED)
        try:
            verdict = self.boot(0, 1)
        finally:
            self.end(verdict)
            for thread in others:
                thread.join()
        if verdict.problem:
            return [verdict, *self.failures]
        return self.failures or [verdict]

    def boot(self, number: int, boot: int) -> Verdict:
        plan = self.plans[number]
        if boot > 1:
            plan = replace(plan, log=empty_log(f"{plan.log}.{boot}"))
        try:
            return boot_and_watch(plan, partial(self.start, number, boot))
        finally:
            self.network.absent[number].set()

    def start(self, number: int, boot: int, plan: Plan) -> Guest:
        with self.changed:
            guest = self.guests[number] = Guest(
                plan.command() + self.network.adapter(number),
                plan.work,
                plan.options.terminal,
                inherited=[self.network.plugs[number].fileno()],
                overhear=partial(self.overhear, number, boot),
            )
            if self.ending or self.failures:
                guest.cut_power()
            return guest

    def keep(self, number: int) -> None:
        """Boots one of the other guests, and again whenever it is switched on."""
        for boot in self.boots(number):
            try:
                verdict = self.boot(number, boot)
            except OSError as error:
                verdict = Verdict(FAILED, f"{name_of(number)}: {error}")
            with self.changed:
                if verdict.problem:
                    self.failures.append(verdict)
                    if 0 in self.guests:
                        self.guests[0].cut_power()
                    return
                self.announce(number, "off")

    def boots(self, number: int) -> Iterator[int]:
        for boot in count(1):
            with self.changed:
                self.changed.wait_for(lambda: self.ending or self.states[number] != "off")
                if self.ending:
                    return
            yield boot

    def overhear(self, number: int, boot: int, report: str) -> bool:
        """Whether the report was for the cluster alone."""
        with self.changed:
            if report == "booted":
                self.network.absent[number].clear()
                for other in range(len(self.plans)):
                    self.tell(self.guests[number], other)
            if report == ("started" if number else "booted"):
                self.announce(number, f"up {boot}")
            for other in range(1, len(self.plans)):
                if report == f"power on {name_of(other)}" and self.states[other] == "off":
                    self.announce(other, "booting")
                if report == f"power off {name_of(other)}" and self.states[other].startswith("up"):
                    self.guests[other].cut_power()
        return report.startswith("power ")

    def tell(self, guest: Guest, number: int) -> None:
        guest.send(f"state {name_of(number)} {self.states[number]}")

    def announce(self, number: int, state: str) -> None:
        self.states[number] = state
        # The first guest acts on the news, so it is the last to hear.
        for listener in sorted(self.guests, reverse=True):
            self.tell(self.guests[listener], number)
        self.changed.notify_all()

    def end(self, verdict: Verdict) -> None:
        """A guest that is up makes its final checks, or after a timeout shows its state."""
        with self.changed:
            self.ending = True
            self.changed.notify_all()
            for number, guest in self.guests.items():
                if verdict.problem and verdict.status == TIMED_OUT:
                    guest.reports.put("dump")
                elif verdict.complete and self.states[number].startswith("up"):
                    guest.end_input()
                else:
                    guest.cut_power()
