"""A first trace, and a timeline with all its detectors, with two jobs against the same with one."""

import shutil
import statistics
import time
from pathlib import Path

from guestkit.images import Guest, assemble
from guestkit.tools import GuestError, run_tool
from remote_bench import Bench, show

TARGET = 1.7
SECRET = "/secret.txt"
ROUNDS = 3
SEGMENTS = 8
SEGMENT_SECONDS = 16
# The guest's last round and its shutdown must fit in the last segment.
SLACK_SECONDS = 2

# Programs come and go, while a reader sleeps in its call from before each boundary to after it.
SCRIPT = f"""
mkdir /work; cd /work
mkfifo /tmp/log
cat /tmp/log > log &
exec 7> /tmp/log
/bin/cp -r /usr/lib/python3.11/json /usr/lib/python3.11/email .
until [ "$(cut -d. -f1 /proc/uptime)" -ge %d ]; do
    cp {SECRET} json/copy
    /usr/bin/python3 -m compileall -qf json email
    /bin/tar c json email | /bin/gzip | /usr/bin/sha256sum >&7
done
exec 7>&-
wait
"""


def time_jobs(bench: Bench, name: str, arguments: list[str | Path]) -> None:
    """Which comes first alternates, since the host's speed drifts."""
    speeds, answers = [], set()
    for turn in range(ROUNDS):
        seconds = {}
        for jobs in (2, 1) if turn % 2 else (1, 2):
            start = time.perf_counter()
            answers.add(run_tool(bench.recount, *arguments, f"--jobs={jobs}"))
            seconds[jobs] = time.perf_counter() - start
        speeds.append(seconds[1] / seconds[2])
        show(f"{name}, {seconds[1]:.1f} s / {seconds[2]:.1f} s", speeds[-1], "times")
    if len(answers) != 1:
        raise GuestError(f"{name} gave another answer with two jobs than with one")
    show(f"{name}, median speed of two jobs", statistics.median(speeds), "times", at_least=TARGET)


def run(bench: Bench) -> None:
    segment_seconds = max(round(SEGMENT_SECONDS * bench.scale), 1)
    guest = Guest(
        SCRIPT % (SEGMENTS * segment_seconds - SLACK_SECONDS),
        files={SECRET: "classified\n"},
        packages=["python3", "coreutils", "tar", "gzip"],
        root_disk_mib=512,
    )
    images = assemble(guest, bench.directory / "images")
    recording = bench.directory / "guest.rec"
    flags = ["--no-reboot", "--segment", f"{segment_seconds}s"]
    run_tool(bench.recount, "record", *images.arguments(), *flags, "-o", recording)
    shutil.rmtree(bench.directory / "images")

    question = ["--secret", SECRET, "--format", "jsonl", "--no-cache"]
    time_jobs(bench, "trace", ["trace", recording, *question])
    time_jobs(bench, "timeline", ["export", "timeline", recording, "-o", "-"])
