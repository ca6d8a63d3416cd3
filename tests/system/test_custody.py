"""Keys, `--sign` and `verify --signer`. tests/unit/proto/test_custody.c has the forgeries."""

import hashlib
import re
import signal
import struct
from datetime import datetime
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519, x25519
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from harness import DAMAGED, FAILED, ROOT, TRUNCATED, USAGE, jsonl, recount, start, wait_until
from tiny import IDLE, NETWORK, ROTATION, finish_tiny, start_tiny, wait_for_drops
from unsealer import END, SIGNATURE, read_chunks

HEAD = re.compile(r"signed head (\S+)")


def key_bytes(path):
    return bytes.fromhex(Path(path).read_text().split()[1])[:-4]


def subkey(key, number):
    """libsodium's crypto_kdf."""
    salt = struct.pack("<Q", number)
    return hashlib.blake2b(
        digest_size=32, key=key_bytes(key), salt=salt, person=b"recount1"
    ).digest()


def custody(path, key, *flags, **options):
    [result] = jsonl("verify", path, "--signer", f"{key}.pub", *flags, **options)
    return result["custody"]


@pytest.fixture(scope="module")
def signed(module_lab, key):
    """A recording, and the heads that were printed of it."""
    path = module_lab.new_path("signed.rec")
    with start_tiny(module_lab.directory, "-o", path, "--sign", key, "--heads", "0.2s") as recorder:
        wait_until(lambda: HEAD.search(recorder.diagnostics()))
        return path, HEAD.findall(finish_tiny(recorder).stderr)


def test_keygen_writes_the_documented_format_and_replaces_nothing(tmp_path):
    key = tmp_path / "key"
    fingerprint = recount("keygen", "-o", key).text.strip()
    assert key.stat().st_mode & 0o777 == 0o600
    halves = [
        ed25519.Ed25519PrivateKey.from_private_bytes(subkey(key, 1)),
        x25519.X25519PrivateKey.from_private_bytes(subkey(key, 2)),
    ]
    signing, sealing = (h.public_key().public_bytes(Encoding.Raw, PublicFormat.Raw) for h in halves)
    assert key_bytes(f"{key}.pub") == signing + sealing
    assert fingerprint == hashlib.blake2b(signing, digest_size=32).hexdigest()[:32]

    assert "already exists" in recount("keygen", "-o", key, status=FAILED).stderr
    key.unlink()
    assert "key.pub already exists" in recount("keygen", "-o", key, status=FAILED).stderr
    assert not key.exists()
    assert key_bytes(f"{key}.pub") == signing + sealing


def test_another_library_accepts_every_signature(signed, key):
    data = signed[0].read_bytes()
    public = ed25519.Ed25519PublicKey.from_public_bytes(key_bytes(f"{key}.pub")[:32])
    found = list(read_chunks(data))
    assert [chunk.kind for chunk in found[-2:]] == [END, SIGNATURE]
    signatures = [chunk for chunk in found if chunk.kind == SIGNATURE]
    for chunk in signatures:
        assert len(chunk.payload) + 12 + 32 == 162
        time, signature = chunk.payload[-74:-66], chunk.payload[-64:]
        place = struct.pack("<Q", chunk.offset) + chunk.previous
        public.verify(signature, b"recount head 1\n\0" + place + time)
    assert custody(signed[0], key)["signatures"] == len(signatures)


def test_summary_of_a_whole_recording(signed, key):
    path, heads = signed
    [info] = jsonl("info", path)
    summary = custody(path, key, "--head", heads[0])
    assert summary["identity"] == info["identity"] == path.read_bytes()[-32:].hex()
    assert summary["head"] == heads[-1] == f"{path.stat().st_size}:{info['identity']}"
    assert summary["covered"]["from"]["time"] == info["start"]
    assert summary["covered"]["to"]["position"] == info["position"]
    signed_at = datetime.fromisoformat(summary["last_signed"]).timestamp()
    assert abs(signed_at - path.stat().st_mtime) < 30
    assert (summary["end_signed"], summary["unsigned_bytes"], summary["live"]) == (True, 0, False)
    text = recount("verify", path, "--signer", f"{key}.pub").text
    assert f"signer         {summary['signer']}\n" in text
    assert "by its own word" in recount("verify", path).text
    recount("replay", path)


def test_cut_end_looks_like_a_crash_until_a_head_is_given(tmp_path, signed, key):
    path, heads = signed
    data = path.read_bytes()
    cut = tmp_path / "cut.rec"
    cut.write_bytes(data[: next(c.offset for c in read_chunks(data) if c.kind == END)])
    assert not custody(cut, key, "--head", heads[0], status=TRUNCATED)["end_signed"]
    assert "has been cut" in recount("verify", cut, "--head", heads[-1], status=DAMAGED).stderr
    wrong = heads[0][:-1] + ("1" if heads[0].endswith("0") else "0")
    assert "not have that head" in recount("verify", path, "--head", wrong, status=DAMAGED).stderr


def test_other_key_and_no_signature_are_alterations(tmp_path, signed, key):
    other = recount("keygen", "-o", tmp_path / "other").text.strip()
    outcome = recount("verify", signed[0], "--signer", tmp_path / "other.pub", status=DAMAGED)
    assert f"and not by {other}" in outcome.stderr
    plain = ROOT / "tests/compat/v1/guest.rec"
    outcome = recount("verify", plain, "--signer", f"{key}.pub", status=DAMAGED)
    assert "is not signed" in outcome.stderr


def dumpable_memory(pid):
    """What a core dump would hold of the memory that the process has written."""
    smaps = Path(f"/proc/{pid}/smaps").read_text()
    pattern = r"^(\w+)-(\w+) rw.*?^Anonymous: +(\d+).*?^VmFlags:(.*?)$"
    with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
        for first, end, written, flags in re.findall(pattern, smaps, re.M | re.S):
            size = int(end, 16) - int(first, 16)
            if int(written) and "dd" not in flags.split() and size <= 16 << 20:
                memory.seek(int(first, 16))
                yield memory.read(size)


def test_killed_recorder_is_a_crash_and_its_core_would_lack_the_key(tmp_path, key):
    path = tmp_path / "killed.rec"
    with start_tiny(tmp_path, "-o", path, "--sign", key, "--heads", "0.2s") as recorder:
        wait_until(lambda: HEAD.search(recorder.diagnostics()))
        assert custody(path, key, status=TRUNCATED)["live"]
        recorder.send_signal(signal.SIGSTOP)
        memory = b"".join(dumpable_memory(recorder.pid))
        recorder.send_signal(signal.SIGKILL)
        head = HEAD.findall(recorder.finish().stderr)[-1]
    assert str(key).encode() in memory
    expanded = hashlib.sha512(subkey(key, 1)).digest()
    secrets = [key_bytes(key), key_bytes(key).hex().encode(), subkey(key, 1), expanded[1:31]]
    assert not [secret for secret in secrets if secret in memory]
    summary = custody(path, key, "--head", head, status=TRUNCATED)
    assert (summary["live"], summary["end_signed"]) == (False, False)


def test_drops_are_signed(tmp_path, key):
    path = tmp_path / "kept.rec"
    with start_tiny(tmp_path, "-o", path, "--sign", key, *ROTATION) as recorder:
        recorder.expect(IDLE)
        wait_for_drops(path, 2)
        finish_tiny(recorder)
    summary = custody(path, key)
    assert summary["dropped_segments"] == summary["drops"][-1]["first_kept"] >= 2
    assert summary["covered"]["from"]["seconds"] > 0


def test_resumed_recording_is_signed_anew_and_names_its_join(tmp_path, signed):
    key, path = tmp_path / "key", tmp_path / "resumed.rec"
    recount("keygen", "-o", key)
    with start("resume", signed[0], "--at", 1000, *NETWORK, "-o", path, "--sign", key) as resumed:
        finish_tiny(resumed)
    [join] = custody(path, key)["joins"]
    assert join["parent"] == signed[0].read_bytes()[-32:].hex()


def test_cut_is_signed_and_names_its_source(tmp_path, signed, key):
    path = tmp_path / "cut.rec"
    recount("cut", signed[0], "--from", 1000, "--until", 2000, "-o", path, "--sign", key)
    summary = custody(path, key)
    assert summary["cut_from"] == signed[0].read_bytes()[-32:].hex()
    assert [summary["covered"][edge]["position"] for edge in ("from", "to")] == ["1000", "2000"]
    assert summary["dropped_segments"] == 0


@pytest.mark.parametrize(
    ("edit", "mode", "cause"),
    [
        (lambda text: text, 0o644, "open to every user"),
        (lambda text: text.replace("secret", "public"), 0o600, "is a public key"),
        (lambda text: text.replace("key-1", "key-12"), 0o600, "unknown version"),
        (lambda text: text[:30] + text[30:-1][::-1], 0o600, "is damaged"),
        (lambda text: text[:40], 0o600, "is damaged"),
        (lambda text: "", 0o600, "is not a key"),
    ],
)
def test_bad_key_is_named_and_nothing_is_written(tmp_path, key, edit, mode, cause):
    bad, path = tmp_path / "bad", tmp_path / "guest.rec"
    bad.write_text(edit(key.read_text()))
    bad.chmod(mode)
    with start_tiny(tmp_path, "-o", path, "--sign", bad) as recorder:
        outcome = recorder.finish()
    assert (outcome.status, path.exists()) == (FAILED, False)
    assert cause in outcome.stderr


def test_wrong_usage(signed, key):
    path = signed[0]
    assert "is a secret key" in recount("verify", path, "--signer", key, status=FAILED).stderr
    assert "SIZE:HASH" in recount("verify", path, "--head", "12:ab", status=USAGE).stderr
    assert "give -o" in recount("resume", path, "--sign", key, status=USAGE).stderr
    assert "give --sign" in recount("resume", path, "--heads", "0.2s", status=USAGE).stderr
