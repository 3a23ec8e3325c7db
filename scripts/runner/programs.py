# SPDX-License-Identifier: MIT
"""Finds, selects and builds the test programs."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

from softhca_vm import host, kernels
from softhca_vm.products import Checkout

# Builds get whatever CPU time the guests leave.
IN_SPARE_TIME = ["chrt", "--idle", "0"]
# Where the sources are of the programs that a script can name.
HELPERS = ["tests/guest/programs", "tests/bench", "user/examples"]


@dataclass(frozen=True)
class Program:
    """A script, or a Catch2 suite, by its path under the checkout or under the build directory."""

    path: str
    in_guest: bool
    cases: str = ""

    @property
    def is_script(self) -> bool:
        return self.path.endswith(".sh")

    @property
    def name(self) -> str:
        return self.path.removeprefix("tests/")

    def setting(self, name: str) -> str:
        """What a script's line "# NAME: VALUE" says, if it has one."""
        line = re.search(rf"^# {name}: (.*)$", Path(self.path).read_text(), re.MULTILINE)
        return line[1] if line else ""

    def words(self) -> set[str]:
        text = Path(self.path).read_text() if self.is_script else self.path
        return set(re.findall(r"[\w./-]+", re.sub(r"(?m)^ *#.*", "", text)))

    def needs_building(self) -> bool:
        names = {source.stem for folder in HELPERS for source in Path(folder).rglob("*.c*")}
        return not self.is_script or any(
            Path(word).name in names or word.startswith("BUILD/tests/") for word in self.words()
        )


def discover(tier: str) -> list[Program]:
    def scripts(folder: str, in_guest: bool) -> list[Program]:
        paths = sorted(Path(folder).glob("*.sh"))
        return [Program(str(path), in_guest) for path in paths if path.name != "lib.sh"]

    def suites(pattern: str, suffix: str = "") -> list[Program]:
        sources = Path("tests").glob(f"{pattern}/*.cpp")
        if tier == "slow":
            sources = (path for path in sources if "[.slow]" in path.read_text())
        folders = sorted({path.parent for path in sources if path.parent.name != "programs"})
        cases = "[slow]" if tier == "slow" else ""
        return [Program(f"{path}{suffix}", pattern != "unit", cases) for path in folders]

    if tier == "soak":
        return scripts("tests/guest/soak", True)
    guest = suites("guest/*") + suites("guest/runtime", "-32")
    if tier != "quick":
        guest.append(Program("tests/guest/verbs-32", True))
    if tier == "slow":
        native = suites("unit") + scripts("tests/host/slow", False)
        return native + guest + scripts("tests/guest/slow", True)
    guest += scripts("tests/guest", True)
    if tier == "debug":
        native = suites("unit", "-asan") + suites("unit", "-tsan")
        native += scripts("tests/host/debug", False)
        slow = scripts("tests/guest/slow", True)
        guest += [script for script in slow if script.setting("debug") == "too"]
        return native + guest + scripts("tests/guest/debug", True)
    return suites("unit") + scripts("tests/host", False) + guest


def choose(programs: list[Program], patterns: list[str]) -> list[Program]:
    chosen: list[Program] = []
    for pattern in patterns:
        part, _, cases = pattern.partition(":")
        matches = [program for program in programs if part in program.path]
        exact = [program for program in matches if f"/{program.path}".endswith(f"/{part}")]
        if not matches:
            names = " ".join(program.name for program in programs)
            sys.exit(f"run-tests: no test matches '{part}'; there are: {names}")
        for program in exact or matches:
            chosen.append(Program(program.path, program.in_guest, cases or program.cases))
    return chosen if patterns else programs


def build_program(program: Program, checkout: Checkout) -> bool:
    """Builds a suite, or what a script names."""
    return checkout.make([], program.words(), IN_SPARE_TIME)


def build_product(kernel: str, checkout: Checkout) -> bool:
    """Builds what any test may use: in a guest of that kernel, or with none given, on the host."""
    try:
        # The command is slow to build, and its tests need programs that a foreign guest lacks.
        goals = ["provider", "command"] if checkout.arch == host.ARCH else ["provider"]
        if kernel:
            goals += [f"KDIR={kernels.find(kernel, checkout.arch).build}", "module"]
        return checkout.make(goals, prefix=IN_SPARE_TIME)
    except host.Failure as failure:
        print(f"run-tests: {failure}", file=sys.stderr)
        return False
