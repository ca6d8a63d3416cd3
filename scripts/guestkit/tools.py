"""Runs the host's tools, and reports failures."""

import contextlib
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path


class GuestError(Exception):
    """A failure whose message is complete enough to show to a user."""


@contextlib.contextmanager
def exit_on_failure(program: str) -> Iterator[None]:
    """Ends a script with a message, where Python would print a traceback."""
    try:
        yield
    except (GuestError, OSError) as error:
        sys.exit(f"{program}: {error}")
    except KeyboardInterrupt:
        sys.exit(f"{program}: interrupted")


def run_tool(*command: str | Path, cwd: Path | None = None, stdin: bytes = b"") -> bytes:
    """Returns the command's output, or raises a GuestError that quotes its complaint."""
    # An ordinary user's PATH lacks mkfs.ext4, and apt's output is parsed.
    environment = os.environ | {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin", "LC_ALL": "C"}
    try:
        done = subprocess.run(
            command, cwd=cwd, env=environment, input=stdin, capture_output=True, check=False
        )
    except FileNotFoundError:
        raise GuestError(f"{command[0]} is not installed: see scripts/packages.txt") from None
    if done.returncode != 0:
        complaint = done.stderr.decode(errors="replace").strip()
        raise GuestError(f"{shlex.join(map(str, command))} failed: {complaint}")
    return done.stdout
