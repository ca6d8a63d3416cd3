"""Checkpoints of a guest under CPU, disk, memory and network load.

scripts/soak runs this file with a longer recording, and with every checkpoint that it gets.
"""

import os
import re
import shutil

import pytest

from gdb_driver import WHERE, debug, position_in
from guestkit.busy import record_busy
from guestkit.probe import Probe
from harness import BUILD, FAILED, RECOUNT, TRUNCATED, USAGE, Recording, recount, script_output

SHORT_RUN_CHECKPOINTS = 5
STARTS = re.compile(r"replay starts at position (\S+), (\S+) after")


@pytest.fixture(scope="module")
def soaking(request):
    return request.config.getoption("recordings") > 2


@pytest.fixture(scope="module")
def busy(module_lab, request):
    path = module_lab.new_path("busy.rec")
    console = record_busy(RECOUNT, path, request.config.getoption("recordings") / 2, memory_mib=128)
    script_output(console)
    return Recording(path, console)


@pytest.fixture(scope="module")
def index(busy, module_lab):
    """A cache that holds the whole recording, and what the replay that filled it said."""
    cache = module_lab.new_path("cache")
    return cache, busy.replay("--index", "--cache-dir", cache).stderr


def digests(stderr):
    return re.findall(r"digest (\w+)", stderr)


@pytest.fixture(scope="module")
def probed(busy, module_lab, soaking):
    """A probe with an index of its own, since it is another program, and its checkpoints."""
    probe = Probe(BUILD, busy.path, module_lab.new_path("cache"))
    interval = 0 if soaking else int(busy.info()["branches"]) // (SHORT_RUN_CHECKPOINTS + 1) + 1
    return probe, probe.run("list", interval)["checkpoint"]


def test_every_checkpoint_replays_to_the_same_final_digest(probed):
    """Each in a new process, whose TLB and translations are cold."""
    probe, checkpoints = probed
    assert len(checkpoints) >= SHORT_RUN_CHECKPOINTS
    for checkpoint in checkpoints:
        assert probe.run("finish", int(checkpoint)) == {"from": [checkpoint], "complete": [1]}


def test_jumping_about_in_one_process_leaves_nothing_stale(probed, soaking):
    jumps = 100 if soaking else 3
    assert probed[0].run("wander", jumps) == {"complete": [1] * jumps}


def test_every_form_of_position_starts_at_the_same_place(busy, index):
    cache, said = index
    assert re.search(r"the index has [1-9]\d* checkpoints", said)

    def start_of(position):
        flags = ["--at", position, "--until", position, "--cache-dir", cache]
        return STARTS.search(recount("replay", busy.path, *flags).stderr).groups()

    [mark] = re.findall(r"mark time=(\S+)", recount("log", busy.path).text)[-2:-1]
    position, elapsed = start_of(mark)
    assert start_of(position) == (position, elapsed)
    # The printed time is rounded down, so it can belong to an earlier position.
    assert start_of(elapsed)[1] == elapsed

    before = recount("replay", busy.path, "--until", mark)
    assert f"stopped at position {position}, {elapsed} after" in before.stderr
    after = recount("replay", busy.path, "--at", position, "--cache-dir", cache)
    assert before.stdout + after.stdout == busy.console
    assert digests(after.stderr) == digests(said) != []


def test_gdb_finds_the_same_state_with_and_without_checkpoints(busy, index):
    """One visit runs from the start, and the other goes back from the end through the cache."""
    end = int(busy.info()["branches"])
    visit = [f"monitor goto {end * 3 // 4}", "maintenance packet g", "x/32gx $sp"]
    *first, ending, ended_at = debug(busy.path, [*visit, "continue", WHERE], "--no-cache")
    again = debug(busy.path, visit, "--at", "end", "--cache-dir", index[0])
    assert position_in(first[0]) == (end * 3 // 4, 0)
    assert again == first
    assert ending.strip().startswith("No more reverse-execution history")
    assert position_in(ended_at)[0] == end


def test_a_damaged_cache_changes_nothing(busy, index, lab):
    cache = shutil.copytree(index[0], lab.new_path("cache"))
    [path] = cache.iterdir()
    content = bytearray(path.read_bytes())
    for offset in range(len(content) // 4, len(content) // 2, 100_000):
        content[offset] ^= 1
    path.write_bytes(content)
    outcome = recount("replay", busy.path, "--at", "end", "--cache-dir", cache)
    assert digests(outcome.stderr) == digests(index[1])
    assert "cache" not in outcome.stderr
    assert path.read_bytes() != content


def test_where_the_cache_goes(busy, lab):
    def files_after(*flags, **variables):
        home = lab.new_path("home")
        home.mkdir()
        environment = {"HOME": str(home)} | {k: str(home / v) for k, v in variables.items()}
        recount("replay", busy.path, "--until", "1000", *flags, env=environment)
        return [str(path.parent.relative_to(home)) for path in home.rglob("*") if path.is_file()]

    beside = sorted(busy.path.parent.iterdir())
    assert files_after("--index") == [".cache/recount"]
    assert files_after("--at", "10", XDG_CACHE_HOME="xdg") == ["xdg/recount"]
    assert files_after("--at", "10", "--no-cache") == []
    assert files_after() == []
    assert sorted(busy.path.parent.iterdir()) == beside


def test_a_cache_that_cannot_be_made_stops_only_indexing(busy):
    flags = ["--until", "1000", "--cache-dir", busy.path / "cache"]
    assert "cache" not in recount("replay", busy.path, "--at", "10", *flags).stderr
    refusal = recount("replay", busy.path, "--index", *flags, status=FAILED).stderr
    assert "cannot keep the index" in refusal
    assert "Not a directory" in refusal


def test_starting_beyond_a_cut(busy, lab):
    cut = lab.new_path("cut.rec")
    shutil.copy(busy.path, cut)
    os.truncate(cut, cut.stat().st_size - int(busy.info()["log_bytes"]) + 1)
    assert "truncated" in recount("replay", cut, "--at", "end", status=TRUNCATED).stderr


@pytest.mark.parametrize(
    "flags", ["--at 2s --until 1s", "--at 9+1 --until 9", "--index --no-cache"]
)
def test_options_that_contradict_each_other(flags):
    assert flags.split()[0] in recount("replay", "any.rec", *flags.split(), status=USAGE).stderr
