"""Questions about one guest with a disk. What is expected follows from the script's own order."""

import re

import pytest

from guestkit.tools import run_tool
from harness import FAILED, USAGE, jsonl, recount

SCRIPT = """
cat /vault/red > /tmp/red
cat /vault/blue > /tmp/blue
cat /tmp/red /tmp/blue > /tmp/both
sh -c 'read a < /plain; echo $a > /tmp/early; read a < /tmp/red; echo $a > /tmp/late'
gzip -c /tmp/blue > /tmp/packed
cp /tmp/packed /tmp/packed2
cp /tmp/both /tmp/draft
mv /tmp/draft /tmp/final
cat /tmp/final
/bin/base64 /token > /tmp/encoded
cp /bin/busybox /tmp/base64
/tmp/base64 /token > /tmp/forged
/bin/cat /token > /tmp/sibling
/bin/env /tmp/base64 /token > /tmp/passed-on
"""
FILES = {
    "/vault/red": "red\n",
    "/vault/blue": "blue\n",
    "/vault/deep/idle.key": "never read\n",
    "/plain": "plain\n",
    "/token": "token\n",
}
UNSEEN_NAMES = [
    "ln /plain /hard",
    "set_inode_field /plain links_count 2",
    f"symlink /soft {'./' * 40}plain",
]
RED = {"/vault/red", "/tmp/red", "/tmp/both", "/tmp/late", "/tmp/final"}
BLUE = {"/vault/blue", "/tmp/blue", "/tmp/both", "/tmp/packed", "/tmp/packed2", "/tmp/final"}
BOTH = ("--secret", "red=/vault/red", "blue=/vault/blue")
HISTORY = ("--list", "history")


@pytest.fixture(scope="module")
def recording(module_lab):
    images = module_lab.assemble(SCRIPT, files=FILES, root_disk_mib=16)
    for request in UNSEEN_NAMES:
        run_tool("debugfs", "-w", "-R", request, images.disks[0])
    return module_lab.record_images(images).path


@pytest.fixture(scope="module")
def trace(recording):
    return lambda *arguments: jsonl("trace", recording, *arguments)


def files(objects):
    return {o["path"] for o in objects if o["kind"] == "file"}


def data_files(objects):
    return files(objects) & (RED | BLUE | {"/plain", "/tmp/early"})


def test_labels_follow_their_data_apart(trace):
    history = trace(*BOTH, *HISTORY)
    assert files(o for o in history if "red" in o["labels"]) == RED
    assert files(o for o in history if "blue" in o["labels"]) == BLUE
    [console] = [o for o in history if o.get("external")]
    assert console["bytes"] == len("red\nblue\n")
    for label, chain in console["chains"].items():
        paths = [step["path"] for step in chain if step["kind"] == "file"]
        assert paths == [f"/vault/{label}", f"/tmp/{label}", "/tmp/both", "/tmp/draft"]
    assert list(console["chains"]) == ["red", "blue"]


def test_origins_respect_time(trace):
    assert data_files(trace("--origin", "/tmp/early", *HISTORY)) == {"/plain", "/tmp/early"}
    late = {"/plain", "/vault/red", "/tmp/red", "/tmp/late"}
    assert data_files(trace("--origin", "/tmp/late", *HISTORY)) == late


def test_origin_of_a_process(trace):
    [gzip] = [o for o in trace(*BOTH, *HISTORY) if (o["kind"], o["comm"]) == ("process", "gzip")]
    for name in ("process:gzip", f"process:{gzip['pid']}", f"object:{gzip['id']}"):
        assert data_files(trace("--origin", name, *HISTORY)) == {"/vault/blue", "/tmp/blue"}


def test_files_that_were_never_touched_exist(trace, recording):
    idle = "/vault/deep/idle.key"
    for name in (idle, "/vault/deep", "/vault/*/*.key"):
        assert [o["path"] for o in trace("--secret", name, "--list", "current")] == [idle]
    assert files(trace("--secret", "/vault/", *HISTORY)) == RED | BLUE | {idle}
    outcome = recount("trace", recording, "--secret", "/vault/deep/idel.key", status=FAILED)
    assert f"did you mean {idle}?" in outcome.stderr


@pytest.mark.parametrize("name", ["/hard", "/soft"])
def test_a_name_that_was_never_looked_up_leads_to_a_file_that_was_read(trace, name):
    assert files(trace("--secret", name, *HISTORY)) == {"/plain", "/tmp/early", "/tmp/late"}


@pytest.mark.parametrize(
    ("name", "cleared", "stop"),
    [("gzip", {"/tmp/packed", "/tmp/packed2"}, "gzip"), ("/tmp/packed", {"/tmp/packed2"}, "cp")],
)
def test_declassify_says_where_it_stopped(trace, name, cleared, stop):
    question = ("--secret", "/vault/blue", "--declassify", name)
    assert files(trace(*question, *HISTORY)) == BLUE - cleared
    [event] = [event for event in trace(*question) if event["event"] == "declassify"]
    assert event["comm"] == stop
    assert event["chains"]["/vault/blue"][0]["path"] == "/vault/blue"


@pytest.mark.parametrize(
    ("program", "cleared"),
    [
        ("base64", {"/tmp/encoded", "/tmp/forged", "/tmp/passed-on"}),
        ("/bin/base64", {"/tmp/encoded"}),
        ("/bin/env", set()),
    ],
)
def test_the_path_of_a_program_declassifies_no_namesake_and_no_successor(trace, program, cleared):
    everything = {"/token", "/tmp/encoded", "/tmp/forged", "/tmp/sibling", "/tmp/passed-on"}
    reached = files(trace("--secret", "/token", "--declassify", program, *HISTORY))
    assert reached == everything - cleared


def test_filters_choose_what_is_shown_and_keep_chains(trace):
    [final] = trace(*BOTH, *HISTORY, "--path", "/tmp/fi*", "--explain")
    assert final["chains"]["red"][0]["path"] == "/vault/red"
    by_gzip = trace(*BOTH, *HISTORY, "--comm", "gzip")
    assert [o.get("path") for o in by_gzip] == [None, "/tmp/packed"]
    assert trace(*BOTH, *HISTORY, "--pid", str(by_gzip[0]["pid"])) == by_gzip


@pytest.mark.parametrize("form", ["position", "time"])
def test_printed_moments_include_their_events(trace, form):
    events = trace(*BOTH)
    [moment] = [e[form] for e in events if (e["event"], e.get("path")) == ("add", "/tmp/late")]
    assert files(trace(*BOTH, "--since", moment, "--until", moment)) >= {"/tmp/late"}
    assert "/tmp/both" not in files(trace(*BOTH, "--since", moment, "--until", moment))
    reached = files(trace(*BOTH, *HISTORY, "--at", moment))
    assert reached == (RED | BLUE) - {"/tmp/packed", "/tmp/packed2", "/tmp/final"}
    assert "/vault/red" in files(trace("--origin", "/tmp/late", "--at", moment))


def test_a_filter_may_begin_before_the_kernel(trace):
    assert trace(*BOTH, "--since", "0s") == trace(*BOTH, "--since", "1") == trace(*BOTH)


def test_text_opens_with_the_summary_whatever_is_filtered(recording):
    text = recount("trace", recording, *BOTH).stdout.decode()
    departure, holders, *_ = text.split("\n\n")
    assert re.match(
        r"Left the machine through /dev/ttyS0 at \S+, in 9 bytes {red, blue}", departure
    )
    assert all(f"file {path} (" in holders for path in RED | BLUE)
    filtered = recount("trace", recording, *BOTH, "--path", "/tmp/red").stdout.decode()
    assert filtered.startswith("The filters hide 1 way out of the machine.")


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (("--origin", "process:99999"), FAILED, "no process 99999"),
        (("--origin", "connection::1"), FAILED, "no connection with :1"),
        (("--origin", "pid:1"), USAGE, "process:PID"),
        ((*BOTH, "--declassify", "/tmp/paked"), FAILED, "did you mean /tmp/packed"),
        (("--secret", *(f"/{i}" for i in range(65))), USAGE, "at most 64 labels"),
    ],
)
def test_bad_question_gets_one_line(recording, arguments, status, cause):
    outcome = recount("trace", recording, *arguments, status=status)
    assert outcome.stdout == b""
    assert cause in outcome.stderr
    assert outcome.stderr.count("\n") == 1
