# SPDX-License-Identifier: MIT
"""The emulator's command line."""

from __future__ import annotations

import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from . import host
from .initramfs import share_tag
from .kernels import Kernel
from .options import Options

KVM_PROBE_SECONDS = 10


@dataclass(frozen=True)
class Board:
    program: str
    machine: str
    emulated_cpu: str
    console: str
    parameters: str = ""


BOARDS = {
    # The default machine computes its PCI routing in an ACPI loop that times out under KASAN.
    # Emulated "rep movsb" is many times slower than the kernel's other ways to copy.
    "amd64": Board(
        "qemu-system-x86_64",
        "q35,sata=off,smbus=off,i8042=off",
        "max,-erms,-fsrm,-la57",
        "ttyS0",
        "tsc=reliable no_timer_check",
    ),
    # This CPU has 16 KiB pages, and no pointer authentication, which is slow to emulate.
    "arm64": Board("qemu-system-aarch64", "virt,gic-version=max", "neoverse-n1", "ttyAMA0"),
}


def escaped(path: Path) -> str:
    return str(path).replace(",", ",,")


def bare_machine(options: Options, kernel: Kernel, log: Path) -> list[str]:
    board = BOARDS[options.arch]
    return [
        *(host.program("setpriv"), "--pdeathsig", "KILL", host.program(board.program)),
        *("-nodefaults", "-no-user-config", "-display", "none", "-no-reboot"),
        *("-machine", board.machine, "-kernel", str(kernel.image)),
        *("-chardev", f"file,id=log,path={escaped(log)}", "-serial", "chardev:log"),
    ]


def kvm_works(options: Options, kernel: Kernel, work: Path) -> bool:
    """/dev/kvm may exist and yet not run a guest, as under some hypervisors. So this boots the
    kernel with no root, which takes KVM a second, and keeps the outcome until the host restarts.
    """
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return False
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    memo = host.CACHE / "kvm"
    if not memo.exists() or not memo.read_text().startswith(boot):
        log = work / "probe"
        log.touch()
        command = bare_machine(options, kernel, log) + "-accel kvm -cpu host -m 512M".split()
        command += ["-append", f"console={BOARDS[options.arch].console} quiet panic=-1"]
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(command, input=b"", capture_output=True, timeout=KVM_PROBE_SECONDS)
        works = b"Unable to mount root" in log.read_bytes()
        if not works:
            host.say("KVM cannot boot a guest here; using emulation")
        memo.write_text(f"{boot} {'works' if works else 'fails'}\n")
    return "works" in memo.read_text()


def export(path: Path, tag: str, writable: bool = False) -> list[str]:
    settings = f"path={escaped(path)},mount_tag={tag},security_model=none,multidevs=remap"
    return ["-virtfs", f"local,{settings},readonly={'off' if writable else 'on'}"]


def port(name: str, backend: str) -> list[str]:
    device = f"virtserialport,chardev={name},name={name}"
    return ["-chardev", f"{backend},id={name}", "-device", device]


def command(
    options: Options, kernel: Kernel, foreign_root: Path | None, work: Path, log: Path
) -> list[str]:
    """All but the control port. `work` holds the initramfs, and takes the guest's output."""
    board = BOARDS[options.arch]
    parameters = f"console={board.console} loglevel=5 panic=-1 oops=panic {board.parameters}"
    parameters += " printk.devkmsg=on cryptomgr.notests"
    words = bare_machine(options, kernel, log)
    if options.arch == host.ARCH and (
        options.accel == "kvm" or not options.accel and kvm_works(options, kernel, work)
    ):
        words += ["-accel", "kvm", "-cpu", "host"]
    else:
        words += ["-accel", "tcg,thread=multi", "-cpu", board.emulated_cpu]
        # QEMU reuses its translation of a program that comes back at the same address.
        parameters += " norandmaps"
    parameters = " ".join([parameters, *options.parameters])
    words += ["-smp", str(options.cpus), "-m", options.memory]
    words += ["-initrd", str(work / "initrd"), "-append", parameters, "-device", "virtio-serial"]

    words += export(Path("/"), "host")
    if foreign_root:
        words += export(foreign_root, "foreign")
    for number, share in enumerate(options.shares):
        words += export(share, share_tag(number), writable=True)

    if options.terminal:
        return words + ["-chardev", "stdio,id=tty,signal=off", "-device", "virtconsole,chardev=tty"]
    # Only QEMU's stdio device passes end of file on. Output goes through files, which never push
    # back, so all of it has left the guest by the time of the verdict.
    words += port("stdin", "stdio")
    for stream in "stdout", "stderr":
        words += port(stream, f"file,path={escaped(work / stream)},append=on")
    return words
