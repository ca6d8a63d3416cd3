"""push, pull and record --ship. What takes `site` runs on directories and on an S3 server."""

import contextlib
import ctypes
import http.server
import os
import random
import re
import resource
import signal
import socket
import ssl
import subprocess
import threading
import time
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pytest

from guestkit.tools import run_tool
from harness import (
    BUILD,
    DAMAGED,
    FAILED,
    RECOUNT,
    ROOT,
    TRUNCATED,
    USAGE,
    children_of,
    jsonl,
    recount,
    start,
    wait_until,
)
from seaweed import bare_environment
from sites import DirectorySite, Relay, S3Site
from tiny import IDLE, LINE, NETWORK, finish_tiny, start_tiny, wait_for_drops

MIB = 1 << 20
OBJECT_SIZE = 8 * MIB
BLOCK_SIZE = 4096
CHECK_SIZE = 8
FIRST_CHUNK = 124
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
DISK_MARKER = b"on the disk from the start"
EAGER = ["--ship-every", "0.1s"]
PLAIN = ROOT / "tests/compat/v2/guest.rec"


@dataclass
class Sample:
    path: Path
    console: bytes
    secret: bytes  # on the guest's disk, and not compressible


def record_sample(lab, key, disk_size):
    disk, path = lab.new_path("disk"), lab.new_path("rec")
    content = random.randbytes(disk_size)
    disk.write_bytes(DISK_MARKER.ljust(4096, b"\0") + content)
    machine = ["--kernel", BUILD / "tests/compat/compat_guest", "--memory", "8M", "--disk", disk]
    with start("record", *machine, *NETWORK, "--seal", f"{key}.pub", "-o", path) as session:
        return Sample(path, finish_tiny(session).stdout, content[-64:])


@pytest.fixture(scope="module")
def large(module_lab, key):
    """Two full objects and a short one."""
    return record_sample(module_lab, key, 2 * OBJECT_SIZE)


@pytest.fixture(scope="module")
def small(module_lab, key):
    return record_sample(module_lab, key, 4096)


@pytest.fixture
def bucket(s3_server):
    return S3Site(s3_server, f"a folder+é/{uuid.uuid4()}")


@pytest.fixture
def directory(lab):
    return DirectorySite(lab.directory)


@pytest.fixture(params=["directory", "s3"])
def site(request):
    return request.getfixturevalue("bucket" if request.param == "s3" else "directory")


def push(site, path, stores, *flags, user="keeper"):
    [result] = jsonl("push", path, *map(site.url, stores), *flags, env=site.environment(user))
    return result


def pull(lab, site, stores, *flags, status=0):
    """Returns the new file, and the diagnostics."""
    path = lab.new_path("pulled")
    urls = map(site.url, stores)
    outcome = recount(
        "pull", *urls, "-o", path, *flags, status=status, env=site.environment("reader")
    )
    return path, outcome.stderr


def assert_holds(lab, site, stores, original, *flags):
    path, notes = pull(lab, site, stores, *flags)
    run_tool("cmp", path, original)
    path.unlink()
    return notes


def data_names(site, store):
    return [name for name in site.names(store) if name.endswith(".data")]


def flip(site, store, name, offset):
    content = bytearray(site.get(store, name))
    content[offset] ^= 1
    site.put(store, name, content)


def without_checks(content):
    """An object's bytes of the file, as docs/stores.md describes them."""
    step = BLOCK_SIZE + CHECK_SIZE
    return b"".join(content[at : at + step][:-CHECK_SIZE] for at in range(0, len(content), step))


def store_as(site, store, recording, content):
    """Stores any bytes under that identifier, with checks to match."""
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits_withSeed
    xxh3.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64]
    xxh3.restype = ctypes.c_uint64
    name = f"recount1-{recording}-{0:016x}-{len(content):016x}.data"
    seed = xxh3(name.encode(), len(name), 0)
    stored = bytearray()
    for number, at in enumerate(range(0, len(content), BLOCK_SIZE)):
        block = bytes(content[at : at + BLOCK_SIZE])
        stored += block + xxh3(block, len(block), seed + number).to_bytes(CHECK_SIZE, "little")
    site.put(store, name, stored)


def start_shipping(lab, key, site, stores, *flags):
    path = lab.new_path("rec")
    ship = [word for store in stores for word in ("--ship", site.url(store))]
    flags = ["--seal", f"{key}.pub", *ship, *flags, "-o", path]
    return path, start_tiny(lab.directory, *flags, env=site.environment("adder"))


def status_of(path):
    return jsonl("status", path)[0]


def test_stores_split_a_recording_and_make_up_for_a_lost_copy(lab, site, large):
    assert push(site, large.path, "abc", "--copies", "2")["sent_objects"] == 2 * (3 + 1)
    assert all(data_names(site, store) for store in "abc")
    assert push(site, large.path, "abc", "--copies", "2")["sent_objects"] == 0
    lost = site.names("b")
    for name in lost:
        site.remove("b", name)
    assert_holds(lab, site, "abc", large.path)
    assert push(site, large.path, "abc", "--copies", "2")["sent_objects"] == len(lost)
    assert_holds(lab, site, "bc", large.path)


def test_replay_reads_stores_of_which_one_has_lost_its_share(site, key, large):
    push(site, large.path, "abc", "--copies", "2")
    for name in site.names("b"):
        site.remove("b", name)
    urls = ",".join(map(site.url, "abc"))
    flags = ["--key", key, "--fetch-cache", "1M"]
    assert recount("replay", urls, *flags, env=site.environment("reader")).stdout == large.console


def test_corrupted_object_is_named_and_another_copy_is_used(lab, site, small):
    push(site, small.path, "ab", "--copies", "2")
    [name] = data_names(site, "a")
    flip(site, "a", name, BLOCK_SIZE + 100)
    _, notes = pull(lab, site, "a", status=DAMAGED)
    assert f"{name} in {site.url('a')} is damaged" in notes
    # Now neither copy is whole.
    flip(site, "b", name, -100)
    assert "another copy is used" in assert_holds(lab, site, "ab", small.path)


def test_swapped_replayed_and_dropped_objects_are_detected(lab, site, large, small):
    push(site, large.path, "a")
    first, second, last = data_names(site, "a")
    contents = {name: site.get("a", name) for name in (first, second, last)}
    stored = b"".join(map(without_checks, contents.values()))
    assert stored[FIRST_CHUNK:] == large.path.read_bytes()[FIRST_CHUNK:]
    assert large.secret not in stored

    site.put("a", second, contents[first])  # replayed
    assert second in pull(lab, site, "a", status=DAMAGED)[1]
    site.put("a", first, contents[second])  # swapped
    assert first in pull(lab, site, "a", status=DAMAGED)[1]
    site.put("a", first, contents[first])

    site.remove("a", second)
    path, notes = pull(lab, site, "a", status=DAMAGED)
    assert f"bytes from {OBJECT_SIZE} to {2 * OBJECT_SIZE}" in notes
    assert path.read_bytes()[2 * OBJECT_SIZE :] == stored[2 * OBJECT_SIZE :]
    site.put("a", second, contents[second])

    site.remove("a", last)
    pull(lab, site, "a", status=DAMAGED)
    [hint] = set(site.names("a")) - set(contents)
    site.remove("a", hint)  # what is left is what a crash leaves
    pull(lab, site, "a", status=TRUNCATED)

    push(site, small.path, "b")
    [foreign] = data_names(site, "b")
    site.put("a", last, site.get("b", foreign))
    assert last in pull(lab, site, "a", status=DAMAGED)[1]


def test_object_with_checks_to_match_fails_the_chain(lab, directory, small):
    edited = lab.new_path("edited")
    content = bytearray(small.path.read_bytes())
    content[len(content) // 2] ^= 1
    edited.write_bytes(content)
    push(directory, edited, "a")
    assert "the chunk at byte" in pull(lab, directory, "a", status=DAMAGED)[1]


def test_other_recording_under_this_one_s_names_is_refused(lab, directory, key, small):
    recording = push(directory, small.path, "a")["recording"]
    store_as(directory, "same", recording, small.path.read_bytes())
    pull(lab, directory, ["same"])
    sibling = lab.new_path("sibling")
    recount("cut", small.path, "--key", key, "-o", sibling)
    for store, other in [("sealed", sibling), ("plain", PLAIN)]:
        store_as(directory, store, recording, other.read_bytes())
        url = f"{directory.url(store)}#{recording}"
        assert "its seal" in recount("info", url, "--key", key, status=DAMAGED).stderr
        assert "its seal" in pull(lab, directory, [store], status=DAMAGED)[1]


def test_pulled_image_is_checked_too(lab, directory):
    image = ROOT / "tests/compat/export/image"
    recording = push(directory, image, "a")["recording"]
    assert_holds(lab, directory, "a", image)
    content = bytearray(image.read_bytes())
    store_as(directory, "b", recording, content[:-1])
    pull(lab, directory, "b", status=TRUNCATED)
    content[-100] ^= 1
    store_as(directory, "c", recording, content)
    pull(lab, directory, "c", status=DAMAGED)


def test_memory_is_pushed_as_it_is_exported(site, key, small):
    flags = ["--memory", "--image-format", "lime", "--key", key, "--seal", f"{key}.pub"]
    push(site, small.path, "ab", *flags, "--copies", "2", user="adder")
    plain = recount("export", "memory", small.path, "--key", key, "--format", "lime", "-o", "-")
    opened = recount(
        "unseal", site.url("b"), "--key", key, "-o", "-", env=site.environment("reader")
    )
    assert opened.stdout == plain.stdout


def test_bad_block_costs_only_itself(lab, directory, large):
    push(directory, large.path, "a")
    flip(directory, "a", data_names(directory, "a")[1], BLOCK_SIZE + 100)
    expected = bytearray(large.path.read_bytes())
    lost = OBJECT_SIZE + BLOCK_SIZE
    expected[lost : lost + BLOCK_SIZE] = bytes(BLOCK_SIZE)
    is_same = pull(lab, directory, "a", status=DAMAGED)[0].read_bytes() == expected
    assert is_same


def test_name_that_claims_exabytes_costs_nothing(lab, directory, small):
    recording = push(directory, small.path, "a")["recording"]
    directory.put("a", f"recount1-{recording}-{0:016x}-{1 << 62:016x}.hint", b"")
    run_tool("cmp", pull(lab, directory, "a", status=DAMAGED)[0], small.path)


def test_unmounted_store_is_neither_damage_nor_a_crash(lab, directory, small, large):
    push(directory, large.path, "a")
    directory.remove("a", data_names(directory, "a")[0])
    assert "out of reach" in pull(lab, directory, ["a", "absent/b"], status=FAILED)[1]
    recording = push(directory, small.path, "c")["recording"]
    store_as(directory, "d", recording, small.path.read_bytes()[:-100])
    pull(lab, directory, ["d", "empty"], status=TRUNCATED)
    assert "the rest may be" in pull(lab, directory, ["d", "absent/b"], status=FAILED)[1]


def test_store_that_is_unmounted_while_it_is_read_is_not_damaged(directory, large):
    push(directory, large.path, "a")
    with start("pull", directory.url("a"), "-o", "-") as session:
        session.expect(b"(?s).")  # the pipe holds up the rest
        with directory.outage():
            outcome = session.finish()
    assert outcome.status == FAILED
    assert "no longer there" in outcome.stderr


def test_listing_of_more_than_one_page(lab, site, small):
    """S3 gives a thousand names a page, so the hint and the data are on different ones."""
    push(site, small.path, "a")
    for number in range(999):
        site.put("a", f"other-{number}", b"")
    assert_holds(lab, site, "a", small.path)
    assert push(site, small.path, "a")["sent_objects"] == 0


def test_store_that_stops_in_mid_upload_gets_all_once_it_is_back(lab, site, large):
    outcome = site.push_with_a_break(large.path, "a", after=3 * MIB)
    assert outcome.status == 0, str(outcome)
    assert "takes objects again" in outcome.stderr
    assert_holds(lab, site, "a", large.path)


def test_nothing_is_ever_replaced(lab, site, small):
    push(site, small.path, "a", user="adder")
    [name] = data_names(site, "a")
    flip(site, "a", name, 0)
    before = site.get("a", name)
    assert push(site, small.path, "a", user="adder")["sent_objects"] == 0
    assert site.get("a", name) == before

    site.put("a", name, before[:-1])
    outcome = recount(
        "push", small.path, site.url("a"), status=FAILED, env=site.environment("keeper")
    )
    assert f"{name} in {site.url('a')} has the wrong size" in outcome.stderr
    assert site.get("a", name) == before[:-1]


def test_outage_stalls_no_guest_and_drops_nothing_unshipped(lab, site, key):
    signer = lab.new_path("signer")
    recount("keygen", "-o", signer)
    flags = [*EAGER, "--segment", "0.1s", "--keep", "0.2s", "--sign", signer]
    with contextlib.ExitStack() as stack:
        with site.outage():
            path, session = start_shipping(lab, key, site, "a", *flags)
            stack.enter_context(session).expect(IDLE)
            wait_until(lambda: status_of(path)["segments"] > 5)
            wait_until(lambda: status_of(path)["lag_seconds"] > 1)
            status = status_of(path)
            assert re.search(r"shipping +retrying, .* behind; 1 of", recount("status", path).text)
        assert (status["state"], status["shipping"]) == ("running", "retrying")
        assert (status["first_segment"], status["lag_bytes"]) == (0, status["written_bytes"])
        wait_for_drops(path, 2)
        assert status_of(path)["shipping"] == "working"
        live = finish_tiny(session)
    assert live.stderr.count("warning: cannot add to") == 1

    # The store has the past that the file has dropped.
    pulled, _ = pull(lab, site, "a")
    assert recount("replay", pulled, "--key", key).stdout == live.stdout
    assert recount("replay", path, "--key", key).stdout != live.stdout
    recount("verify", pulled, "--signer", f"{signer}.pub")
    # So a further copy is made from the store.
    push(site, path, "ab", "--copies", "2")
    assert_holds(lab, site, "b", pulled)
    # By itself, the file gives what it has.
    push(site, path, "c")
    assert_holds(lab, site, "c", path)

    stored = b"".join(without_checks(site.get("a", name)) for name in data_names(site, "a"))
    readable = stored + unpack_frames(lab, stored)
    for marker in [LINE.strip().encode(), DISK_MARKER]:
        assert marker in live.stdout
        assert marker not in readable
    assert DISK_MARKER in unpack_frames(lab, PLAIN.read_bytes())


def unpack_frames(lab, content):
    """All that zstd can make of each place where a frame may begin."""
    folder = lab.new_path("frames")
    folder.mkdir()
    for found in re.finditer(re.escape(ZSTD_MAGIC), content):
        (folder / f"{found.start()}.zst").write_bytes(content[found.start() :][: 1 << 16])
    command = ["zstd", "--decompress", "--stdout", "-r", folder]
    return subprocess.run(command, capture_output=True, check=False).stdout


def test_push_carries_on_after_a_killed_recorder(lab, site, key):
    path, session = start_shipping(lab, key, site, "a", *EAGER)
    with session:
        session.expect(IDLE)
        wait_until(lambda: site.names("a"))
        [shipper] = children_of(session.pid)
        os.kill(shipper, signal.SIGKILL)
        wait_until(lambda: "is no longer shipped" in session.diagnostics())
        status = status_of(path)
        assert (status["state"], status["shipping"]) == ("running", "stopped")
        wait_until(lambda: path.stat().st_size > status["written_bytes"])
        outcome = recount(
            "push", path, site.url("a"), status=FAILED, env=site.environment("keeper")
        )
        assert "still being written" in outcome.stderr
    assert pull(lab, site, "a", status=TRUNCATED)[0].stat().st_size < path.stat().st_size
    assert 0 < push(site, path, "a")["sent_bytes"] < path.stat().st_size
    run_tool("cmp", pull(lab, site, "a", status=TRUNCATED)[0], path)


def test_shipper_is_confined_and_outlives_its_recorder_and_the_file(lab, directory, key):
    path, session = start_shipping(lab, key, directory, "a", "--ship-every", "1h")
    with session:
        session.expect(IDLE)
        [shipper] = children_of(session.pid)
        state = Path(f"/proc/{shipper}/status").read_text()
        assert re.search(r"Seccomp:\s+2", state) and re.search(r"CapEff:\s+0+\n", state)
        with path.open("rb") as file:
            path.unlink()
            session.send_signal(signal.SIGKILL)
            session.finish()
            written = file.read()
        wait_until(lambda: not Path(f"/proc/{shipper}/fd/0").exists())
    assert pull(lab, directory, "a", status=TRUNCATED)[0].read_bytes() == written


def test_removed_file_is_shipped_though_its_recorder_fails(lab, directory, key):
    flags = ["--ship-every", "1h", "--on-log-failure", "stop"]
    path, session = start_shipping(lab, key, directory, "a", *flags)
    with session:
        session.expect(IDLE)
        with path.open("rb") as file:
            path.unlink()
            resource.prlimit(session.pid, resource.RLIMIT_FSIZE, (1, 1))
            assert session.finish().status == FAILED
            written = file.read()
    assert pull(lab, directory, "a", status=TRUNCATED)[0].read_bytes() == written


def test_one_store_out_of_reach_holds_up_no_other(lab, directory, key):
    path, session = start_shipping(lab, key, directory, ["a", "absent/b"], *EAGER)
    with session:
        finish_tiny(session)
    assert_holds(lab, directory, "a", path)

    flags = [*EAGER, "--copies", "2", "--ship-timeout", "0.3s"]
    _, session = start_shipping(lab, key, directory, ["c", "absent/b"], *flags)
    with session:
        wait_until(lambda: len(data_names(directory, "c")) > 1)
        session.send(LINE)
        outcome = session.finish()
    assert outcome.status == FAILED
    assert re.search("'recount push' would carry on: cannot add to .*absent/b", outcome.stderr)


def test_resumed_guest_is_shipped(lab, directory, key, small):
    path = lab.new_path("resumed")
    flags = ["--key", key, "--at", "1000", *NETWORK, "--ship", directory.url("a"), "-o", path]
    with start("resume", small.path, *flags) as session:
        finish_tiny(session)
    assert_holds(lab, directory, "a", path)


def test_what_is_added_later_hides_nothing(lab, directory, small, large):
    recording = push(directory, small.path, "a")["recording"]
    other = push(directory, large.path, "b")["recording"]
    time.sleep(0.02)  # the times of files are coarse
    moment = datetime.now(UTC).isoformat()
    time.sleep(0.02)
    size = small.path.stat().st_size
    for start_, end, kind in [(0, size, "zeros"), (0, 200, "data"), (0, size - 50, "hint")]:
        directory.put("a", f"recount1-{recording}-{start_:016x}-{end:016x}.{kind}", bytes(208))
    assert_holds(lab, directory, "a", small.path)

    directory.put("a", f"recount1-{recording}-{size:016x}-{size + 1:016x}.data", bytes(9))
    foreign = data_names(directory, "b")[-1]
    directory.put("a", foreign, directory.get("b", foreign))
    notes = pull(lab, directory, "a", status=FAILED)[1]
    assert f"#{recording}" in notes and f"#{other}" in notes
    path, _ = pull(lab, directory, [f"a#{recording}"], status=DAMAGED)
    assert path.read_bytes()[:size] == small.path.read_bytes()
    assert_holds(lab, directory, "a", small.path, "--before", moment)


def test_kept_store_has_the_past_that_its_recorder_dropped(lab):
    kept = ROOT / "tests/compat/store"
    path = lab.new_path("rec")
    recount("pull", f"file://{kept}/objects", "-o", path)
    [result] = jsonl("verify", path, "--signer", kept / "signer.pub")
    assert result["custody"]["drops"] and result["custody"]["dropped_segments"] == 0


def test_shipping_only_adds(lab, bucket, key):
    with Relay(bucket.server.port) as relay:
        path, session = start_shipping(lab, key, bucket, [f"a?endpoint={relay.endpoint}"], *EAGER)
        with session:
            wait_until(lambda: len(bucket.names("a")) > 1)
            assert "libcurl" not in Path(f"/proc/{session.pid}/maps").read_text()
            finish_tiny(session)
    methods = re.findall(rb"([A-Z]{3,}) /\S+ HTTP/1.1\r\n", relay.sent)
    assert [method[-3:] for method in methods] == [b"PUT"] * len(bucket.names("a"))
    assert relay.sent.count(b"\r\nIf-None-Match: *\r\n") == len(methods)
    assert_holds(lab, bucket, "a", path)


def test_server_s_refusals_are_passed_on(lab, bucket, small):
    def refusal(*words, user="keeper", **changes):
        return recount(*words, status=FAILED, env=bucket.environment(user) | changes).stderr

    url = bucket.url("a")
    assert "SignatureDoesNotMatch" in refusal("push", small.path, url, AWS_SECRET_ACCESS_KEY="x")
    assert "AccessDenied" in refusal("push", small.path, url, user="reader")
    assert "AccessDenied" in refusal("pull", url, "-o", lab.new_path("rec"), user="adder")
    assert "NoSuchBucket" in refusal("pull", "s3://absent/a", "-o", lab.new_path("rec"))
    assert "no recording" in refusal("pull", url, "-o", lab.new_path("rec"))


def local_environment(port, prefix="AWS"):
    values = {
        "ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "ACCESS_KEY_ID": "someone",
        "SECRET_ACCESS_KEY": "secret",
        "SESSION_TOKEN": "a-token",
        "REGION": "eu-north-1",
    }
    return bare_environment() | {f"{prefix}_{name}": value for name, value in values.items()}


@contextlib.contextmanager
def mock_server(answers, certificate=None):
    """Gives each request the next (status, text). Yields its port, and the requests' headers."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, text = answers[len(requests)]
            requests.append(self.headers)
            self.send_response(status)
            self.send_header("Content-Length", str(len(text)))
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(text.encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server.server_port, requests
        finally:
            server.shutdown()


ENDLESS = "<IsTruncated>true</IsTruncated><NextContinuationToken>x</NextContinuationToken>"


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ([(200, "<html>Welcome</html>")], "not an S3 listing"),
        ([(200, "<ListBucketResult><Contents>")], "not an S3 listing"),
        ([(200, f"<ListBucketResult>{ENDLESS}</ListBucketResult>")] * 2, "does not end"),
        ([(200, '<!DOCTYPE a [<!ENTITY b "c">]><ListBucketResult/>')], "not an S3 listing"),
        ([(200, "<ListBucketResult>" * 99 + "</ListBucketResult>" * 99)], "not an S3 listing"),
        ([(200, "x" * 9 * MIB)], "sent more than"),
        ([(503, ""), (500, ""), (200, "<ListBucketResult/>")], "no recording"),
        ([(307, "<Error><Code>TemporaryRedirect</Code></Error>")], "307: TemporaryRedirect"),
    ],
    ids=["html", "cut", "endless", "entity", "deep", "huge", "busy", "moved"],
)
def test_odd_answers_of_a_server(lab, answers, message):
    with mock_server(answers) as (port, requests):
        words = ["pull", "s3://bucket/a?env=FAR", "-o", lab.new_path("rec")]
        outcome = recount(*words, status=FAILED, env=local_environment(port, "FAR"))
    assert message in outcome.stderr
    assert len(requests) == len(answers)
    assert requests[0]["x-amz-security-token"] == "a-token"
    signature = requests[0]["Authorization"]
    assert re.search("someone/.*/eu-north-1/s3/.*x-amz-security-token", signature)


def test_server_needs_a_certificate_that_is_trusted(lab):
    certificate = lab.new_path("pem")
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=a -addext subjectAltName=IP:127.0.0.1"
    run_tool("openssl", *request.split(), "-keyout", certificate, "-out", certificate)
    with mock_server([(200, "<ListBucketResult/>")], certificate) as (port, requests):
        words = ["pull", f"s3://b/a?endpoint=https://127.0.0.1:{port}", "-o", lab.new_path("rec")]
        environment = local_environment(port)
        assert "certificate" in recount(*words, status=FAILED, env=environment).stderr
        assert not requests
        environment["AWS_CA_BUNDLE"] = str(certificate)
        assert "no recording" in recount(*words, status=FAILED, env=environment).stderr


@pytest.fixture
def deaf_port():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def test_bad_requests_are_refused_and_store_nothing(lab, directory, key, small, large, deaf_port):
    environment = local_environment(deaf_port)
    unset = f"s3://b/a?env=UNSET&endpoint=http://127.0.0.1:{deaf_port}"
    url, output = directory.url("a"), lab.new_path("rec")
    push(directory, small.path, "t")
    record = ["record", "--kernel", BUILD / "tests/compat/compat_guest", "-o", output]
    sealed = [*record, "--seal", f"{key}.pub"]
    for words, status, message in [
        (["push", PLAIN, url], FAILED, "is not sealed"),
        (["resume", PLAIN, "--ship", url, "-o", output], USAGE, "--ship needs --seal"),
        ([*record, "--ship", url], USAGE, "--ship needs --seal"),
        ([*sealed, "--copies", "2"], USAGE, "need --ship"),
        ([*sealed, "--ship", url, "--copies", "2"], USAGE, "needs as many stores"),
        ([*sealed, "--ship", unset], FAILED, "set UNSET_"),
        (["push", directory.url("t"), url], USAGE, "pull it first"),
        (["status", url], USAGE, "name the file"),
        (["push", small.path], USAGE, "no store is named"),
        (["push", small.path, "a/path"], USAGE, "is not a store"),
        (["push", small.path, "file://a"], USAGE, "must be absolute"),
        (["push", small.path, f"{url},{url}/"], USAGE, "named twice"),
        (["push", small.path, f"{url}#{1:016x}"], USAGE, "leave the #ID out"),
        ([*sealed, "--ship", f"{url}#{1:016x}"], USAGE, "leave the #ID out"),
        (["info", f"{url}#{1:016x},{url}2#{2:016x}"], USAGE, "names another recording"),
        (["push", PLAIN, url, "--key", key], FAILED, "--key is used only with --memory"),
        (["push", small.path, "s3://b@c/a"], USAGE, "not the name of a bucket"),
        (["push", small.path, "s3://b/../a"], USAGE, "cannot have '..'"),
        (["push", small.path, "s3://b/a?colour=red"], USAGE, "'colour' is not"),
        (["push", small.path, "s3://b/a", "--timeout", "2s"], FAILED, "connect to 127.0.0.1"),
        (["push", small.path, directory.url("absent/a")], FAILED, "cannot create the directory"),
        (["push", large.path, directory.url("t")], FAILED, "holds another recording"),
        (["pull", url, "-o", output], FAILED, "no recording"),
        (["pull", url, "-o", output, "--before", "5s"], USAGE, "is not a time"),
    ]:
        assert message in recount(*words, status=status, env=environment).stderr
        assert not output.exists() and not directory.names("a")


def test_libcurl_is_not_loaded_at_the_start():
    assert "libcurl" not in str(run_tool("ldd", RECOUNT))
