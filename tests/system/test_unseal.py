"""Sealed memory images of a guest without Linux. test_export_files.py has those that need it."""

import re
import shutil

import pytest

from harness import DAMAGED, FAILED, ROOT, TRUNCATED, USAGE, recount
from host_calls import HostCalls

RECORDING = ROOT / "tests/compat/v2/guest.rec"
# From: recount export memory RECORDING --format lime --seal key.pub
KEPT = ROOT / "tests/compat/export"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("files")
    shutil.copytree(KEPT, directory, dirs_exist_ok=True)
    (directory / "key").chmod(0o600)
    recount("keygen", "-o", directory / "other")
    image = (KEPT / "image").read_bytes()
    (directory / "cut").write_bytes(image[:-1])
    (directory / "flipped").write_bytes(image[:1000] + bytes([image[1000] ^ 1]) + image[1001:])
    return directory


def test_the_kept_image_opens_to_the_bytes_of_a_plain_export(files):
    plain = recount("export", "memory", RECORDING, "--format", "lime", "-o", "-").stdout
    assert recount("unseal", files / "image", "--key", files / "key", "-o", "-").stdout == plain


def test_all_is_encrypted_by_default_and_comes_back_from_a_store(files, tmp_path):
    image, store = tmp_path / "image", (tmp_path / "store").as_uri()
    recount("export", "memory", RECORDING, "--seal", files / "key.pub", "-o", image)
    recount("push", image, store)
    plain = recount("export", "memory", RECORDING, "-o", "-").stdout
    assert recount("unseal", store, "--key", files / "key", "-o", "-").stdout == plain
    assert recount("unseal", store, "--public-only", "-o", "-").stdout == bytes(len(plain))


def test_memory_is_pushed_from_one_store_to_another(files, tmp_path):
    source, store = (tmp_path / "source").as_uri(), (tmp_path / "store").as_uri()
    recount("push", KEPT.parent / "sealed/segments.rec", source)
    shutil.copy(KEPT.parent / "sealed/reader", tmp_path)
    (tmp_path / "reader").chmod(0o600)
    reading = [source, "--key", tmp_path / "reader"]
    command = ["push", *reading, store, "--memory", "--seal", files / "key.pub"]
    recount(*command)
    plain = recount("export", "memory", *reading, "-o", "-").stdout
    assert recount("unseal", store, "--key", files / "key", "-o", "-").stdout == plain
    assert "holds another recording" in recount(*command, status=FAILED).stderr


def test_push_replays_in_the_sandbox_of_an_export(files, tmp_path):
    def filters(name, *command):
        """The lengths of those of the process that opens the recording, and of the others."""
        calls = HostCalls(tmp_path / name, "-e", "trace=seccomp,openat")
        recount(*command, "--seal", files / "key.pub", "--no-cache", under=calls.tracer)
        found = {True: [], False: []}
        for trace in calls.tasks().values():
            found[str(RECORDING) in trace] += map(int, re.findall(r"_FILTER, .*len=(\d+)", trace))
        return found[True], found[False]

    [exporter], _ = filters("export", "export", "memory", RECORDING, "-o", tmp_path / "image")
    [replayer], [sender] = filters("push", "push", RECORDING, (tmp_path / "a").as_uri(), "--memory")
    assert exporter == replayer < sender


def test_a_cut_recording_gives_an_image_and_its_status(files, tmp_path):
    cut, store = tmp_path / "cut", (tmp_path / "store").as_uri()
    cut.write_bytes(RECORDING.read_bytes()[:-1])
    recount("push", cut, store, "--memory", "--seal", files / "key.pub", status=TRUNCATED)
    plain = recount("export", "memory", cut, "-o", "-", status=TRUNCATED).stdout
    assert recount("unseal", store, "--key", files / "key", "-o", "-").stdout == plain


def test_an_image_is_pulled_as_it_was_pushed(tmp_path):
    store = (tmp_path / "store").as_uri()
    recount("push", KEPT / "image", store)
    recount("pull", store, "-o", tmp_path / "pulled")
    assert (tmp_path / "pulled").read_bytes() == (KEPT / "image").read_bytes()


def test_free_pages_are_kept_where_there_is_no_kernel():
    command = ["export", "memory", RECORDING, "--format", "raw", "-o", "-"]
    outcome = recount(*command, "--zero-free")
    assert "are kept" in outcome.stderr
    assert outcome.stdout == recount(*command).stdout


@pytest.mark.parametrize(
    ("command", "status", "complaint"),
    [
        ("export memory REC --public init -o OUT", USAGE, "needs --seal"),
        ("export memory REC --seal key.pub --public init -o OUT", FAILED, "--public"),
        ("export memory REC --seal key.pub -o -", USAGE, "needs a new file"),
        ("export memory REC --seal key.pub -o URL", USAGE, "recount push --memory"),
        ("unseal image -o OUT", FAILED, "--key"),
        ("unseal image --key other -o OUT", FAILED, "sealed to"),
        ("unseal image --key key --public-only -o OUT", USAGE, "not both"),
        ("unseal cut --key key -o OUT", TRUNCATED, "truncated"),
        ("unseal flipped --public-only -o OUT", DAMAGED, "damaged"),
        ("unseal REC --key key -o OUT", FAILED, "not a sealed export"),
        ("ps image", FAILED, "recount unseal"),
        ("verify image", FAILED, "recount unseal"),
        ("push REC URL --zero-free", USAGE, "--zero-free needs --memory"),
        ("push REC URL --public init", USAGE, "checkpoints must stay exact"),
        ("push REC URL --seal key.pub", USAGE, "--seal needs --memory"),
        ("push image URL --at 1s", USAGE, "need --memory"),
        ("push image URL --image-format elf", USAGE, "need --memory"),
        ("push REC URL --memory", USAGE, "needs --seal"),
        ("push REC URL --memory --seal key.pub --public init", FAILED, "--public"),
        ("push image URL --memory --seal key.pub --key key", FAILED, "recount unseal"),
    ],
)
def test_a_refusal_leaves_no_file(files, tmp_path, command, status, complaint):
    words = {path.name: path for path in files.iterdir()}
    words |= {"REC": RECORDING, "OUT": tmp_path / "out", "URL": (tmp_path / "store").as_uri()}
    outcome = recount(*(words.get(word, word) for word in command.split()), status=status)
    assert complaint in outcome.stderr
    assert not list(tmp_path.iterdir())
