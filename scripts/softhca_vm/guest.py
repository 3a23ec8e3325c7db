# SPDX-License-Identifier: MIT
"""A running guest: its reports, which guest/supervise lists, and its command's streams."""

from __future__ import annotations

import os
import queue
import select
import socket
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from . import qemu
from .host import in_background

CHUNK = 1 << 16
POLL_SECONDS = 0.05


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        # Whoever shares the descriptor may have made it non-blocking.
        select.select([], [descriptor], [])
        with suppress(BlockingIOError):
            data = data[os.write(descriptor, data) :]


class Guest:
    """Besides the guest's own reports there are "timeout", "exit" when QEMU has ended, "hangup"
    when nothing reads the command's output any more, "off" when its power is to be cut, and "dump"
    when another guest has timed out.

    `overhear` sees each of the guest's reports first, and keeps those for which it returns True.
    """

    def __init__(
        self,
        command: list[str],
        work: Path,
        terminal: bool,
        inherited: Sequence[int] = (),
        overhear: Callable[[str], bool] = lambda report: False,
    ) -> None:
        self.work = work
        self.overhear = overhear
        self.reports: queue.SimpleQueue[str] = queue.SimpleQueue()
        self.stopped = threading.Event()
        self.relays: list[threading.Thread] = []
        for stream in "stdout", "stderr":
            (work / stream).write_bytes(b"")

        self.control, far_end = socket.socketpair()
        with far_end, (work / "qemu.log").open("wb") as log:
            self.process = subprocess.Popen(
                command + qemu.port("control", f"socket,fd={far_end.fileno()}"),
                stdin=None if terminal else subprocess.PIPE,
                stdout=None if terminal else log,
                stderr=log,
                pass_fds=[far_end.fileno(), *inherited],
                bufsize=0,
            )
        in_background(self.read_reports)

    def read_reports(self) -> None:
        with suppress(OSError), self.control.makefile(errors="replace") as lines:
            for line in lines:
                if not self.overhear(report := line.rstrip("\n")):
                    self.reports.put(report)
        self.reports.put("exit")

    def next_report(self, seconds: int) -> tuple[str, str]:
        """Gives its first word, and the rest. With 0 seconds it waits for ever."""
        try:
            word, _, details = self.reports.get(timeout=seconds or None).partition(" ")
        except queue.Empty:
            return "timeout", ""
        return word, details

    def send(self, line: str) -> None:
        with suppress(OSError):
            self.control.sendall(f"{line}\n".encode())

    def cut_power(self) -> None:
        """Whoever watches the guest stops it."""
        self.reports.put("off")

    def end_input(self) -> None:
        """For a guest whose streams are not connected."""
        if self.process.stdin and not self.stopped.is_set():
            self.process.stdin.close()

    def log_state(self) -> None:
        """Has the guest write what it is stuck in to the kernel log."""
        self.send("dump")
        self.next_report(5)

    def connect_streams(self) -> None:
        """Not before the guest has booted: one that is booted again would have lost input."""
        in_background(self.feed)
        self.relays = [in_background(self.relay, *pair) for pair in (("stdout", 1), ("stderr", 2))]

    def feed(self) -> None:
        assert self.process.stdin
        with suppress(OSError), self.process.stdin as pipe:
            while select.select([0], [], []) and (data := os.read(0, CHUNK)):
                write_all(pipe.fileno(), data)

    def relay(self, stream: str, descriptor: int) -> None:
        with (self.work / stream).open("rb", buffering=0) as file:
            try:
                while not self.stopped.wait(POLL_SECONDS):
                    write_all(descriptor, file.read())
                write_all(descriptor, file.read())
            except OSError:
                self.reports.put("hangup")

    def stop(self) -> None:
        # SIGTERM lets QEMU restore the terminal.
        self.process.terminate()
        self.process.wait()
        self.stopped.set()

    def drain(self) -> None:
        for relay in self.relays:
            relay.join()
