# SPDX-License-Identifier: MIT
"""Shares the test programs out among machines, and builds the later ones meanwhile."""

import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, as_completed

from softhca_vm.products import PROGRAM_DIRECTORIES, Checkout

from .machine import Machine, NoMachine, label_of
from .programs import Program, build_product, build_program
from .tally import Tally, count_ktap

HOST = ""
# A whole suite may take as long as this many cases that reach their limit.
CASES_AT_LIMIT = 5
# For fewer programs than this, it does not pay to boot another guest.
WORTH_A_BOOT = 4
RESET = ["bash", "-c", ". tests/guest/lib.sh; reset_softhca && ok"]


class Backlog:
    """The programs that are still to run, for the host and for each kernel."""

    def __init__(self, programs: list[Program], kernels: list[str], checkout: Checkout) -> None:
        self.checkout = checkout
        self.waiting = {
            kernel: [program for program in programs if program.in_guest == (kernel != HOST)]
            for kernel in [HOST, *kernels]
        }
        self.unbuilt = {program for program in programs if program.needs_building()}
        self.equipped: set[str] = set()
        self.machines: Counter[str] = Counter()
        self.changed = threading.Condition()

    def build(self, tally: Tally) -> None:
        """Modules come before suites, since most scripts need nothing more to keep a guest busy."""
        for kernels in [HOST], [kernel for kernel in self.waiting if kernel != HOST]:
            programs = list(self.waiting[kernels[0]])
            for kernel in kernels if programs else []:
                self.equip(kernel, tally)
            for program in programs:
                if program in self.unbuilt:
                    self.supply(program, tally)

    def equip(self, kernel: str, tally: Tally) -> None:
        works = build_product(kernel, self.checkout)
        with self.changed:
            self.equipped.add(kernel)
            if not works:
                tally.add(f"{label_of(kernel, self.checkout)} softhca", "does not build")
                self.waiting[kernel].clear()
            self.changed.notify_all()

    def supply(self, program: Program, tally: Tally) -> None:
        works = build_program(program, self.checkout)
        with self.changed:
            self.unbuilt.remove(program)
            if not works:
                tally.add(program.name, "does not build")
                for queue in self.waiting.values():
                    queue[:] = [other for other in queue if other != program]
            self.changed.notify_all()

    def ready(self, kernel: str) -> list[Program]:
        queue = self.waiting[kernel] if kernel in self.equipped else []
        return [program for program in queue if program not in self.unbuilt]

    def lacks_machine(self, kernel: str) -> bool:
        """The host's tests share its files, and so run in turn."""
        if not self.machines[kernel]:
            return bool(self.waiting[kernel])
        return kernel != HOST and len(self.ready(kernel)) >= WORTH_A_BOOT * self.machines[kernel]

    def claim_kernel(self) -> str | None:
        """Chooses the host first, and then the kernel that has most to do."""
        with self.changed:
            wanted = [kernel for kernel in self.waiting if self.lacks_machine(kernel)]
            if not wanted:
                return None
            kernel = min(wanted, key=lambda k: (self.machines[k], k != HOST, -len(self.ready(k))))
            self.machines[kernel] += 1
            return kernel

    def has_better_use(self, kernel: str) -> bool:
        """Whether a guest should make way for another kernel's, rather than wait for the build."""
        return kernel != HOST and any(
            not self.machines[other] and len(self.ready(other)) >= WORTH_A_BOOT
            for other in self.waiting
        )

    def take(self, kernel: str) -> Program | None:
        """Gives the next program. With None, the claim on the kernel ends."""
        with self.changed:
            while not (ready := self.ready(kernel)):
                if not self.waiting[kernel] or self.has_better_use(kernel):
                    self.machines[kernel] -= 1
                    return None
                self.changed.wait()
            self.waiting[kernel].remove(ready[0])
            return ready[0]


def command_for(program: Program, seconds: int, machine: Machine) -> tuple[list[str], int]:
    """Returns a command that prints KTAP, and its time limit."""
    if program.is_script:
        return [program.path], int(program.setting("timeout") or seconds)

    command = [str(machine.checkout.directory / program.path)]
    command += ["--ktap", str(seconds * machine.slowdown)]
    # GCC 12's sanitizers fail under the wider address randomisation of recent kernels.
    if program.path.endswith("san") and not subprocess.call(["setarch", "-R", "true"]):
        command = ["setarch", "-R", *command]
    return command + ([program.cases] if program.cases else []), seconds * CASES_AT_LIMIT


def run_one(machine: Machine, program: Program, seconds: int) -> None:
    if not machine.agent:
        machine.start()
    start = time.monotonic()
    outcome = machine.run(*command_for(program, seconds, machine))
    prefix = f"{machine.label} {program.name}"
    took = time.monotonic() - start
    with machine.tally.lock:
        passed = count_ktap(prefix, outcome, machine.tally, took)
    if not passed:
        machine.stop(judge=not outcome.mishap)
    elif machine.kernel and machine.run(RESET, 60).problem():
        machine.stop()


def work(backlog: Backlog, tally: Tally, seconds: int) -> None:
    while (kernel := backlog.claim_kernel()) is not None:
        machine = Machine(kernel, backlog.checkout, tally)
        boots = True
        while program := backlog.take(kernel):
            try:
                if boots:
                    run_one(machine, program, seconds)
            except NoMachine:
                boots = False
            if not boots:
                tally.add(f"{machine.label} {program.name}", "the guest did not start")
        machine.stop()


def in_background(action: Callable[[], None]) -> Future[None]:
    """Not a ThreadPoolExecutor, which would finish the backlog after Ctrl-C."""
    outcome: Future[None] = Future()

    def run() -> None:
        try:
            action()
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


def run_all(backlog: Backlog, tally: Tally, seconds: int, guests: int) -> None:
    # These are on a guest's PATH, and it would remember that they were missing.
    for folder in PROGRAM_DIRECTORIES:
        (backlog.checkout.directory / folder).mkdir(parents=True, exist_ok=True)
    tasks = [in_background(lambda: backlog.build(tally))]
    tasks += [in_background(lambda: work(backlog, tally, seconds)) for _ in range(guests)]
    for task in as_completed(tasks):
        task.result()
