# SPDX-License-Identifier: MIT
"""Makes a guest's initramfs.

    init         guest/init
    modules/     the drivers that reach the host's files, named in loading order
    additions/   laid over the host's files
    softhca/     becomes /run/softhca

It holds copies of the products, so that a later build does not disturb a running guest.
"""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from . import host, kernels, network
from .host import Failure
from .kernels import Kernel
from .options import Options
from .products import Products

BOOT_DRIVERS = ("virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay", "configfs")
DECOMPRESSORS = {".xz": "xz", ".zst": "zstd", ".gz": "gzip"}
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PROVIDER = "/run/softhca/lib/libsofthca"
REMOTE_SHELL = "/run/softhca/bin/rsh"
CABLE_PORT = 4790


def write(path: Path, content: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(os.fsencode(content))


def add_products(root: Path, products: Products, kernel: Kernel) -> None:
    here = root / "softhca"
    for directory in "bin", "lib":
        (here / directory).mkdir(parents=True)
    if products.module.exists():
        host.output(kernel.tool("strip"), "-g", "-o", here / "softhca.ko", products.module)
    if products.command.exists():
        shutil.copyfile(products.command, here / "bin/softhca")
        (here / "bin/softhca").chmod(0o755)
    for library in products.provider_directory.glob("libsofthca-rdmav*.so"):
        shutil.copyfile(library, here / "lib" / library.name, follow_symlinks=False)
        write(root / "additions/etc/libibverbs.d/softhca.driver", f"driver {PROVIDER}\n")


def environment(options: Options, products: Products) -> list[str]:
    path = ["/run/softhca/bin", SYSTEM_PATH, *map(str, products.path), os.environ.get("PATH", "")]
    return [
        f"PATH={':'.join(filter(None, path))}",
        f"HOME={home()}",
        f"TERM={os.environ.get('TERM') or 'dumb'}",
        "USER=root",
        "LANG=C.UTF-8",
        "TMPDIR=/run",
        f"RDMAV_DRIVERS={PROVIDER}",
        f"SOFTHCA_GUEST={options.kernel}",
        *products.variables,
        *(cluster_variables(options) if options.hosts else []),
        *(f"{name}={value}" for name, value in os.environ.items() if name.startswith("SOFTHCA_")),
        *options.variables,
    ]


def cluster_variables(options: Options) -> list[str]:
    """After the first come the launchers of Open MPI 4, Open MPI 5 and MPICH."""
    return [
        f"SOFTHCA_HOSTS={options.hosts}",
        f"OMPI_MCA_plm_rsh_agent={REMOTE_SHELL}",
        f"PRTE_MCA_plm_ssh_agent={REMOTE_SHELL}",
        "HYDRA_LAUNCHER=rsh",
        f"HYDRA_LAUNCHER_EXEC={REMOTE_SHELL}",
    ]


def home() -> str:
    """The user's own, since only root may read the host's /root."""
    return os.environ.get("HOME") or "/root"


def assignments(settings: dict[str, str]) -> str:
    return "".join(f"{name}={shlex.quote(value)}\n" for name, value in settings.items())


def add_job(root: Path, options: Options, products: Products) -> None:
    """Tells guest/supervise what to do."""
    size = os.get_terminal_size(0) if options.terminal else None
    settings = {
        "load": "1" if options.load else "",
        "terminal": f"rows {size.lines} cols {size.columns}" if size else "",
        "directory": os.getcwd(),
        "home": home(),
    }
    command = shlex.join(["set", "--", *environment(options, products), *options.command])
    write(root / "softhca/job", f"{assignments(settings)}{command}\n")

    (root / "softhca/shares").mkdir()
    for number, share in enumerate(options.shares):
        (root / "softhca/shares" / share_tag(number)).symlink_to(share)
    names = "".join(f"{network.address_of(n)} {network.name_of(n)}\n" for n in range(options.hosts))
    write(root / "additions/etc/hosts", f"127.0.0.1 localhost guest\n::1 localhost\n{names}")
    # This hides the host's file of the same name, whose settings are for the host's own softhca.
    parameters = [] if options.hcas is None else [f"hcas={options.hcas}"]
    parameters += [f"host={options.number}"] if options.hosts else []
    parameters += ["sm=0"] if options.cabled else []
    setting = "".join(f"options softhca {parameter}\n" for parameter in parameters)
    write(root / "additions/etc/modprobe.d/softhca.conf", setting)


def cable_ends(options: Options) -> tuple[int | None, int | None]:
    """The hosts at whose addresses this one listens and connects."""
    if options.cables == "ring":
        return options.number, (options.number - 1) % options.hosts
    if options.cables == "star":
        return (None, 0) if options.number else (0, None)
    return None, None


def add_cluster(root: Path, options: Options, products: Products, key: Path) -> None:
    """Adds guest/join, its settings and its programs. The first guest makes the key for all."""
    here = root / "softhca"
    listen, connect = (
        "" if end is None else f"{network.name_of(end)}:{CABLE_PORT}" for end in cable_ends(options)
    )
    settings = {
        "name": network.name_of(options.number),
        "address": f"{network.address_of(options.number)}/24",
        "mtu": str(network.MTU),
        "hosts": " ".join(map(network.name_of, range(options.hosts))),
        "listen": listen,
        "connect": connect,
        "cable_timeout": f"{options.cable_timeout}s",
        "opensm": host.program("opensm") if options.cabled and not options.number else "",
        "python": os.path.realpath(sys.executable),
        "kernel": options.kernel,
    }
    write(here / "cluster", assignments(settings))
    for name in "join", "serve", "bin/on", "bin/power":
        shutil.copyfile(host.SCRIPTS / "guest" / Path(name).name, here / name)
        (here / name).chmod(0o755)
    (here / "bin/rsh").symlink_to("on")
    if options.load:
        if not key.exists():
            host.output(products.command, "cable", "keygen", key)
        shutil.copyfile(key, here / "cable.key")


def share_tag(number: int) -> str:
    return f"share{number:02}"


def add_modules(root: Path, kernel: Kernel) -> None:
    module = root / "softhca/softhca.ko"
    index = kernels.module_index(kernel, module if module.exists() else None)

    # Linked one by one, since the host's own kernel has its modules in the very same place.
    place = Path("/lib/modules").resolve() / kernel.release
    links = root / "additions" / place.relative_to("/")
    links.mkdir(parents=True)
    for entry in (index / "lib/modules" / kernel.release).iterdir():
        if not (entry.is_symlink() and place == kernel.modules):
            (links / entry.name).symlink_to(entry)

    listing = host.text(
        *("modprobe", "-d", index, "-S", kernel.release, "-C", "/dev/null", "--show-depends", "-a"),
        *BOOT_DRIVERS,
        failure=f"Linux {kernel.release} lacks a driver that a guest needs for the host's files",
    )
    lines = [line[7:].strip() for line in listing.splitlines() if line.startswith("insmod ")]
    (root / "modules").mkdir()
    for number, path in enumerate(map(Path, dict.fromkeys(lines))):
        tool = DECOMPRESSORS.get(path.suffix)
        content = host.output(tool, "-dcf", path) if tool else path.read_bytes()
        (root / f"modules/{number:02}.ko").write_bytes(content)


def static_busybox() -> Path:
    path = host.program("busybox")
    if subprocess.run([host.program("ldd"), path], capture_output=True).returncode == 0:
        raise Failure(f"{path} needs libraries; install a static one, such as busybox-static")
    return Path(path)


def add_programs(root: Path, foreign_root: Path | None) -> None:
    busybox = next(foreign_root.glob("bin/busybox")) if foreign_root else static_busybox()
    copies = {
        "softhca/busybox": busybox,
        "softhca/supervise": host.SCRIPTS / "guest/supervise",
        "init": host.SCRIPTS / "guest/init",
    }
    for name, source in copies.items():
        shutil.copyfile(source, root / name)
        (root / name).chmod(0o755)
    (root / "bin").mkdir()
    (root / "bin/busybox").symlink_to("../softhca/busybox")
    if foreign_root:
        (root / "foreign").mkdir()


def pack(root: Path, archive: Path) -> None:
    """Every user of the guest may read all of it, whatever this one's umask."""
    host.output("chmod", "-R", "a+rX", root)
    names = b"\0".join(os.fsencode(path.relative_to(root)) for path in sorted(root.rglob("*")))
    command = [host.program("cpio"), "--quiet", "--null", "-o", "-H", "newc", "-R", "0:0"]
    with archive.open("wb") as file:
        if subprocess.run(command, input=names + b"\0", stdout=file, cwd=root).returncode:
            raise Failure(f"cannot write {archive}")
