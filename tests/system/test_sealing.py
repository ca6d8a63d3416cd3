"""`--seal` and `--key`. tests/unit/proto/test_seal.c has damage, cuts and the tree of keys."""

import contextlib
import random
import re
import signal
import socket
import struct
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

import unsealer
from guestkit.session import free_port
from harness import (
    BUILD,
    DAMAGED,
    FAILED,
    ROOT,
    TRUNCATED,
    USAGE,
    children_of,
    is_confined,
    jsonl,
    recount,
    start,
    wait_until,
)
from tiny import HINT_OFFSET, IDLE, LINE, NETWORK, finish_tiny, start_tiny, wait_for_drops
from unsealer import CONFIG, DISK_DATA, EVENTS, FIRST_CHUNK, SEAL, SIGNATURE, START

MARKERS = {
    "command line": b"k3Xq9ZpW7vLm2RtY",
    "disk": b"Hn5Bc8JwQ1sFd4Ge",
    "console": b"Tz6Ua0VyK2oMx7Pi",
    "packet": b"Wb4Ej9NrC3lDh8Sf",
    "memory": b"Ao1Ig5YuZ6mXk0Qv",
}
# A digest would confirm a guess at the content.
MARKERS["digest"] = unsealer.digest(MARKERS["disk"].ljust(128 << 10, b"\0"))
# Only the guest's memory ever holds its marker the right way round.
SCRIPT = f"""
echo {MARKERS["memory"][::-1].decode()} | rev >/tmp/held
sleep 1000 | nc -l -p 80 >/dev/null &
until netstat -ltn | grep -q :80; do sleep 0.1; done
echo listening; read -r line; cp /tmp/held "/tmp/$line"
"""


@dataclass(frozen=True)
class Key:
    path: Path
    fingerprint: str

    @property
    def public(self):
        return f"{self.path}.pub"


@pytest.fixture(scope="module")
def keys(module_lab):
    paths = {name: module_lab.new_path(name) for name in ("ann", "bob", "stranger", "host")}
    return {n: Key(p, recount("keygen", "-o", p).text.strip()) for n, p in paths.items()}


@pytest.fixture(scope="module")
def sealing(keys):
    return ["--seal", keys["ann"].public, "--seal", keys["bob"].public]


@pytest.fixture(scope="module")
def opening(keys):
    return ["--key", keys["ann"].path]


@pytest.fixture(scope="module")
def tiny(module_lab, keys, sealing):
    """A signed recording, and its console."""
    path = module_lab.new_path("tiny.rec")
    with start_tiny(
        module_lab.directory, "-o", path, *sealing, "--sign", keys["host"].path
    ) as live:
        return path, finish_tiny(live).stdout


def readable_parts(data):
    """The bytes themselves, and the content of whatever looks like a zstd frame among them."""
    yield data
    starts = [found.start() for found in re.finditer(re.escape(unsealer.ZSTD_MAGIC), data)]
    for begin in starts:
        yield unsealer.decompress(data, begin) or b""


def markers_in(parts):
    return {name for part in parts for name, marker in MARKERS.items() if marker in part}


def assert_is_noise(data):
    sample = data[-1 << 18 :]
    assert not markers_in(readable_parts(data))
    assert len(zlib.compress(sample, 1)) > len(sample) > 0


def record_markers(lab, images, port, *flags):
    """The bytes after the packet's marker bring about the one checkpoint."""
    path = lab.new_path("markers.rec")
    with start("record", *images.arguments(), "--segment", "128K", *flags, "-o", path) as live:
        live.expect("listening")
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(MARKERS["packet"] + random.randbytes(160 << 10))
        wait_until(lambda: jsonl("status", path)[0]["segments"] > 1)
        live.send(MARKERS["console"] + b"\n")
        assert live.finish().status == 0
    return path


@pytest.fixture(scope="module")
def linux(module_lab, sealing):
    """The same guest, recorded plainly and sealed."""
    port = free_port()
    append = f"quiet marker={MARKERS['command line'].decode()}"
    images = module_lab.assemble(
        SCRIPT, forwards={port: 80}, blank_disks_mib=[1], append=append, memory_mib=128
    )
    with images.disks[0].open("r+b") as disk:
        disk.write(MARKERS["disk"])
    return [record_markers(module_lab, images, port, *flags) for flags in ([], sealing)]


def test_no_marker_is_in_a_sealed_recording_but_for_whoever_follows_the_document(linux, keys):
    plain, sealed = (path.read_bytes() for path in linux)
    assert markers_in(readable_parts(plain)) == set(MARKERS)
    assert markers_in(readable_parts(sealed)) == set()

    seal, *chunks = unsealer.read_chunks(sealed)
    data_key = unsealer.open_seal(seal, keys["bob"].path)
    assert markers_in(unsealer.open_chunk(data_key, chunk) for chunk in chunks) == set(MARKERS)


def test_the_store_of_flows_is_encrypted_and_used(linux, opening, tmp_path):
    """tests/unit/replayer/test_cache.c has the checkpoints."""

    def trace(path):
        cache = tmp_path / path.name
        question = ["--secret", "/tmp/held", "--list", "history", "--cache-dir", cache]
        [info] = jsonl("info", path, *opening)
        question += ["--from", info["segments"][-1]["position"]]
        assert markers_in([recount("trace", path, *question, *opening).stdout]) == {"console"}
        [store] = cache.glob("*.flows")
        return store.read_bytes()

    plain, sealed = map(trace, linux)
    assert "console" in markers_in([plain])
    assert_is_noise(sealed)
    assert trace(linux[1]) == sealed


def temporary_files(session):
    files = Path(f"/proc/{session.pid}/fd").iterdir()
    nameless = re.compile(r"/recount-\w{6} \(deleted\)")
    return b"".join(file.read_bytes() for file in files if nameless.search(str(file.readlink())))


@contextlib.contextmanager
def scribe(lab, path, *flags):
    """A guest that keeps writing to a disk that is full of its marker."""
    disk = lab.new_path("disk")
    disk.write_bytes(MARKERS["disk"] * 4096)
    machine = ["--kernel", BUILD / "tests/compat/scribe_guest", "--memory", "8M", "--disk", disk]
    with start("record", *machine, "--snapshot", *flags, "-o", path) as live:
        live.expect("flushed 2 ")
        yield live
        live.send_signal(signal.SIGINT)
        assert live.finish().status == 0


@pytest.mark.parametrize("is_sealed", [False, True], ids=["control", "sealed"])
def test_temporary_files_of_recording_following_and_resuming(lab, sealing, opening, is_sealed):
    path = lab.new_path("scribe.rec")
    with (
        scribe(lab, path, *sealing * is_sealed) as live,
        start("replay", path, "--follow", *opening) as follower,
    ):
        follower.expect("flushed 2 ")
        found = [temporary_files(live), temporary_files(follower)]
    with start("resume", path, "--at", "0", "--no-cache", *opening) as resumed:
        resumed.expect("flushed 2 ")
        found.append(temporary_files(resumed))
    for content in found:
        if is_sealed:
            assert_is_noise(content)
        else:
            assert markers_in([content]) == {"disk"}


def memory_of(pid):
    """The pages that the process has written."""
    mappings = re.findall(
        r"^(\w+)-(\w+) .w.*?^Rss: +(\d+)",
        Path(f"/proc/{pid}/smaps").read_text(),
        re.M | re.S,
    )
    with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
        for begin, end, resident in mappings:
            size = int(end, 16) - int(begin, 16)
            if int(resident) and size <= 16 << 20:
                memory.seek(int(begin, 16))
                yield memory.read(size).replace(bytes(4096), bytes(32))


def test_a_recorder_has_no_key_to_its_past_and_a_replay_none_to_others(lab, keys, sealing, opening):
    path = lab.new_path("live.rec")

    def written():
        return list(unsealer.read_chunks(path.read_bytes()))

    with start_tiny(lab.directory, "-o", path, *sealing) as live:
        live.expect(IDLE)
        wait_until(lambda: {DISK_DATA, EVENTS} <= {chunk.kind for chunk in written()})
        seal, *chunks = written()
        memory = b"".join(memory_of(live.pid))
        with start("replay", path, "--follow", *opening) as follower:
            follower.expect("boot")
            followers_memory = b"".join(memory_of(follower.pid))
    data_key = unsealer.open_seal(seal, keys["ann"].path)
    past = [chunk for chunk in chunks if chunk.kind not in (unsealer.INDEX, unsealer.SEGMENT)]
    assert {CONFIG, DISK_DATA, EVENTS} <= {chunk.kind for chunk in past}
    forgotten = {key for chunk in past for key in unsealer.key_path_of(data_key, chunk)}
    forgotten |= {data_key, unsealer.child(data_key, 2)}
    assert not [key for key in forgotten if key in memory]
    assert unsealer.child(data_key, 1) in memory
    assert unsealer.x25519_secret(keys["ann"].path)[1:-1] not in followers_memory
    assert unsealer.child(data_key, 0) in followers_memory


def test_a_helper_keeps_no_key_while_a_resumed_guest_runs(tiny, keys, opening, tmp_path):
    with start("resume", tiny[0], *opening, "--at", "1000", "--console", tmp_path / "s") as live:
        wait_until(lambda: is_confined(live.pid))
        [janitor] = children_of(live.pid)
        wait_until(lambda: is_confined(janitor))
        is_kept = unsealer.x25519_secret(keys["ann"].path)[1:-1] in b"".join(memory_of(janitor))
    assert not is_kept


def test_each_recipient_reads(tiny, keys):
    path, console = tiny
    for name in ("ann", "bob"):
        both = ["--key", keys["stranger"].path, "--key", keys[name].path]
        assert recount("replay", path, *both).stdout == console
    [info] = jsonl("info", path, *both)
    assert info["sealed_to"] == [keys["ann"].fingerprint, keys["bob"].fingerprint]


READERS = {
    "replay": [],
    "replay --follow": [],
    "resume": ["--at", "1000"],
    "cut": ["-o", "out"],
    "trace": ["--secret", "/x"],
    "detect": [],
    "ps": [],
    "strace": [],
    "ltrace": ["--pid", "1"],
    "info": [],
    "log": [],
    "export memory": ["-o", "out"],
    "export symbols": ["-o", "out"],
    "export core": ["--pid", "1", "-o", "out"],
    "export disk": ["-o", "out"],
    "export file": ["--path", "/x", "-o", "out"],
    "export changes": [],
    "export pcap": ["-o", "out"],
    "export console": ["-o", "out"],
    "export timeline": ["-o", "out"],
}


@pytest.mark.parametrize("command", READERS)
def test_every_reader_needs_the_key_and_gets_further_with_it(
    tiny, keys, opening, command, tmp_path
):
    words = [*command.split(), tiny[0], *READERS[command]]
    refusal = recount(*words, status=FAILED, cwd=tmp_path).stderr
    names = f"{keys['ann'].fingerprint}, {keys['bob'].fingerprint}"
    assert f"is sealed; give --key with one of the keys {names}\n" in refusal
    assert not list(tmp_path.iterdir())
    with start(*words, *opening, *NETWORK * (command == "resume"), cwd=tmp_path) as session:
        if command == "resume":
            session.send(LINE)
        outcome = session.finish()
    assert outcome.status == 0 or "Linux" in outcome.stderr, str(outcome)


def test_wrong_keys_and_options(tiny, keys, lab):
    ann, host, stranger = (keys[name] for name in ("ann", "host", "stranger"))
    for command in ("info", "verify"):
        refusal = recount(command, tiny[0], "--key", stranger.path, status=FAILED).stderr
        assert f"is not sealed to {stranger.fingerprint}; give --key with" in refusal
    assert "is a public key" in recount("info", tiny[0], "--key", ann.public, status=FAILED).stderr

    new = lab.new_path("new.rec")
    record = ["record", "--kernel", BUILD / "tests/compat/compat_guest", "-o", new]
    for words, status, cause in [
        ([*record, "--seal", ann.path], FAILED, "is a secret key"),
        ([*record, "--seal", host.public, "--sign", host.path], USAGE, "this host could read"),
        (["cut", tiny[0], "-o", new, "--seal", ann.public, "--unsealed"], USAGE, "not both"),
        (["resume", tiny[0], "--seal", ann.public], USAGE, "give -o"),
    ]:
        assert cause in recount(*words, status=status).stderr
        assert not new.exists()


@pytest.mark.parametrize("command", ["cut", "resume"])
def test_a_copy_is_sealed_like_its_source_unless_told_otherwise(tiny, keys, opening, lab, command):
    def copy(source, *flags):
        path = lab.new_path("copy.rec")
        place = ["--at", "1000", *NETWORK] if command == "resume" else []
        with start(command, source, *opening, *place, *flags, "-o", path) as session:
            if command == "resume":
                session.send(LINE)
            assert session.finish().status == 0
        return path

    def recipients(path, name):
        key = ["--key", keys[name].path] if name else []
        assert b"on the disk from the start" in recount("replay", path, *key).stdout
        return jsonl("info", path, *key)[0]["sealed_to"]

    alike = copy(tiny[0])
    assert recipients(alike, "bob") == [keys["ann"].fingerprint, keys["bob"].fingerprint]
    seals = (next(unsealer.read_chunks(path.read_bytes())) for path in (tiny[0], alike))
    assert len({unsealer.open_seal(seal, keys["ann"].path) for seal in seals}) == 2
    plain = copy(tiny[0], "--unsealed")
    assert recipients(plain, None) == []
    for source in (tiny[0], plain):
        other = copy(source, "--seal", keys["stranger"].public)
        assert recipients(other, "stranger") == [keys["stranger"].fingerprint]


def test_verify_needs_no_key_and_says_what_it_left_out(tiny, keys, opening, lab):
    path, signer = tiny[0], ["--signer", keys["host"].public]
    [blind], [whole] = (jsonl("verify", path, *signer, *flags) for flags in ([], opening))
    assert (blind["status"], blind["unchecked"]) == ("complete", ["content"])
    assert (blind["bytes"], blind["position"]) == (path.stat().st_size, None)
    assert "unchecked" not in whole
    hidden = {"covered", "unsigned_seconds", "cut_from", "joins"}
    assert blind["custody"] == {k: v for k, v in whole["custody"].items() if k not in hidden}
    assert "not checked    without --key" in recount("verify", path).text
    recount("verify", path, "--signer", keys["stranger"].public, status=DAMAGED)

    short = lab.new_path("short.rec")
    short.write_bytes(path.read_bytes()[:-200])
    recount("verify", short, *signer, status=TRUNCATED)
    recount("verify", short, *signer, "--head", blind["custody"]["head"], status=DAMAGED)


def rechain(original, chunks):
    """What somebody without a key can make: a file with right hashes, and no hint."""
    link = original[HINT_OFFSET - 32 : HINT_OFFSET]
    data = original[:HINT_OFFSET] + bytes(16) + unsealer.digest(link, bytes(16)) + link
    assert len(data) == FIRST_CHUNK
    for chunk in chunks:
        payload = link * (chunk.encoding in (2, 4)) + chunk.body
        header = struct.pack("<HHI", chunk.kind, chunk.encoding, len(payload))
        header += unsealer.digest(link, header)[:4]
        link = unsealer.digest(link, header, payload)
        data += header + payload + link
    return data


def raw_frame(content):
    block = (len(content) << 3 | 1).to_bytes(3, "little")
    return unsealer.ZSTD_MAGIC + b"\xa0" + struct.pack("<I", len(content)) + block + content


def with_outline(chunk, message):
    frame, rest = raw_frame(message), chunk.body[4 + len(unsealer.outline_of(chunk)) :]
    return [replace(chunk, payload=struct.pack("<I", len(frame)) + frame + rest)]


def with_another_recipient(seal, key):
    """Bob's box stays, under the public key of somebody else to whom copies would then go."""
    message = unsealer.decompress(seal.payload)
    theirs = bytes.fromhex(Path(key.public).read_text().split()[1])[:64]
    edited = message.replace(unsealer.byte_fields(message)[1][64:], theirs)
    return [replace(seal, payload=raw_frame(edited))]


FORGERIES = {
    "a changed bit": (
        EVENTS,
        lambda c, _: [replace(c, payload=c.payload[:-1] + b"%c" % (c.payload[-1] ^ 1))],
    ),
    "a removed batch": (EVENTS, lambda c, _: []),
    "a repeated batch": (EVENTS, lambda c, _: [c, c]),
    "a plain batch": (EVENTS, lambda c, _: [replace(c, encoding=1, payload=raw_frame(b""))]),
    "a short batch": (EVENTS, lambda c, _: [replace(c, payload=b"\xff" * 20)]),
    "another outline": (START, lambda c, _: with_outline(c, b"\x08\x01")),
    "another recipient": (SEAL, with_another_recipient),
}


@pytest.mark.parametrize("name", FORGERIES)
def test_a_key_or_a_signature_shows_an_edit_with_new_hashes(tiny, keys, opening, lab, name):
    original, forged = tiny[0].read_bytes(), lab.new_path("forged.rec")
    chunks = list(unsealer.read_chunks(original))
    assert rechain(original, chunks)[FIRST_CHUNK:] == original[FIRST_CHUNK:]
    kind, edit = FORGERIES[name]
    place = max(i for i, chunk in enumerate(chunks) if chunk.kind == kind)
    chunks[place : place + 1] = edit(chunks[place], keys["stranger"])
    forged.write_bytes(rechain(original, chunks))
    assert SIGNATURE in {chunk.kind for chunk in chunks[place:]}
    recount("verify", forged, "--signer", keys["host"].public, status=DAMAGED)
    assert "seal" in recount("replay", forged, *opening, status=DAMAGED).stderr


def test_a_recorder_drops_its_past_without_reading_it(lab, keys, sealing, opening):
    path, signer = lab.new_path("kept.rec"), ["--signer", keys["host"].public]
    rotation = ["--segment", "20ms", "--keep", "50ms", "--sign", keys["host"].path]
    with scribe(lab, path, *sealing, *rotation) as live:
        wait_for_drops(path, 2)
    [blind] = jsonl("verify", path, *signer)
    assert blind["unchecked"] == ["content", "shared-extents"]
    assert blind["custody"]["dropped_segments"] >= 2
    recount("verify", path, *signer, *opening)
    assert bytes(live.output).endswith(recount("replay", path, *opening).stdout)


def test_a_kept_sealed_recording_still_opens(tmp_path):
    kept, key = ROOT / "tests/compat/sealed", tmp_path / "key"
    key.touch(0o600)
    key.write_bytes((kept / "reader").read_bytes())
    [blind] = jsonl("verify", kept / "segments.rec", "--signer", kept / "signer.pub")
    assert blind["custody"]["dropped_segments"] > 0
    console = recount("replay", kept / "segments.rec", "--key", key).stdout
    assert b"flushed" in console
    assert (kept / "segments.txt").read_bytes().endswith(console)
