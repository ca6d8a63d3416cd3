"""Runs tests/bench/seek_probe.c, whose first lines list its modes."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from guestkit.tools import run_tool


@dataclass(frozen=True)
class Probe:
    build: Path
    recording: Path
    cache: Path
    uses_kvm: bool = False

    def run(self, mode: str, number: int) -> dict[str, list[float]]:
        """Returns the values that a new process printed, by name."""
        program = self.build / "tests/seek_probe"
        values = defaultdict(list)
        words = [str(number), *(["kvm"] if self.uses_kvm else [])]
        for line in run_tool(program, mode, self.recording, self.cache, *words).splitlines():
            name, value = line.decode().split()
            values[name].append(float(value))
        return values
