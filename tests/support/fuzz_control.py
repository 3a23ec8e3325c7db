#!/usr/bin/python3
# SPDX-License-Identifier: MIT
"""Usage: fuzz_control.py SEED ROUNDS. Sends the netlink family requests that are nearly right."""

import errno
import random
import socket
import struct
import sys
from collections import Counter

# From softhca/control.h.
GET_NODES, GET_PORTS, SET_PORT, ADD_RULES, CLEAR_RULES, _, LOAD = range(1, 8)
NODE, PORT, TYPE, PORTS = range(2, 6)
PORT_GUID, LID, LMC, _, CUT, WIDTH, SPEED, MTU = range(12, 20)
PEER_PORT, DETAIL, COUNTERS, RULE, NEW_NODE, NEW_PORT, NEW_CABLE, INDEX, PEER_INDEX = range(23, 32)
TAG, TIMED, RATE, LATENCY, JITTER = range(36, 41)
NESTED, REQUEST, ACK, DUMP = 0x8000, 1, 4, 0x300

link = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 16)
dice = random.Random(int(sys.argv[1]))


def attribute(kind, data):
    return struct.pack("HH", 4 + len(data), kind) + data + bytes(-len(data) % 4)


def number(kind, form, *likely):
    """Now and then it is left out, of another size, or has any value."""
    if dice.random() < 0.02:
        size = dice.choice([struct.calcsize(form), dice.randrange(9)])
        return dice.choice([b"", attribute(kind, dice.randbytes(size))])
    return attribute(kind, struct.pack(form, dice.choice(likely)))


def numbers(kind, types):
    chosen = [2, *dice.sample(types, dice.randrange(3))]
    return attribute(kind | NESTED, b"".join(number(each, "Q", 0, 1, 2, 3) for each in chosen))


def ask(family, command, body, flags=ACK):
    header = struct.pack("IHHIIBBH", 20 + len(body), family, REQUEST | flags, 0, 0, command, 1, 0)
    link.send(header + body)
    replies = []
    while True:
        data = link.recv(1 << 16)
        while data:
            size, kind = struct.unpack_from("IH", data)
            if kind in (2, 3):
                return -struct.unpack_from("i", data, 16)[0], replies
            replies.append(data[20:size])
            data = data[size + -size % 4:]


def port(node=NODE, form="Q", kind=PORT):
    return number(node, form, 0, 1, 2, 3) + number(kind, "B", 1, 2, 3, 4)


def limits():
    return number(WIDTH, "B", 1, 2, 16) + number(SPEED, "B", 1, 8, 128) + number(MTU, "B", 1, 5)


def timing():
    return dice.choice([b"", number(TIMED, "B", 0, 1)]) + dice.choice(
        [b"", *(number(kind, "Q", 0, 10**5, 10**13) for kind in (RATE, LATENCY, JITTER))])


def topology():
    parts = [
        (NEW_NODE, number(NODE, "Q", guid) + number(TYPE, "B", 1, 2) + number(PORTS, "B", 4))
        for guid in range(1, 5)
    ]
    address = number(PORT_GUID, "Q", 9) + number(LID, "H", 0, 8, 0xBFFF) + number(LMC, "B", 0, 3)
    parts += [(NEW_PORT, port(INDEX, "I") + address)] * dice.randrange(2)
    for _ in range(dice.randrange(5)):
        parts.append((NEW_CABLE, port(INDEX, "I") + port(PEER_INDEX, "I", PEER_PORT) + limits()))
    return b"".join(attribute(kind | NESTED, data) for kind, data in parts)


BODIES = {
    GET_NODES: lambda: number(NODE, "Q", 1),
    GET_PORTS: lambda: number(NODE, "Q", 1, 2) + attribute(DETAIL, b""),
    SET_PORT: lambda: (port() + number(CUT, "B", 0, 1) + limits() + timing()
                       + numbers(COUNTERS, range(34))),
    ADD_RULES: lambda: port() + numbers(RULE, range(20)) * dice.choice([1, 1, 9, 17]),
    CLEAR_RULES: lambda: port() + dice.choice([b"", number(TAG, "Q", 0, 1)]),
    LOAD: topology,
}

# The id follows the name in the controller's answer.
answer = ask(16, 3, attribute(2, b"softhca\0"))[1][0]
FAMILY = struct.unpack_from("H", answer, answer.index(struct.pack("HH", 6, 1)) + 4)[0]
while ask(FAMILY, LOAD, topology())[0]:
    pass

results = Counter()
for _ in range(int(sys.argv[2])):
    command = dice.choice(list(BODIES))
    before = ask(FAMILY, GET_PORTS, b"", DUMP)
    error = ask(FAMILY, command, BODIES[command](), DUMP if command <= GET_PORTS else ACK)[0]
    assert error in (0, errno.EINVAL, errno.ERANGE, errno.ENODEV, errno.ENOSPC), error
    assert not error or before == ask(FAMILY, GET_PORTS, b"", DUMP), "a refusal changed something"
    results[command, bool(error)] += 1
print(results)
changes = [command for command in BODIES if command > GET_PORTS]
assert all(results[command, failed] for command in changes for failed in (False, True))
