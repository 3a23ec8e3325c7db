#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Compares softhca with rxe, siw, UCX's shared memory and the memory system, in one 6.1 guest.

Then it measures between two guests, and times the runtime natively. It prints tables, and leaves
them, every run as JSON and two plots in the output directory. Keep the machine idle meanwhile.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import report

TOP = Path(__file__).resolve().parent.parent.parent
BUILD = Path(os.environ.get("BUILD") or TOP / "build").resolve()
NATIVE = BUILD / "tests/bench/native"
COUNTED = ["write", "write-unlocked", "send", "fetch-add"]
COUNTED_REPEATS = 100_000


def run_guest(words: list[str], options: argparse.Namespace) -> tuple[dict[str, Any], report.Runs]:
    """Returns what the guest says of itself, and its runs."""
    command = ["scripts/vm", "--timeout", "0", *words, options.only]
    command += [str(options.rounds), str(options.most or 3 * options.rounds)]
    guest: dict[str, Any] = {}
    runs: report.Runs = {}
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        assert process.stdout
        for run in map(json.loads, process.stdout):
            if "measure" not in run:
                guest = run
                continue
            print("{measure}, {subject}: {value:g}".format(**run), file=sys.stderr)
            runs.setdefault(run["measure"], {}).setdefault(run["subject"], []).append(run["value"])
    if process.returncode:
        sys.exit("bench: the guest failed")
    return guest, runs


def instructions(operation: str) -> float:
    command = ["valgrind", "--tool=callgrind", "--callgrind-out-file=/dev/null"]
    command += ["--toggle-collect=*counted*)", str(NATIVE), "--count", operation]
    log = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=True).stderr
    return int(log.split("Collected :")[1].split()[0]) / COUNTED_REPEATS


def run_native() -> dict[str, Any]:
    return {
        "times": json.loads(subprocess.check_output([NATIVE, "--json"])),
        "instructions": {name: instructions(name) for name in COUNTED},
    }


def native_tables(native: dict[str, Any]) -> Iterator[str]:
    yield from report.markdown(
        ["Native, no module", "Time (ns)", "Times as long as"],
        [
            [
                time["name"],
                report.figure(time["times_ns"]),
                f"{report.figure(time['ratios'])} × {time['limit']}" if time["limit"] else "",
            ]
            for time in native["times"]
        ],
    )
    yield from report.markdown(
        ["8 B, posted and polled", "Instructions"],
        [[name, f"{count:.0f}"] for name, count in native["instructions"].items()],
    )


def cpu_model() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else os.uname().machine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="of each measure (default 3)")
    parser.add_argument("--most", type=int, help="rounds until it is steady (default 3 x ROUNDS)")
    parser.add_argument("--only", default="", metavar="REGEX", help="as in 'lat.*engine', 'hosts'")
    parser.add_argument("--output", type=Path, default=BUILD / "bench", metavar="DIRECTORY")
    options = parser.parse_args()
    if options.rounds < 1 or (options.most is not None and options.most < options.rounds):
        parser.error("--rounds must be 1 or more, and --most no less")
    try:
        native_too = re.search(options.only, "native")
    except re.error as error:
        parser.error(f"--only is not a regular expression: {error}")
    output = options.output.resolve()
    output.mkdir(parents=True, exist_ok=True)

    os.chdir(TOP)
    subprocess.run(["scripts/guest-kernel", "siw"], stdout=subprocess.DEVNULL, check=True)
    subprocess.run(["scripts/build", "WERROR=1", "bench-programs"], stdout=sys.stderr, check=True)
    guest, runs = run_guest(["--", "tests/bench/measures.py"], options)
    if not options.only or "hosts" in options.only:
        two_hosts = ["--hosts", "2", "--", "tests/bench/two_hosts.py"]
        runs |= run_guest(two_hosts, options)[1]
    native = run_native() if native_too else None

    cpus = "emulated CPUs" if guest["emulated"] else "CPUs under KVM"
    lines = [f"Linux {guest['kernel']} on two {cpus}; the host has {cpu_model()}."]
    lines += ["Medians, with their standard errors.", "", *report.tables(runs)]
    lines += native_tables(native) if native else []
    print("\n".join(lines))

    results = {**guest, "host_cpu": cpu_model(), "runs": runs, "native": native}
    (output / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    (output / "results.md").write_text("\n".join(lines))
    report.plot(runs, "latency", "µs, one way", f"ib_send_lat, {cpus}", output / "latency.svg")
    report.plot(runs, "bandwidth", "MiB/s", f"ib_write_bw, {cpus}", output / "bandwidth.svg")
    print(f"bench: the results are in {output}", file=sys.stderr)


if __name__ == "__main__":
    main()
