"""The trace command on small guests. Expected values are what the guest itself printed."""

import re
import signal

import pytest

from harness import FAILED, TRUNCATED, USAGE, jsonl, recount, start

SECRET = ("--secret", "/secret.txt")

FIVE_COPIES = """
for i in 1 2 3 4 5; do
    cp /secret.txt /tmp/copy$i &
    echo "pid $!"
    wait $!
done
cp /other.txt /tmp/other
stat -c 'file %n %i' /secret.txt /tmp/copy?
rm /tmp/copy3
"""
FILES = {"/secret.txt": "classified\n", "/other.txt": "public\n"}


def processes(objects):
    return sorted((o["pid"], o["comm"]) for o in objects if o["kind"] == "process")


def files(objects):
    return sorted((o["path"], o["inode"]) for o in objects if o["kind"] == "file")


def printed_files(output):
    return sorted((path, int(inode)) for path, inode in re.findall(r"file (\S+) (\d+)", output))


def test_five_copies(lab, kernel):
    recording = lab.record(FIVE_COPIES, kernel=kernel, files=FILES)
    copiers = [(int(pid), "cp") for pid in re.findall(r"pid (\d+)", recording.output)]
    holders = printed_files(recording.output)
    assert (len(copiers), len(holders)) == (5, 6)

    history = jsonl("trace", recording.path, *SECRET, "--list", "history")
    assert processes(history) == copiers
    assert files(history) == holders
    assert len(history) == 11

    current = jsonl("trace", recording.path, *SECRET, "--list", "current")
    assert files(current) == [file for file in holders if file[0] != "/tmp/copy3"]
    assert len(current) == 5


ONE_LEAK = r"""
cp /secret.txt /tmp/first
cp /tmp/first "$(printf '/tmp/a"\n\033[2J\377')"
cat /tmp/first
"""


@pytest.fixture(scope="module")
def leak(module_lab):
    return module_lab.record(ONE_LEAK, files=FILES)


@pytest.fixture(scope="module")
def leak_events(leak):
    return jsonl("trace", leak.path, *SECRET)


def test_events_are_in_order_and_refer_to_earlier_objects(leak_events):
    positions = [tuple(map(int, event["position"].split("+"))) for event in leak_events]
    assert positions == sorted(positions)
    added = []
    for event in leak_events:
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+Z", event["time"])
        assert (event["id"] in added) == (event["event"] != "add")
        assert event.get("from") in (added if "from" in event else [None])
        added.append(event["id"])
    exits = [e["comm"] for e in leak_events if (e["event"], e["via"]) == ("remove", "exit")]
    assert exits == ["cp", "cp", "cat"]


def test_a_printed_position_includes_its_event(leak, leak_events):
    [copy] = [event for event in leak_events if event.get("path") == "/tmp/first"]
    current = jsonl("trace", leak.path, *SECRET, "--list", "current", "--at", copy["position"])
    assert [o.get("path", o["comm"]) for o in current] == ["/secret.txt", "cp", "/tmp/first"]
    assert not any(o.get("unfinished") for o in current)


def test_a_secret_that_comes_after_the_position_has_gone_nowhere(leak, leak_events):
    before_the_copy = leak_events[0]["position"]
    assert jsonl("trace", leak.path, "--secret", "/tmp/first", "--at", before_the_copy) == []


def test_text_escapes_names_and_opens_with_the_way_out(leak, leak_events):
    assert '/tmp/a"\n\x1b[2J\\xff' in [event.get("path") for event in leak_events]
    text = recount("trace", leak.path, *SECRET).stdout.decode()
    assert r'file /tmp/a"\n\x1b[2J\xff (inode' in text
    assert "\x1b" not in text
    heading, *chain = text.split("\n\n")[0].splitlines()
    assert re.match(r"Left the machine through /dev/ttyS0 at \S+, in 11 bytes", heading)
    steps = ["file /secret.txt", "(cp)", "file /tmp/first", "(cat)", "terminal /dev/ttyS0"]
    assert all(step in line for step, line in zip(steps, chain, strict=True))


def test_truncated_recording_gives_everything_up_to_the_cut(lab):
    script = "cp /secret.txt /tmp/first; sleep 2; echo waited; read -r _"
    path = lab.new_path("cut.rec")
    with start("record", *lab.assemble(script, files=FILES).arguments(), "-o", path) as session:
        session.expect("waited")
        session.send_signal(signal.SIGKILL)
        session.finish()
    history = jsonl("trace", path, *SECRET, "--list", "history", status=TRUNCATED)
    assert [path for path, _ in files(history)] == ["/secret.txt", "/tmp/first"]


def test_secret_that_never_existed_is_an_error(leak):
    outcome = recount("trace", leak.path, *SECRET, "/root/other.txt", status=FAILED)
    assert outcome.stdout == b""
    assert re.fullmatch(r"recount: .* /root/other.txt; did you mean /other.txt\?\n", outcome.stderr)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ((), USAGE, "needs --secret"),
        (("--secret", "secret.txt"), USAGE, "not an absolute path"),
        ((*SECRET, "--list", "all"), USAGE, "history"),
        ((*SECRET, "--format", "png"), USAGE, "html"),
        ((*SECRET, "--origin", "/tmp/first"), USAGE, "opposite questions"),
        ((*SECRET, "--at", "1000"), FAILED, "no Linux kernel had started"),
    ],
)
def test_bad_request_gets_one_line(leak, arguments, status, cause):
    outcome = recount("trace", leak.path, *arguments, status=status)
    assert outcome.stdout == b""
    assert cause in outcome.stderr
    assert outcome.stderr.count("\n") == 1


ACROSS_A_REBOOT = """
if [ ! -e /kept ]; then
    mount -t tmpfs tmpfs /tmp
    cp /secret.txt /kept
    cp /secret.txt /tmp/lost
    sync
    reboot -f
fi
cp /kept /again
cp /other.txt /tmp/lost
stat -c 'file %n %i' /secret.txt /kept /again
"""


def test_files_on_disk_outlive_a_reboot(lab):
    images = lab.assemble(ACROSS_A_REBOOT, files=FILES, root_disk_mib=16)
    recording = lab.record_images(images)
    current = jsonl("trace", recording.path, *SECRET, "--list", "current")
    assert files(current) == printed_files(recording.output)
    assert len(current) == 3
