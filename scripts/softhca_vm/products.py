# SPDX-License-Identifier: MIT
"""The module, the provider and the command: built in a checkout, or taken from an installation."""

from __future__ import annotations

import hashlib
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from . import host
from .host import Failure
from .kernels import Kernel
from .options import Options

# Where a checkout builds the programs that a guest has on its PATH.
PROGRAM_DIRECTORIES = ("examples", "tests/guest/programs", "tests/bench")


@dataclass(frozen=True)
class Products:
    """Any of them may be missing, if it was not to be built."""

    module: Path
    provider_directory: Path
    command: Path
    path: list[Path] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)


def foreign_tools(arch: str) -> Path | None:
    """For a guest that cannot run this host's programs: its own, in root/, and a compiler, c++."""
    if arch == host.ARCH:
        return None
    return Path(host.text(host.SCRIPTS / "guest-kernel", "root", arch))


class Checkout:
    """The build directory of one architecture."""

    def __init__(self, arch: str) -> None:
        self.arch = arch
        self.directory = Path(os.environ.get("BUILD") or host.TOP / "build").resolve()
        if arch != host.ARCH:
            self.directory /= arch

    def make(
        self, goals: Iterable[str], named: Iterable[str] = (), prefix: Sequence[str] = ()
    ) -> bool:
        """Builds the goals, and those of `named` that are programs or suites of the checkout."""
        command = [*prefix, str(host.SCRIPTS / "build"), "WERROR=1", *goals, "named"]
        if tools := foreign_tools(self.arch):
            command.append(f"CXX={tools}/c++")
        variables = os.environ | {"BUILD": str(self.directory), "WORDS": " ".join(named)}
        return not subprocess.call(
            command, env=variables, stdin=subprocess.DEVNULL, stdout=sys.stderr
        )


def require_headers(kernel: Kernel) -> None:
    if not (kernel.build / "Makefile").exists():
        raise Failure(f"the headers of Linux {kernel.release} are not in {kernel.build}")


@contextmanager
def from_checkout(options: Options, kernel: Kernel, goals: list[str]) -> Iterator[Products]:
    checkout = Checkout(options.arch)
    build = checkout.directory
    goals = goals + [str(build / name) if "/" in name else name for name in options.targets]
    if "module" in goals:
        require_headers(kernel)
    # Any other character might mean something to make.
    program = re.findall(r"^[\w./-]+\Z", options.command[0])
    if goals and not checkout.make([f"KDIR={kernel.build}", *goals], program):
        raise Failure("the build failed")
    with host.locked(build / ".lock", f"building in {build}") if goals else nullcontext():
        yield Products(
            module=build / "module" / kernel.release / "softhca.ko",
            provider_directory=build / "lib",
            command=build / "bin/softhca",
            path=[build / directory for directory in PROGRAM_DIRECTORIES],
            variables=[f"BUILD={build}"],
        )


def digest_of(directory: Path) -> str:
    """Dates cannot tell when installed sources change: a package manager sets them."""
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, directory.rglob("*"))):
        digest.update(os.fsencode(path.relative_to(directory)) + b"\0" + path.read_bytes())
    return digest.hexdigest()[:16]


def build_installed_module(sources: Path, build: Path, kernel: Kernel) -> None:
    if not (sources / "Kbuild").exists():
        raise Failure(f"the module's sources are not in {sources}; install softhca-dkms")
    if any(character.isspace() or character == ":" for character in str(build)):
        raise Failure(f"kbuild cannot work in '{build}'; set SOFTHCA_CACHE to a path with no space")
    require_headers(kernel)
    command = [host.program("make"), "-rs", f"-j{len(os.sched_getaffinity(0))}", f"-C{sources}"]
    command += [f"-f{host.SCRIPTS}/make/{name}.mk" for name in ("helpers", "module")]
    command += [f"BUILD={build}", f"KDIR={kernel.build}", "module"]
    # The make that runs the user's tests has nothing to say to this one.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    if subprocess.call(command, env=variables, stdin=subprocess.DEVNULL, stdout=sys.stderr):
        raise Failure("the build failed")


@contextmanager
def from_installation(options: Options, kernel: Kernel, goals: list[str]) -> Iterator[Products]:
    """scripts/install leaves links to the three beside scripts/."""
    if options.targets or options.arch != host.ARCH:
        raise Failure("--build and --arch need a checkout of softhca, with its scripts/vm")
    sources = (host.TOP / "module").resolve()
    build = host.CACHE / "built" / digest_of(sources)
    with host.locked(build / ".lock", "building the module"):
        if "module" in goals:
            build_installed_module(sources, build, kernel)
        yield Products(
            module=build / "module" / kernel.release / "softhca.ko",
            provider_directory=host.TOP / "provider",
            command=host.TOP / "command",
        )


@contextmanager
def provide(options: Options, kernel: Kernel) -> Iterator[Products]:
    """Builds what is stale. No other build changes the products until the context ends."""
    usual = "module provider command" + (" examples" if options.terminal else "")
    goals = (os.environ.get("SOFTHCA_VM_BUILD") or usual).split()
    source = from_checkout if host.IN_CHECKOUT else from_installation
    with source(options, kernel, [] if goals == ["none"] else goals) as products:
        if options.load and not products.module.exists():
            raise Failure(f"the module has not been built for Linux {kernel.name}")
        yield products
