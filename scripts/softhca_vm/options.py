# SPDX-License-Identifier: MIT
"""The command line, and the variables that give its defaults."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from . import host, kernels
from .host import Failure

MOST_HCAS = 128
MOST_CPUS = 255
# Each takes a slot of the guest's PCI bus.
MOST_SHARES = 16
LEAST_MEMORY_MIB = 256
MOST_HOSTS = 16
# An emulated guest on a busy machine can be silent for longer than a real host.
CABLE_SECONDS = 30

# In the layout of the softhca command's help, from which the man page and the completion are made.
HELP = """\
Run a command, or a shell, in a QEMU guest that has softhca loaded
Usage: softhca vm [OPTIONS] [-- COMMAND...]

Options:
  -h,--help                   Print this help message and exit
  --kernel KERNEL             6.1, 6.12, newest, debug or host; or an image, or a build tree
  --append PARAMETER          For the kernel's command line; may be repeated
  --arch amd64|arm64          The guest's architecture (this host's); arm64 has 16 KiB pages
  --share PATH                A directory that is written through to the host; may be repeated
  --env NAME=VALUE            A variable for COMMAND; NAME alone passes on its value here
  --cpus N                    The guest's CPUs (2)
  --memory SIZE               The guest's memory (4G; 2G on the debug kernel)
  --hcas N                    How many HCAs there are (2)
  --no-load                   Do not load softhca; modprobe softhca does so later
  --timeout SECONDS           End COMMAND after this long (600; with 0, or a shell, never)
  --hosts N                   Boot N guests, host0 and up, in one subnet; COMMAND runs on host0
  --cables star|ring|none     How their switches are joined (star, around host0)
  --cable-timeout SECONDS     The silence after which a cable's link goes down (30)
  --build TARGET              In a checkout, build this too: examples, or a path under build/

Examples:
  softhca vm -- ibv_devinfo
  softhca vm --share build -- ctest --test-dir build --output-junit junit.xml
  softhca vm --kernel newest --hcas 8 --cpus 4
  softhca vm --hosts 2 --kernel 6.1,newest -- on host1 uname -r
  softhca vm --hosts 2 -- softhca run -- mpirun -H host0,host1 ./app

COMMAND runs as root in the current directory, with no network. The guest sees the host's files,
and what it writes outside a shared directory is discarded. Input, output and the exit status are
COMMAND's, but the status is 124 after a timeout, and 125 after a kernel warning or a failure to
build or boot. The default kernel is 6.1 on Debian 12, 6.12 on Debian 13, and otherwise the host's.

Several guests have a network that reaches only each other, and KERNEL may be a list with commas.
There "on HOST COMMAND..." runs a command on another guest, "power off HOST" crashes one, and
"power on HOST" boots it again.

Variables named SOFTHCA_* are passed on. SOFTHCA_VM_ACCEL is kvm or tcg (default: kvm if it works).
SOFTHCA_VM_LOG names a file in which to keep the kernel log. SOFTHCA_VM_MEMORY is the default of
the memory. SOFTHCA_CACHE is where kernels are kept (~/.cache/softhca).

In a checkout this program is scripts/vm. There BUILD is the build directory, and SOFTHCA_VM_BUILD
says what to build: some of "module provider command examples", or "none", which also waits for no
other build. COMMAND itself is built if it is one of the checkout's programs.
"""


@dataclass(frozen=True)
class Options:
    """Those of one guest."""

    kernel: str
    parameters: list[str]
    arch: str
    shares: list[Path]
    variables: list[str]
    cpus: int
    memory: str
    hcas: int | None
    load: bool
    timeout: int
    targets: list[str]
    accel: str
    command: list[str]
    # Whether the guest gets this terminal, and not pipes.
    terminal: bool
    # How many guests there are, or 0 for a lone one with no network; and which of them this is.
    hosts: int
    number: int
    cables: str
    cable_timeout: int

    @property
    def cabled(self) -> bool:
        return self.cables != "none"


class Parser(argparse.ArgumentParser):
    def format_help(self) -> str:
        return HELP

    def error(self, message: str) -> NoReturn:
        message = re.sub(r"argument (\S+): expected one argument", r"\1 needs a value", message)
        message = message.replace("unrecognized arguments:", "unknown option")
        raise Failure(f"{message}; see --help")


def whole_number(least: int, most: int, wanted: str = "") -> Callable[[str], int]:
    def convert(value: str) -> int:
        found = re.fullmatch("([0-9]{1,10})|0x([0-9a-f]{1,8})", value.strip().lower())
        number = -1 if not found else int(found[1]) if found[1] else int(found[2], 16)
        if not least <= number <= most:
            needs = wanted or f"a number from {least} to {most}"
            raise argparse.ArgumentTypeError(f"needs {needs}, not '{value}'")
        return number

    return convert


def kernel_name(value: str) -> str:
    """Anything but a name is a path, whose case counts."""
    name = value.strip().lower()
    return name if name in (*kernels.PACKAGED, "host") else value


def memory_size(value: str) -> str:
    """Gives it as QEMU wants it. A bare number is MiB."""
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)(?:([KMGT])(?:I?B)?)?", value.strip().upper())
    mib = int(float(found[1]) * 1024 ** ("KMGT".index(found[2] or "M") - 1)) if found else 0
    if mib < LEAST_MEMORY_MIB:
        raise argparse.ArgumentTypeError(
            f"needs a size of {LEAST_MEMORY_MIB}M or more, as in 4G, not '{value}'"
        )
    return f"{mib}M"


def shared_directory(value: str) -> Path:
    path = Path(value).resolve()
    if not value or not path.is_dir():
        raise argparse.ArgumentTypeError(f"'{value}' is not a directory")
    if path in map(Path, ("/", "/run", "/dev")) or path.parts[1] in ("proc", "sys"):
        raise argparse.ArgumentTypeError(f"the guest needs a {path} of its own")
    if not os.access(path, os.W_OK):
        raise argparse.ArgumentTypeError(f"you cannot write to '{value}'")
    return path


def variable(value: str) -> str:
    name, equals, _ = value.partition("=")
    if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name):
        raise argparse.ArgumentTypeError(f"needs NAME=VALUE, not '{value}'")
    if not equals and name not in os.environ:
        raise argparse.ArgumentTypeError(f"{name} is not set, and was given no value")
    return value if equals else f"{name}={os.environ[name]}"


def kernels_of(given: argparse.Namespace) -> list[str]:
    """One for each guest. The last of a list serves the rest."""
    if given.kernel is None:
        names = [kernels.default(given.arch)]
    else:
        names = [given.kernel] if os.path.exists(given.kernel) else given.kernel.split(",")
    count = given.hosts or 1
    if len(names) > count:
        raise Failure(f"--kernel names {len(names)} kernels, which needs --hosts {len(names)}")
    return [kernel_name(name) for name in names + names[-1:] * (count - len(names))]


def cables_of(given: argparse.Namespace) -> str:
    if not given.hosts:
        if given.cables or given.cable_timeout:
            raise Failure("--cables and --cable-timeout need --hosts")
        return "none"
    if given.arch != host.ARCH:
        raise Failure(f"--hosts needs guests of this host's architecture, {host.ARCH}")
    cables: str = given.cables or ("none" if given.no_load else "star")
    if cables != "none" and (given.no_load or given.hcas == 0):
        raise Failure("a subnet needs softhca loaded and an HCA for opensm; use --cables none")
    if cables == "ring" and given.hosts < 3:
        raise Failure("a ring needs --hosts 3 or more")
    return cables


def parse(arguments: list[str]) -> list[Options]:
    """Gives the options of each guest."""
    parser = Parser(allow_abbrev=False)
    parser.add_argument("--kernel")
    parser.add_argument("--append", action="append", default=[])
    parser.add_argument("--arch", type=str.lower, choices=["amd64", "arm64"], default=host.ARCH)
    parser.add_argument("--share", type=shared_directory, action="append", default=[])
    parser.add_argument("--env", type=variable, action="append", default=[])
    parser.add_argument("--cpus", type=whole_number(1, MOST_CPUS), default=2)
    parser.add_argument(
        "--memory", type=memory_size, default=os.environ.get("SOFTHCA_VM_MEMORY") or None
    )
    parser.add_argument("--hcas", type=whole_number(0, MOST_HCAS))
    parser.add_argument("--no-load", action="store_true")
    parser.add_argument("--timeout", type=whole_number(0, 10**9, "whole seconds"))
    parser.add_argument("--hosts", type=whole_number(1, MOST_HOSTS))
    parser.add_argument("--cables", type=str.lower, choices=["star", "ring", "none"])
    parser.add_argument("--cable-timeout", type=whole_number(1, 3600, "1 to 3600 whole seconds"))
    parser.add_argument("--build", action="append", default=[])
    parser.add_argument("command", nargs=argparse.REMAINDER)
    given = parser.parse_args(arguments)

    command = given.command[1:] if given.command[:1] == ["--"] else given.command
    names = kernels_of(given)
    # A scan for leaks takes time in proportion to the memory.
    memories = [given.memory or ("2G" if name == "debug" else "4G") for name in names]
    # An outer directory is mounted before those inside it.
    shares = sorted(set(given.share))
    if len(shares) > MOST_SHARES:
        raise Failure(f"at most {MOST_SHARES} directories can be shared")
    accel = os.environ.get("SOFTHCA_VM_ACCEL", "").strip().lower()
    if accel not in ("", "kvm", "tcg"):
        raise Failure(f"SOFTHCA_VM_ACCEL must be kvm or tcg, not '{accel}'")
    first = Options(
        kernel=names[0],
        parameters=given.append,
        arch=given.arch,
        shares=shares,
        variables=given.env,
        cpus=given.cpus,
        memory=memories[0],
        hcas=given.hcas,
        load=not given.no_load,
        timeout=given.timeout if given.timeout is not None else 600 if command else 0,
        targets=given.build,
        accel=accel,
        command=command or ["bash"],
        terminal=not command and os.isatty(0) and sys.stdout.isatty(),
        hosts=given.hosts or 0,
        number=0,
        cables=cables_of(given),
        cable_timeout=given.cable_timeout or CABLE_SECONDS,
    )
    # The others only wait for the end of their input.
    other = replace(first, command=["cat"], terminal=False, timeout=0, targets=[])
    return [first] + [
        replace(other, number=number, kernel=names[number], memory=memories[number])
        for number in range(1, len(names))
    ]
