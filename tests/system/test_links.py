"""Guests on a link, and cooperative logging. The truth is what each guest printed while live."""

import contextlib
import re
import shutil
import signal
import struct

import pytest

from gdb_driver import WHERE, debug, position_in
from guestkit.tools import run_tool
from harness import (
    BUILD,
    FAILED,
    ROOT,
    TRUNCATED,
    USAGE,
    Recording,
    jsonl,
    recount,
    start,
    wait_until,
)
from tiny import wait_for_drops

TALKER = ["--kernel", BUILD / "tests/compat/talker_guest", "--memory", "8M", "--engine", "soft"]
SOFT = ["--engine", "soft"]
FRAME_SIZE = 1462
FIRST_CARD = 0x56


class Link(contextlib.ExitStack):
    """Talkers, by the names of their recordings."""

    def __init__(self, lab):
        super().__init__()
        self.directory = lab.new_path("link")
        self.directory.mkdir()
        self.sessions = {}

    def join(self, name, *flags, properties=",cooperate=on"):
        arguments = [*TALKER, "--net", f"link,path=socket{properties}", *flags, "-o", name]
        session = self.enter_context(start("record", *arguments, cwd=self.directory))
        session.expect("sent")
        self.sessions[name] = session
        return session

    def let_hear(self, name, seat, count):
        """Waits for that many more frames."""
        for _ in range(count):
            self.sessions[name].expect(f"heard {FIRST_CARD + seat:x} ")

    def end(self, *names):
        for name in names:
            self.sessions[name].send("\n")
        return [self.collect(name, 0) for name in names]

    def crash(self, name):
        self.sessions[name].send_signal(signal.SIGKILL)
        return self.collect(name, -signal.SIGKILL)

    def collect(self, name, status):
        outcome = self.sessions[name].finish()
        assert outcome.status == status, str(outcome)
        return Recording(self.directory / name, outcome.stdout)


def peers(*recordings):
    return [*SOFT, *(word for recording in recordings for word in ("--peer", recording.path))]


def sent(recording):
    return re.findall(rb"sent (\w+ \w+)\n", recording.console)


def heard(recording, seat):
    return re.findall(rb"heard %x (\w+ \w+)\n" % (FIRST_CARD + seat), recording.console)


def records(recording, kind):
    return [record for record in jsonl("log", recording.path) if record["event"] == kind]


@pytest.fixture(scope="module")
def pair(module_lab):
    with Link(module_lab) as link:
        link.join("a.rec")
        link.join("b.rec")
        link.let_hear("b.rec", 0, 100)
        link.let_hear("a.rec", 1, 100)
        return link.end("a.rec", "b.rec")


def has_settled_in(path):
    """Frames are logged in full while a slow disk keeps one guest a segment behind another."""
    [summary] = jsonl("info", path, status=TRUNCATED)
    senders = [peer for peer in summary["peers"] if peer["frames"] >= 10]
    return len(senders) == 2 and len(summary["segments"]) > 1


@pytest.fixture(scope="module")
def trio(module_lab):
    """Only the first asks for segments."""
    with Link(module_lab) as link:
        link.join("a.rec", "--segment", "0.25s")
        link.join("b.rec")
        link.join("c.rec")
        link.let_hear("c.rec", 0, 100)
        for name in link.sessions:
            wait_until(lambda name=name: has_settled_in(link.directory / name))
        return link.end("a.rec", "b.rec", "c.rec")


def test_guests_hear_what_the_others_sent_and_leave_no_socket(trio):
    for seat, speaker in enumerate(trio):
        assert not heard(speaker, seat)
        for listener in set(trio) - {speaker}:
            frames = heard(listener, seat)
            first = sent(speaker).index(frames[0])
            assert frames == sent(speaker)[first : first + len(frames)]
    assert sorted(trio[0].path.parent.iterdir()) == [recording.path for recording in trio]


def test_each_replays_from_the_other_and_logs_no_frame(pair):
    for seat, (speaker, listener) in enumerate([pair, pair[::-1]]):
        listener.replay(*peers(speaker))
        summary = listener.info()
        [peer] = summary["peers"]
        assert peer["path"] == str(speaker.path)
        assert peer["link_name"] == speaker.info()["link_name"]
        assert peer["frames"] - len(heard(listener, seat)) in (0, 1)
        assert peer["bytes"] == peer["frames"] * FRAME_SIZE
        # A busy host can keep the other from syncing its last frames in time.
        spared = FRAME_SIZE * len(records(listener, "spare"))
        assert summary["log_bytes"] - spared < peer["bytes"] / 10


def test_link_without_cooperation_logs_frames_in_full(lab):
    with Link(lab) as link:
        link.join("a.rec")
        link.join("b.rec", properties="")
        link.let_hear("a.rec", 1, 5)
        link.let_hear("b.rec", 0, 5)
        for recording in link.end("a.rec", "b.rec"):
            recording.replay(*SOFT)
            assert recording.info()["events"]["frame"] >= 5


def test_missing_or_wrong_peer_is_named(pair, trio):
    a, b = pair
    for wrong in ([], [trio[0]]):
        message = recount("replay", b.path, *peers(*wrong), status=FAILED).stderr
        assert f"recorded to {a.path}, with link name {a.info()['link_name']}" in message
        assert "--peer" in message
        assert all(f"it is not {each.path}" in message for each in wrong)
    assert str(trio[2].path) in recount("replay", trio[0].path, *peers(trio[1]), status=1).stderr
    assert "absent.rec" in recount("replay", b.path, "--peer", "absent.rec", status=FAILED).stderr


def test_segments_begin_together_and_replay_alone(trio):
    for recording in trio:
        recording.replay(*peers(*trio))
    last = trio[-1]
    numbers = [segment["number"] for segment in last.info()["segments"]]
    assert len(numbers) > 1
    parts = [recount("replay", last.path, "--segment", n, *peers(*trio)).stdout for n in numbers]
    assert b"".join(parts) == last.console


@pytest.mark.parametrize("group", ["pair", "trio"])
def test_seeking_and_gdb(request, group):
    recordings = request.getfixturevalue(group)
    last, flags = recordings[-1], peers(*recordings)
    positions = [record["position"] for record in records(last, "peer-frame")]
    early, late = positions[3], positions[-10]
    before = recount("replay", last.path, "--until", late, "--index", *flags).stdout
    assert before + recount("replay", last.path, "--at", late, *flags).stdout == last.console
    commands = [f"monitor goto {early}", "maintenance flush register-cache", WHERE]
    commands += ["reverse-stepi", WHERE, "continue", WHERE]
    answers = debug(last.path, commands, "--at", late, *flags)
    assert position_in(answers[4]) < position_in(answers[2]) == (int(early), 0)
    assert position_in(answers[-1])[0] == last.info()["branches"]


def test_pcap_has_the_regenerated_frames(pair, lab):
    a, b = pair
    capture = lab.new_path("b.pcapng")
    recount("export", "pcap", b.path, *peers(a), "-o", capture)
    fields = ["-Y", "eth.src == 52:54:00:12:34:56", "-T", "fields", "-e", "data.data"]
    found = []
    for line in run_tool("tshark", "-n", "-r", capture, *fields).decode().split():
        number, *words = struct.unpack("<181Q", bytes.fromhex(line))
        found.append(b"%x %x" % (number, sum(words) % 2**64))
    assert found[: len(heard(b, 0))] == heard(b, 0)


def test_cut_stands_alone_and_serves_as_a_peer(pair, lab):
    a, b = pair
    whole = Recording(lab.new_path("whole.rec"), b.console)
    recount("cut", b.path, *peers(a), "-o", whole.path)
    whole.replay(*SOFT)
    assert whole.info()["peers"] == []
    assert whole.info()["memory_digest"] == b.info()["memory_digest"]
    a.replay(*peers(whole))
    child = lab.new_path("child.rec")
    refusal = recount("resume", b.path, *peers(a), "--at", "1000", "-o", child, status=FAILED)
    assert "recount cut" in refusal.stderr


def test_resumed_guest_joins_a_link(pair, lab):
    a, b = pair
    position = records(b, "peer-frame")[10]["position"]
    with Link(lab) as link:
        link.join("live.rec")
        flags = [*peers(a), "--at", position, "--net", "link,path=socket"]
        resumed = link.enter_context(start("resume", b.path, *flags, cwd=link.directory))
        link.let_hear("live.rec", 1, 3)
        resumed.send("\n")
        assert resumed.finish().status == 0
        assert link.end("live.rec")[0].info()["peers"] == []


def test_truncated_copy_of_a_peer_is_named(pair, lab):
    a, b = pair
    short = Recording(lab.new_path("short.rec"), b"")
    short.path.write_bytes(a.path.read_bytes()[: a.info()["image_bytes"] + 1000])
    outcome = recount("replay", b.path, *peers(short), status=TRUNCATED)
    assert f"the peer {short.path} sent it" in outcome.stderr
    assert b.console.startswith(outcome.stdout)
    rest = lab.new_path("rest.rec")
    recount("cut", b.path, *peers(short), "-o", rest)
    assert recount("replay", rest, *SOFT).stdout == outcome.stdout


def test_survivor_replays_whole_although_its_peer_crashed_and_came_back(lab):
    """The one that crashes is the first, whose socket has the link's name."""
    with Link(lab) as link:
        link.join("a.rec")
        link.join("b.rec")
        link.let_hear("b.rec", 0, 80)
        first = link.crash("a.rec")
        link.join("again.rec")
        link.sessions["b.rec"].expect(rf"heard {FIRST_CARD:x} 20 ")
        link.let_hear("again.rec", 1, 20)
        again, b = link.end("again.rec", "b.rec")
    kept = recount("replay", first.path, *peers(b), status=TRUNCATED).stdout
    lost = set(heard(b, 0)) & set(sent(first)) - set(sent(Recording(first.path, kept)))
    assert len(records(b, "spare")) >= len(lost) - 1
    b.replay(*peers(first, again))
    again.replay(*peers(first, b))


def test_frames_of_a_peer_that_hangs_are_kept(lab):
    with Link(lab) as link:
        hung = link.join("a.rec")
        link.join("b.rec")
        link.let_hear("b.rec", 0, 10)
        hung.send_signal(signal.SIGSTOP)
        [b] = link.end("b.rec")
        b.replay(*peers(link.crash("a.rec")))


def test_peer_that_dropped_its_past_serves_the_segments_that_it_kept(lab):
    with Link(lab) as link:
        link.join("b.rec")
        link.join("a.rec", "--segment", "0.2s", "--keep", "0.6s")
        link.let_hear("b.rec", 1, 20)
        wait_for_drops(link.directory / "a.rec", 3)
        a, b = link.end("a.rec", "b.rec")
    message = recount("replay", b.path, *peers(a), status=FAILED).stderr
    assert re.search(rf"the peer {a.path} .* was dropped; start in a later segment", message)
    assert a.console.endswith(recount("replay", a.path, *peers(b)).stdout)
    last = b.info()["segments"][-1]["position"]
    assert b.console.endswith(recount("replay", b.path, "--at", last, *peers(a)).stdout)


def test_sealed_guests_are_followed_with_their_keys(lab):
    keys = [lab.new_path("key"), lab.new_path("key")]
    with Link(lab) as link:
        for name, key in zip(["a.rec", "b.rec"], keys, strict=True):
            recount("keygen", "-o", key)
            link.join(name, "--seal", f"{key}.pub")
        reading = ["b.rec", "--peer", "a.rec", *SOFT, "--key", keys[1]]
        wait_until(lambda: (link.directory / "b.rec").stat().st_size > 4000)
        with start(
            "replay", *reading, "--key", keys[0], "--follow", cwd=link.directory
        ) as follower:
            link.let_hear("b.rec", 0, 30)
            follower.expect("heard")
            link.crash("a.rec")
            [b] = link.end("b.rec")
            outcome = follower.finish()
    assert (outcome.status, outcome.stdout) == (0, b.console), str(outcome)
    message = recount("replay", *reading, cwd=link.directory, status=FAILED).stderr
    assert re.search("--peer: .*a.rec.* key", message)


def test_shipped_guests_replay_in_parallel_from_stores_that_have_their_past(lab):
    key = lab.new_path("key")
    recount("keygen", "-o", key)
    with Link(lab) as link:
        urls = [f"file://{link.directory}/{name}" for name in "ab"]
        flags = ["--seal", f"{key}.pub", "--segment", "0.1s", "--keep", "0.2s"]
        for name, url in zip(["a.rec", "b.rec"], urls, strict=True):
            link.join(name, *flags, "--ship", url, "--ship-every", "0.1s")
        link.let_hear("b.rec", 0, 30)
        wait_for_drops(link.directory / "a.rec", 2)
        _, b = link.end("a.rec", "b.rec")
    reading = [urls[1], "--peer", urls[0], *SOFT, "--key", key, "--jobs", "2", "--merge-statistics"]
    outcome = recount("replay", *reading)
    assert outcome.stdout == b.console
    assert re.search(r"[1-9]\d* parts cover .* replayed 0 of", outcome.stderr)


def test_kept_pair_replays():
    kept = ROOT / "tests/compat/v2"
    console = (kept / "linked.txt").read_bytes()
    recording = Recording(kept / "linked.rec", console)
    assert records(recording, "spare")
    recording.replay("--peer", kept / "linked-peer.rec")


@pytest.mark.parametrize(
    ("network", "status", "message"),
    [
        ("link", USAGE, "link needs path=SOCKET"),
        ("link,path=s,restrict=on", USAGE, "'restrict' is not known for a link"),
        ("link,path=absent/s", FAILED, "cannot join the link absent/s: cannot open absent"),
        ("link,path=file", FAILED, "cannot join the link file: cannot listen at file"),
    ],
)
def test_bad_link_is_refused(lab, network, status, message):
    file = shutil.copy(ROOT / "README.md", lab.directory / "file")
    arguments = [*TALKER, "--net", network, "-o", "new.rec"]
    assert message in recount("record", *arguments, cwd=lab.directory, status=status).stderr
    assert list(lab.directory.iterdir()) == [file]
