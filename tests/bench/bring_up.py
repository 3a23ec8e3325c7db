# SPDX-License-Identifier: MIT
"""The time from a topology file to SUBNET UP, with softhca and with ibsim."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# The hosts of a fat tree of 64-port switches that has so many nodes in all.
HOSTS = {600: 566, 5000: 4552}


def softhca(*arguments: str) -> str:
    return subprocess.run(
        ["softhca", *arguments], capture_output=True, text=True, check=True
    ).stdout


def opensm_once(folder: Path, *options: str, client: dict[str, str] | None = None) -> str:
    """Returns its log. Unless it is ibsim's client, it runs on softhca0 and not on a peer."""
    log = folder / "log"
    command = ["opensm", "--once", "--timeout", "2000", "--log_file", str(log), *options]
    if not client:
        guid = json.loads(softhca("link", "softhca0", "--json"))["guid"]
        command += ["--guid", "0x" + guid.replace(":", "")]
    own = {"OSM_CACHE_DIR": str(folder), "OSM_TMP_DIR": str(folder)} | (client or {})
    subprocess.run(command, env=os.environ | own, cwd=folder, capture_output=True, check=True)
    return log.read_text()


@contextmanager
def tree(nodes: int) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "tree.net")
        file.write_text(softhca("topo", "fat-tree", "--hosts", str(HOSTS[nodes]), "--radix", "64"))
        yield file


@contextmanager
def with_softhca(file: Path) -> Iterator[dict[str, str]]:
    softhca("topo", "load", str(file))
    try:
        yield {}
    finally:
        softhca("topo", "reset")


@contextmanager
def with_ibsim(file: Path) -> Iterator[dict[str, str]]:
    """Gives the environment of a client, which attaches where softhca0 would be."""
    text = file.read_text()
    ports = [int(count) + 1 for count in re.findall(r"^(?:Switch|Ca)\s+(\d+)", text, re.M)]
    limits = ["-N", len(ports), "-S", text.count("\nSwitch"), "-P", sum(ports)]
    command = ["stdbuf", "-oL", "ibsim", "-s", "-n", *map(str, limits), str(file)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as ibsim:
        try:
            if not any(b"simulator ready" in line for line in ibsim.stdout or []):
                sys.exit("ibsim did not start")
            yield {
                "LD_PRELOAD": str(next(Path("/usr/lib").glob("*/umad2sim/libumad2sim.so"))),
                "SIM_HOST": re.findall(r'^Ca\s+\d+\s+"([^"]+)"', text, re.M)[0],
            }
        finally:
            ibsim.kill()


def seconds(nodes: int, subject: str) -> float:
    with tree(nodes) as file:
        start = time.monotonic()
        with (with_ibsim if subject == "ibsim" else with_softhca)(file) as client:
            log = opensm_once(file.parent, client=client)
            taken = time.monotonic() - start
        given = [line for line in file.with_name("guid2lid").read_text().splitlines() if line]
        if "SUBNET UP" not in log or len(given) != nodes:
            sys.exit(f"{log}opensm found {len(given)} of {nodes} nodes with {subject}")
    return taken


def free_kib() -> int:
    """With the free pages that each CPU keeps for itself."""
    zones = Path("/proc/zoneinfo").read_text()
    pages = sum(map(int, re.findall(r"(?:nr_free_pages|count:)\s+(\d+)", zones)))
    return pages * os.sysconf("SC_PAGESIZE") // 1024


def kib_for_each_ca(_subject: str) -> float:
    """All that loading takes from the kernel, with the switches, for each CA."""
    with tree(5000) as file:
        before = free_kib()
        with with_softhca(file):
            return (before - free_kib()) / HOSTS[5000]
