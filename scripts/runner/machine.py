# SPDX-License-Identifier: MIT
"""Runs commands on this host or in a guest."""

import itertools
import os
import re
import select
import shlex
import subprocess
import time
import uuid
from pathlib import Path

from softhca_vm.host import ARCH
from softhca_vm.products import Checkout

from .tally import Outcome, Tally

DEBUG_SLOWDOWN = 5
BOOTS = itertools.count(1)


class NoMachine(Exception):
    """The guest does not boot, so its remaining tests cannot run."""


def label_of(kernel: str, checkout: Checkout) -> str:
    """The tests that run natively have no kernel."""
    if not kernel:
        return "[host]"
    name = "host's kernel" if kernel == "host" else kernel
    return f"[{name}]" if checkout.arch == ARCH else f"[{name} {checkout.arch}]"


class Machine:
    """This host (no kernel given) or a guest, reached through scripts/guest/agent."""

    def __init__(self, kernel: str, checkout: Checkout, tally: Tally) -> None:
        self.kernel = kernel
        self.checkout = checkout
        self.label = label_of(kernel, checkout)
        self.slowdown = DEBUG_SLOWDOWN if kernel == "debug" else 1
        self.tally = tally
        self.marker = uuid.uuid4().hex
        self.agent: subprocess.Popen[bytes] | None = None
        self.log = checkout.directory / "logs" / "host.log"

    def start(self) -> None:
        command = ["scripts/guest/agent", self.marker]
        environment = os.environ | {"SOFTHCA_TEST_SLOWDOWN": str(self.slowdown)}
        if self.kernel:
            name = f"{Path(self.kernel).name}-{os.getpid()}-{next(BOOTS)}.log"
            self.log = self.log.with_name(name)
            self.log.parent.mkdir(parents=True, exist_ok=True)
            environment |= {"SOFTHCA_VM_LOG": str(self.log), "SOFTHCA_VM_BUILD": "none"}
            machine = ["--kernel", self.kernel, "--arch", self.checkout.arch]
            command = ["scripts/vm", *machine, "--timeout", "0", "--", *command]
        self.agent = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, bufsize=0
        )
        if self.receive(None).mishap:
            self.stop(judge=False)
            raise NoMachine

    def receive(self, seconds: int | None) -> Outcome:
        assert self.agent and self.agent.stdout
        end = re.compile(rf"\n{self.marker} (\w+) (\w+)\n".encode())
        deadline = time.monotonic() + (seconds or 0)
        data = bytearray()
        found = None
        while not found:
            left = max(0, deadline - time.monotonic()) if seconds else None
            if left == 0 or not select.select([self.agent.stdout], [], [], left)[0]:
                self.agent.terminate()
                if self.kernel:
                    data += b"\n".join(self.log.read_bytes().splitlines()[-60:])
                return Outcome(data.decode(errors="replace"), mishap="the machine hung")
            chunk = self.agent.stdout.read(65536)
            if not chunk:
                return Outcome(data.decode(errors="replace"), mishap="the machine stopped")
            data += chunk
            found = end.search(data, max(0, len(data) - len(chunk) - 100))
        output = data[: found.start()].decode(errors="replace")
        if found[1] == b"timeout":
            return Outcome(output, mishap="timed out")
        return Outcome(output, int(found[1]), "kernel warning" if found[2] != b"clean" else "")

    def run(self, command: list[str], seconds: int) -> Outcome:
        if self.agent and self.agent.poll() is not None:
            self.stop()
        if not self.agent:
            self.start()
        assert self.agent and self.agent.stdin
        seconds *= self.slowdown
        try:
            self.agent.stdin.write(f"{seconds} {shlex.join(command)}\n".encode())
        except BrokenPipeError:
            pass  # receive() reports it.
        return self.receive(seconds + 60)

    def stop(self, judge: bool = True) -> None:
        """Ends the guest. Unless its fault is already counted, its verdict counts as a failure."""
        if not self.agent:
            return
        agent, self.agent = self.agent, None
        try:
            agent.communicate(timeout=600)
        except subprocess.TimeoutExpired:
            agent.terminate()
            agent.wait()
        if not agent.returncode:
            self.log.unlink(missing_ok=True)
        elif judge:
            self.tally.add(f"{self.label} the kernel stays clean", f"see above, and {self.log}")
