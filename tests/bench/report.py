# SPDX-License-Identifier: MIT
"""Turns the benchmark's runs into tables and plots."""

import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from rounds import ratios, uncertainty

# Each run's value, by measure and then by subject.
Runs = dict[str, dict[str, list[float]]]

MIB = 1 << 20
PATHS = ["direct", "engine"]


@dataclass
class Row:
    title: str
    measure: str
    # For each path, what it is compared with and the ratio that it aims for. A ratio is how many
    # times better the path is: above 1 is faster, whichever the unit.
    targets: tuple[tuple[str, float] | None, ...]
    lower_is_better: bool = True


def against_peer(direct: float, engine: float) -> tuple[tuple[str, float], ...]:
    return ("peer", direct), ("peer", engine)


COPY_TARGETS = ("memcpy", 0.85), ("memcpy", 0.6)
THREAD_TARGETS = ("alone", 1 / 2), ("alone", 1 / 2)
CROWD_TARGETS = ("alone", 1 / 1.2), ("alone", 1 / 1.2)
NO_SLOWER = ("engine", 1 / 1.15), None
SCALE_TARGETS = ("alone", 1 / 4), ("alone", 1 / 4)
ROWS = [
    Row("`ib_send_lat`, 8 B (µs)", "ib_send_lat 8", against_peer(10, 2.5)),
    Row("`ib_write_lat`, 8 B (µs)", "ib_write_lat 8", against_peer(10, 2)),
    Row("`ib_read_lat`, 8 B (µs)", "ib_read_lat 8", against_peer(25, 3)),
    Row("`ib_atomic_lat` (µs)", "ib_atomic_lat 8", against_peer(25, 3)),
    Row("`ib_write_bw`, 8 B (thousands a second)", "message rate", against_peer(30, 4), False),
    *(
        Row(f"`ib_send_lat` on {name}, 8 B (µs)", f"transport {name}", (("RC", 1 / 1.5), None))
        for name in ("UD", "UC", "XRC")
    ),
    Row("A round trip through completion channels (µs)", "wake-up", (("pipe", 1 / 1.15), None)),
    Row("MPI ping-pong, 8 B (µs)", "mpi 8", (("shared memory", 0.5), None)),
    Row("NVMe-oF, 4 KiB reads (thousands a second)", "nvmeof 4096", (None, ("peer", 2)), False),
    Row("NVMe-oF, 1 MiB reads (MiB/s)", f"nvmeof {MIB}", (None, ("peer", 4)), False),
    Row("`ib_write_bw`, 1 MiB (MiB/s)", f"ib_write_bw {MIB}", COPY_TARGETS, False),
    Row("`ib_read_bw`, 1 MiB (MiB/s)", f"ib_read_bw {MIB}", COPY_TARGETS, False),
    Row("`ib_send_bw`, 1 MiB (MiB/s)", f"ib_send_bw {MIB}", COPY_TARGETS, False),
    *(
        Row(f"`{name} --odp`, 1 MiB (MiB/s)", f"{name} {MIB} --odp", (None, ("pinned", 0.7)), False)
        for name in ("ib_write_bw", "ib_read_bw", "ib_send_bw")
    ),
    *(
        Row(f"{name}, resident on demand (% of pinned's MiB/s)", f"on-demand {name.lower()}",
            (None, ("the same pages pinned", 0.7)), False)
        for name in ("WRITE", "READ", "SEND")
    ),
    Row("Time to register 1 TiB on demand (% of 1 MiB's)", "on-demand time", (None, None)),
    Row("Memory to register 1 TiB on demand (% of 1 MiB's)", "on-demand memory", (None, None)),
    Row("UCX `tag_lat`, 8 B (µs)", "tag_lat 8", (("shared memory", 0.5), None)),
    Row("UCX `tag_bw`, 1 MiB (MiB/s)", f"tag_bw {MIB}", (("shared memory", 1), None), False),
    Row("SEND among 1,000 idle QPs (% of its time alone)", "idle-qps", CROWD_TARGETS),
    Row("SEND among 1,000 live MRs (% of its time alone)", "live-mrs", CROWD_TARGETS),
    Row("WRITE by 16 threads on one QP (% of its time by one)", "threads", THREAD_TARGETS),
    Row("Register, write, deregister (µs)", "register", against_peer(1, 1)),
    Row("Create, connect, destroy two QPs (µs)", "connect", against_peer(1, 1)),
    Row("64 QPs write at random into 1 GiB (µs)", "shape scattered", (("engine", 2), None)),
    Row("6,000 QPs send in turn (µs)", "shape qps 6000", (("engine", 3), None)),
    Row("Random WRITEs over 4,000 MRs (µs)", "shape regions 4000", NO_SLOWER),
    Row("Random WRITEs over 100,000 MRs (µs)", "shape regions 100000", NO_SLOWER),
    Row("Register, use once, deregister (µs)", "shape uses 1", NO_SLOWER),
    *(
        Row(f"Register, use {uses} times, deregister (µs)", f"shape uses {uses}", NO_SLOWER)
        for uses in (2, 3, 20, 33)
    ),
    Row("All-to-all of 32 processes, 8 rounds (µs)", "shape all-to-all 32", NO_SLOWER),
    *(
        Row(f"{what.upper()} through libibverbs, {by} (instructions)", name, (None, None))
        for what in ("write", "send")
        for by, name in (
            ("by the runtime", f"libibverbs {what} runtime"),
            ("by hand", f"libibverbs {what} hand"),
        )
    ),
    Row("Each of 64 HCAs (% of the CPU time of each of 6)", "scale hcas", SCALE_TARGETS),
    Row("Each of 10,000 QPs (% of each of 1,000)", "scale qps", SCALE_TARGETS),
    Row("Each of 100,000 MRs (% of each of 10,000)", "scale regions", SCALE_TARGETS),
    Row("1 GiB in one message (% of its CPU time in ten)", "scale message", SCALE_TARGETS),
    *(
        Row(title, f"timed {measure}", (None, None))
        for title, measure in (
            ("Timed link of 400 Mb/s: `ib_write_bw` (% of that)", "rate"),
            ("Timed link of 500 µs: what it adds to `ib_send_lat` (% of that)", "latency"),
            ("The same, beyond a timed link of no latency (%)", "latency, over none"),
            ("Two senders into one timed port: the first (% of its rate)", "share of softhca0"),
            ("Two senders into one timed port: the second (% of its rate)", "share of softhca2"),
            ("A flow alone (% of its link's rate)", "victim, alone"),
            ("Beside a congested flow, on its VL (%)", "victim, same VL"),
            ("Beside a congested flow, on a VL of its own (%)", "victim, own VL"),
        )
    ),
    Row("From a file of 600 nodes to SUBNET UP (s)", "bring-up 600", (None, ("ibsim", 1))),
    Row("From a file of 5,000 nodes to SUBNET UP (s)", "bring-up 5000", (None, ("ibsim", 1))),
    Row("Kernel memory for each simulated CA (KiB)", "memory of a CA", (None, None)),
    Row("Two hosts: 8 B, one way (µs)", "hosts latency", (None, ("tcp", 1 / 1.25))),
    Row("Two hosts: 8 B, one way (µs)", "hosts latency", (None, ("peer", 1))),
    Row("Two hosts: 1 MiB (MiB/s)", "hosts bandwidth", (None, ("tcp", 0.8)), False),
    Row("Two hosts: 8 B WRITEs (thousands a second)", "hosts rate", (None, ("peer", 3)), False),
]
SUBJECTS = {"direct": "Direct", "engine": "Engine", "rxe": "rxe", "siw": "siw"}
LIMITS = {"line": "Cache line, one way (µs)"}


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def figure(values: list[float] | None) -> str:
    """The median, and its standard error."""
    if not values:
        return ""
    return number(median(values)) + (f" ±{uncertainty(values):.0%}" if len(values) > 1 else "")


def yardstick(subjects: dict[str, list[float]], row: Row, name: str) -> list[float] | None:
    if name == "peer":
        peers = sorted((subjects[peer] for peer in ("rxe", "siw") if peer in subjects), key=median)
        return peers[0 if row.lower_is_better else -1] if peers else None
    if name in ("alone", "the same pages pinned"):
        return [100] * max(map(len, subjects.values()))
    return subjects.get(name)


def verdict(runs: Runs, row: Row, path: str, target: tuple[str, float] | None) -> str:
    own = runs[row.measure].get(path)
    other = target and yardstick(runs[row.measure], row, target[0])
    if not own or not target or not other:
        return ""
    each = ratios(other, own) if row.lower_is_better else ratios(own, other)
    missed = "" if median(each) >= target[1] else ", **missed**"
    return f"{figure(each)} × {target[0]} (aim {target[1]:.2g}{missed})"


def cells(subjects: dict[str, list[float]]) -> list[str]:
    others = [f"{who}: {figure(values)}" for who, values in subjects.items() if who not in SUBJECTS]
    return [*(figure(subjects.get(who)) for who in SUBJECTS), "; ".join(others)]


def markdown(heads: list[str], rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(heads, *rows)]
    for row in [heads, ["-" * width for width in widths], *rows]:
        yield "| " + " | ".join(map(str.ljust, row, widths)) + " |"
    yield ""


def tables(runs: Runs) -> Iterator[str]:
    rows = [row for row in ROWS if row.measure in runs]
    # A measure with two aims has two rows.
    titles = {row.measure: row.title for row in rows}
    yield from markdown(
        ["Measure", *SUBJECTS.values(), "Other"],
        [[text, *cells(runs[name])] for name, text in titles.items()],
    )
    yield from markdown(
        ["Limit", "Figure"],
        [[LIMITS[name], figure(values)] for name, values in runs.get("limit", {}).items()],
    )
    yield from markdown(
        ["Times as fast", "Direct", "Engine"],
        [
            [row.title.split(" (")[0]]
            + [verdict(runs, row, path, aim) for path, aim in zip(PATHS, row.targets)]
            for row in rows
            if any(row.targets)
        ],
    )


def plot(runs: Runs, kind: str, label: str, title: str, path: Path) -> None:
    """Draws the sweep of one kind, if it was run."""
    names = {"direct": "softhca, direct", "engine": "softhca, engine", "rxe": "rxe", "siw": "siw"}
    points: dict[str, str] = {}
    for measure, subjects in runs.items():
        for subject, values in subjects.items():
            if measure.startswith(f"sweep {kind} "):
                points[subject] = points.get(subject, "") + f"{measure.split()[2]} {values[0]}\n"
    if not points:
        return
    curves = ", ".join(f"'-' with linespoints lw 2 pt 7 ps 0.6 title '{names[s]}'" for s in points)
    script = f"""
        set terminal svg size 520,340 font 'sans-serif,12' background 'white'
        set output '{path}'
        set title '{title}' noenhanced
        set logscale x 2; set logscale y; set grid; set key top left Left reverse
        set format x '%.0b %BB'; set xtics 8, 16; set xlabel 'message size'; set ylabel '{label}'
        plot {curves}
    """
    data = "".join(f"{rows}e\n" for rows in points.values())
    subprocess.run(["gnuplot"], input=script.rstrip(" ") + data, text=True, check=True)
