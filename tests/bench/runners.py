"""The ways to run the workload. To add one, subclass Runner and add it to RUNNERS."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import workloads
from guestkit import debian
from guestkit.images import BEGIN_MARKER, Images
from guestkit.session import Session
from guestkit.tools import GuestError, run_tool

TIMEOUT = 1800


@dataclass(frozen=True)
class Setup:
    recount: Path
    directory: Path
    images: Images
    parts: Sequence[str]


@dataclass
class Sample:
    """One run of the workload by one runner."""

    seconds: dict[str, float] = field(default_factory=dict)
    results: dict[str, list[bytes]] = field(default_factory=dict)
    total_seconds: float = 0
    peak_memory: int = 0
    log_bytes: int | None = None


class Runner:
    kind: str
    boots = True
    has_engines = False
    # The kind of runner whose log this one reads, and which must therefore run first.
    replays: str | None = None

    def __init__(self, setup: Setup, engine: str | None) -> None:
        self.setup = setup
        self.engine = engine
        suffix = f"-{engine}" if engine else ""
        self.name = self.kind + suffix
        self.log = setup.directory / f"{self.replays or self.kind}{suffix}.log"

    def prepare(self) -> list[str | Path]:
        """Does whatever should not be timed, and returns the command."""
        raise NotImplementedError

    def log_bytes(self) -> int | None:
        return None

    def measure(self) -> Sample:
        sample = Sample()
        command = self.prepare()
        start = time.perf_counter()
        with Session(command, TIMEOUT) as session:
            if self.boots:
                session.expect(BEGIN_MARKER)
                sample.seconds[workloads.BOOT] = time.perf_counter() - start
            for part in self.setup.parts:
                session.expect(workloads.PART_BEGIN)
                begin = time.perf_counter()
                sample.results[part] = session.expect(workloads.PART_END)[1].split()
                sample.seconds[part] = time.perf_counter() - begin
            outcome = session.finish()
        if outcome.status != 0:
            raise GuestError(f"{self.name} ended with {outcome}")
        sample.total_seconds = time.perf_counter() - start
        sample.peak_memory = outcome.peak_memory
        sample.log_bytes = self.log_bytes()
        return sample


class Native(Runner):
    """The guest's own BusyBox, on the host's kernel."""

    kind = "native"
    boots = False

    def prepare(self) -> list[str | Path]:
        scratch = self.setup.directory / "native"
        applets = scratch / "bin"
        applets.mkdir(parents=True, exist_ok=True)
        run_tool(debian.busybox(), "--install", "-s", applets)
        script = workloads.script(self.setup.parts, applets, scratch)
        return ["env", "-i", f"PATH={applets}", applets / "sh", "-ec", script]


class Recount(Runner):
    has_engines = True

    def command(self, *arguments: str | Path) -> list[str | Path]:
        engine = ["--engine", self.engine] if self.engine else []
        return [self.setup.recount, self.kind, *arguments, *engine]


class Run(Recount):
    kind = "run"

    def prepare(self) -> list[str | Path]:
        return self.command(*self.setup.images.arguments(), "--no-reboot")


class Record(Recount):
    kind = "record"

    def prepare(self) -> list[str | Path]:
        self.log.unlink(missing_ok=True)
        return self.command(*self.setup.images.arguments(), "--no-reboot", "-o", self.log)

    def log_bytes(self) -> int:
        summary = json.loads(run_tool(self.setup.recount, "info", self.log, "--format", "jsonl"))
        return int(summary["log_bytes"])


class Replay(Recount):
    kind = "replay"
    replays = "record"

    def prepare(self) -> list[str | Path]:
        return self.command(self.log)


class Qemu(Runner):
    def prepare(self) -> list[str | Path]:
        images = self.setup.images
        mode = self.kind.removeprefix("qemu-")
        return [
            *("qemu-system-x86_64", "-accel", "tcg", "-nodefaults", "-no-reboot"),
            *("-icount", f"shift=auto,rr={mode},rrfile={self.log}"),
            *("-display", "none", "-serial", "stdio", "-m", str(images.guest.memory_mib)),
            *("-kernel", str(images.kernel), "-initrd", str(images.initrd)),
            *("-append", images.command_line),
        ]


class QemuRecord(Qemu):
    kind = "qemu-record"

    def log_bytes(self) -> int:
        return self.log.stat().st_size


class QemuReplay(Qemu):
    kind = "qemu-replay"
    replays = "qemu-record"


# In the order in which a round runs them.
RUNNERS: dict[str, type[Runner]] = {
    runner.kind: runner for runner in (Native, Run, Record, Replay, QemuRecord, QemuReplay)
}
