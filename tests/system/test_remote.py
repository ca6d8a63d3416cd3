"""Every reading command takes the URLs of stores, and fetches only what it needs."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

import unsealer
from gdb_driver import WHERE, debug
from guestkit.counting_store import CountingStore
from harness import DAMAGED, FAILED, USAGE, jsonl, recount, start, wait_until
from host_calls import FILTER, HostCalls
from tiny import IDLE, LINE, NETWORK, finish_tiny, start_tiny

HINT_END = 60
BLOCK_SIZE, CHECK_SIZE = 4096, 8  # of an object

# The last part waits for a key, so that the test can put it in a segment of its own.
SCRIPT = """
echo classified >/secret
resident 48 &
read -r line
cp /secret /copy
"""


@dataclass(frozen=True)
class Stored:
    path: Path
    key: Path
    folders: list[Path]

    @property
    def urls(self):
        return ",".join(f"file://{folder}" for folder in self.folders)

    def compare(self, *arguments, **options):
        """Runs a command on the file and on the stores, and returns what both say."""
        remote = recount(*arguments, self.urls, "--key", self.key, **options)
        local = recount(*arguments, self.path, "--key", self.key, **options)
        assert remote.stdout.replace(self.urls.encode(), bytes(self.path)) == local.stdout
        assert remote.stderr.replace(self.urls, str(self.path)) == local.stderr
        return remote


def push(path, key, *flags):
    folders = [path.with_name(f"{path.stem}-store{number}") for number in (1, 2)]
    recount("push", path, *(f"file://{folder}" for folder in folders), *flags)
    return Stored(path, key, folders)


def await_checkpoint(path):
    def hint():
        with path.open("rb") as file:
            return file.read(HINT_END)

    known = hint()
    wait_until(lambda: hint() != known)


def spoil(path, offset=None):
    """Flips a bit in each block, or in one."""
    content = bytearray(path.read_bytes())
    for place in range(0, len(content), 1024) if offset is None else [offset]:
        content[place] ^= 1
    path.unlink()
    path.write_bytes(content)


@pytest.fixture(scope="module")
def tiny(module_lab, key):
    """Two copies of several segments."""
    path = module_lab.new_path("tiny.rec")
    flags = ["--seal", f"{key}.pub", "--segment", "0.1s", "-o", path]
    with start_tiny(module_lab.directory, *flags) as session:
        session.expect(IDLE)
        await_checkpoint(path)
        await_checkpoint(path)
        finish_tiny(session)
    return push(path, key, "--copies", "2")


@pytest.fixture(scope="module")
def last(tiny):
    """The position at which its last segment begins."""
    [summary] = jsonl("info", tiny.path, "--key", tiny.key)
    assert len(summary["segments"]) > 1
    return summary["segments"][-1]["position"]


@pytest.mark.parametrize("command", ["replay", "info", "log", "verify"])
def test_command_says_what_it_does_of_the_file(tiny, command):
    assert tiny.compare(command).stdout


def test_replay_from_a_checkpoint_checks_all_of_memory(tiny, last):
    outcome = tiny.compare("replay", "--at", last, "--no-cache", "--fetch-cache", "1M")
    assert "memory digest" in outcome.stderr


@pytest.mark.parametrize("kind", ["memory", "disk"])
def test_export(tiny, last, kind):
    flags = ["--format", "raw"] if kind == "memory" else []
    assert any(tiny.compare("export", kind, *flags, "--at", last, "-o", "-").stdout)


def test_gdb_goes_both_ways_across_a_boundary(tiny, last):
    commands = ["x/8gx $sp", "reverse-stepi", "reverse-stepi", WHERE, "stepi 9", "x/8i $pc", WHERE]
    flags = ["--key", tiny.key, "--at", last, "--no-cache"]
    assert debug(tiny.urls, commands, *map(str, flags)) == debug(
        tiny.path, commands, *map(str, flags)
    )


def test_cut_stands_alone(tiny, last, tmp_path):
    recount("cut", tiny.urls, "--key", tiny.key, "--from", last, "-o", tmp_path / "cut.rec")
    whole = recount("replay", tiny.path, "--key", tiny.key, "--at", last)
    part = recount("replay", tmp_path / "cut.rec", "--key", tiny.key)
    assert (part.stdout, part.stderr) == (whole.stdout, whole.stderr)


def test_resumed_guest_makes_a_recording_that_replays(tiny, tmp_path):
    [summary] = jsonl("info", tiny.path, "--key", tiny.key)
    flags = ["--key", tiny.key, "--at", summary["segments"][1]["position"], *NETWORK]
    with start("resume", tiny.urls, *flags, "-o", tmp_path / "new.rec") as session:
        session.send(LINE)
        live = session.finish()
    assert live.status == 0, str(live)
    assert recount("replay", tmp_path / "new.rec", "--key", tiny.key).stdout.endswith(live.stdout)


def test_follower_keeps_up_with_what_is_shipped(tiny, tmp_path):
    url = f"file://{tmp_path}/store"
    flags = ["--seal", f"{tiny.key}.pub", "--ship", url, "--ship-every", "0.1s"]
    with start("replay", url, "--key", tiny.key, "--follow") as follower:
        wait_until(lambda: "waiting for" in follower.diagnostics())
        with start_tiny(tmp_path, *flags, "-o", tmp_path / "guest.rec") as recorder:
            follower.expect(IDLE)
            live = finish_tiny(recorder)
        followed = follower.finish()
    assert (followed.status, followed.stdout) == (0, live.stdout)


def test_damaged_copy_gives_way_to_the_other(tiny, tmp_path):
    intact = recount("replay", tiny.path, "--key", tiny.key)
    spoiled = shutil.copytree(tiny.folders[0], tmp_path / "spoiled")
    for path in spoiled.iterdir():
        spoil(path)
        os.utime(path, (1, 1))  # The oldest copy is tried first.
    outcome = recount("replay", f"file://{spoiled},file://{tiny.folders[1]}", "--key", tiny.key)
    assert outcome.stdout == intact.stdout
    assert "another copy is used" in outcome.stderr
    alone = recount("replay", f"file://{spoiled}", "--key", tiny.key, status=DAMAGED)
    assert "is damaged" in alone.stderr


def test_only_a_helper_without_the_key_has_a_socket(tiny, tmp_path):
    with CountingStore(tiny.folders[0].parent) as store:
        url = store.url(tiny.folders[0].name)
        calls = HostCalls(tmp_path / "calls")
        recount("replay", url, "--key", tiny.key, under=calls.tracer, env=store.environment())
    reader = calls.the_task_that_saw(f'"{tiny.key}", O_RDONLY')
    helper = calls.the_task_that_saw("--internal-fetch")
    assert not re.search(r"(?m)^(socket|socketpair|connect)\(", reader)
    assert helper != reader
    assert re.search(FILTER, reader)
    unconfined, confined = re.split(FILTER, helper)
    assert "AF_INET" not in unconfined
    assert "connect(" in confined
    assert "EPERM" not in confined


def test_errors_name_their_cause(tiny, tmp_path):
    assert "no recording in" in recount("info", f"file://{tmp_path}", status=FAILED).stderr
    assert "--key" in recount("replay", tiny.urls, status=FAILED).stderr
    assert "1M" in recount("info", tiny.urls, "--fetch-cache", "4K", status=USAGE).stderr


@pytest.fixture(scope="module")
def linux(module_lab, key):
    """One copy, split between two stores, and where its story begins."""
    images = module_lab.assemble(SCRIPT, programs=["resident"], memory_mib=160)
    path = module_lab.new_path("linux.rec")
    flags = ["--seal", f"{key}.pub", "--segment", "2s", "-o", path]
    with start("record", *images.arguments(), *flags) as session:
        session.expect("memory is full")
        await_checkpoint(path)
        await_checkpoint(path)
        [summary] = jsonl("info", path, "--key", key, status=3)
        session.send("\n")
        assert session.finish().status == 0
    stored = push(path, key)
    assert all(any(path.stat().st_size for path in folder.iterdir()) for folder in stored.folders)
    return stored, summary["segments"][-1]["position"]


def test_analyses_say_what_they_do_of_the_file(linux):
    stored, begin = linux
    assert b'"/copy"' in stored.compare("strace", "--from", begin, "--comm", "cp").stdout
    assert stored.compare("ltrace", "--from", begin).stdout
    assert stored.compare("detect", "--from", begin, "--format", "jsonl").stdout == b""
    export = ["export", "file", stored.urls, "--key", stored.key, "--at", begin, "--path=/secret"]
    assert recount(*export, "-o-").stdout == b"classified\n"
    trace = ["trace", "--from", begin, "--secret=/secret", "--no-cache"]
    assert b"/copy" in stored.compare(*trace).stdout


def test_ps_leaves_the_memory_of_programs_in_the_store(linux):
    stored, begin = linux
    [summary] = jsonl("info", stored.path, "--key", stored.key)
    with CountingStore(stored.path.parent) as store:
        urls = ",".join(store.url(folder.name) for folder in stored.folders)
        remote = recount("ps", urls, "--key", stored.key, "--at", begin, env=store.environment())
    assert b"resident" in remote.stdout
    assert remote.stdout == recount("ps", stored.path, "--key", stored.key, "--at", begin).stdout
    assert store.sent_bytes - summary["image_bytes"] < summary["checkpoint_bytes"] / 4


def within_resident(stored, position):
    """An offset in the last extent of its memory that was stored for the checkpoint there."""
    [summary] = jsonl("info", stored.path, "--key", stored.key)
    [number] = [each["number"] for each in summary["segments"] if each["position"] == position]
    seal, *chunks = unsealer.read_chunks(stored.path.read_bytes())
    data_key = unsealer.open_seal(seal, stored.key)
    ends = [place for place, chunk in enumerate(chunks) if chunk.kind == unsealer.SEGMENT]
    for chunk in reversed(chunks[: ends[number]]):
        if chunk.kind == unsealer.DISK_DATA:
            extent = unsealer.byte_fields(unsealer.open_chunk(data_key, chunk))[1]
            if set(extent) == set(range(16)):
                return chunk.offset + len(chunk.payload) // 2
    pytest.fail("no checkpoint has any of the memory of `resident`")


def spoil_in_store(store, offset):
    """Takes an offset in the recording."""
    for path in list(store.glob("*.data")):
        begin, end = (int(word, 16) for word in path.stem.split("-")[2:])
        if begin <= offset < end:
            spoil(path, offset - begin + (offset - begin) // BLOCK_SIZE * CHECK_SIZE)


def test_memory_that_cannot_be_fetched_ends_the_command(linux, tmp_path):
    stored, begin = linux
    store = tmp_path / "store"
    for folder in stored.folders:
        shutil.copytree(folder, store, dirs_exist_ok=True)
    # Only an export needs that memory.
    spoil_in_store(store, within_resident(stored, begin))
    source, output = [store.as_uri(), "--key", stored.key, "--at", begin], tmp_path / "memory"
    for command in [
        ["export", "memory", *source, "-o", output],
        ["push", *source, output.as_uri(), "--memory", "--seal", f"{stored.key}.pub"],
    ]:
        outcome = recount(*command, status=DAMAGED)
        assert "cannot fetch the guest's memory at address" in outcome.stderr
        wait_until(lambda: not output.exists())
