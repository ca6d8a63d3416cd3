"""One trace of two guests, behind user-mode NAT and joined by a relay.

The truth is the content that arrived, as each guest reports it.
"""

import contextlib
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from guestkit.images import END_MARKER
from guestkit.session import free_port
from harness import FAILED, TIMEOUT, TRUNCATED, USAGE, jsonl, recount, script_output, start

# What the sender and the receiver do on one port. Each step is a process of its own.
TCP = {
    7001: ("yes $(cat /secret) | head -c 200000 >&3", "cat <&3 >/tmp/stored"),
    7002: ("cat /plain >&3", "cat <&3 >/tmp/plain"),
    # The connection carries plain data first. Then the secret goes there and back.
    7003: (
        "cat /plain >&3; head -1 <&3 >/tmp/thanks; cat /secret >&3; cat <&3 >/tmp/returned",
        "head -1 <&3 >/tmp/early; echo thanks >&3; head -1 <&3 >/tmp/late; rev /tmp/late >&3",
    ),
}
ONE_DATAGRAM = "dd bs=3000 count=1 status=none"
UDP = {
    7004: (
        f"yes $(cat /secret) | {ONE_DATAGRAM} iflag=fullblock >&3",
        f"{ONE_DATAGRAM} <&3 >/tmp/udp",
    ),
    # The receiver hears from within its own machine too.
    7005: (
        "cat /plain >&3",
        'courier udp 127.0.0.1 7005 "echo near >&3"; dd count=2 status=none <&3 >/tmp/udp_plain',
    ),
}
TO_A_STRANGER = 7006
SECRET_TEXT = "the-secret-of-the-sender\n"
FILES = [
    {"/secret": SECRET_TEXT, "/plain": "nothing-to-hide-in-here\n"},
    {"/secret": "another-file-of-that-name\n"},
]
SENDER, RECEIVER = 0, 1
NAMES = ["a.rec", "b.rec"]
# A busy host can hold up a guest or the relay for long.
PATIENT = ("--max-skew", f"{TIMEOUT}s")
SECRET = ("--secret", "a.rec:/secret")


def script(listeners, steps):
    """Starts the listeners, waits for a key, takes the steps, and names the files that hold it."""
    background = "".join(f"{listener} &\n" for listener in listeners)
    return f"""
        cp /secret /tmp/own
        {background}
        until [ $(netstat -lntu | grep -c ':700') = {len(listeners)} ]; do sleep 0.05; done
        echo ready
        read -r _
        {"; ".join(steps)}
        wait
        grep -le of-the-sender -e rednes-eht-fo /tmp/* >/holders
        sed 's/^/holds /' /holders
    """


def couriers(protocol, address, table, side):
    return [f"courier {protocol} {address} {port} '{ends[side]}'" for port, ends in table.items()]


def machine(lab, side, tcp, udp):
    """Returns a guest's arguments, and the host's port for each that the guest listens on."""
    listeners, steps = couriers("tcp", "listen", tcp, side), []
    if side == SENDER:
        steps = couriers("udp", "10.0.2.2", udp, side)
    else:
        listeners += couriers("udp", "listen", udp, side)
    ports = {port: free_port() for port in tcp | udp}
    images = lab.assemble(
        script(listeners, steps),
        files=FILES[side],
        programs=["courier"],
        forwards={ports[port]: port for port in tcp},
    )
    *arguments, network = images.arguments()
    network += "".join(f",hostfwd=udp:127.0.0.1:{ports[port]}-:{port}" for port in udp)
    return [*arguments, network], ports


def record_together(machines, meanwhile):
    """Takes arguments by path. Returns the machine and path of each file that holds the secret."""
    with contextlib.ExitStack() as stack:
        sessions = {
            path.name: stack.enter_context(start("record", *arguments, "-o", path))
            for path, arguments in machines.items()
        }
        for session in sessions.values():
            session.expect("ready")
        for session in sessions.values():
            session.send("\n")
        meanwhile(sessions)
        return {
            (name, path)
            for name, session in sessions.items()
            for path in re.findall(r"holds (\S+)", script_output(session.finish().stdout))
        }


@dataclass(frozen=True)
class Pair:
    paths: list
    truth: set

    def trace(self, *arguments):
        return jsonl("trace", *self.paths, *PATIENT, *arguments)

    def text(self, *arguments):
        return recount("trace", *self.paths, *PATIENT, *arguments).stdout.decode()


def pour(source, destination):
    while data := source.recv(1000):
        destination.sendall(data)
    destination.shutdown(socket.SHUT_WR)


def connect(port):
    return socket.create_connection(("127.0.0.1", port), TIMEOUT)


def repeated_secret(size):
    return (SECRET_TEXT * size)[:size].encode()


@pytest.fixture(scope="module")
def pair(module_lab):
    """Both guests are 10.0.2.15, both only listen, and the relay cuts the streams anew."""
    aside = {TO_A_STRANGER: ("cat /secret /plain >&3",)}
    sender, near = machine(module_lab, SENDER, TCP | aside, UDP)
    receiver, far = machine(module_lab, RECEIVER, TCP, UDP)
    paths = [module_lab.directory / name for name in NAMES]
    with ThreadPoolExecutor(2 * len(TCP)) as pool, contextlib.ExitStack() as sockets:

        def relay(sessions):
            sockets.enter_context(connect(near[TO_A_STRANGER]))
            for port in TCP:
                ends = [sockets.enter_context(connect(side[port])) for side in (near, far)]
                pool.submit(pour, *ends)
                pool.submit(pour, *reversed(ends))
            # restrict=on drops a datagram that has left the card, so the relay makes it again.
            sessions["a.rec"].expect(END_MARKER)
            udp = sockets.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            udp.sendto(repeated_secret(3000), ("127.0.0.1", far[7004]))
            udp.sendto(FILES[SENDER]["/plain"].encode(), ("127.0.0.1", far[7005]))

        return Pair(paths, record_together({paths[0]: sender, paths[1]: receiver}, relay))


@pytest.fixture(scope="module")
def unrelated(module_lab, pair):
    """A later guest, which gets the very same bytes from somebody else."""
    arguments, ports = machine(module_lab, RECEIVER, {7001: TCP[7001]}, {})
    path = module_lab.directory / "later.rec"
    with contextlib.ExitStack() as sockets:

        def send(_):
            connection = sockets.enter_context(connect(ports[7001]))
            connection.sendall(repeated_secret(200000))
            connection.shutdown(socket.SHUT_WR)

        assert record_together({path: arguments}, send) == {("later.rec", "/tmp/stored")}
    return path


def results(objects):
    return {(o["machine"], o["path"]) for o in objects if o.get("path", "").startswith("/tmp/")}


def joins(events):
    return {(e["machine"], e["protocol"], e["evidence"]) for e in events if "evidence" in e}


def ways_out(objects):
    return {int(o["local"].split(":")[1]): o for o in objects if o.get("external") and "local" in o}


def test_exactly_the_files_that_hold_the_secret_are_found_on_both_machines(pair):
    assert {path for _, path in pair.truth} == {
        "/tmp/own",
        "/tmp/stored",
        "/tmp/late",
        "/tmp/returned",
        "/tmp/udp",
    }
    assert results(pair.trace(*SECRET, "--list", "history")) == pair.truth


def test_backwards_exactly_those_files_come_from_the_secret(pair):
    names = re.findall(r">(/tmp/\w+)", str(TCP | UDP))
    origins = pair.trace("--origin", *names, "--list", "history")
    [secret] = [o for o in origins if (o["machine"], o.get("path")) == ("a.rec", "/secret")]
    assert set(secret["labels"]) == {path for _, path in pair.truth} - {"/tmp/own"}


def test_a_socket_that_also_hears_from_within_is_a_way_in(pair):
    text = recount("trace", pair.paths[RECEIVER], "--origin", "/tmp/udp_plain").stdout.decode()
    assert "Came into the machine through 0.0.0.0:7005" in text


def test_there_and_back_is_one_chain(pair):
    holders = pair.trace(*SECRET, "--list", "current", "--explain", "--path", "/tmp/returned")
    [chain] = holders[0]["chains"].values()
    files = [(step["machine"], step["path"]) for step in chain if step["kind"] == "file"]
    assert files == [("a.rec", "/secret"), ("b.rec", "/tmp/late"), ("a.rec", "/tmp/returned")]
    assert [step["machine"] for step in chain if step["via"] == "network"] == ["b.rec", "a.rec"]


def test_each_join_names_its_evidence(pair):
    assert joins(pair.trace(*SECRET)) == {
        ("b.rec", "tcp", "payload"),
        ("b.rec", "udp", "payload"),
        ("b.rec", "tcp", "exchange"),
        ("a.rec", "tcp", "exchange"),
    }
    assert "on a.rec [joined by payload, reply and time]" in pair.text(*SECRET)


def test_what_reached_no_recorded_guest_stays_visible(pair):
    sockets = ways_out(
        o for o in pair.trace(*SECRET, "--list", "history") if o["machine"] == "a.rec"
    )
    size = sum(map(len, FILES[SENDER].values()))
    assert (sockets[7001]["joined_bytes"], sockets[7001]["unjoined_bytes"]) == (200000, 0)
    assert (sockets[TO_A_STRANGER]["joined_bytes"], sockets[TO_A_STRANGER]["unjoined_bytes"]) == (
        0,
        size,
    )
    assert f"Of its {size} bytes on the network, 0 are followed" in pair.text(*SECRET)


def test_a_name_without_a_machine_means_all_that_have_it(pair):
    both = results(pair.trace("--secret", "/secret", "--list", "history"))
    assert both == pair.truth | {("b.rec", "/tmp/own")}
    assert results(pair.trace("--secret", "b.rec:/secret")) == {("b.rec", "/tmp/own")}
    assert ("b.rec", "/tmp/plain") in results(pair.trace("--secret", "/plain"))


def test_a_time_cuts_both_machines(pair):
    [late] = [e for e in pair.trace(*SECRET) if e.get("path") == "/tmp/late"]
    events = pair.trace(*SECRET, "--at", late["time"])
    assert ("b.rec", "/tmp/late") in results(events)
    assert max(e["time"] for e in events if e["machine"] == "b.rec") == late["time"]


def test_an_unrelated_run_is_not_joined_even_by_the_same_payload(pair, unrelated):
    """A boot lies between the runs."""
    paths = [pair.paths[SENDER], unrelated]
    outcome = recount("trace", *paths, *SECRET, "--max-skew", "0.1s", "--format", "jsonl")
    events = [json.loads(line) for line in outcome.stdout.splitlines()]
    assert {event["machine"] for event in events} == {"a.rec"}
    assert ways_out(events)[7001]["doubt"] == "clocks"
    assert "could not be joined" in outcome.stderr


def test_two_receivers_that_fit_are_reported_and_neither_is_chosen(pair, unrelated):
    events = jsonl("trace", *pair.paths, unrelated, *PATIENT, *SECRET)
    assert results(events) == pair.truth - {("b.rec", "/tmp/stored")}
    assert ways_out(events)[7001]["doubt"] == "ambiguous"
    graph = recount("trace", *pair.paths, unrelated, *PATIENT, *SECRET, "--format", "dot")
    assert b"could not be joined" in graph.stdout


@pytest.mark.parametrize("form", ["dot", "svg", "prov", "html"])
def test_graphs_have_both_machines_and_the_evidence(pair, form):
    graph = pair.text(*SECRET, "--format", form)
    assert all(word in graph for word in [*NAMES, "/tmp/stored", "/tmp/returned", "exchange"])


def test_a_truncated_recording_sets_the_status(pair, lab):
    cut = lab.directory / "cut.rec"
    cut.write_bytes(pair.paths[RECEIVER].read_bytes()[:-1])
    outcome = recount("trace", pair.paths[SENDER], cut, *SECRET, status=TRUNCATED)
    assert "cut.rec is truncated" in outcome.stderr
    assert b"Left the machine a.rec" in outcome.stdout


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (("--secret", "c.rec:/secret"), USAGE, "no recording is called c.rec"),
        (("--secret", "b.rec:/plain"), FAILED, "b.rec: "),
        (("--secret", "/secrte"), FAILED, "; b.rec: "),
        ((*SECRET, "--at", "1000"), USAGE, "take an ISO 8601 time"),
        ((*SECRET, "--max-skew", "5"), USAGE, "not a length of time"),
        (("a.rec", *SECRET), USAGE, "named twice"),
    ],
)
def test_bad_request_gets_one_line(pair, arguments, status, cause):
    directory = pair.paths[SENDER].parent
    outcome = recount("trace", *NAMES, *arguments, status=status, cwd=directory)
    assert cause in outcome.stderr
    assert outcome.stderr.count("\n") == 1
