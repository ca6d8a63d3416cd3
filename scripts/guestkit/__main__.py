"""Assembles a BusyBox guest on a Debian cloud kernel, and prints the command that records it."""

import argparse
import shlex
from pathlib import Path

from guestkit.debian import KERNEL_PACKAGES
from guestkit.images import Guest, assemble
from guestkit.tools import GuestError, exit_on_failure


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/guest", description=__doc__)
    add = parser.add_argument
    add("directory", type=Path, help="where the images go; new or empty")
    add("--kernel", choices=KERNEL_PACKAGES, default=Guest.kernel, help="default: %(default)s")
    add("--script", type=Path, metavar="FILE", help="run this, not an interactive shell")
    add("--program", type=Path, metavar="FILE.c", action="append", default=[], help="add to /bin")
    add("--package", metavar="NAME", action="append", default=[], help="add one of Debian's")
    add("--files", type=Path, metavar="DIRECTORY", help="copy its files over the guest's root")
    add("--disk", type=int, metavar="MIB", default=0, help="put the root on an ext4 disk")
    add("--network", action="store_true", help="add a network that reaches nothing outside")
    return parser.parse_args()


def describe(arguments: argparse.Namespace) -> Guest:
    overlay = arguments.files
    if overlay and not overlay.is_dir():
        raise GuestError(f"{overlay} is not a directory")
    paths = overlay.rglob("*") if overlay else []
    return Guest(
        script=arguments.script.read_text() if arguments.script else Guest.script,
        kernel=arguments.kernel,
        programs=arguments.program,
        packages=arguments.package,
        files={str(path.relative_to(overlay)): path for path in paths if path.is_file()},
        root_disk_mib=arguments.disk,
        network=arguments.network,
    )


def main() -> None:
    arguments = parse_arguments()
    directory = arguments.directory
    with exit_on_failure("guest"):
        if directory.exists() and any(directory.iterdir()):
            raise GuestError(f"{directory} is not empty: name a new directory")
        images = assemble(describe(arguments), directory)
    recount = Path(__file__).resolve().parents[2] / "build/recount"
    recording = directory / "guest.rec"
    print(shlex.join([str(recount), "record", *images.arguments(), "-o", str(recording)]))


main()
