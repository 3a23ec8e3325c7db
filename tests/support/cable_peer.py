#!/usr/bin/python3
# SPDX-License-Identifier: MIT
"""Another host, written from the descriptions in handshake.hpp and frame.h, that can misbehave.

Usage: cable_peer.py KEY-FILE connect|listen ADDRESS HOST-NUMBER BEHAVIOUR [ARGUMENT...]
"""

import contextlib
import hmac
import os
import random
import socket
import struct
import sys
import time

BEAT, LINK, CREDITS, PACKET = range(4)
NO_SLOT = 0xFFFF
key_file, role, address, number, behaviour, *arguments = sys.argv[1:]
with open(key_file) as file:
    KEY = bytes.fromhex(file.read().split(":")[1])


def open_socket():
    kind, _, rest = address.partition(":")
    if kind == "unix":
        family, place = socket.AF_UNIX, rest
    elif kind == "vsock":
        family, place = socket.AF_VSOCK, tuple(map(int, rest.split(":")))
    else:
        host, _, port = address.rpartition(":")
        family = socket.AF_INET6 if "[" in host else socket.AF_INET
        place = host.strip("[]"), int(port)
    made = socket.socket(family)
    if role == "connect":
        made.connect(place)
        return made
    made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    made.bind(place)
    made.listen()
    return made.accept()[0]


def read(link, size):
    data = link.recv(size, socket.MSG_WAITALL) if size else b""
    if len(data) < size:
        raise ConnectionResetError
    return data


def greeting(version=1):
    return b"softhca\n" + struct.pack(">H", version) + os.urandom(32)


def shake_hands(version=1, spoil=lambda message: message):
    link, own = open_socket(), greeting(version)
    link.sendall(spoil(own))
    other = read(link, 42)
    both = own + other if role == "connect" else other + own
    own_role, other_role = (b"C", b"L") if role == "connect" else (b"L", b"C")
    claim = struct.pack(">H64s", int(number), f"mock{number}".encode())
    link.sendall(spoil(claim + hmac.digest(KEY, own_role + both + claim, "sha256")))
    answer = read(link, 98)
    if answer[66:] != hmac.digest(KEY, other_role + both + answer[:66], "sha256"):
        raise PermissionError(f"no proof, and {sum(answer)} of anything else")
    return link


def frame(kind, body=b""):
    return struct.pack(">B7xI", kind, len(body)) + body


def packet(opcode, dlid, qp, extended=b"", payload=b"", slot=NO_SLOT, vl=0, mtu=0, psn=0, slid=99):
    headers = struct.pack(">BBHHHBBHII", vl << 4, 2, dlid, 0, slid, opcode, 0x40, 0xFFFF, qp, psn)
    headers += extended
    prefix = struct.pack(">6BHI", PACKET, 0, len(headers), 0, mtu, 0, slot, len(payload))
    return prefix + headers + payload


def smp(slot, attribute=0x10):
    """A directed Get of the next node."""
    mad = struct.pack(">4BHBBQH14xHH", 1, 0x81, 1, 1, 0, 1, 1, 7, attribute, 0xFFFF, 0xFFFF)
    mad = mad.ljust(128, b"\0") + b"\0\1".ljust(128, b"\0")
    return packet(0x64, 0xFFFF, 0, bytes(8), mad, slot, vl=15, slid=0xFFFF)


def read_frame(link):
    kind, _, headers, _, _, _, slot, length = struct.unpack(">6BHI", read(link, 12))
    if kind == 0xFF:
        sys.exit("refused")
    return kind, slot, read(link, headers + length)[headers:]


def plug_in():
    link = shake_hands()
    # A refusal may have come already, and closed the socket.
    with contextlib.suppress(BrokenPipeError):
        link.sendall(frame(LINK, bytes([1, 2, 32])))
    assert read_frame(link)[0] == LINK
    return link


def until_closed(step):
    with contextlib.suppress(ConnectionError):
        while True:
            step()


def stay():
    link = plug_in()
    print("plugged in", flush=True)

    def answer():
        kind, slot, _ = read_frame(link)
        repay = kind == PACKET and slot != NO_SLOT
        link.sendall(frame(CREDITS, struct.pack(">H", slot)) if repay else frame(BEAT))

    until_closed(answer)


def ask():
    """Prints the description of the switch, once the request's credit has come back."""
    link = plug_in()
    link.sendall(smp(5))
    while (reply := read_frame(link))[0] != PACKET:
        assert reply[0] != CREDITS, "the credit came before the reply"
    link.sendall(frame(CREDITS, struct.pack(">H", reply[1])))
    while read_frame(link) != (CREDITS, 0, b"\0\5"):
        pass
    print(reply[2][64:128].rstrip(b"\0").decode())


def say(data):
    link = plug_in()
    with contextlib.suppress(ConnectionError):
        link.sendall(data)
    until_closed(lambda: read_frame(link))


def fall_silent():
    say(b"")


def garble():
    say(frame(9))


def repay_nothing():
    say(frame(CREDITS, b"\0\7"))


def overrun():
    """Each reply keeps its request's credit until we repay it, which we never do."""
    say(smp(1) * 9000)


def stop_reading():
    link = plug_in()
    link.sendall(smp(NO_SLOT) * 1500)
    until_closed(lambda: (link.sendall(smp(NO_SLOT) * 200), time.sleep(0.05)))
    # Closing with unread data would reset the other socket, and that would hide the cause.
    until_closed(lambda: read_frame(link))


def other_version():
    with contextlib.suppress(ConnectionError):
        shake_hands(version=2)


def crowd():
    """Strangers who say nothing, or half a greeting, are there first."""
    strangers = [open_socket() for _ in range(300)]
    strangers[-1].sendall(greeting()[:20])
    ask()


def fuzz_handshake(seed, rounds):
    dice = random.Random(seed)
    for _ in range(int(rounds)):
        at, change = dice.randrange(140), dice.randrange(1, 256)

        def spoil(message):
            nonlocal at
            spoilt = bytes(byte ^ change * (index == at) for index, byte in enumerate(message))
            at -= len(message)
            return spoilt

        with contextlib.suppress(ConnectionError, PermissionError):
            shake_hands(spoil=spoil)
            sys.exit("a damaged handshake was accepted")
        with open_socket() as link:
            link.sendall(greeting()[: dice.randrange(43)] + dice.randbytes(dice.randrange(200)))


def fuzz_frames(seed, rounds, *targets):
    """Each target is LID:QP:PSN. Most frames are well formed, so that they reach the engine."""
    dice = random.Random(seed)
    places = [tuple(map(int, target.split(":"))) for target in targets]
    extended = {0: 0, 1: 0, 2: 0, 3: 4, 4: 0, 5: 4, 6: 16, 7: 0, 8: 0, 9: 4, 10: 16, 11: 20, 13: 4}
    extended |= {14: 0, 15: 4, 16: 4, 22: 4, 23: 4, 0x24: 0, 0x2A: 16, 0x64: 8, 0xA4: 4}
    bare = {12: 16, 17: 4, 18: 12, 19: 28, 20: 28, 28: 20}

    def make():
        lid, qp, psn = dice.choice([*places, (0xC000, 0xFFFFFF, 0), (1, 1, 0)])
        opcode = dice.choice([*extended, *bare])
        mtu = 0 if opcode == 0x64 else dice.randrange(1, 6)
        size = 256 if opcode == 0x64 else 128 << mtu << (opcode < 0x20) * dice.randrange(5)
        data = packet(
            opcode, lid, qp, dice.randbytes((extended | bare)[opcode]),
            dice.randbytes(size * (opcode in extended)), dice.randrange(4096), mtu=mtu,
            psn=(psn + dice.randrange(-3, 3)) & 0xFFFFFF, slid=dice.choice([2, 3, 99]),
        )
        kinds = [data, smp(1, dice.randrange(0x20)), frame(LINK, b"\1\2 ")]
        return dice.choices(kinds, [99, 9, 1])[0]

    for _ in range(int(rounds)):
        link = plug_in()
        os.system(os.environ["ACTIVATE"])
        last = bytearray(make() + make())
        last[dice.randrange(32)] ^= 1 << dice.randrange(8)
        with contextlib.suppress(ConnectionError):
            link.sendall(b"".join(make() for _ in range(150)) + last)
            link.shutdown(socket.SHUT_WR)
        until_closed(lambda: read_frame(link))


globals()[behaviour](*arguments)
