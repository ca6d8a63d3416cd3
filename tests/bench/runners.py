"""The ways to run a suite. To add one, subclass Runner and add it to RUNNERS."""

import os
import shlex
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import workloads
from guestkit.images import BEGIN_MARKER, END_MARKER, Images, write_root
from guestkit.session import Session
from guestkit.tools import GuestError, run_tool
from results import Conditions, Sample

TIMEOUT = 3600

Command = list[str | Path]


@dataclass(frozen=True)
class Setup:
    recount: Path
    conditions: Conditions
    suite: str
    workloads: Sequence[str]
    directory: Path
    images: Images


def runner_name(kind: str, engine: str | None) -> str:
    return f"{kind}-{engine}" if engine else kind


class Runner:
    kind: str
    boots = True
    has_engines = False
    # The kind of runner whose log this one reads, and which must therefore run first.
    replays: str | None = None

    def __init__(self, setup: Setup, engine: str | None) -> None:
        self.setup = setup
        self.engine = engine
        self.name = runner_name(self.kind, engine)
        self.log = setup.directory / f"{runner_name(self.replays or self.kind, engine)}.rec"

    def prepare(self) -> Command:
        """Does whatever should not be timed, and returns the command."""
        raise NotImplementedError

    def measure(self) -> Sample:
        sample = Sample(self.setup.conditions, self.setup.suite, self.name)
        command = self.prepare()
        (self.setup.directory / f"{self.name}.sh").write_text(shlex.join(map(str, command)) + "\n")
        start = time.perf_counter()
        with Session(command, TIMEOUT) as session:
            if self.boots:
                session.expect(BEGIN_MARKER)
                sample.seconds[workloads.BOOT] = time.perf_counter() - start
            for name in self.setup.workloads:
                session.expect(workloads.BEGIN)
                begin = time.perf_counter()
                output = session.expect(workloads.END)[1]
                sample.seconds[name] = time.perf_counter() - begin
                output += session.expect(workloads.CHECKED)[1]
                sample.results[name] = " ".join(output.decode(errors="replace").split())
            if self.boots:
                session.expect(END_MARKER)
            outcome = session.finish()
        if outcome.status != 0:
            raise GuestError(f"{self.name} ended with {outcome}")
        sample.peak_memory = outcome.peak_memory
        return sample


class Native(Runner):
    """The guest's files on one of the host's cores, with a loopback and processes of their own."""

    kind = "native"
    boots = False

    def prepare(self) -> Command:
        root = self.setup.directory / "native"
        shutil.rmtree(root, ignore_errors=True)
        write_root(self.setup.images.guest, root)
        run_tool("sync", "--file-system", root)
        enter = (
            'cd "$0"; mount --rbind /dev dev; mount -t proc proc proc; '
            "exec env -i HOME=/root /usr/sbin/chroot . "
            "/bin/sh -ec '/bin/ip link set lo up; /bin/sh -e /etc/script'"
        )
        return [
            *("taskset", "--cpu-list", str(max(os.sched_getaffinity(0)))),
            *("unshare", "--map-root-user", "--mount", "--net", "--pid", "--kill-child"),
            *("sh", "-ec", enter, root),
        ]


class Recount(Runner):
    has_engines = True

    def command(self, *arguments: str | Path) -> Command:
        return [self.setup.recount, self.kind, *arguments, "--engine", str(self.engine)]

    def machine(self) -> list[str]:
        return [*self.setup.images.arguments(), "--snapshot", "--no-reboot"]


class Run(Recount):
    kind = "run"

    def prepare(self) -> Command:
        return self.command(*self.machine())


class Record(Recount):
    kind = "record"

    def prepare(self) -> Command:
        self.log.unlink(missing_ok=True)
        return self.command(*self.machine(), "-o", self.log)


class Replay(Recount):
    kind = "replay"
    replays = "record"

    def prepare(self) -> Command:
        return self.command(self.log)


class Qemu(Runner):
    def prepare(self) -> Command:
        images = self.setup.images
        mode = self.kind.removeprefix("qemu-")
        command: Command = [
            *("qemu-system-x86_64", "-accel", "tcg", "-nodefaults", "-no-reboot"),
            *("-icount", f"shift=auto,rr={mode},rrfile={self.log}"),
            *("-display", "none", "-serial", "stdio", "-m", str(images.guest.memory_mib)),
            *("-kernel", images.kernel, "-initrd", images.initrd, "-append", images.command_line),
        ]
        for index, disk in enumerate(images.disks):
            command += ["-drive", f"file={disk},format=raw,snapshot=on,if=none,id=image{index}"]
            command += ["-drive", f"driver=blkreplay,if=none,image=image{index},id=disk{index}"]
            command += ["-device", f"virtio-blk-pci,drive=disk{index}"]
        return command


class QemuRecord(Qemu):
    kind = "qemu-record"


class QemuReplay(Qemu):
    kind = "qemu-replay"
    replays = "qemu-record"


# In the order in which a round runs them.
RUNNERS: dict[str, type[Runner]] = {
    runner.kind: runner for runner in (Native, Run, Record, Replay, QemuRecord, QemuReplay)
}
