# SPDX-License-Identifier: MIT
"""This host's paths and programs."""

from __future__ import annotations

import fcntl
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parents[1]
TOP = SCRIPTS.parent
IN_CHECKOUT = (TOP / "Kbuild").exists()
PROGRAM = "vm" if IN_CHECKOUT else "softhca vm"
USER_CACHE = os.environ.get("XDG_CACHE_HOME") or f"{os.environ.get('HOME') or '/var/tmp'}/.cache"
CACHE = Path(os.environ.get("SOFTHCA_CACHE") or f"{USER_CACHE}/softhca").resolve()
# Debian's name for it.
ARCH = {"x86_64": "amd64", "aarch64": "arm64"}.get(os.uname().machine, os.uname().machine)


class Failure(Exception):
    """Ends the run. Its text is for the user."""


def say(text: str) -> None:
    print(f"{PROGRAM}: {text}", file=sys.stderr, flush=True)


def program(name: str) -> str:
    """The path of a program, which may be in a directory that only root's PATH has."""
    path = shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin")
    if not path:
        raise Failure(f"the program {name} is missing; install the package that has it")
    return path


def output(name: str | Path, *arguments: str | Path, failure: str = "") -> bytes:
    """Runs a program, whose error output goes to the user."""
    done = subprocess.run(
        [program(str(name)), *arguments], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    )
    if done.returncode:
        raise Failure(failure or f"{Path(name).name} failed")
    return done.stdout


def text(name: str | Path, *arguments: str | Path, failure: str = "") -> str:
    return os.fsdecode(output(name, *arguments, failure=failure)).strip()


def in_background(action: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=action, args=arguments, daemon=True)
    thread.start()
    return thread


@contextmanager
def locked(path: Path, activity: str) -> Iterator[None]:
    """Holds the lock that flock(1) takes on the same file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another process that is {activity}")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def debian_release() -> str | None:
    """As in "bookworm", or None on another distribution."""
    lines = Path("/etc/os-release").read_text().splitlines()
    fields = {name: value.strip('"') for name, _, value in (line.partition("=") for line in lines)}
    return fields.get("VERSION_CODENAME", "") if fields.get("ID") == "debian" else None
