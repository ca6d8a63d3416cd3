"""Going live from a position of a recording."""

import contextlib
import datetime
import re
import shutil
import signal
import socket
import time

import pytest

from guestkit.session import free_port
from guestkit.tools import run_tool
from harness import (
    BUILD,
    DAMAGED,
    DIVERGED,
    FAILED,
    ROOT,
    TIMEOUT,
    Recording,
    children_of,
    jsonl,
    recount,
    script_output,
    start,
    wait_until,
)
from host_calls import FILTER, HostCalls

LINK_SIZE = 32
PROMPT = r"/ # "
TINY = ROOT / "tests/compat/v1"

# `show` prints a variable, and a file as the disk has it.
SETUP = """show() { echo 3 >/proc/sys/vm/drop_caches; echo "<$color $(cat /root/note)>"; }
httpd -h /root; echo classified >/secret; cp /secret /early-copy
color=red; echo one >/root/note; sync; show; cat /proc/uptime; sleep 0.4; echo rested $?
"""
LATER = "color=blue; echo two >/root/note; cp /secret /parents-copy; sync; show; exit\n"

# After one line it writes once. Then it keeps its disk busy until a second, and checks that write.
WRITING = """
head -c 262144 /dev/urandom >/data
echo ready; read -r _
dd if=/data of=/dev/vda bs=256k oflag=direct 2>/dev/null
echo written
for i in 1 2 3 4; do
    while :; do dd if=/dev/zero of=/dev/vda bs=4M seek=$i count=1 conv=fsync oflag=direct; done &
done 2>/dev/null
read -r _
dd if=/dev/vda bs=256k count=1 iflag=direct 2>/dev/null | cmp - /data && echo intact
"""


def before_typing(path, text):
    """The position just before the first byte of `text` was typed."""
    inputs = [record for record in jsonl("log", path) if record["event"] == "console"]
    places = [record["position"] for record in inputs for _ in range(record["bytes"])]
    typed = bytes.fromhex("".join(record["data"] for record in inputs))
    return int(places[typed.index(text.encode())]) - 1


def resume(path, position, keys, *flags, then=None):
    """`then` is a pattern to wait for, and more keys to type after it."""
    with start("resume", path, "--at", position, *flags) as session:
        session.send(keys)
        if then:
            session.expect(then[0])
            session.send(then[1])
        outcome = session.finish()
    assert outcome.status == 0, str(outcome)
    return outcome


def resume_into(lab, path, position, keys, then=None):
    """Returns the new recording, whose console is the parent's up to there and then its own."""
    child = lab.new_path("child.rec")
    live = resume(path, position, keys, "-o", child, then=then)
    past = recount("replay", path, "--until", position).stdout
    return Recording(child, past + live.stdout)


def shown(console):
    return [text.decode() for text in re.findall(rb"<(\w+ \w+)>", console)]


def uptime(console):
    return float(re.findall(rb"(\d+\.\d\d) \d+\.\d\d\r", console)[-1])


def unix_time(text):
    return datetime.datetime.fromisoformat(text).timestamp()


@pytest.fixture(scope="module")
def parent(module_lab):
    def interact(session):
        session.expect(PROMPT)
        session.send(SETUP)
        session.expect("rested 0.*\n.*" + PROMPT)
        session.send(LATER)

    recording = module_lab.record("exec sh -i", root_disk_mib=16, network=True, interact=interact)
    assert shown(recording.console) == ["red one", "blue two"]
    evidence = recording.path.read_bytes()
    yield recording
    assert recording.path.read_bytes() == evidence


@pytest.fixture(scope="module")
def fork(parent):
    return before_typing(parent.path, LATER)


@pytest.fixture(scope="module")
def child(module_lab, parent, fork):
    """Resumed from a copy of the parent, which is then deleted."""
    copy = shutil.copy(parent.path, module_lab.directory / "gone.rec")
    keys = "show\ncolor=green; echo three >/root/note; cp /secret /childs-copy; sync; show\n"
    recording = resume_into(module_lab, copy, fork, keys, then=("<green three>", "exit\n"))
    copy.unlink()
    return recording


def test_guest_has_its_past_and_not_the_parents_future(child):
    assert shown(child.console) == ["red one", "red one", "green three"]


def test_child_replays_exactly_without_its_parent(child):
    child.replay()
    recount("verify", child.path)


def test_child_names_its_parent(parent, fork, child):
    named = child.info()["parent"]
    assert named["path"] == str(child.path.parent.resolve() / "gone.rec")
    assert named["position"] == str(fork)
    assert named["identity"] == parent.path.read_bytes()[-LINK_SIZE:].hex()
    assert named["identity"] == parent.info()["identity"] != child.info()["identity"]
    assert "parent" not in parent.info()
    text = recount("info", child.path).stdout.decode()
    assert all(named[field] in text for field in ("path", "position", "identity", "time"))
    [join] = [record for record in jsonl("log", child.path) if record["event"] == "resume"]
    assert (join["position"], join["time"]) == (named["position"], named["time"])


def test_trace_of_a_child_has_the_true_times(parent, child):
    found = jsonl("trace", child.path, "--secret", "/secret")
    files = {each["path"]: each for each in found if each["kind"] == "file"}
    assert set(files) == {"/secret", "/early-copy", "/childs-copy"}
    recorded = parent.path.stat().st_mtime
    assert unix_time(files["/early-copy"]["time"]) < recorded
    assert recorded < unix_time(files["/childs-copy"]["time"]) < child.path.stat().st_mtime + 1
    between = datetime.datetime.fromtimestamp(recorded, datetime.UTC).isoformat()
    for at, paths in [(between, ["/secret", "/early-copy"]), ("1d", list(files))]:
        held = jsonl("trace", child.path, "--secret", "/secret", "--list", "history", "--at", at)
        assert [each["path"] for each in held if each["kind"] == "file"] == paths
    until = recount("replay", child.path, "--until", files["/childs-copy"]["time"])
    assert shown(until.stdout) == ["red one", "red one"]


def test_child_can_be_resumed_after_its_join_and_before(lab, parent, child):
    late = before_typing(child.path, "exit")
    grandchild = resume_into(lab, child.path, late, "show; exit\n")
    assert shown(grandchild.console)[-2:] == ["green three", "green three"]
    grandchild.replay()
    ancestors = [each["identity"] for each in grandchild.info()["ancestors"]]
    assert ancestors == [child.info()["identity"], parent.info()["identity"]]

    early = resume_into(lab, child.path, before_typing(child.path, SETUP), "ls /secret; exit 0\n")
    assert "No such file" in early.output
    assert [each["identity"] for each in early.info()["ancestors"]] == ancestors[:1]


@pytest.mark.parametrize("form", ["seconds", "iso"])
def test_guest_time_carries_on_from_a_time(parent, child, form):
    """From the middle of the parent's sleep, however long ago that was."""
    seconds = child.info()["parent"]["seconds"] - 0.2
    begun = datetime.datetime.fromisoformat(parent.info()["start"])
    moment = begun + datetime.timedelta(seconds=seconds)
    position = f"{seconds:.6f}s" if form == "seconds" else moment.isoformat()
    started = time.monotonic()
    live = resume(parent.path, position, "\nsleep 0.2; cat /proc/uptime; exit\n")
    took = time.monotonic() - started
    resumed = float(re.search(r"([\d.]+)s after the start", live.stderr)[1])
    assert seconds - 1e-5 <= resumed <= parent.info()["seconds"]
    assert 0.59 <= uptime(live.stdout) - uptime(parent.console) < 1 + took


def test_network_is_off_unless_asked_for(parent, fork):
    ping = "ping -c 1 -W 1 10.0.2.2; exit 0\n"
    assert b"0 packets received" in resume(parent.path, fork, ping).stdout

    port = free_port()
    network = f"user,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:80"
    with start("resume", parent.path, "--at", fork, "--net", network) as session:
        session.send("show\n")
        session.expect("<red one>")
        with socket.create_connection(("127.0.0.1", port), TIMEOUT) as connection:
            connection.sendall(b"GET /note HTTP/1.0\r\n\r\n")
            assert connection.makefile("rb").read().endswith(b"\r\n\r\none\n")
        session.send(ping)
        assert b"1 packets received" in session.finish().stdout


def test_the_past_replays_in_the_sandbox(lab, parent, fork):
    calls = HostCalls(lab.new_path("calls"))
    arguments = ["resume", parent.path, "--at", fork, "-o", lab.new_path("child.rec")]
    with start(*arguments, under=calls.tracer) as session:
        session.send("sync; exit\n")
        assert session.finish().status == 0
    calls.check_confinement()
    before, _ = re.split(FILTER, calls.the_task_that_saw("resuming at"))
    assert "resuming at" not in before


def test_existing_output_is_not_overwritten(lab, parent, fork):
    other = lab.new_path("other.rec")
    other.write_text("precious")
    for output in (other, parent.path):
        refusal = recount("resume", parent.path, "--at", fork, "-o", output, status=FAILED)
        assert "already exists" in refusal.stderr
    assert other.read_text() == "precious"


def test_after_power_off_is_an_error_and_leaves_nothing(lab, parent):
    output = lab.new_path("never.rec")
    for position in ("end", parent.info()["position"]):
        refusal = recount("resume", parent.path, "--at", position, "-o", output, status=FAILED)
        assert "powered off" in refusal.stderr
        assert len(refusal.stderr.splitlines()) == 1
        assert not output.exists()


def test_interrupted_seek_leaves_nothing(lab, parent, fork):
    output = lab.new_path("never.rec")
    slow = ["--no-cache", "--block-instructions", 1]
    with start("resume", parent.path, "--at", fork, "-o", output, *slow) as session:
        wait_until(lambda: children_of(session.pid))
        assert output.exists()
        session.send_signal(signal.SIGKILL)
        assert session.finish().status == -signal.SIGKILL
    wait_until(lambda: not output.exists())


def test_damaged_or_diverging_past_is_refused(lab, parent, fork):
    damaged, forged, output = (lab.new_path(name) for name in ("damaged", "forged", "never"))
    content = bytearray(parent.path.read_bytes())
    content[parent.info()["image_bytes"] + 20] ^= 1
    damaged.write_bytes(content)
    run_tool(BUILD / "tests/forge", parent.path, forged, "random")
    for path, status in ((damaged, DAMAGED), (forged, DIVERGED)):
        recount("resume", path, "--at", fork, "-o", output, status=status)
        assert not output.exists()


@pytest.fixture(scope="module")
def writer(module_lab):
    """Stopped while the guest waits for its disk, which takes a try or two to catch."""
    images = module_lab.assemble(WRITING, blank_disks_mib=[20])
    for _ in range(20):
        path = module_lab.new_path("writer.rec")
        with start("record", *images.arguments(), "-o", path) as session:
            session.expect("ready")
            session.send("\n")
            session.expect("written")
            time.sleep(0.3)
            session.send_signal(signal.SIGINT)
            live = session.finish()
        if jsonl("log", path)[-1]["unanswered_disk_requests"]:
            return Recording(path, live.stdout)
    pytest.fail("no recording ended with a disk request outstanding")


def check_writer_finishes(lab, path, position):
    child = lab.new_path("child.rec")
    live = resume(path, position, "\n", "-o", child)
    console = recount("replay", child).stdout
    assert console.endswith(live.stdout)
    assert script_output(console).count("intact\n") == 1
    return live


def test_end_of_a_recording_with_disk_requests_outstanding(lab, writer):
    check_writer_finishes(lab, writer.path, "end")


def test_end_of_a_truncated_recording(lab, writer):
    cut = lab.new_path("cut.rec")
    cut.write_bytes(writer.path.read_bytes()[:-1])
    assert "truncated" in check_writer_finishes(lab, cut, "end").stderr


def test_network_needs_a_card(writer):
    refusal = recount("resume", writer.path, "--net", "user,restrict=on", status=FAILED)
    assert "no network card" in refusal.stderr


def test_positions_around_every_kind_of_event(lab):
    """Just before a disk's answer, its request is outstanding. The guest checks what it gets."""
    flags = ["--no-cache", "--net", "user,restrict=on"]
    log = jsonl("log", TINY / "guest.rec")
    # A frame on its way to the guest is lost, and this guest would wait for it for ever.
    events = [each for each in log if each["event"] not in ("start", "mark", "end", "frame")]
    positions = {"0"}
    for branches in (int(each["position"]) for each in events):
        positions |= {f"{branches - 1}", f"{branches - 1}+1", f"{branches}", f"{branches}+2"}
    expected = (TINY / "console.txt").read_bytes()
    inside_a_block = 0
    for position in sorted(positions):
        child = lab.new_path("tiny.rec")
        with start("resume", TINY / "guest.rec", "--at", position, "-o", child, *flags) as session:
            with contextlib.suppress(BrokenPipeError):
                session.send("typed\n")
            live = session.finish()
        assert live.status == 0, str(live)
        past = recount("replay", TINY / "guest.rec", "--until", position).stdout
        console = recount("replay", child).stdout
        assert console == past + live.stdout, position
        assert console.partition(b"disk ")[2] == expected.partition(b"disk ")[2], position
        inside_a_block += bool(re.search(r"position \d+\+", live.stderr))
    assert inside_a_block >= len(events)
