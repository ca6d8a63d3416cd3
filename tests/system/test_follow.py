"""`--follow` keeps up with a recorder, and ends as it does."""

import fcntl
import signal

import pytest

from guestkit.images import BEGIN_MARKER
from harness import FAILED, ROOT, TRUNCATED, USAGE, recount, start, wait_until
from tiny import IDLE, ROTATION, finish_tiny, start_tiny, wait_for_drops

KEPT = ROOT / "tests/compat/v1"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "guest.rec"


def test_follower_that_starts_first_sees_the_guest_live_and_to_its_end(tmp_path, path):
    with start("replay", path, "--follow") as follower:
        wait_until(lambda: "waiting for" in follower.diagnostics())
        with start_tiny(tmp_path, "-o", path) as recorder:
            follower.expect(IDLE)
            live = finish_tiny(recorder)
        followed = follower.finish()
    assert (followed.status, followed.stdout) == (0, live.stdout)
    assert "replay complete" in followed.stderr


def test_follower_ends_as_truncated_when_the_recorder_dies(tmp_path, path):
    with (
        start_tiny(tmp_path, "-o", path) as recorder,
        start("replay", path, "--follow") as follower,
    ):
        follower.expect(IDLE)
        recorder.send_signal(signal.SIGKILL)
        assert follower.finish().status == TRUNCATED
    recount("replay", path, "--follow", status=TRUNCATED)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_stops_a_waiting_follower(tmp_path, path, number):
    with start_tiny(tmp_path, "-o", path), start("replay", path, "--follow") as follower:
        follower.expect(IDLE)
        follower.send_signal(number)
        outcome = follower.finish()
    assert outcome.status == -number
    assert "replay stopped at position" in outcome.stderr


def test_following_from_the_end_begins_now(tmp_path, path):
    with start_tiny(tmp_path, "-o", path) as recorder:
        with start("replay", path, "--follow") as early:
            early.expect(IDLE)
        with start("replay", path, "--follow", "--at", "end") as follower:
            # A halted guest stays at its position, so the seek ends once a key has woken it.
            while "replay starts at" not in follower.diagnostics():
                recorder.send("x")
                follower.expect_within("never printed", 0.5)
            live = finish_tiny(recorder)
            followed = follower.finish()
    assert followed.status == 0
    assert 0 < len(followed.stdout) <= len(live.stdout) - len(early.output)
    assert live.stdout.endswith(followed.stdout)


def test_locked_copy_is_followed_through_every_torn_chunk(path):
    whole = (KEPT / "guest.rec").read_bytes()
    step = len(whole) // 7
    with path.open("wb", buffering=0) as copy, start("replay", path, "--follow") as follower:
        fcntl.flock(copy, fcntl.LOCK_EX)
        for offset in [*range(0, len(whole) - 1, step), len(whole) - 1]:
            copy.write(whole[copy.tell() : offset])
            follower.expect_within("never printed", 0.07)
        copy.write(whole[-1:])
        outcome = follower.finish()
    assert (outcome.status, outcome.stdout) == (0, (KEPT / "console.txt").read_bytes())


def test_follower_outlives_drops_unless_they_overtake_it(tmp_path, path):
    with (
        start("replay", path, "--follow") as quick,
        start("replay", path, "--follow") as slow,
        start_tiny(tmp_path, "-o", path, *ROTATION) as recorder,
    ):
        slow.expect(IDLE)
        slow.send_signal(signal.SIGSTOP)
        wait_for_drops(path, 4)
        live = finish_tiny(recorder)
        slow.send_signal(signal.SIGCONT)
        followed, overtaken = quick.finish(), slow.finish()
    assert (followed.status, followed.stdout) == (0, live.stdout)
    assert overtaken.status == FAILED
    assert "the recorder dropped" in overtaken.stderr


def test_analyzers_report_while_the_guest_runs(lab):
    images = lab.assemble("read line; mkdir /made-by-the-guest; read line")
    path = lab.new_path("guest.rec")
    with (
        start("strace", path, "--follow", "--trace", "mkdir*") as strace,
        start("record", *images.arguments(), "-o", path) as recorder,
    ):
        recorder.expect(BEGIN_MARKER)
        recorder.send("\n")
        strace.expect("made-by-the-guest")
        dump = lab.new_path("dump.tar")
        with start("detect", path, "--follow", "--dump", dump) as detect:
            wait_until(dump.exists)
            assert not detect.expect_within(".", 1)
            detect.send_signal(signal.SIGINT)
            assert detect.finish().status == -signal.SIGINT
        recorder.send("\n")
        assert recorder.finish().status == strace.finish().status == 0


@pytest.mark.parametrize("flags", [["--index"], ["--gdb", "-"]])
def test_follow_refuses_what_needs_a_whole_recording(flags):
    outcome = recount("replay", KEPT / "guest.rec", "--follow", *flags, status=USAGE)
    assert "--follow cannot go with" in outcome.stderr
