#!/usr/bin/python3
# SPDX-License-Identifier: MIT
"""The benchmark's part for the first of two guests: usage: two_hosts.py PATTERN LEAST MOST

It prints what measures.py does. Every subject uses the same network, and the server is on host1.
"""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

from measures import MIB, output_of, perftest_value
from rounds import Measure, take_all

SERVER = "198.51.100.2"


def pair(port: int, server: list[str], client: list[str]) -> str:
    """Returns the client's output."""
    quiet = subprocess.DEVNULL
    with subprocess.Popen(["on", "host1", *server], stdin=quiet, stdout=quiet) as process:
        try:
            probe = ["on", "host1", "ss", "-Hltn", f"sport = {port}"]
            while process.poll() is None and not output_of(probe):
                time.sleep(0.1)
            return output_of(client, "0,1")
        finally:
            process.terminate()


def perftest(program: str, size: int, count: int, column: int, subject: str) -> float:
    command = [program, "-F", "-n", str(count), "-s", str(size)]
    command += ["-d", "softhca0"] if subject == "engine" else ["-d", f"{subject}0"]
    command += ["-R"] if subject == "siw" else []
    return perftest_value(partial(pair, 18515, command, [*command, SERVER]), column)


def tcp(test: str, size: int) -> float:
    """In nanoseconds, or in bytes a second."""
    output = pair(19765, ["qperf"], ["qperf", SERVER, "-uu", "-t", "3", "-m", str(size), test])
    return float(output.split("=")[1].split()[0])


def latency(program: str, subject: str) -> float:
    return tcp("tcp_lat", 8) / 1000 if subject == "tcp" else perftest(program, 8, 2000, 4, subject)


def bandwidth(subject: str) -> float:
    if subject == "tcp":
        return tcp("tcp_bw", MIB) / MIB
    return perftest("ib_write_bw", MIB, 50 if subject == "rxe" else 400, 3, subject)


def message_rate(subject: str) -> float:
    return 1000 * perftest("ib_write_bw", 8, 60_000 if subject == "engine" else 10_000, 4, subject)


def measures() -> Iterator[Measure]:
    everyone = ["engine", "rxe", "siw", "tcp"]
    yield "hosts latency", everyone, partial(latency, "ib_send_lat")
    yield "hosts bandwidth", everyone, bandwidth
    yield "hosts rate", everyone[:-1], message_rate


def on_both(command: str) -> None:
    for host in ("host0", "host1"):
        output_of(["on", host, *command.split()])


def with_driver(take: Callable[[str], float], subject: str) -> float:
    """One at a time, since rdma_cm would have two devices for one address."""
    if subject not in ("rxe", "siw"):
        return take(subject)
    on_both(f"rdma link add {subject}0 type {subject} netdev eth0")
    value = take(subject)
    on_both(f"rdma link delete {subject}0")
    return value


def main() -> None:
    on_both("modprobe -a rdma_rxe siw")
    driven = [(name, subjects, partial(with_driver, take)) for name, subjects, take in measures()]
    take_all(driven, sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))


if __name__ == "__main__":
    main()
