"""A real S3 server on loopback: SeaweedFS, with its gateway as a process that can be killed."""

import contextlib
import http.client
import json
import os
import shutil
import socket
import subprocess
import xml.etree.ElementTree as ET
from urllib.parse import quote

from guestkit.session import free_port
from harness import BUILD, wait_until

BUCKET = "evidence"
ABSENT = "SeaweedFS is not installed: there is no weed on PATH or in build/seaweedfs/bin"

# The tests' own requests are unsigned. recount's are signed, by one of the other three.
ACTIONS = {
    "anonymous": ["Admin", "Read", "List", "Write"],
    "adder": ["Write"],
    "reader": ["Read", "List"],
    "keeper": ["Read", "List", "Write"],
}


def find_weed():
    return shutil.which("weed", path=f"{BUILD}/seaweedfs/bin:{os.environ['PATH']}")


def bare_environment():
    """Ours, with nothing that could lead a request elsewhere."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("AWS_", "WEED_")) and not name.lower().endswith("_proxy")
    }


def _identity(name):
    keys = [] if name == "anonymous" else [{"accessKey": name, "secretKey": f"{name}'s secret"}]
    return {"name": name, "credentials": keys, "actions": ACTIONS[name]}


class Seaweed:
    """Leaving the `with` block ends its processes."""

    def __init__(self, directory):
        self._directory = directory
        self._processes = []
        self.port, self._grpc_port, *self._inner_ports = (free_port() for _ in range(8))
        self.endpoint = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        identities = {"identities": [_identity(name) for name in ACTIONS]}
        (self._directory / "s3.json").write_text(json.dumps(identities))
        names = [
            f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")
        ]
        with contextlib.ExitStack() as stack:
            stack.push(self)
            self._spawn(
                "server",
                "-ip=127.0.0.1",
                "-dir=.",
                "-filer",
                "-filer.localSocket=filer.sock",
                "-master.telemetry=false",
                "-master.peers=none",
                "-volume.max=32",
                "-volume.minFreeSpace=0",
                *(f"-{name}={port}" for name, port in zip(names, self._inner_ports, strict=True)),
            )
            self._await(self._inner_ports[-1])
            self.start_gateway()
            self.request("PUT", "")
            # The first write makes a volume. A new master then holds up or fails others for 15 s.
            for key in ("first", "second"):
                wait_until(lambda key=key: self._exchange("PUT", key, bytes(1 << 16))[0] == 200)
            stack.pop_all()
        return self

    def __exit__(self, *_):
        while self._processes:
            self._kill_last()

    def _spawn(self, command, *flags):
        with (self._directory / f"{command}.log").open("ab") as log:
            self._processes.append(
                subprocess.Popen(
                    [find_weed(), "-logtostderr", command, "-ip.bind=127.0.0.1", *flags],
                    cwd=self._directory,
                    env=bare_environment(),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
            )

    def _kill_last(self):
        process = self._processes.pop()
        process.kill()
        process.wait()

    def _await(self, port):
        def is_listening():
            assert self._processes[-1].poll() is None, f"see the logs in {self._directory}"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        wait_until(is_listening)

    def start_gateway(self):
        if len(self._processes) == 1:
            self._spawn(
                "s3",
                "-filer=127.0.0.1:{}.{}".format(*self._inner_ports[-2:]),
                f"-port={self.port}",
                f"-port.grpc={self._grpc_port}",
                "-port.iceberg=0",
                "-localSocket=s3.sock",
                "-config=s3.json",
            )
            self._await(self.port)

    def kill_gateway(self):
        assert len(self._processes) == 2
        self._kill_last()

    def environment(self, user):
        """For a recount that is to use this server as "adder", "reader" or "keeper"."""
        return bare_environment() | {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": user,
            "AWS_SECRET_ACCESS_KEY": f"{user}'s secret",
        }

    def _exchange(self, method, key, body, query=""):
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        with contextlib.closing(connection):
            connection.request(method, f"/{BUCKET}/{quote(key)}{query}", body)
            response = connection.getresponse()
            return response.status, response.read()

    def request(self, method, key, body=None, query=""):
        status, content = self._exchange(method, key, body, query)
        assert status < 300, f"{method} {key}: {status} {content[:500]}"
        return content

    def keys(self, prefix):
        """The first thousand."""
        page = ET.fromstring(self.request("GET", "", query=f"?prefix={quote(prefix)}"))
        return [key.text for key in page.iterfind(".//{*}Key")]
