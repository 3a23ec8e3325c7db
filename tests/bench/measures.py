#!/usr/bin/python3
# SPDX-License-Identifier: MIT
"""The guest's half of the benchmark: usage: measures.py PATTERN LEAST MOST

Takes the measures that match PATTERN, each in LEAST to MOST rounds: see rounds.py.
"""

import json
import math
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import bring_up
import nvmeof
import timed
from rounds import Measure, take_all

MIB = 1 << 20
ADDRESSES = {"rxe": "192.0.2.1", "siw": "198.51.100.1"}
SOFTHCA = ["direct", "engine"]
PEERS = ["rxe", "siw"]
SHAPES = ["scattered", "qps 6000", "regions 4000", "regions 100000", "all-to-all 32"]
SHAPES += [f"uses {count}" for count in (1, 2, 3, 20, 33)]
SWEEP_SIZES = [8, 128, 2048, 16384, 131072, MIB]


def devices(subject: str) -> tuple[str, str]:
    """The client's and the server's. A peer is quickest with both ends on one device."""
    return ("softhca0", "softhca1") if subject in SOFTHCA else (f"{subject}0", f"{subject}0")


def setting(subject: str) -> list[str]:
    return ["env", f"SOFTHCA_DIRECT={int(subject != 'engine')}"]


def add_peers() -> None:
    for command in [
        "modprobe -a dummy rdma_rxe siw",
        "ip link add bench0 mtu 9000 type dummy",
        f"ip address add {ADDRESSES['rxe']}/24 dev bench0",
        "ip link set bench0 up",
        "rdma link add rxe0 type rxe netdev bench0",
        # rdma_cm would otherwise have two devices to choose from for one address.
        "ip link add bench1 mtu 9000 type dummy",
        f"ip address add {ADDRESSES['siw']}/24 dev bench1",
        "ip link set bench1 up",
        "rdma link add siw0 type siw netdev bench1",
    ]:
        subprocess.run(command.split(), check=True)


def output_of(command: list[str], cpus: str = "1") -> str:
    pinned = ["taskset", "-c", cpus, *command]
    done = subprocess.run(pinned, capture_output=True, text=True, check=False, timeout=300)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}failed: {' '.join(command)}")
    return done.stdout


def pair(port: int, server: list[str], client: list[str]) -> str:
    """Runs each on a CPU of its own, and returns the client's output."""
    listening = re.compile(rf":{port:04X} 0+:0000 0A ")
    quiet = subprocess.DEVNULL
    with subprocess.Popen(["taskset", "-c", "0", *server], stdout=quiet, stderr=quiet) as process:
        try:
            while process.poll() is None and not any(
                listening.search(Path("/proc/net", table).read_text()) for table in ("tcp", "tcp6")
            ):
                time.sleep(0.05)
            output = output_of(client)
            process.wait(60)
        finally:
            process.kill()
    return output


def perftest_value(run: Callable[[], str], column: int) -> float:
    """If its clock calibration is disturbed, perftest prints 0 or inf and still succeeds."""
    for _ in range(5):
        value = float(run().split("#bytes")[1].splitlines()[1].split()[column])
        if 0 < value < math.inf:
            return value
    sys.exit("perftest cannot calibrate its clock; this machine is too busy")


def perftest(program: str, size: int, column: int, subject: str, count: int = 0) -> float:
    """The program may come with options."""
    # Enough to last some tenths of a second at the subject's speed.
    most, volume = {"direct": (400_000, 1024), "engine": (60_000, 512)}.get(subject, (15_000, 64))
    if program.split()[0].endswith("lat"):
        most, volume = most // 4, volume // 4
    count = count or max(20, min(most, volume * MIB // size))
    command = [*setting(subject), *program.split(), "-F", "-n", str(count)]
    command += [] if "atomic" in program else ["-s", str(size)]
    command += ["-R"] if subject == "siw" else []
    client, server = devices(subject)
    address = ADDRESSES["siw"] if subject == "siw" else "127.0.0.1"
    run = partial(pair, 18515, [*command, "-d", server], [*command, "-d", client, address])
    return perftest_value(run, column)


def latency(program: str, size: int, subject: str) -> float:
    """perftest's t_typical, in microseconds."""
    return perftest(program, size, 4, subject)


def transport_latency(transport: str, subject: str) -> float:
    return latency(f"ib_send_lat -c {'RC' if subject == 'RC' else transport}", 8, "direct")


def bandwidth(program: str, size: int, subject: str) -> float:
    if subject == "memcpy":
        return limit(subject)
    if subject == "pinned":
        return bandwidth(program.removesuffix(" --odp"), size, "engine")
    return perftest(program, size, 3, subject)


def message_rate(subject: str) -> float:
    return 1000 * perftest("ib_write_bw", 8, 4, subject)


def ucx(test: str, size: int, count: int, column: int, subject: str) -> float:
    def end(device: str) -> list[str]:
        if subject == "shared memory":
            return ["env", "UCX_TLS=sm", "ucx_perftest"]
        return [*setting(subject), "UCX_TLS=rc_v", f"UCX_NET_DEVICES={device}:1", "ucx_perftest"]

    options = ["127.0.0.1", "-f", "-t", test, "-s", str(size), "-n", str(count), "-w", "100"]
    output = pair(13337, end("softhca1"), end("softhca0") + options)
    return float(output.strip().splitlines()[-1].split()[column])


def verbs_cost(what: str, subject: str) -> float:
    return float(output_of([*setting(subject), "verbs_costs", *devices(subject), what], "0,1"))


def mpi(subject: str) -> float:
    command = ["mpirun", "--allow-run-as-root", "-n", "2", "--bind-to", "hwthread"]
    if subject == "shared memory":
        command += "--mca pml ob1 --mca btl self,vader mpi_ping_pong".split()
    else:
        command += "--mca pml ucx --mca btl self -x UCX_TLS=rc_v,self".split()
        command += "--mca pml_ucx_tls any --mca pml_ucx_devices any sh -c".split()
        command += ["UCX_NET_DEVICES=softhca$PMIX_RANK:1 exec mpi_ping_pong"]
    return float(output_of(command, "0,1"))


def together(subjects: list[str], command: list[str]) -> Callable[[str], float]:
    """One run of the program times all the subjects, and serves each once."""
    times: dict[str, float] = {}

    def take(subject: str) -> float:
        if subject not in times:
            times.update(zip(subjects, map(float, output_of(command, "0,1").split())))
        return times.pop(subject)

    return take


def storage(size: int, depth: int, unit: int, subject: str) -> float:
    """In `unit` reads a second."""
    if subject in PEERS:
        return nvmeof.reads_a_second(ADDRESSES[subject], ADDRESSES[subject], size, depth) / unit
    with nvmeof.softhca_addresses() as (own, remote):
        return nvmeof.reads_a_second(own, remote, size, depth) / unit


def scale_cost(what: str, subject: str) -> float:
    return float(output_of([*setting(subject), "scale_costs", what], "0,1"))


def on_demand(program: str, what: str, _subject: str) -> float:
    return float(output_of([f"on_demand_{program}", what], "0,1"))


def shared_qp(subject: str) -> float:
    return float(output_of([*setting(subject), "shared_qp", *devices(subject)], "0,1"))


def instructions(what: str, column: int, subject: str) -> float:
    """Through libibverbs: column 0 is the runtime's, and 1 that of the same calls by hand."""
    return float(output_of(["over_libibverbs", devices(subject)[0], what]).split()[column])


def limit(what: str) -> float:
    return float(output_of(["memory_limits", what], "0,1"))


def timed_rate(subject: str) -> float:
    """As a percentage of the link's."""
    with timed.timed(f"softhca1 --rate {timed.MEGABITS}Mb/s"):
        megabits = perftest("ib_write_bw", MIB, 3, subject, 100) * MIB * 8 / 1e6
    return 100 * megabits / timed.MEGABITS


def timed_latency(also_timed: bool, subject: str) -> float:
    """Beyond that of a link with no latency, which may be timed too, as a percentage of the set."""
    with timed.timed(*["softhca1 --latency 0"] * also_timed):
        own = perftest("ib_send_lat", 8, 4, subject, 1000)
    with timed.timed(f"softhca1 --latency {timed.LATENCY_US}us"):
        return 100 * (perftest("ib_send_lat", 8, 4, subject, 1000) - own) / timed.LATENCY_US


def measures() -> Iterator[Measure]:
    """Each one's name, the subjects that it applies to, and how it is taken."""
    everyone = SOFTHCA + PEERS
    for program in ["ib_send_lat", "ib_write_lat", "ib_read_lat"]:
        yield f"{program} 8", everyone, partial(latency, program, 8)
    # siw has no atomics, and no QP that verbs alone can connect.
    yield "ib_atomic_lat 8", [*SOFTHCA, "rxe"], partial(latency, "ib_atomic_lat", 8)
    yield "message rate", everyone, message_rate
    for transport in ["UD", "UC", "XRC"]:
        yield f"transport {transport}", ["direct", "RC"], partial(transport_latency, transport)
    for program in ["ib_write_bw", "ib_read_bw", "ib_send_bw"]:
        yield f"{program} {MIB}", ["memcpy", *everyone], partial(bandwidth, program, MIB)
        take = partial(bandwidth, f"{program} --odp", MIB)
        yield f"{program} {MIB} --odp", ["engine", "pinned"], take
    yield "wake-up", [*SOFTHCA, "pipe"], together([*SOFTHCA, "pipe"], ["wake_ups"])
    yield "mpi 8", ["direct", "shared memory"], mpi
    yield "nvmeof 4096", ["engine", *PEERS], partial(storage, 4096, 32, 1000)
    yield f"nvmeof {MIB}", ["engine", *PEERS], partial(storage, MIB, 4, 1)
    for what in ["time", "memory"]:
        yield f"on-demand {what}", ["engine"], partial(on_demand, "costs", what)
    for what in ["write", "read", "send"]:
        yield f"on-demand {what}", ["engine"], partial(on_demand, "bandwidth", what)
    yield "limit", ["line"], limit
    by_ucx = ["direct", "shared memory", "engine"]
    yield "tag_lat 8", by_ucx, partial(ucx, "tag_lat", 8, 50_000, 3)
    yield f"tag_bw {MIB}", by_ucx, partial(ucx, "tag_bw", MIB, 1000, 5)
    for what in ["idle-qps", "live-mrs"]:
        yield what, SOFTHCA, partial(verbs_cost, what)
    for what in ["write", "send"]:
        for column, caller in enumerate(["runtime", "hand"]):
            take = partial(instructions, what, column)
            yield f"libibverbs {what} {caller}", ["direct", "rxe"], take
    yield "threads", SOFTHCA, shared_qp
    for what in ["register", "connect"]:
        yield what, [*SOFTHCA, "rxe"], partial(verbs_cost, what)
    for what in SHAPES:
        yield f"shape {what}", SOFTHCA, together(SOFTHCA, ["shapes", *what.split()])
    for what in ["hcas", "qps", "regions", "message"]:
        yield f"scale {what}", SOFTHCA, partial(scale_cost, what)


def fabrics() -> Iterator[Measure]:
    """These change the subnet, so they run last."""
    yield "timed rate", ["engine"], timed_rate
    yield "timed latency", ["engine"], partial(timed_latency, False)
    yield "timed latency, over none", ["engine"], partial(timed_latency, True)
    for sender in ("softhca0", "softhca2"):
        yield f"timed share of {sender}", ["engine"], partial(timed.incast, sender)
    for name, sl in {"alone": None, "same VL": 0, "own VL": 1}.items():
        yield f"timed victim, {name}", ["engine"], partial(timed.victim, sl)
    yield "memory of a CA", ["engine"], bring_up.kib_for_each_ca
    for nodes in bring_up.HOSTS:
        yield f"bring-up {nodes}", ["engine", "ibsim"], partial(bring_up.seconds, nodes)


def sweep() -> Iterator[Measure]:
    for size in SWEEP_SIZES:
        yield f"sweep latency {size}", SOFTHCA + PEERS, partial(latency, "ib_send_lat", size)
        yield f"sweep bandwidth {size}", SOFTHCA + PEERS, partial(bandwidth, "ib_write_bw", size)


def main() -> None:
    pattern, least, most = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    add_peers()
    emulated = "Hypervisor detected: KVM" not in output_of(["dmesg"])
    print(json.dumps({"kernel": os.uname().release, "emulated": emulated}), flush=True)
    take_all(measures(), pattern, least, most)
    take_all(sweep(), pattern, 1, 1)
    take_all(fabrics(), pattern, least, most)


if __name__ == "__main__":
    main()
