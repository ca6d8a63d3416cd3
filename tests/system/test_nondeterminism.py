"""Workloads that come out differently each time, and that must replay exactly all the same.

scripts/soak runs this file with more recordings.
"""

import hashlib
import http.client
import random
import re
import time

import pytest

from guestkit.session import free_port
from harness import TIMEOUT


@pytest.fixture
def outputs_of(lab, request):
    """Records and replays one guest several times. Returns its outputs, which must all differ."""

    def check(script, **description):
        outputs = []
        for _ in range(request.config.getoption("recordings")):
            recording = lab.check(script, **description)
            outputs.append(recording.output)
            recording.path.unlink()
        assert len(set(outputs)) == len(outputs) > 1
        return outputs

    return check


def test_two_processes_racing_on_a_counter(outputs_of):
    lost_updates = 0
    for output in outputs_of("counter_race", programs=["counter_race"]):
        counter, first, second = map(int, output.split())
        assert 0 < counter <= first + second
        lost_updates += first + second - counter
    assert lost_updates > 0


def test_endless_loop_sampled_by_a_signal(outputs_of):
    for output in outputs_of("sampled_loop", programs=["sampled_loop"], kernel="6.12"):
        laps = list(map(int, output.split()))
        assert len(laps) == 50
        assert laps == sorted(laps)
        assert laps[0] < laps[-1]


def test_rdtsc_rdrand_and_urandom(outputs_of):
    script = "randomness; echo hwrng $(head -c 8 /dev/hwrng | xxd -p)"
    outputs = outputs_of(script, programs=["randomness"])
    for source in ("rdtsc", "rdrand", "urandom", "hwrng"):
        values = {re.search(rf"^{source} (\w+)$", output, re.M)[1] for output in outputs}
        assert len(values) == len(outputs), f"{source} repeated a value"


def test_typed_input(outputs_of):
    typed = ["one key", "at a time"]
    pasted = "far more than the serial port holds " * 40

    def type_lines(session):
        for line in typed:
            session.expect("ready")
            for key in line + "\r":
                session.send(key)
                time.sleep(0.003)
        session.expect("ready")
        session.send(pasted + "\r")
        session.expect("ready")
        session.send("\x04")

    guest = {"programs": ["poll_input"], "kernel": "6.12", "interact": type_lines}
    for output in outputs_of("poll_input", **guest):
        assert re.findall(r"polls: (.*)", output) == [*typed, pasted]


# Logs how each upload arrived: that, and not its content, is what differs between recordings.
UPLOAD = """#!/bin/sh
digest=$(head -c "$CONTENT_LENGTH" | sha256sum)
echo "$digest $REMOTE_PORT $(grep eth0 /proc/net/dev) $(cat /proc/self/schedstat)" >>/tmp/requests
printf 'Content-Type: text/plain\\r\\n\\r\\n%s' "$digest"
"""


def test_inbound_http(outputs_of):
    port = free_port()
    content = random.Random(1).randbytes(500_000)
    digest = hashlib.sha256(content).hexdigest()

    def fetch(path, body=None):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT)
        connection.request("POST" if body else "GET", path, body)
        with connection.getresponse() as response:
            assert response.status == 200
            return response.read()

    def browse(session):
        session.expect("serving")
        for _ in range(3):
            assert fetch("/page") == content
            assert fetch("/cgi-bin/upload", content).decode().startswith(digest)
        session.send("done\r")

    files = {"/www/page": content, "/www/cgi-bin/upload": UPLOAD}
    script = "httpd -h /www; echo serving; read -r _; cat /tmp/requests"
    for output in outputs_of(script, files=files, forwards={port: 80}, interact=browse):
        assert output.count(digest) == 3


DISK_UNDER_PRESSURE = """
mkswap /dev/vdb >/dev/null
swapon /dev/vdb
memory_hog 100 &
for i in 1 2 3 4 5 6 7 8; do
    cat /seed /seed /seed /seed >/copy$i
done
wait $!
sync
echo 3 >/proc/sys/vm/drop_caches
cat /copy? | md5sum
grep -E '^(pswpin|pswpout|pgscan_kswapd|pgmajfault) ' /proc/vmstat
cat /sys/block/vd?/stat
"""


def test_disk_workload_under_memory_pressure(outputs_of):
    seed = random.Random(2).randbytes(1 << 20)
    outputs = outputs_of(
        DISK_UNDER_PRESSURE,
        kernel="6.12",
        programs=["memory_hog"],
        files={"/seed": seed},
        memory_mib=128,
        root_disk_mib=96,
        blank_disks_mib=[192],
    )
    for output in outputs:
        assert "wrong words: 0\n" in output
        assert hashlib.md5(seed * 32).hexdigest() in output
        for counter in ("pswpin", "pswpout"):
            assert int(re.search(rf"{counter} (\d+)", output)[1]) > 1000
