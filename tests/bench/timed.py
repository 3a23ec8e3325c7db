# SPDX-License-Identifier: MIT
"""How flows share timed links. Each flow is perftest's READs, and the ports' counters time it."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from bring_up import opensm_once, softhca

MEGABITS = 400
LATENCY_US = 500
ports = count(18600)


@contextmanager
def timed(*settings: str) -> Iterator[None]:
    """Each of the settings is the arguments of "softhca link"."""
    try:
        for setting in settings:
            softhca("link", *setting.split(), "--timed", "on")
        yield
    finally:
        softhca("link", "all", "--timed", "off")


@contextmanager
def third_hca() -> Iterator[None]:
    """With opensm's default QoS, which gives each SL a VL."""
    softhca("add", "softhca2")
    try:
        with tempfile.TemporaryDirectory() as folder:
            if "SUBNET UP" not in (log := opensm_once(Path(folder), "-Q")):
                sys.exit(log)
        yield
    finally:
        softhca("remove", "softhca2")


def words(hca: str, counter: str) -> int:
    return int(json.loads(softhca("link", hca, "--json"))["counters"][counter])


@contextmanager
def flow(source: str, sink: str, sl: int = 0) -> Iterator[None]:
    port, quiet = next(ports), subprocess.DEVNULL
    command = ["ib_read_bw", "-F", "-e", "-n", "100000", "-Q", "1", f"--sl={sl}", f"--port={port}"]
    with ExitStack() as stack:
        for end in (["-d", source], ["-d", sink, "127.0.0.1"]):
            before = words(sink, "PortXmitData")
            process = subprocess.Popen(command + end, stdout=quiet, stderr=quiet)
            stack.enter_context(process)
            stack.callback(process.kill)
            while process.poll() is None and (
                words(sink, "PortXmitData") == before if sink in end
                else f":{port:04X} " not in Path("/proc/net/tcp").read_text()
            ):
                time.sleep(0.1)
        yield


def share(hca: str, counter: str) -> float:
    """The percentage of MEGABITS that a counter of the port sees."""
    file = Path("/sys/class/infiniband", hca, "ports/1/counters", counter)
    time.sleep(2)
    first, start = int(file.read_text()), time.monotonic()
    time.sleep(2)
    last, end = int(file.read_text()), time.monotonic()
    return 100 * 32 * (last - first) / (end - start) / (MEGABITS * 1e6)


def incast(sender: str, _subject: str) -> float:
    with third_hca(), timed(f"all --rate {MEGABITS}Mb/s"):
        with flow("softhca0", "softhca1"), flow("softhca2", "softhca1"):
            return share(sender, "port_xmit_data")


def victim(sl: int | None, _subject: str) -> float:
    """It shares its first link with a flow into a port of a quarter of the rate, or with none."""
    links = f"all --rate {MEGABITS}Mb/s", f"softhca1 --rate {MEGABITS // 4}Mb/s"
    with third_hca(), timed(*links), ExitStack() as flows:
        flows.enter_context(flow("softhca0", "softhca2", sl or 0))
        if sl is not None:
            flows.enter_context(flow("softhca0", "softhca1"))
        percentage = share("softhca2", "port_rcv_data")
    return percentage
