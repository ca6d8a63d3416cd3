"""A first trace with two jobs, against the same with one, and against what two cores can give."""

import shutil
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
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


def time_traces(bench: Bench, recording: Path) -> None:
    answers = set()

    def trace(jobs: int) -> float:
        question = ["--secret", SECRET, "--format", "jsonl", "--no-cache"]
        start = time.perf_counter()
        answers.add(run_tool(bench.recount, "trace", recording, *question, f"--jobs={jobs}"))
        return time.perf_counter() - start

    speeds, ceilings = [], []
    for _ in range(ROUNDS):
        # The host's speed drifts, so what is compared comes just before or just after.
        parallel = trace(2)
        alone = trace(1)
        with ThreadPoolExecutor(2) as threads:
            side_by_side = statistics.mean(threads.map(trace, [1, 1]))
        speeds.append(alone / parallel)
        ceilings.append(2 * alone / side_by_side)
        show(f"two jobs: {alone:.1f} s / {parallel:.1f} s", speeds[-1], "times")
        show("two separate traces at once", ceilings[-1], "times")
    if len(answers) != 1:
        raise GuestError("two jobs gave another answer than one")
    show("median for two separate traces", statistics.median(ceilings), "times")
    show("median for two jobs", statistics.median(speeds), "times", at_least=TARGET)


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
    time_traces(bench, recording)
