"""The seek benchmark as a user meets it: real gdb, on a socket, with the kernel's symbols."""

import contextlib
import os
import random
import re
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from guestkit.session import Session
from guestkit.tools import GuestError

BREAKPOINTS = 10

_STEPS_BACK = 10
_SAMPLES = 400
_TIMEOUT = 3600
_SCRIPT = Path(__file__).resolve().parents[2] / "replayer/gdb/recount.gdb"
_PROMPT = r"(?s)(.*?)\(gdb\) "


@dataclass(frozen=True)
class Gdb:
    session: Session
    stub_pid: int

    def ask(self, command: str) -> str:
        self.session.send(command + "\n")
        return self.session.expect(_PROMPT)[1].decode(errors="replace")

    def time(self, command: str, expected: str) -> float:
        start = time.perf_counter()
        output = self.ask(command)
        if not re.search(expected, output):
            raise GuestError(f"gdb answered '{command}' with: {output}")
        return time.perf_counter() - start


@contextlib.contextmanager
def connect(replay: Sequence[str | Path]) -> Iterator[Gdb]:
    with Session([*replay, "--gdb", ":0"], _TIMEOUT, stderr=subprocess.STDOUT) as stub:
        target = stub.expect(r"(target remote .*)\n")[1].decode()
        command: list[str | Path] = ["gdb", "-q", "-nx", "-x", _SCRIPT, "-ex", target]
        with Session(command, _TIMEOUT, stderr=subprocess.STDOUT) as session:
            session.expect(_PROMPT)
            yield Gdb(session, stub.pid)


def time_motion(gdb: Gdb, end: int, count: int) -> tuple[list[float], list[float]]:
    """Returns the seconds that each seek took, and each step back after it."""
    seeks, steps = [], []
    for target in random.Random(2).sample(range(end), count):
        seeks.append(gdb.time(f"monitor goto {target}", rf"position {target}\b"))
        steps += [gdb.time("reverse-stepi", r"0x\w+ in ") for _ in range(_STEPS_BACK)]
    return seeks, steps


def _idle_addresses(gdb: Gdb, stretch: range) -> set[int]:
    """They are inside instructions that the guest runs: half in the kernel, half in programs."""
    kernel: set[int] = set()
    user: set[int] = set()
    for target in random.Random(3).sample(stretch, _SAMPLES):
        gdb.ask(f"monitor goto {target}")
        found = re.findall(r"^(?:=>)? +(0x\w+)", gdb.ask("x/2i $pc"), re.MULTILINE)
        addresses = [int(each, 16) for each in found]
        if len(addresses) == 2 and addresses[1] - addresses[0] > 2:
            chosen = kernel if addresses[0] >> 63 else user
            if len(chosen) < BREAKPOINTS // 2:
                chosen.add(addresses[0] + 2)
        if len(kernel | user) == BREAKPOINTS:
            return kernel | user
    raise GuestError("the recording has too few places for idle breakpoints")


def _cpu_seconds(pid: int) -> float:
    """Also of a process that has ended and not been waited for."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def time_continuing(
    gdb: Gdb, replay: Sequence[str | Path], stretch: range
) -> dict[str, list[float]]:
    """Returns the CPU time of the stub over the last stretch, and of a replay beside it."""
    for address in _idle_addresses(gdb, stretch):
        gdb.time(f"break *{address:#x}", "Breakpoint")
    gdb.ask(f"monitor goto {stretch.start}")
    with Session(
        [*replay, "--at", str(stretch.start)], _TIMEOUT, stderr=subprocess.STDOUT
    ) as plain:
        plain.expect("replay starts at")
        own_start, plain_start = _cpu_seconds(gdb.stub_pid), _cpu_seconds(plain.pid)
        gdb.time("continue", "No more reverse-execution history")
        plain.expect("digest")
        return {
            "own": [_cpu_seconds(gdb.stub_pid) - own_start],
            "plain": [_cpu_seconds(plain.pid) - plain_start],
        }
