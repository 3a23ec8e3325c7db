# SPDX-License-Identifier: MIT
"""The steps of a run."""

from __future__ import annotations

import os
import signal
import sys
import tempfile
from pathlib import Path

from . import host, initramfs, kernels, products
from .cluster import Cluster
from .host import Failure
from .network import name_of
from .options import Options, parse
from .verdict import FAILED, Plan, boot_and_watch, empty_log


def install_packages(options: Options) -> None:
    if host.IN_CHECKOUT:
        purposes = ["demo" if options.arch == host.ARCH else options.arch]
        purposes += ["hosts"] if options.cabled else []
        host.output(host.SCRIPTS / "install-packages", *purposes, failure="packages are missing")
    if options.cabled:
        host.program("opensm")


def log_of(options: Options, work: Path) -> Path:
    kept = os.environ.get("SOFTHCA_VM_LOG")
    if kept and options.number:
        kept += f".{name_of(options.number)}"
    return empty_log(kept or work / "console")


def prepare(options: Options, work: Path, key: Path) -> Plan:
    """Builds what is stale, and the initramfs."""
    work.mkdir()
    log = log_of(options, work)
    kernel = kernels.find(options.kernel, options.arch)
    root = work / "initramfs"
    with products.provide(options, kernel) as built:
        initramfs.add_products(root, built, kernel)
    tools = products.foreign_tools(options.arch)
    foreign_root = tools / "root" if tools else None
    initramfs.add_job(root, options, built)
    initramfs.add_modules(root, kernel)
    initramfs.add_programs(root, foreign_root)
    if options.hosts:
        initramfs.add_cluster(root, options, built, key)
    initramfs.pack(root, work / "initrd")
    return Plan(options, kernel, foreign_root, work, log)


def run(guests: list[Options], work: Path) -> int:
    install_packages(guests[0])
    plans = [prepare(each, work / name_of(each.number), work / "key") for each in guests]
    verdicts = Cluster(plans).run() if guests[0].hosts else [boot_and_watch(plans[0])]
    # The verdict that decides the status comes last, where it is seen.
    for verdict in reversed(verdicts):
        if verdict.problem:
            print(*verdict.evidence, sep="\n", file=sys.stderr)
            host.say(verdict.problem)
    return verdicts[0].status


def main() -> int:
    # Otherwise the next file to be opened would be taken for the input.
    if not sys.stdin:
        os.open(os.devnull, os.O_RDONLY)
    for ending in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        guests = parse(sys.argv[1:])
        with tempfile.TemporaryDirectory(prefix="softhca-vm.") as work:
            return run(guests, Path(work))
    except (Failure, OSError) as error:
        host.say(str(error))
        return FAILED
