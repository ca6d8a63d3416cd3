"""Packets, consoles and timelines, as the tools of responders read them."""

import csv
import json
import os
import re
import signal
import termios
import time
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

import pytest

from guestkit.session import Session, free_port
from guestkit.tools import run_tool
from harness import FAILED, ROOT, TIMEOUT, TRUNCATED, USAGE, Recording, jsonl, recount

HOSTILE_NAMES = ['a,"b"\nc', "x;=1+1", "\x1b[2Jé"]
FORMULA = "=SUM(1,1)"
GUEST_ADDRESS = "10.0.2.15"

SCRIPT = rf"""
printf 'caf\303'; sleep 0.05; printf '\251 \360\237'; sleep 0.05; printf '\231\202 \377\0.\n'

cd /tmp
for name in /etc/names/*; do echo text >"$(cat $name)"; done
'/bin/{FORMULA}'

nc -l -p 4000 </dev/null >/dev/null &
echo "listener $!"
until netstat -ltn | grep -q :4000; do :; done
nc 127.0.0.1 4000 </dev/null &
echo "caller $!"
wait
nc 127.0.0.1 4001 </dev/null 2>/dev/null || true
datagrams32
unpacker

mkdir /dev/pts /etc/dropbear
mount -t devpts devpts /dev/pts
/usr/sbin/dropbear -R -B -p {GUEST_ADDRESS}:22
echo ready
read -r _
"""

# It ends with small writes, and then one of more than a pty holds.
SECOND_SESSION = r"""
stty size; printf '\303'; sleep 0.05; printf '\251\n'
stty -echo; echo Password:; read -r password; stty echo
while [ "$(stty size)" != "40 120" ]; do sleep 0.01; done
echo resized; read -r line
seq 200; dd if=/etc/lines bs=128k status=none
"""


@contextmanager
def ssh(port, command):
    """OpenSSH's client, in a window of 100 by 30. The guest's root has no password."""
    options = ["BatchMode=yes", "LogLevel=QUIET", "StrictHostKeyChecking=no"]
    options += ["UserKnownHostsFile=/dev/null", "PubkeyAuthentication=no", "IdentityAgent=none"]
    client = ["ssh", "-tt", "-F", "none", "-p", str(port), *(f"-o{each}" for each in options)]
    window = os.openpty()
    termios.tcsetwinsize(window[0], (30, 100))
    try:
        with Session([*client, "root@127.0.0.1", command], TIMEOUT, window) as session:
            yield session, window[0]
    finally:
        for end in window:
            os.close(end)


@dataclass(frozen=True)
class Visit:
    recording: Recording
    screens: list[bytes]  # what the client of each SSH session showed
    start: float
    end: float


@pytest.fixture(scope="module")
def visit(module_lab, kernel):
    port, screens = free_port(), []

    def log_in_twice(console):
        console.expect("ready")
        with ssh(port, "tty") as (client, _):
            screens.append(client.finish().stdout)
        with ssh(port, SECOND_SESSION) as (client, window):
            client.expect("Password:")
            termios.tcsetwinsize(window, (40, 120))
            # ssh overlooks a signal that comes just before its poll(), until keys wake it.
            client.send_signal(signal.SIGWINCH)
            client.send("hunter2\r")
            client.expect("resized")
            client.send("naïve\r")
            screens.append(client.finish().stdout)
        console.send("\n")

    files = {f"/etc/names/{index}": name for index, name in enumerate(HOSTILE_NAMES)}
    files |= {f"/bin/{FORMULA}": "#!/bin/sh\n", "/etc/passwd": "root::0:0::/root:/bin/sh\n"}
    files["/etc/lines"] = "".join(f"{number}\n" for number in range(15000))
    start = time.time()
    recording = module_lab.record(
        SCRIPT,
        kernel=kernel,
        files=files,
        programs=["unpacker"],
        programs32=["datagrams"],
        host_programs=["/usr/sbin/dropbear"],
        forwards={port: 22},
        append="quiet pti=on",
        interact=log_in_twice,
    )
    return Visit(recording, screens, start, time.time())


def export(lab, kind, recording, *flags, name="export"):
    path = lab.new_path(name)
    assert recount("export", kind, recording, *flags, "-o", path).stderr == ""
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def play(lab, cast):
    environment = ["env", "LC_ALL=C.UTF-8", f"ASCIINEMA_CONFIG_HOME={lab.directory}", "setsid"]
    return run_tool(*environment, "asciinema", "play", "--speed", "1000", cast, stdin=b"")


def test_tshark_reassembles_the_archive_that_left(incident, lab):
    capture = export(lab, "pcap", incident.recording)
    fields = ["frame.comment", "frame.packet_flags_direction", "ip.src", "tcp.stream"]
    fields += ["tcp.payload", "frame.time_epoch"]
    table = run_tool("tshark", "-nr", capture, "-Ytcp", "-Tfields", *(f"-e{f}" for f in fields))
    packets = [line.split("\t") for line in table.decode().splitlines()]
    directions = {(source, int(flag, 0)) for _, flag, source, *_ in packets}
    assert directions == {("10.0.2.2", 1), (GUEST_ADDRESS, 2)}
    positions = [int(packet[0]) for packet in packets]
    assert positions == sorted(positions)

    position, _, _, stream, _, when = next(p for p in packets if p[4].startswith("1f8b"))
    assert 0 < incident.recording.stat().st_mtime - float(when) < TIMEOUT
    followed = run_tool("tshark", "-nqr", capture, "-z", f"follow,tcp,raw,{stream}").decode()
    replies = re.findall(r"^\t([0-9a-f]+)$", followed, re.M)
    assert bytes.fromhex("".join(replies)) == incident.archive

    # The comment is the very position: the packet lies between its two neighbours.
    span = ["--from", int(position) - 1, "--at", int(position) + 1]
    assert incident.archive in export(lab, "pcap", incident.recording, *span).read_bytes()


def test_asciinema_plays_the_console(visit, lab):
    cast = export(lab, "console", visit.recording.path)
    played = play(lab, cast).decode()
    assert played == visit.recording.console.decode(errors="replace")
    assert "café 🙂 \ufffd\0." in played
    header, *events = read_lines(cast)
    times = [when for when, _, _ in events]
    assert times == sorted(times)
    assert int(visit.start) <= header["timestamp"] <= visit.end - times[-1]
    # The guest paused within each of these characters.
    accent, face = (next(t for t, _, text in events if each in text) for each in "é🙂")
    assert face - accent > 0.03


@pytest.fixture(scope="module")
def rows(visit, module_lab):
    path = export(module_lab, "timeline", visit.recording.path, name="timeline.csv")
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, strict=True))


@pytest.fixture(scope="module")
def after_boot(rows):
    """Flags that spare a command the boot, once it is in the index."""
    return ["--from", next(row["position"] for row in rows if row["comm"] == "dropbear")]


@pytest.fixture(scope="module")
def sessions(visit, after_boot):
    return jsonl("export", "console", visit.recording.path, "--list", *after_boot)


def test_sessions_on_one_pty_are_told_apart(visit, sessions):
    assert visit.screens[0] == b"/dev/pts/0\r\n"
    assert [(s["session"], s["pty"], s["comm"], s["output_bytes"]) for s in sessions] == [
        (number, "pts/0", "dropbear", len(screen)) for number, screen in enumerate(visit.screens, 1)
    ]
    assert all(session["closed"] for session in sessions)


def test_asciinema_plays_an_ssh_session(visit, after_boot, lab):
    cast = export(lab, "console", visit.recording.path, "--session", "2", *after_boot)
    assert play(lab, cast) == visit.screens[1]
    assert visit.screens[1].startswith("30 100\r\né\r\n".encode())
    header, *events = read_lines(cast)
    assert (header["width"], header["height"]) == (100, 30)
    assert "".join(text for _, code, text in events if code == "i") == "hunter2\rnaïve\r"
    assert b"hunter2" not in visit.screens[1]
    [resize] = [index for index, (_, code, _) in enumerate(events) if code == "r"]
    assert events[resize][2] == "120x40"
    assert "resized" in "".join(text for _, _, text in events[resize:])


def test_pty_that_is_reused_gives_its_first_session_and_says_so(visit, after_boot):
    outcome = recount("export", "console", visit.recording.path, "--pty=pts/0", *after_boot, "-o-")
    events = [json.loads(line) for line in outcome.stdout.splitlines()[1:]]
    assert "".join(text for _, _, text in events).encode() == visit.screens[0]
    assert "the first of 2 sessions" in outcome.stderr


def test_session_that_is_open_already(visit, sessions, lab):
    """Watching begins just after the second session has opened its pty."""
    inside = int(sessions[1]["position"].partition("+")[0]) + 1
    cast = export(lab, "console", visit.recording.path, "--pty", "/dev/pts/0", "--from", inside)
    shown = "".join(text for _, code, text in read_lines(cast)[1:] if code == "o")
    assert shown.encode() == visit.screens[1]


def unescape(cell):
    return cell.encode().decode("unicode_escape").encode("latin-1").decode()


def test_hostile_names_stay_text_in_csv(rows):
    cells = [cell for row in rows for cell in row.values()]
    assert all(isinstance(cell, str) and cell.isprintable() for cell in cells)
    assert not [cell for cell in cells if re.search(r'(^|;)[ "]*[=+@-]', cell)]
    created = {unescape(row["path"]) for row in rows if row["event"] == "created"}
    assert {f"/tmp/{name}" for name in HOSTILE_NAMES} <= created
    assert f"'{FORMULA}" in {row["comm"] for row in rows if row["event"] == "executed"}


def test_connections_are_those_that_the_guest_made(visit, rows):
    printed = dict(re.findall(r"^(\w+) (\d+)$", visit.recording.output, re.M))

    def turns(field, port):
        chosen = [row for row in rows if row[field].endswith(f":{port}")]
        return [(row["event"], row["pid"]) for row in chosen]

    listener, caller, sender = (printed[name] for name in ("listener", "caller", "sender"))
    assert turns("local", 4000) == [(e, listener) for e in ("listening", "accepted", "closed")]
    assert turns("remote", 4000) == [(e, caller) for e in ("attempted", "established", "closed")]
    assert [event for event, _ in turns("remote", 4001)] == ["attempted"]
    assert turns("remote", 4002) == [("sent", sender)] * 2
    assert [row["local"] for row in rows if row["event"] == "received"] == [
        "127.0.0.1:4002",
        "[::1]:4002",
    ]
    logins = [row for row in rows if row["event"] == "accepted" and row["comm"] == "dropbear"]
    assert [(row["local"], row["remote"].partition(":")[0]) for row in logins] == [
        (f"{GUEST_ADDRESS}:22", "10.0.2.2")
    ] * 2


def test_findings_are_the_processes_that_ran_code_of_their_own(visit, rows):
    unpackers = set(re.findall(r"^\w+ (\d+) 0x\w+ \d+$", visit.recording.output, re.M))
    findings = {(row["event"], row["pid"]) for row in rows if row["kind"] == "finding"}
    assert unpackers
    assert findings == {("written-code", pid) for pid in unpackers}


def test_timeline_tells_the_story_of_the_demo(demo, lab):
    entries = read_lines(export(lab, "timeline", demo.recording))
    for entry in entries:
        assert entry["message"] and entry["timestamp_desc"]
        when = datetime.fromisoformat(entry["datetime"]).timestamp()
        assert round(when * 1e6) == entry["timestamp"]
    told = iter((e["event"], e.get("cmdline") or e.get("path") or e.get("local")) for e in entries)
    for step in [
        ("accepted", f"{GUEST_ADDRESS}:7000"),
        ("created", "/tmp/.cache"),
        ("executed", "tar -c -C /tmp .cache"),
        ("written", "/bin/ls"),
        ("deleted", "/tmp/.cache"),
        ("deleted", "/var/log/messages"),
    ]:
        assert step in told


@pytest.mark.parametrize(
    ("flags", "status", "complaint"),
    [
        (["console", "--session", "1", "--pty", "pts/0"], USAGE, "only one of"),
        (["console", "--list"], USAGE, "takes no -o"),
        (["console", "--session", "1", "--at", "1000"], FAILED, "no Linux kernel"),
        (["console", "--pty", "pts/7"], FAILED, "no session on pts/7"),
        (["timeline", "--format", "xml"], USAGE, "csv"),
    ],
)
def test_refusal_leaves_no_file(demo, lab, flags, status, complaint):
    path = lab.new_path("export")
    assert complaint in recount("export", *flags, demo.recording, "-o", path, status=status).stderr
    assert not path.exists()


def test_truncated_recording_gives_what_came_before(lab):
    whole, cut, cast = ROOT / "tests/compat/v1/guest.rec", lab.new_path("cut"), lab.new_path("cast")
    cut.write_bytes(whole.read_bytes()[:-1])
    recount("export", "console", cut, "-o", cast, status=TRUNCATED)
    shown = "".join(text for _, _, text in read_lines(cast)[1:])
    assert shown == recount("replay", cut, status=TRUNCATED).text
