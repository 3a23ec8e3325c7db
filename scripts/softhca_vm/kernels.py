# SPDX-License-Identifier: MIT
"""Finds the kernel that a guest boots, and indexes its modules."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import struct
from dataclasses import dataclass
from pathlib import Path

from . import host
from .host import Failure

# Those that scripts/guest-kernel provides.
PACKAGED = ("6.1", "6.12", "newest", "debug")
# Where a guest has the module, and the subdirectory of its modules that links to it.
GUEST_MODULE = "/run/softhca/softhca.ko"
OWN_DIRECTORY = "guest"


@dataclass(frozen=True)
class Kernel:
    name: str
    release: str
    image: Path
    # Laid out as /lib/modules/RELEASE, or else the tree in which they were built.
    modules: Path
    # The tree to build modules against.
    build: Path

    def tool(self, name: str) -> str:
        """A program of binutils that understands this kernel's modules."""
        return str(next(self.build.glob(f"toolchain/*-linux-gnu-{name}"), name))

    def module_directories(self) -> dict[str, Path]:
        if self.modules == self.build:
            return {"kernel": self.modules}
        paths = sorted(self.modules.iterdir())
        return {p.name: p for p in paths if p.is_dir() and p.name not in ("build", "source")}


def default(arch: str = host.ARCH) -> str:
    release = host.debian_release()
    if release is None or host.ARCH != "amd64":
        return "host"
    return "6.1" if (release, arch) == ("bookworm", "amd64") else "6.12"


def packaged(name: str, arch: str) -> Kernel:
    if host.debian_release() is None:
        raise Failure(f"the kernel '{name}' comes from Debian; use --kernel host, or a path")
    failure = f"cannot get the kernel '{name}'"
    directory = Path(host.text(host.SCRIPTS / "guest-kernel", name, arch, failure=failure))
    release = (directory / "release").read_text().strip()
    return Kernel(name, release, directory / "image", directory / "modules", directory / "build")


def installed(name: str, image: Path, release: str) -> Kernel:
    """Its modules are beside the image, under the root whose /boot holds it, or on this host."""
    root = image.parent.parent
    places = [image.parent]
    places += [top / "modules" / release for top in (root / "lib", root / "usr/lib", Path("/lib"))]
    modules = next((place for place in places if (place / "modules.order").exists()), None)
    if not modules:
        raise Failure(f"the modules of Linux {release} are not in {places[1]}")
    return Kernel(name, release, image, modules.resolve(), (modules / "build").resolve())


def of_host() -> Kernel:
    release = os.uname().release
    images = [Path(f"/boot/vmlinuz-{release}"), Path(f"/lib/modules/{release}/vmlinuz")]
    image = next(filter(Path.exists, images), None)
    if not image:
        raise Failure(
            f"the running kernel, {release}, has no image in /boot, as in a container; "
            "install a kernel and its headers, and give --kernel the path of its image"
        )
    return installed("host", image, release)


def release_of(image: Path) -> str:
    """An x86 image says which release it is. Of any other, only the file's name does."""
    with image.open("rb") as file:
        head = file.read(0x10000)
    if len(head) > 0x210 and head[0x202:0x206] == b"HdrS":
        (offset,) = struct.unpack_from("<H", head, 0x20E)
        return head[0x200 + offset :].partition(b" ")[0].decode(errors="replace")
    if found := re.fullmatch("(?:vmlinu[xz]|Image)-(.+)", image.name):
        return found[1]
    if (image.parent / "modules.order").exists():
        return image.parent.name
    raise Failure(f"'{image}' is not a kernel image: give a bzImage, or a file vmlinuz-RELEASE")


def of_tree(name: str, tree: Path, arch: str) -> Kernel:
    image = tree / ("arch/x86/boot/bzImage" if arch == "amd64" else "arch/arm64/boot/Image")
    if not image.exists() or not (tree / "modules.order").exists():
        raise Failure(f"'{name}' is not a tree in which a kernel and its modules have been built")
    release = (tree / "include/config/kernel.release").read_text().strip()
    return Kernel(name, release, image, tree, tree)


def find(name: str, arch: str) -> Kernel:
    if name in PACKAGED:
        return packaged(name, arch)
    path = Path(name).resolve()
    if name == "host":
        if arch != host.ARCH:
            raise Failure(f"this host's kernel is not for {arch}")
        kernel = of_host()
    elif not name or not path.exists():
        raise Failure(f"unknown kernel '{name}': choose {', '.join(PACKAGED)}, host or a path")
    elif path.is_dir():
        kernel = of_tree(name, path, arch)
    else:
        require_readable(path)
        kernel = installed(name, path, release_of(path))
    require_readable(kernel.image)
    return kernel


def require_readable(image: Path) -> None:
    if not os.access(image, os.R_OK):
        raise Failure(f"cannot read {image}; allow it with: sudo chmod a+r {image}")


def module_index(kernel: Kernel, module: Path | None) -> Path:
    """Gives a root whose lib/modules/RELEASE has the kernel's modules, and softhca if it is given.

    depmod is slow, so its result is kept for as long as what it reads stays the same.
    """
    directories = kernel.module_directories()
    inputs = [str(kernel.modules), str((kernel.modules / "modules.order").stat().st_mtime_ns)]
    inputs += [entry for path in directories.values() for entry in sorted(os.listdir(path))]
    if module:
        inputs += re.findall("(?m)^(?:depends|alias|softdep):.*", host.text("modinfo", module))
    key = hashlib.sha256(os.fsencode("\n".join(inputs))).hexdigest()[:16]
    root = host.CACHE / "index" / f"{kernel.release}-{key}"
    if not (root / "done").exists():
        with host.locked(root / "lock", "indexing modules"):
            if not (root / "done").exists():
                write_index(root, kernel, module)
    return root


def write_index(root: Path, kernel: Kernel, module: Path | None) -> None:
    modules = root / "lib/modules" / kernel.release
    own = modules / OWN_DIRECTORY / "softhca.ko"
    shutil.rmtree(root / "lib", ignore_errors=True)
    own.parent.mkdir(parents=True)
    for name, path in kernel.module_directories().items():
        (modules / name).symlink_to(path)
    for name in "modules.order", "modules.builtin", "modules.builtin.modinfo":
        shutil.copyfile(kernel.modules / name, modules / name)
    if module:
        shutil.copyfile(module, own)
    # This softhca takes the place of any that the host has installed.
    (root / "depmod.conf").write_text(f"search {OWN_DIRECTORY} updates extra built-in\n")
    host.output("depmod", "-C", root / "depmod.conf", "-b", root, kernel.release)
    if module:
        own.unlink()
        own.symlink_to(GUEST_MODULE)
    (root / "done").touch()
