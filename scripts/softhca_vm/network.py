# SPDX-License-Identifier: MIT
"""The Ethernet between several guests. It is made of socket pairs, which have no address, so
nothing else can reach it and it reaches nothing else. Each datagram is one frame.
"""

from __future__ import annotations

import select
import socket
import threading
from contextlib import suppress

from .host import in_background

# A range for documentation, as is the one that "softhca net" uses for IPoIB.
SUBNET = "198.51.100"
# QEMU offers no segmentation offload over a socket. Frames this large have the same effect.
MTU = 65520
LARGEST_FRAME = 1 << 17
BUFFER_BYTES = 4 << 20
MAC_PREFIX = bytes.fromhex("0253480000")
POLL_SECONDS = 0.1


def name_of(number: int) -> str:
    return f"host{number}"


def address_of(number: int) -> str:
    return f"{SUBNET}.{number + 1}"


def mac_of(number: int) -> bytes:
    return MAC_PREFIX + bytes([number])


def wire() -> tuple[socket.socket, socket.socket]:
    ends = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    for end in ends:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, BUFFER_BYTES)
    return ends


class Network:
    """Two guests are joined directly. Any other number gets a switch, with a thread for each port.

    The sockets outlive the guests, so one that boots again finds its wire as it left it.
    """

    def __init__(self, count: int) -> None:
        if count == 2:
            self.plugs = list(wire())
        else:
            wires = [wire() for _ in range(count)]
            self.plugs = [plug for plug, _ in wires]
            self.ports = {mac_of(number): port for number, (_, port) in enumerate(wires)}
            for port in self.ports.values():
                in_background(self.forward, port)
        self.absent = [threading.Event() for _ in range(count)]
        for number in range(count):
            self.absent[number].set()
            in_background(self.discard, number)

    def forward(self, source: socket.socket) -> None:
        others = [port for port in self.ports.values() if port is not source]
        while True:
            frame = source.recv(LARGEST_FRAME)
            target = self.ports.get(frame[:6])
            for port in [target] if target else others:
                with suppress(OSError):
                    port.send(frame)

    def discard(self, number: int) -> None:
        """Frames for a guest that is off are lost, and do not hold up their senders."""
        plug, absent = self.plugs[number], self.absent[number]
        while absent.wait():
            if select.select([plug], [], [], POLL_SECONDS)[0] and absent.is_set():
                with suppress(BlockingIOError):
                    plug.recv(1, socket.MSG_DONTWAIT)

    def adapter(self, number: int) -> list[str]:
        """For QEMU's command line. It must inherit the guest's plug."""
        device = f"virtio-net-pci,netdev=net,mac={mac_of(number).hex(':')},host_mtu={MTU}"
        backend = f"socket,id=net,fd={self.plugs[number].fileno()}"
        return ["-netdev", backend, "-device", f"{device},rx_queue_size=1024,romfile="]
