"""A running program whose console is watched and typed at."""

import contextlib
import os
import re
import select
import shlex
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

from guestkit.tools import GuestError

_READ_SIZE = 1 << 16
_QUOTED_TAIL = 3000


def free_port() -> int:
    """Returns a loopback TCP port that Linux will choose for nobody else while this process lives.

    A socket holds it without listening, so a server that sets SO_REUSEADDR can still have it.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port = int(holder.getsockname()[1])
    holder.detach()
    return port


def _descriptor(pipe: IO[bytes] | None) -> int | None:
    return pipe.fileno() if pipe else None


@dataclass(frozen=True)
class Outcome:
    status: int  # minus the signal's number if one ended the program
    stdout: bytes
    stderr: str
    peak_memory: int  # resident bytes

    @property
    def text(self) -> str:
        return self.stdout.decode(errors="replace")

    def __str__(self) -> str:
        return f"status {self.status}\n{self.text[-_QUOTED_TAIL:]}\n{self.stderr}"


class Session:
    """Starts `command`. Leaving the `with` block kills it and its children if they still run.

    The console is a pair of pipes, or the pseudo-terminal whose (master, slave) is `terminal`.
    Every wait fails once the session is `timeout` seconds old. `options` go to Popen.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        timeout: float,
        terminal: tuple[int, int] | None = None,
        **options: Any,
    ) -> None:
        self.output = bytearray()
        self.command = shlex.join(map(str, command))
        self._searched = 0
        self._deadline = time.monotonic() + timeout
        self._resources = contextlib.ExitStack()
        self._errors = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        console = terminal[1] if terminal else subprocess.PIPE
        options.setdefault("stdin", console)
        options.setdefault("stdout", console)
        options.setdefault("stderr", self._errors)
        process = subprocess.Popen(command, start_new_session=True, **options)
        self._process = self._resources.enter_context(process)
        self.pid = process.pid
        self._exited = os.pidfd_open(self.pid)
        self._resources.callback(os.close, self._exited)
        self._keyboard = terminal[0] if terminal else _descriptor(process.stdin)
        self._screen = terminal[0] if terminal else _descriptor(process.stdout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)
        self._resources.close()

    def send(self, keys: str | bytes) -> None:
        assert self._keyboard is not None
        os.write(self._keyboard, keys.encode() if isinstance(keys, str) else keys)

    def close_input(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        self._keyboard = None

    def send_signal(self, number: int) -> None:
        signal.pidfd_send_signal(self._exited, number)

    def expect(self, pattern: str | bytes) -> re.Match[bytes]:
        """Waits for a regular expression to match output that no earlier call has matched."""
        while not (found := self._search(pattern)):
            self._read_towards(pattern)
        return found

    def expect_within(self, pattern: str | bytes, seconds: float) -> re.Match[bytes] | None:
        """The same, but gives up after `seconds`, which is no failure."""
        limit = time.monotonic() + seconds
        while not (found := self._search(pattern)):
            if not self._wait(limit):
                return None
            self._read_towards(pattern)
        return found

    def finish(self) -> Outcome:
        """Waits for the program to end."""
        while self._read():
            pass
        _, status, usage = os.wait4(self.pid, 0)
        self._process.returncode = os.waitstatus_to_exitcode(status)
        return Outcome(
            self._process.returncode, bytes(self.output), self.diagnostics(), usage.ru_maxrss * 1024
        )

    def _search(self, pattern: str | bytes) -> re.Match[bytes] | None:
        expression = re.compile(pattern.encode() if isinstance(pattern, str) else pattern)
        if found := expression.search(bytes(self.output), self._searched):
            self._searched = found.end()
        return found

    def _read_towards(self, pattern: str | bytes) -> None:
        if not self._read():
            raise self._failure(f"ended without printing {pattern!r}")

    def _wait(self, limit: float) -> list[int]:
        """Returns the descriptors that have news, or none once it is `limit`."""
        while (now := time.monotonic()) < self._deadline:
            if now >= limit:
                return []
            watched = [self._exited] if self._screen is None else [self._exited, self._screen]
            if ready := select.select(watched, [], [], min(limit, self._deadline) - now)[0]:
                return ready
        raise self._failure("timed out")

    def _read(self) -> bool:
        """Waits for more output. Returns False once the program has ended and all is read."""
        while True:
            ready = self._wait(self._deadline)
            if self._screen is not None and self._screen in ready:
                if data := os.read(self._screen, _READ_SIZE):
                    self.output += data
                    return True
                self._screen = None
            else:
                return False

    def diagnostics(self) -> str:
        """What it has written to stderr so far."""
        descriptor = self._errors.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def _failure(self, what: str) -> GuestError:
        tail = self.output[-_QUOTED_TAIL:].decode(errors="replace")
        return GuestError(f"{self.command}\n{what}; its last output:\n{tail}\n{self.diagnostics()}")
