"""Parallel replay gives what one pass does: --jobs, and --part with --merge.

Each comparison also asks what the merge replayed itself, since one that used no part would pass.
"""

import ctypes.util
import json
import os
import re
import shutil
import signal
import subprocess
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pytest

from harness import (
    DAMAGED,
    FAILED,
    RECOUNT,
    ROOT,
    TRUNCATED,
    USAGE,
    build_bare_kernel,
    children_of,
    jsonl,
    recount,
    start,
    wait_until,
)

COMPAT = ROOT / "tests/compat"
PLAIN = COMPAT / "v2/segments.rec"
SEALED = COMPAT / "sealed/segments.rec"
STATISTICS = re.compile(
    r"recount: (\d+) parts cover (\d+) branches, and the merge replayed (\d+) of those\n"
)
FAILED_JOB = re.compile(
    r"recount: the job for segment (\d+) failed, so the merge replays that itself\n"
)

SCRIPT = r"""
if [ ! -e /kept ]; then
    cp /secret.txt /kept
    sync
    echo rebooting
    read -r _
    reboot -f
fi
mkdir -p /dev/pts /dev/shm /out/channels
mount -t devpts devpts /dev/pts
cd /out

mkfifo /tmp/full /tmp/empty
exec 7<>/tmp/full 8<>/tmp/empty
cat /kept >&7
/usr/bin/head -n 1 /tmp/empty >blocked &
truncate -s 4K /tmp/image
losetup /dev/loop5 /tmp/image
channels /kept /plain.txt /out/channels /tmp/gate &
until [ -e /tmp/gate ]; do sleep 0.05; done
echo standing
read -r _

kill -USR1 $!
/usr/bin/head -n 1 <&7 >buffered
cat /kept >&8
dd if=/kept of=/dev/loop5 conv=fsync status=none
cp /tmp/image looped
wait
grep -rl CLASSIFIED-"MARKER" /out | sed 's/^/marked /'
"""


def segments(path, *flags, status=0):
    [summary] = jsonl("info", path, *flags, status=status)
    return summary["segments"]


def make_parts(directory, command, path, *flags):
    directory.mkdir()
    parts = []
    for number in (segment["number"] for segment in segments(path, *flags)):
        parts.append(directory / f"{number}.part")
        recount(*command.split(), path, *flags, "--part", number, "--part-file", parts[-1])
    return parts


def compare_counting(command, parallel_flags, status=0):
    """Returns the output, and the three numbers of --merge-statistics."""
    alone = recount(*command, status=status)
    merged = recount(*command, *parallel_flags, "--merge-statistics", status=status)
    assert merged.stdout == alone.stdout
    assert STATISTICS.sub("", merged.stderr) == alone.stderr
    return alone.stdout, *map(int, STATISTICS.search(merged.stderr).groups())


def compare(command, parallel_flags, status=0):
    """Returns the output, how many parts were used, and the share that the merge replayed."""
    output, parts, branches, replayed = compare_counting(command, parallel_flags, status)
    return output, parts, replayed / max(branches, 1)


@pytest.fixture(scope="module")
def parts(module_lab):
    return make_parts(module_lab.new_path("parts"), "replay", PLAIN)


@pytest.fixture(scope="module")
def key(module_lab):
    """As an option. A checkout leaves the key open to all, which is refused."""
    path = Path(shutil.copy(COMPAT / "sealed/reader", module_lab.new_path("key")))
    path.chmod(0o600)
    return ["--key", path]


@pytest.mark.parametrize("jobs", [2, 8])
def test_replay_with_jobs_prints_the_same_console_and_digests(jobs):
    console, used, replayed = compare(["replay", PLAIN], ["--jobs", jobs])
    assert b"flushed" in console
    assert (used, replayed) == (2, 0)


@pytest.mark.parametrize(
    ("span", "used"),
    [(["--at", "6000"], 2), (["--until", "7500"], 2), (["--until", "0.36s"], 1)],
    ids=str,
)
def test_merge_begins_and_ends_within_segments(parts, span, used):
    assert compare(["replay", PLAIN, *span], ["--merge", *reversed(parts)])[1] == used


def test_console_export_with_jobs_keeps_the_time_of_each_byte():
    cast, used, replayed = compare(["export", "console", PLAIN, "-o", "-"], ["--jobs", 2])
    assert len({json.loads(line)[0] for line in cast.splitlines()[1:]}) > 1
    assert (used, replayed) == (2, 0)


def test_export_from_parts_to_a_file(lab):
    path, output = COMPAT / "v2/guest.rec", lab.new_path("capture")
    alone = recount("export", "pcap", path, "-o", "-")
    assert "empty" not in alone.stderr
    given = make_parts(lab.new_path("parts"), "export pcap", path)
    recount("export", "pcap", path, "-o", output, "--merge", *given)
    assert output.read_bytes() == alone.stdout


def test_kept_parts_still_merge(key):
    kept = sorted((COMPAT / "parts").glob("*.part"))
    assert compare(["replay", SEALED, *key], ["--merge", *kept])[1:] == (len(kept), 0)


@pytest.mark.parametrize("status", [TRUNCATED, DAMAGED])
def test_faulty_recording_ends_as_in_one_pass(lab, status):
    content = bytearray(PLAIN.read_bytes())
    if status == TRUNCATED:
        del content[-200:]
    else:
        content[-200] ^= 1
    path = lab.new_path("faulty.rec")
    path.write_bytes(content)
    assert compare(["replay", path], ["--jobs", 2], status)[1] > 0


@pytest.fixture(scope="module")
def diskless(module_lab):
    """A recording for which only the jobs write temporary files, and its replay in one pass.

    Its first segment is the merge's, and its last may be empty. At least three lie between them,
    so one of two jobs must make a second part.
    """
    kernel = build_bare_kernel("bare_spinner", module_lab.new_path("kernel"))
    machine, path = ["--kernel", kernel, "--memory", "8M"], module_lab.new_path("rec")
    with start("record", *machine, "--segment", "20ms", "-o", path) as session:
        session.expect(r"\.\.\.")
        wait_until(lambda: len(segments(path, status=TRUNCATED)) >= 5)
        session.send_signal(signal.SIGINT)
        console = session.finish().stdout
    alone = recount("replay", path)
    assert alone.stdout == console
    return path, alone


def test_merge_stands_in_for_jobs_that_cannot_start(diskless):
    path, alone = diskless
    outcome = recount("replay", path, "--jobs", 2, env=os.environ | {"TMPDIR": "/nonexistent"})
    assert outcome.stdout == alone.stdout
    assert "cannot create a temporary file in /nonexistent" in outcome.stderr
    assert "the job for segment 1 failed" in outcome.stderr


@pytest.mark.parametrize("mishap", ["signal=KILL", "error=ENOSPC"])
def test_merge_stands_in_for_jobs_that_fail_in_their_second_part(diskless, lab, mishap):
    """A small part takes four writes. strace counts those of each process, and outlives all."""
    path, alone = diskless
    temporary = lab.new_path("tmp")
    temporary.mkdir()
    tracer = ["strace", "-f", "-o", lab.new_path("calls"), "-E", f"TMPDIR={temporary}"]
    tracer += ["-e", "trace=pwrite64", "-e", f"inject=pwrite64:{mishap}:when=7"]
    merged = recount("replay", path, "--jobs", 2, "--merge-statistics", under=tracer)
    assert merged.stdout == alone.stdout

    failed = FAILED_JOB.findall(merged.stderr)
    notes = FAILED_JOB.sub("", STATISTICS.sub("", merged.stderr))
    notes, complaints = re.subn(r"recount: cannot write a temporary .*No space.*\n", "", notes)
    assert notes == alone.stderr
    assert bool(complaints) == ("ENOSPC" in mishap)

    # Each failure follows a whole part. The first segment has neither, nor has an empty last one.
    used = int(STATISTICS.search(merged.stderr)[1])
    assert used >= len(failed) >= 1
    assert len(segments(path)) - used - len(failed) in (1, 2)
    assert not list(temporary.iterdir())


def test_merge_says_so_if_the_process_that_runs_the_jobs_dies(lab):
    """The merge waits for a reader of its output before it gives its first order."""
    output = lab.new_path("fifo")
    os.mkfifo(output)
    with start("export", "console", PLAIN, "-o", output, "--jobs", 2) as session:
        wait_until(lambda: children_of(session.pid))
        foreman = children_of(session.pid)[0]
        os.kill(foreman, signal.SIGKILL)
        wait_until(lambda: ") Z " in Path(f"/proc/{foreman}/stat").read_text())
        output.read_bytes()
        outcome = session.finish()
    assert outcome.status == FAILED
    assert "the process that runs the jobs has ended" in outcome.stderr


def test_merge_refuses_a_wrong_set_of_parts(parts, lab):
    def complaint(*given, command="replay", path=PLAIN):
        outcome = recount(command, path, "--merge", *given, status=FAILED)
        assert outcome.stdout == b""
        return outcome.stderr

    first, second, last = parts
    shorter = lab.new_path("shorter.rec")
    shorter.write_bytes(PLAIN.read_bytes()[:-200])
    assert "the part of segment 12 is missing" in complaint(first, last)
    assert "are both the part of segment 12" in complaint(*parts, second)
    assert "another recording" in complaint(*parts, next((COMPAT / "parts").glob("*.part")))
    assert "another command than strace" in complaint(*parts, command="strace")
    assert "shorter or longer" in complaint(*parts, path=shorter)
    assert "not a part" in complaint(*parts, PLAIN)


@pytest.mark.parametrize("cause", ["is cut short", "fails its check"])
def test_merge_refuses_a_damaged_part(parts, lab, cause):
    content = parts[1].read_bytes()
    damaged = lab.new_path("damaged.part")
    damaged.write_bytes(content[:-1] + (b"" if "cut" in cause else bytes([content[-1] ^ 1])))
    complaint = recount("replay", PLAIN, "--merge", parts[0], damaged, parts[2], status=FAILED)
    assert str(damaged) in complaint.stderr
    assert cause in complaint.stderr


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["detect", PLAIN, "--jobs", 2, "--follow"], USAGE, "one pass"),
        (["ps", PLAIN, "--jobs", 2], USAGE, "need --history"),
        (["strace", PLAIN, "--jobs", 2, "--follow"], USAGE, "one pass"),
        (["trace", PLAIN, SEALED, "--secret", "/a", "--jobs", 2], USAGE, "one recording"),
        (["replay", PLAIN, "--part", 11], USAGE, "go together"),
        (["replay", PLAIN, "--part", 10, "--part-file", "-"], FAILED, "there is no segment 10"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_what_cannot_be_split_is_refused(words, status, cause):
    assert cause in recount(*words, status=status).stderr


def test_gnu_parallel_spreads_a_sealed_recording_from_a_store(lab, key):
    if not shutil.which("parallel"):
        pytest.skip("GNU parallel is not installed")
    store, directory = lab.new_path("store"), lab.new_path("parts")
    directory.mkdir()
    recount("push", SEALED, store.as_uri())
    numbers = [str(segment["number"]) for segment in segments(store.as_uri(), *key)]
    unit = [RECOUNT, "replay", store.as_uri(), *key, "--part", "{}", "--part-file", "{}.part"]
    subprocess.run(
        ["parallel", "--quote", *unit, ":::", *numbers],
        cwd=directory,
        env={"PATH": "/usr/bin:/bin", "HOME": str(directory)},
        check=True,
    )
    merge = ["--merge", *directory.glob("*.part")]
    assert compare(["replay", store.as_uri(), *key], merge)[1:] == (len(numbers), 0)
    assert compare(["replay", store.as_uri(), *key], ["--jobs", 2])[1:] == (len(numbers) - 1, 0)


def opens_without_key(part):
    """Whether libsodium takes the first block with the key of a recording that is not sealed."""
    sodium = ctypes.CDLL(ctypes.util.find_library("sodium"))
    content = part.read_bytes()
    label, header, size = content[:104], content[104:128], content[128:132]
    block = content[132:][: int.from_bytes(size, "little")]
    state, plain = (ctypes.create_string_buffer(len(block) + 64) for _ in range(2))
    sodium.crypto_secretstream_xchacha20poly1305_init_pull(state, header, bytes(32))
    sizes = [ctypes.c_ulonglong(len(each)) for each in (block, label)]
    pull = sodium.crypto_secretstream_xchacha20poly1305_pull
    return pull(state, plain, None, None, block, sizes[0], label, sizes[1]) == 0


def test_parts_of_a_sealed_recording_need_its_key(parts, lab, key):
    assert all(map(opens_without_key, parts))
    assert not any(map(opens_without_key, make_parts(lab.new_path("p"), "replay", SEALED, *key)))


@dataclass(frozen=True)
class Run:
    path: Path
    marked: set
    traced: bytes  # in one pass
    store: bytes

    def events(self):
        return [json.loads(line) for line in self.traced.splitlines()]

    def pipe_filled(self):
        """A position after the reboot, and before the boundary at which everything stands."""
        return next(event["position"] for event in self.events() if event["kind"] == "pipe")


def trace(lab, path, *flags):
    cache = lab.new_path("cache")
    question = ["--secret", "/secret.txt", "--format", "jsonl", "--cache-dir", cache]
    outcome = recount("trace", path, *question, *flags)
    [store] = cache.glob("*.flows")
    return outcome, store.read_bytes()


def wait_for_new_segment(path):
    """One that is being stored now may have begun earlier."""
    now = datetime.now(UTC)

    def has_begun():
        time.sleep(0.5)
        return datetime.fromisoformat(segments(path, status=TRUNCATED)[-1]["time"]) > now

    wait_until(has_begun)


@pytest.fixture(scope="module")
def run(module_lab):
    images = module_lab.assemble(
        SCRIPT,
        root_disk_mib=64,
        modules=["overlay", "loop"],
        network=True,
        programs=["channels"],
        host_programs=["/usr/bin/head"],
        files={"/secret.txt": "CLASSIFIED-MARKER\n", "/plain.txt": "nothing of note\n"},
    )

    def wait_for_segments(session):
        for prompt in ("rebooting", "standing"):
            session.expect(prompt)
            wait_for_new_segment(next(module_lab.directory.glob("*-guest.rec")))
            session.send("\n")

    recording = module_lab.record_images(images, "--segment", "4s", interact=wait_for_segments)
    marked = set(re.findall(r"^marked (\S+)$", recording.output, re.MULTILINE))
    outcome, store = trace(module_lab, recording.path)
    return Run(recording.path, marked, outcome.stdout, store)


def test_trace_stores_the_same_flows_across_a_reboot_and_all_that_stands(run, lab):
    merged, store = trace(lab, run.path, "--jobs", 2, "--merge-statistics")
    assert merged.stdout == run.traced
    assert store == run.store
    used, branches, replayed = map(int, STATISTICS.search(merged.stderr).groups())
    assert used >= 2
    assert replayed < branches
    assert len(run.marked) > 100
    assert {"/out/blocked", "/out/buffered", "/out/looped"} <= run.marked
    assert run.marked <= {event.get("path") for event in run.events()}


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("strace REC --comm head", rb"read.*CLASSIFIED"),
        ("ltrace REC --comm head", rb"read.*CLASSIFIED"),
        ("export timeline REC -o -", rb"wrote to /out/blocked"),
    ],
    ids=["strace", "ltrace", "timeline"],
)
def test_others_agree_across_all_that_stands(run, command, shown):
    words = [run.path if word == "REC" else word for word in command.split()]
    output, used, replayed = compare([*words, "--from", run.pipe_filled()], ["--jobs", 2])
    assert re.search(shown, output)
    assert used >= 1
    assert replayed < 1


def test_merge_of_process_history_replays_nothing_after_its_first_segment(run):
    """With one user, what `ps` reads at a hook does not depend on the past, so scouts know it."""

    def parse(position):
        branches, _, steps = position.partition("+")
        return int(branches), int(steps or 0)

    [summary] = jsonl("info", run.path)
    starts = [parse(segment["position"]) for segment in summary["segments"]]
    filled = run.pipe_filled()
    first, _ = next(each for each in starts if each > parse(filled))
    words = ["ps", run.path, "--history", "--from", filled]
    output, _, covered, replayed = compare_counting(words, ["--jobs", 2])
    assert b"/tmp/empty" in output
    assert (covered, replayed) == (summary["branches"] - first, 0)
