"""Indexes a recording of a busy guest, then times seeks, steps back and idle breakpoints."""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import seek_gdb
from guestkit.busy import record_busy
from guestkit.probe import Probe
from guestkit.tools import GuestError, run_tool

MIB = 1 << 20
# Continuing is timed over this part of the recording.
CONTINUED_SHARE = 4


def parse_arguments() -> argparse.Namespace:
    built = Path(__file__).resolve().parents[2] / "build"
    parser = argparse.ArgumentParser(prog="scripts/bench-seek", description=__doc__)
    add = parser.add_argument
    add("--recording", type=Path, metavar="REC", help="use it if it exists; else make and keep it")
    add("--seconds", type=float, default=300, help="how long to record; default: %(default)s")
    add("--seeks", type=int, default=40, help="of each kind; default: %(default)s")
    add("--build", type=Path, default=built, metavar="DIRECTORY", help="measure another build")
    arguments = parser.parse_args()
    if arguments.seeks < 4:
        parser.error("--seeks must be at least 4")
    return arguments


def show(name: str, text: str) -> None:
    print(f"{name:<38}{text}", flush=True)


def show_times(name: str, seconds: Sequence[float]) -> None:
    median, worst = 1000 * statistics.median(seconds), 1000 * max(seconds)
    show(name, f"median {median:.1f} ms, worst {worst:.1f} ms, of {len(seconds)}")


def show_overhead(name: str, values: dict[str, list[float]]) -> None:
    own, plain = values["own"][0], values["plain"][0]
    show(name, f"{own / plain - 1:+.1%}: {own:.1f} s of CPU time, and {plain:.1f} s plain")


def time_fresh_seeks(probe: Probe, targets: Sequence[int]) -> list[float]:
    seconds = []
    for target in targets:
        start = time.perf_counter()
        probe.run("visit", target)
        seconds.append(time.perf_counter() - start)
    return seconds


def measure_seeks(probe: Probe, end: int, checkpoints: Sequence[float], count: int) -> None:
    values = probe.run("seek", count)
    show_times("seek", values["seek"])
    # The longest way is to just before a checkpoint.
    generator = random.Random(1)
    anywhere = [generator.randrange(end) for _ in range(count - 1)]
    farthest = [int(each) - 1 for each in generator.choices(checkpoints or [end], k=count)]
    show_times("seek in a new process", time_fresh_seeks(probe, [*anywhere, end + 1]))
    show_times("  to just before a checkpoint", time_fresh_seeks(probe, farthest))
    show_times("step back", values["first-step"] + values["step"])
    show_times("  the first after a seek", values["first-step"])
    show_times("  the first after continuing", values["step-after-run"])


def measure_gdb(recount: Path, recording: Path, cache: Path, end: int, count: int) -> None:
    """The program cannot use the probe's index, so it makes its own."""
    replay: list[str | Path] = [recount, "replay", recording, "--cache-dir", cache]
    run_tool(*replay, "--index")
    with seek_gdb.connect(replay) as gdb:
        seeks, steps = seek_gdb.time_motion(gdb, end, count)
        show_times("gdb: monitor goto", seeks)
        show_times("gdb: reverse-stepi", steps)
        run = seek_gdb.time_continuing(gdb, replay, range(end - end // CONTINUED_SHARE, end))
        show_overhead(f"gdb: continue, {seek_gdb.BREAKPOINTS} breakpoints", run)


def benchmark(arguments: argparse.Namespace, scratch: Path) -> None:
    recount = arguments.build / "recount"
    recording = arguments.recording or scratch / "busy.rec"
    if not recording.exists():
        record_busy(recount, recording, arguments.seconds)
    summary = json.loads(run_tool(recount, "info", recording, "--format", "jsonl"))
    end = int(summary["branches"])
    show("recording", f"{summary['seconds']:.0f} s, {end / 1e9:.1f} billion branches")

    probe = Probe(arguments.build, recording, scratch / "cache")
    index = probe.run("index", end)
    show_overhead("indexing", index)
    size = index["cache-bytes"][0] / MIB
    show("cache", f"{size:.0f} MiB, {len(index['checkpoint'])} checkpoints")
    measure_seeks(probe, end, index["checkpoint"], arguments.seeks)

    run = probe.run("continue", end // CONTINUED_SHARE)
    if run["hits"] != [0]:
        raise GuestError("a breakpoint that should be idle was hit")
    kernel, user = len(run["kernel-breakpoint"]), len(run["user-breakpoint"])
    show_overhead(f"{kernel} kernel and {user} user breakpoints", run)
    measure_gdb(recount, recording, scratch / "gdb-cache", end, arguments.seeks)


def main() -> None:
    arguments = parse_arguments()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            benchmark(arguments, Path(scratch))
    except (GuestError, OSError) as error:
        sys.exit(f"bench-seek: {error}")
    except KeyboardInterrupt:
        sys.exit("bench-seek: interrupted")


if __name__ == "__main__":
    main()
