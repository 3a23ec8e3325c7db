# SPDX-License-Identifier: MIT
"""fio over NVMe-oF, from the kernel's host to its target, on any of the subjects.

The target's disk is a null_blk, so the transport does all of the copying.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

TARGET = Path("/sys/kernel/config/nvmet")
NAME = "nqn.2014-08.org.example:softhca-bench"


def run(command: str) -> str:
    return subprocess.run(command.split(), stdout=subprocess.PIPE, text=True, check=True).stdout


def wait_for(find: Callable[[], list[str]], what: str) -> str:
    for _ in range(300):
        if found := find():
            return found[0]
        time.sleep(0.1)
    sys.exit(f"NVMe-oF: {what} did not appear")


def ipoib(hca: str, address: str) -> str:
    """Gives it a link-local address, which names its interface, and returns that interface."""
    folder = Path("/sys/class/infiniband", hca, "device")
    interface = wait_for(lambda: [path.name for path in folder.glob("net/*")], "IPoIB")
    run(f"ip link set {interface} up")
    run(f"ip address add {address}/64 dev {interface} nodad")
    carrier = Path("/sys/class/net", interface, "carrier")
    wait_for(lambda: [interface] * int(carrier.read_text()), "IPoIB's carrier")
    return interface


@contextmanager
def softhca_addresses() -> Iterator[tuple[str, str]]:
    """The target's, and the same as the host names it."""
    run("modprobe ib_ipoib")
    try:
        yield f"fe80::2%{ipoib('softhca1', 'fe80::2')}", f"fe80::2%{ipoib('softhca0', 'fe80::1')}"
    finally:
        run("rmmod ib_ipoib")


@cache
def subsystem() -> Path:
    run("modprobe -a nvmet-rdma nvme-rdma null_blk")
    folder = TARGET / "subsystems" / NAME
    (folder / "namespaces/1").mkdir(parents=True)
    (folder / "attr_allow_any_host").write_text("1")
    (folder / "namespaces/1/device_path").write_text("/dev/nullb0")
    (folder / "namespaces/1/enable").write_text("1")
    return folder


@contextmanager
def disk(own: str, remote: str) -> Iterator[str]:
    served = subsystem()
    port = TARGET / "ports/1"
    port.mkdir()
    family = "ipv6" if ":" in own else "ipv4"
    for name, value in dict(trtype="rdma", adrfam=family, traddr=own, trsvcid="4420").items():
        (port / f"addr_{name}").write_text(value)
    (port / "subsystems" / NAME).symlink_to(served)
    run(f"nvme connect -t rdma -a {remote} -s 4420 -n {NAME} --hostnqn {NAME}-host")
    try:
        yield wait_for(lambda: [str(path) for path in Path("/dev").glob("nvme*n1")], "the disk")
    finally:
        run(f"nvme disconnect -n {NAME}")
        (port / "subsystems" / NAME).unlink()
        port.rmdir()


def reads_a_second(own: str, remote: str, size: int, depth: int) -> float:
    with disk(own, remote) as device:
        job = f"--name bench --filename {device} --rw randread --bs {size} --iodepth {depth}"
        options = "--direct 1 --ioengine libaio --norandommap --time_based --runtime 2"
        report = json.loads(run(f"fio {job} {options} --output-format json"))
    return float(report["jobs"][0]["read"]["iops"])
