# SPDX-License-Identifier: MIT
"""Follows one guest from its boot to its end, and judges it."""

from __future__ import annotations

import re
import shutil
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from . import host, qemu
from .guest import Guest
from .host import Failure
from .kernels import Kernel
from .network import name_of
from .options import Options

TIMED_OUT = 124
FAILED = 125
BOOT_SECONDS = 300
BOOT_TRIES = 3
KERNEL_FAULT = "the kernel reported a fault"
FAULT_REPORT = re.compile(
    "WARNING:|BUG:|BUG at|Oops|UBSAN:|Call [Tt]race:|Kernel panic|INFO: (task|rcu|trying|possible)"
    "|rcu: INFO:|kmemleak: [0-9]+ new|^unreferenced object|unregister_netdevice: waiting"
)
# Bad page, oops, warning and soft lockup.
BAD_TAINTS = 1 << 5 | 1 << 7 | 1 << 9 | 1 << 14


@dataclass(frozen=True)
class Plan:
    """A guest that is ready to boot. `work` holds its initramfs."""

    options: Options
    kernel: Kernel
    foreign_root: Path | None
    work: Path
    log: Path

    def command(self) -> list[str]:
        return qemu.command(self.options, self.kernel, self.foreign_root, self.work, self.log)


@dataclass(frozen=True)
class Verdict:
    status: int
    # Empty if the status is the command's own, or if the guest was switched off.
    problem: str = ""
    # The part of the logs that bears on the problem.
    evidence: list[str] = field(default_factory=list)
    # Whether the command ended, and the guest made its final checks.
    complete: bool = False


def empty_log(name: str | Path) -> Path:
    try:
        Path(name).write_bytes(b"")
    except OSError as error:
        raise Failure(f"cannot write the kernel log to {name}: {error.strerror}") from error
    return Path(name)


def lines_of(path: Path) -> list[str]:
    return path.read_text(errors="replace").splitlines()


def first_fault(lines: list[str]) -> int | None:
    return next((number for number, line in enumerate(lines) if FAULT_REPORT.search(line)), None)


def evidence(plan: Plan) -> list[str]:
    lines = lines_of(plan.log)
    first = first_fault(lines)
    lines = lines[-100:] if first is None else lines[max(first - 20, 0) : first + 200]
    noise = re.compile("terminating on signal|warning:")
    return lines + [line for line in lines_of(plan.work / "qemu.log") if not noise.search(line)]


def watch(guest: Guest, timeout: int) -> Verdict:
    overdue = f"softhca did not load in {BOOT_SECONDS} s"
    report, details = guest.next_report(BOOT_SECONDS)
    if report == "started":
        overdue = f"timed out after {timeout} s"
        report, details = guest.next_report(timeout)
    if report == "exited":
        overdue = "the guest hung after the command had ended"
        report, details = guest.next_report(BOOT_SECONDS)

    if report == "done":
        status, taint = map(int, details.split())
        if taint & BAD_TAINTS:
            return Verdict(FAILED, KERNEL_FAULT, complete=True)
        return Verdict(status, complete=True)
    if report == "hangup":
        return Verdict(128 + signal.SIGPIPE)
    if report == "off":
        return Verdict(0)
    if report in ("timeout", "dump"):
        guest.log_state()
        return Verdict(TIMED_OUT, overdue if report == "timeout" else "its state at the timeout")
    return Verdict(FAILED, details if report == "error" else "the guest stopped early")


def boot_with_retries(plan: Plan, start: Callable[[Plan], Guest]) -> Verdict:
    """QEMU's emulation now and then crashes a kernel that is patching its own code, as it does most
    while it boots. Nothing of softhca has run by then, so trying again hides no fault of ours.
    """
    for tries_left in reversed(range(BOOT_TRIES)):
        guest = start(plan)
        try:
            report, details = guest.next_report(BOOT_SECONDS)
            if report == "booted":
                if not plan.options.terminal and not plan.options.number:
                    guest.connect_streams()
                verdict = watch(guest, plan.options.timeout)
        finally:
            guest.stop()
        if report == "booted":
            guest.drain()
            return verdict
        if report in ("off", "dump"):
            return Verdict(0)
        if report == "error":
            return Verdict(FAILED, details)
        # An empty log means that QEMU itself refused.
        if report == "timeout" or not tries_left or not plan.log.stat().st_size:
            break
        kept = host.CACHE / "failed-boot.log"
        with suppress(OSError):
            shutil.copyfile(plan.log, kept)
        host.say(f"the guest crashed while booting (see {kept}); trying again")
    return Verdict(FAILED, "the guest did not boot")


def start_alone(plan: Plan) -> Guest:
    return Guest(plan.command(), plan.work, plan.options.terminal)


def boot_and_watch(plan: Plan, start: Callable[[Plan], Guest] = start_alone) -> Verdict:
    verdict = boot_with_retries(plan, start)
    if not verdict.problem and first_fault(lines_of(plan.log)) is not None:
        verdict = replace(verdict, status=FAILED, problem=KERNEL_FAULT)
    if not verdict.problem:
        return verdict
    prefix = f"{name_of(plan.options.number)}: " if plan.options.hosts else ""
    lines = [prefix + line for line in evidence(plan)]
    return replace(verdict, problem=prefix + verdict.problem, evidence=lines)
