"""A recorder that dies, or runs out of room, loses at most its last second."""

import errno
import os
import re
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness import FAILED, TRUNCATED, jsonl, recount, start

# Each tick shows the guest's clock, and puts random bytes in the log.
TICKING = """
while :; do
    head -c 2000 /dev/hwrng >/noise
    read -r now _ </proc/uptime
    echo "tick $now"
    usleep 20000
done
"""


def ticks(console):
    return [float(tick) for tick in re.findall(rb"tick ([\d.]+)\r\n", console)]


def tick_for_two_seconds(session):
    session.expect(r"tick [\d.]+\r\n")
    while ticks(session.output)[-1] < ticks(session.output)[0] + 2:
        session.expect(r"tick [\d.]+\r\n")


def replay_truncated(path, live):
    """Returns the console, after checking that every command calls the recording truncated."""
    replay = recount("replay", path, status=TRUNCATED)
    assert "truncated" in replay.stderr
    assert live.stdout.startswith(replay.stdout)
    recount("verify", path, status=TRUNCATED)
    assert jsonl("info", path, status=TRUNCATED)[0]["status"] == "truncated"
    return replay.stdout


def check_last_second(path, live):
    """The time before the first tick that is missing may be a stall, in which nothing was lost."""
    missing = ticks(live.stdout)[len(ticks(replay_truncated(path, live))) :]
    assert not missing or missing[-1] - missing[0] <= 1


def test_kill_9_of_a_busy_recorder(lab):
    images = lab.assemble(TICKING, root_disk_mib=16)
    path = lab.new_path("killed.rec")
    with start("record", *images.arguments(), "-o", path) as session:
        tick_for_two_seconds(session)
        session.send_signal(signal.SIGKILL)
        live = session.finish()
    assert live.status == -signal.SIGKILL
    check_last_second(path, live)


@pytest.mark.parametrize("then", ["sleep 1000", "while :; do :; done"], ids=["idle", "spinning"])
def test_kill_9_keeps_what_a_silent_guest_last_said(lab, then):
    images = lab.assemble(f"echo last words; {then}")
    path = lab.new_path("killed.rec")
    with start("record", *images.arguments(), "-o", path) as session:
        session.expect("last words\r\n")
        time.sleep(1)
        session.send_signal(signal.SIGKILL)
        live = session.finish()
    assert replay_truncated(path, live).endswith(b"last words\r\n")


def test_full_disk(lab):
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"], check=False).returncode:
        pytest.skip("this host allows no private mount namespace to put a small file system in")
    images = lab.assemble(TICKING)
    small = lab.new_path("small")
    small.mkdir()
    mount = 'mount -t tmpfs -o size=32M tmpfs "$0" && exec "$@"'
    under = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, small]
    path = lab.new_path("rescued.rec")
    options = ["--on-log-failure=stop", "-o", small / "full.rec"]
    with start("record", *images.arguments(), *options, under=under) as session:
        tick_for_two_seconds(session)
        inside = Path(f"/proc/{session.pid}/root{small}")
        # The file system goes with the recorder, but an open file stays readable.
        with (inside / "full.rec").open("rb") as recording, path.open("wb") as copy:
            with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
                (inside / "filler").write_bytes(bytes(32 << 20))
            live = session.finish()
            shutil.copyfileobj(recording, copy)
    assert live.status == FAILED
    assert os.strerror(errno.ENOSPC) in live.stderr
    check_last_second(path, live)


def test_file_size_limit(lab):
    images = lab.assemble(TICKING)
    path = lab.new_path("limited.rec")
    with start("record", *images.arguments(), "--on-log-failure=stop", "-o", path) as session:
        tick_for_two_seconds(session)
        limit = path.stat().st_size + 1000
        resource.prlimit(session.pid, resource.RLIMIT_FSIZE, (limit, limit))
        live = session.finish()
    assert live.status == FAILED
    assert os.strerror(errno.EFBIG) in live.stderr
    check_last_second(path, live)
