"""The store of flows. Every answer is compared with that of the first, which needed a replay."""

import contextlib
import os
import resource
import shutil
import signal
import sqlite3
import stat
import struct
from pathlib import Path

import pytest

from gdb_driver import debug
from guestkit.tools import run_tool
from harness import (
    BUILD,
    DAMAGED,
    DIVERGED,
    FAILED,
    ROOT,
    TRUNCATED,
    recount,
    replace_with_vmlinux,
    start,
    wait_until,
)

SCRIPT = "cp /secret.txt /tmp/copy; sleep 0.2; cp /other.txt /tmp/other; hostname traced"
FILES = {"/secret.txt": "classified\n", "/other.txt": "public\n"}
HISTORY = ("--secret", "/secret.txt", "--list", "history")


@pytest.fixture(scope="module")
def recording(module_lab):
    return module_lab.record(SCRIPT, files=FILES).path


def ask(recording, cache, *flags, **options):
    return recount(
        "trace", recording, *HISTORY, "--cache-dir", cache, "--engine", "soft", *flags, **options
    )


@pytest.fixture(scope="module")
def first(module_lab, recording):
    """The first answer, and the store that it left."""
    cache = module_lab.new_path("cache")
    answer = ask(recording, cache)
    assert "/tmp/copy" in answer.text
    [store] = cache.iterdir()
    return answer.text, store


@pytest.fixture
def store(lab, first):
    """A copy of the first store, in a cache of its own."""
    cache = lab.new_path("cache")
    shutil.copytree(first[1].parent, cache)
    return cache / first[1].name


@contextlib.contextmanager
def expect_replay(store, is_expected):
    """A replay puts a new file in the place of the store."""
    with store.open("rb") as old:
        yield
        assert (os.fstat(old.fileno()).st_nlink == 0) == is_expected
    assert stat.S_IMODE(store.stat().st_mode) == stat.S_IRUSR


def test_a_later_question_about_another_file_needs_no_replay(lab, recording, first, store):
    renamed = lab.new_path("renamed.rec")
    renamed.hardlink_to(recording)
    assert store.name.startswith(recording.read_bytes()[-32:-24].hex())
    with expect_replay(store, False):
        assert ask(renamed, store.parent).text == first[0]
        assert "/tmp/other" in ask(recording, store.parent, "--secret", "/other.txt").text


def test_the_manuals_query_finds_the_copy(store):
    query = (ROOT / "docs/tracing-store.md").read_text().split("```sql")[1].split("```")[0]
    with contextlib.closing(sqlite3.connect(f"{store.as_uri()}?mode=ro", uri=True)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        [(*_, command, _, size)] = database.execute(query).fetchall()
    assert (command, size) == ("cp", len(FILES["/secret.txt"]))


def forget_flows(store):
    store.chmod(0o600)
    with contextlib.closing(sqlite3.connect(store)) as database, database:
        database.execute("UPDATE flows SET bytes = NULL")


def cut_in_half(store):
    store.chmod(0o600)
    os.truncate(store, store.stat().st_size // 2)


def show_to_others(store):
    store.chmod(0o444)


@pytest.mark.parametrize("spoil", [forget_flows, show_to_others])
def test_a_spoiled_store_is_replaced(recording, first, store, spoil):
    spoil(store)
    with expect_replay(store, True):
        outcome = ask(recording, store.parent)
    assert (outcome.text, outcome.stderr) == (first[0], "")


def test_another_build_does_not_believe_the_store(lab, recording, store):
    program = (BUILD / "recount").read_bytes()
    build_id = program.index(struct.pack("<II4s", 20, 3, b"GNU")) + 12
    other = lab.new_path("recount")
    other.write_bytes(program[:build_id] + bytes(20) + program[build_id + 20 :])
    other.chmod(0o700)
    with expect_replay(store, True):
        run_tool(
            other, "trace", recording, *HISTORY, "--cache-dir", store.parent, "--engine", "soft"
        )


def test_a_bad_ending_is_kept_with_the_flows(lab, recording, first):
    """The cut and the altered copy have the same last good hash."""
    cache, path, renamed = (lab.new_path(name) for name in ("cache", "bad.rec", "renamed.rec"))
    content = recording.read_bytes()
    path.write_bytes(content[:-1])
    renamed.hardlink_to(path)
    cut = ask(path, cache, status=TRUNCATED)
    [store] = cache.iterdir()
    with expect_replay(store, False):
        again = ask(renamed, cache, status=TRUNCATED)
    assert cut.text == again.text == first[0]
    assert again.stderr == cut.stderr.replace(str(path), str(renamed)) != cut.stderr

    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with expect_replay(store, True):
        ask(path, cache, status=DAMAGED)
    with expect_replay(store, False):
        ask(path, cache, status=DAMAGED)


def test_a_divergence_is_kept_with_the_flows(lab, recording):
    cache, forged = lab.new_path("cache"), lab.new_path("forged.rec")
    run_tool(BUILD / "tests/forge", recording, forged, "digest")
    outcome = ask(forged, cache, status=DIVERGED)
    [store] = cache.iterdir()
    with expect_replay(store, False):
        again = ask(forged, cache, status=DIVERGED)
    assert (again.text, again.stderr) == (outcome.text, outcome.stderr)


def test_a_second_question_during_the_pass_and_then_ctrl_c(lab, recording, first):
    cache = lab.new_path("cache")
    with start("trace", recording, *HISTORY, "--cache-dir", cache, "--engine", "soft") as session:
        wait_until(lambda: is_confined(session.pid))
        session.send_signal(signal.SIGSTOP)
        [store] = cache.iterdir()
        with expect_replay(store, False):
            assert ask(recording, cache).text == first[0]
        os.killpg(session.pid, signal.SIGINT)
        session.send_signal(signal.SIGCONT)
        assert session.finish().status == -signal.SIGINT
    wait_until(lambda: not store.exists())


def is_confined(pid):
    return "NoNewPrivs:\t1" in Path(f"/proc/{pid}/status").read_text()


def test_a_disk_that_fills_up_leaves_nothing_behind(lab, recording):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 15, 1 << 15))

    cache = lab.new_path("cache")
    outcome = ask(recording, cache, status=FAILED, preexec_fn=limit_files)
    assert "File too large" in outcome.stderr
    assert "--cache-dir" in outcome.stderr
    assert (outcome.text, list(cache.iterdir())) == ("", [])


def test_the_size_limit_evicts_others_and_keeps_no_store_that_is_too_large(recording, first, store):
    store.rename(store.with_name("0" * 32 + store.suffix))
    outcome = ask(recording, store.parent, "--cache-size", "16K")
    assert "--cache-size" in outcome.stderr
    assert (outcome.text, list(store.parent.iterdir())) == (first[0], [])


def test_without_a_cache_the_store_has_no_name(recording, first, store):
    cut_in_half(store)
    content = store.read_bytes()
    assert ask(recording, store.parent, "--no-cache").text == first[0]
    assert store.read_bytes() == content


def unpack_kernel(lab, kernel):
    """Returns a guest whose kernel is a vmlinux, and where in that file its BTF lies."""
    images = lab.assemble(SCRIPT, files=FILES, kernel=kernel)
    replace_with_vmlinux(images.kernel)
    sections = run_tool("readelf", "--sections", "--wide", images.kernel).decode().split()
    offset, size = (int(word, 16) for word in sections[sections.index(".BTF") + 3 :][:2])
    return images, slice(offset, offset + size)


def test_btf_from_a_file(lab):
    images, place = unpack_kernel(lab, "6.1")
    elf, raw, cache = (lab.new_path(name) for name in ("vmlinux", "raw.btf", "cache"))
    shutil.copy(images.kernel, elf)
    image = bytearray(elf.read_bytes())
    raw.write_bytes(image[place])
    image[place] = bytes(place.stop - place.start)
    images.kernel.write_bytes(image)
    path = lab.record_images(images, "--no-reboot").path

    answer = ask(path, cache, "--btf", raw).text
    assert "/tmp/copy" in answer
    assert "/tmp/other" not in answer
    [store] = cache.iterdir()
    with expect_replay(store, False):
        [line] = ask(path, cache, status=FAILED).stderr.splitlines()
        assert ask(path, cache, "--btf", elf).text == answer
    assert "has no BTF" in line
    assert "--btf FILE" in line
    assert "neither raw BTF nor" in ask(path, cache, "--btf", path, status=FAILED).stderr

    other, place = unpack_kernel(lab, "6.12")
    raw.write_bytes(other.kernel.read_bytes()[place])
    assert "is for another kernel" in ask(path, cache, "--btf", raw, status=FAILED).stderr

    commands = ["break __x64_sys_sethostname", "continue", "monitor processes"]
    assert "hostname" in debug(path, commands, "--btf", elf)[-1]
