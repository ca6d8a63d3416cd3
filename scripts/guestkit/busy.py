"""Records a guest whose CPU, disk, memory and network are all kept busy."""

import http.client
import random
import tempfile
import time
from pathlib import Path

from guestkit.images import Guest, assemble
from guestkit.session import Session, free_port
from guestkit.tools import GuestError

_MEMORY_HOG = Path(__file__).resolve().parents[2] / "tests/guest/memory_hog.c"
_GRACE_SECONDS = 240
_REQUEST_PAUSE = 0.1

# Every round writes new bytes, so that checkpoints cannot share them all.
_SCRIPT = """
repeat() {{ while [ ! -e /tmp/stop ]; do "$1"; done; }}
compute() {{
    awk 'BEGIN {{ for (i = 0; i < 20000; i++) seen[i % 1000] += i }}'
    sha256sum /www/page >/dev/null
    for i in $(seq 20); do /bin/true; done
}}
store() {{
    round=$((round + 1))
    {{ head -c 256k /dev/urandom; seq $round 7 200000; cat /bin/busybox; }} >/file$((round % 24))
    sync
    [ $((round % 8)) -ne 0 ] || echo 1 >/proc/sys/vm/drop_caches
    md5sum /file$((round / 2 % 24)) >/dev/null
}}
allocate() {{ memory_hog {hog_mib} >/dev/null; }}
round=0
touch /file0
httpd -h /www
for job in compute store allocate; do repeat $job & done
echo serving
read -r _
touch /tmp/stop
wait
"""


def _fetch(port: int, expected: bytes) -> None:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=_GRACE_SECONDS)
    connection.request("GET", "/page", body=None, headers={"X-Padding": "x" * 900})
    with connection.getresponse() as response:
        if response.read() != expected:
            raise GuestError("the busy guest served a wrong page")


def record_busy(recount: Path, output: Path, seconds: float, memory_mib: int = 256) -> bytes:
    """Keeps the guest busy for `seconds` after its boot. Returns all that it wrote."""
    port = free_port()
    page = random.Random(1).randbytes(200_000)
    guest = Guest(
        _SCRIPT.format(hog_mib=memory_mib // 8),
        files={"/www/page": page},
        programs=[_MEMORY_HOG],
        root_disk_mib=128,
        forwards={port: 80},
        memory_mib=memory_mib,
    )
    with tempfile.TemporaryDirectory() as scratch:
        machine = assemble(guest, Path(scratch) / "images").arguments()
        command: list[str | Path] = [recount, "record", *machine, "--no-reboot", "-o", output]
        with Session(command, seconds + _GRACE_SECONDS) as session:
            session.expect("serving")
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline:
                _fetch(port, page)
                time.sleep(_REQUEST_PAUSE)
            session.send("stop\r")
            outcome = session.finish()
    if outcome.status != 0:
        raise GuestError(f"recording the busy guest ended with {outcome}")
    return outcome.stdout
