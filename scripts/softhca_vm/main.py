# SPDX-License-Identifier: MIT
"""The steps of a run, and its verdict."""

from __future__ import annotations

import os
import re
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from . import host, initramfs, kernels, products, qemu
from .guest import Guest
from .host import Failure
from .options import Options, parse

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


def lines_of(path: Path) -> list[str]:
    return path.read_text(errors="replace").splitlines()


def first_fault(lines: list[str]) -> int | None:
    return next((number for number, line in enumerate(lines) if FAULT_REPORT.search(line)), None)


def show_log(log: Path, work: Path) -> None:
    lines = lines_of(log)
    first = first_fault(lines)
    lines = lines[-100:] if first is None else lines[max(first - 20, 0) : first + 200]
    noise = re.compile("terminating on signal|warning:")
    lines += [line for line in lines_of(work / "qemu.log") if not noise.search(line)]
    print(*lines, sep="\n", file=sys.stderr)


def prepare(options: Options, work: Path, log: Path) -> list[str]:
    """Builds what is stale and the initramfs, and gives QEMU's command line."""
    if host.IN_CHECKOUT:
        purpose = "demo" if options.arch == host.ARCH else options.arch
        host.output(host.SCRIPTS / "install-packages", purpose, failure="packages are missing")
    kernel = kernels.find(options.kernel, options.arch)
    root = work / "initramfs"
    with products.provide(options, kernel) as built:
        initramfs.add_products(root, built, kernel)
    tools = products.foreign_tools(options.arch)
    foreign_root = tools / "root" if tools else None
    initramfs.add_job(root, options, built)
    initramfs.add_modules(root, kernel)
    initramfs.add_programs(root, foreign_root)
    initramfs.pack(root, work / "initrd")
    return qemu.command(options, kernel, foreign_root, work, log)


def watch(guest: Guest, timeout: int) -> tuple[int, str]:
    """Gives the exit status, and the problem unless the status is the command's own."""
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
        return (FAILED, KERNEL_FAULT) if taint & BAD_TAINTS else (status, "")
    if report == "hangup":
        return 128 + signal.SIGPIPE, ""
    if report == "timeout":
        guest.log_state()
        return TIMED_OUT, overdue
    return FAILED, details if report == "error" else "the guest stopped early"


def boot_and_watch(options: Options, command: list[str], work: Path, log: Path) -> tuple[int, str]:
    """QEMU's emulation now and then crashes a kernel that is patching its own code, as it does most
    while it boots. Nothing of softhca has run by then, so trying again hides no fault of ours.
    """
    for tries_left in reversed(range(BOOT_TRIES)):
        guest = Guest(command, work, options.terminal)
        try:
            report, details = guest.next_report(BOOT_SECONDS)
            if report == "booted":
                if not options.terminal:
                    guest.connect_streams()
                outcome = watch(guest, options.timeout)
        finally:
            guest.stop()
        if report == "booted":
            guest.drain()
            return outcome
        if report == "error":
            return FAILED, details
        # An empty log means that QEMU itself refused.
        if report == "timeout" or not tries_left or not log.stat().st_size:
            break
        kept = host.CACHE / "failed-boot.log"
        with suppress(OSError):
            shutil.copyfile(log, kept)
        host.say(f"the guest crashed while booting (see {kept}); trying again")
    return FAILED, "the guest did not boot"


def run(options: Options, work: Path) -> int:
    log = Path(os.environ.get("SOFTHCA_VM_LOG") or work / "console")
    try:
        log.write_bytes(b"")
    except OSError as error:
        raise Failure(f"cannot write the kernel log to {log}: {error.strerror}") from error

    status, problem = boot_and_watch(options, prepare(options, work, log), work, log)
    if not problem and first_fault(lines_of(log)) is not None:
        status, problem = FAILED, KERNEL_FAULT
    if problem:
        show_log(log, work)
        host.say(problem)
    return status


def main() -> int:
    # Otherwise the next file to be opened would be taken for the input.
    if not sys.stdin:
        os.open(os.devnull, os.O_RDONLY)
    for ending in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        options = parse(sys.argv[1:])
        with tempfile.TemporaryDirectory(prefix="softhca-vm.") as work:
            return run(options, Path(work))
    except (Failure, OSError) as error:
        host.say(str(error))
        return FAILED
