"""The commands that look inside a guest show progress, and stop cleanly when they are told to."""

import fcntl
import os
import re
import signal
from pathlib import Path

import pytest

from harness import FAILED, USAGE, children_of, is_confined, recount, start, wait_until

PROGRESS = rb"\r\x1b\[K[a-z ]+: \d{4}-\d\d-\d\dT[\d:.]+Z, position \d+"
ERASED = b"\r\x1b[K"

# The demo's recording takes each of these several times as long as the first line of progress.
COMMANDS = [
    "detect --dump out",
    "ps",
    "ps --history",
    "strace",
    "ltrace --comm ls",
    "export core --pid 1 -o out",
    "export pcap -o out",
    "export console -o out",
    "export console --list",
    "export timeline -o out",
    "export memory -o out",
    "export changes -o out",
]


@pytest.fixture
def descriptors():
    """Pipes and terminals for a test to open, which are closed after it."""
    opened = []
    yield opened
    for descriptor in opened:
        os.close(descriptor)


@pytest.mark.parametrize("command", COMMANDS)
def test_progress_and_ctrl_c(demo, lab, descriptors, command):
    descriptors += os.openpty()
    arguments = [*command.split(), demo.recording, "--no-cache"]
    with start(*arguments, terminal=descriptors, stderr=descriptors[1], cwd=lab.directory) as run:
        run.expect(PROGRESS)
        # As from a terminal: the process that removes an unfinished file gets it too.
        os.killpg(run.pid, signal.SIGINT)
        outcome = run.finish()
    assert outcome.status == -signal.SIGINT
    *_, last = re.finditer(PROGRESS + rb"(\+\d+)?", outcome.stdout)
    assert outcome.stdout[last.end() :].startswith(ERASED)
    assert b"interrupted" not in outcome.stdout
    assert list(lab.directory.iterdir()) == []


@pytest.mark.parametrize("victim", ["parent", "child"])
def test_push_and_the_process_that_makes_its_image_end_together(demo, lab, key, victim):
    flags = ["--memory", "--seal", f"{key}.pub", "--no-cache"]
    with start("push", demo.recording, lab.new_path("store").as_uri(), *flags) as run:
        wait_until(lambda: is_confined(run.pid))
        [child] = children_of(run.pid)
        wait_until(lambda: is_confined(child))
        if victim == "child":
            os.kill(child, signal.SIGTERM)
        else:
            os.kill(child, signal.SIGSTOP)  # so that it cannot end by itself
            run.send_signal(signal.SIGTERM)
        outcome = run.finish()  # which waits for both to close stdout
    if victim == "child":
        assert outcome.status == FAILED
        assert "has died: Terminated" in outcome.stderr
    else:
        assert (outcome.status, outcome.stderr) == (-signal.SIGTERM, "")
    assert list(lab.directory.iterdir()) == []


@pytest.mark.parametrize("command", ["export pcap -o -", "strace"])
def test_closed_pipe_ends_a_command_quietly(demo, descriptors, command):
    reader, writer = os.pipe()
    os.close(reader)
    descriptors.append(writer)
    outcome = recount(*command.split(), demo.recording, stdout=writer, status=-signal.SIGPIPE)
    assert outcome.stderr == ""


def test_command_that_is_stuck_on_a_full_pipe_can_be_stopped(demo, descriptors):
    descriptors += os.pipe()
    os.write(descriptors[1], bytes(fcntl.fcntl(descriptors[1], fcntl.F_GETPIPE_SZ)))
    with start("export", "pcap", demo.recording, "-o", "-", stdout=descriptors[1]) as run:
        wait_until(lambda: "NoNewPrivs:\t1" in Path(f"/proc/{run.pid}/status").read_text())
        run.send_signal(signal.SIGTERM)
        assert run.finish().status == -signal.SIGTERM


def test_failure_to_write_is_reported_and_leaves_no_file(demo, lab):
    path = lab.new_path("capture")
    arguments = ["export", "pcap", demo.recording, "--no-cache", "-o", path]
    outcome = recount(*arguments, under=["prlimit", "--fsize=1000"], status=FAILED)
    assert "File too large" in outcome.stderr
    assert not path.exists()


@pytest.mark.parametrize("kind", ["pcap", "core --pid 1", "file --path /bin/ls"])
def test_the_guest_s_bytes_are_not_shown_on_a_terminal(demo, descriptors, kind):
    descriptors += os.openpty()
    arguments = ["export", *kind.split(), demo.recording, "-o-"]
    outcome = recount(*arguments, terminal=descriptors, status=USAGE)
    assert outcome.stdout == b""


def test_existing_file_is_kept(demo, lab):
    path = lab.new_path("capture")
    path.write_text("evidence")
    outcome = recount("export", "pcap", demo.recording, "-o", path, status=FAILED)
    assert "exists already" in outcome.stderr
    assert path.read_text() == "evidence"
