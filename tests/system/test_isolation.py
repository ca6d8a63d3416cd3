"""What a guest and a replay must leave alone."""

import re
import select
import socket

from guestkit.session import free_port
from harness import TIMEOUT
from host_calls import HostCalls


def test_guest_cannot_reach_the_hosts_loopback(lab):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        script = f"echo hello | nc -w 1 10.0.2.2 {port} 2>/dev/null || echo unreachable"
        assert lab.record(script, network=True).output == "unreachable\n"
        assert select.select([listener], [], [], 0)[0] == []


def test_replay_touches_neither_the_network_nor_the_original_disk(lab):
    port = free_port()

    def talk(session):
        session.expect("listening")
        with socket.create_connection(("127.0.0.1", port), TIMEOUT) as connection:
            connection.sendall(b"GET /page HTTP/1.0\r\n\r\n")
            assert connection.makefile("rb").read().endswith(b"from the disk\n")
        session.send("\r")

    script = "echo from the disk >/root/page; sync; httpd -h /root; echo listening; read -r _"
    images = lab.assemble(script, root_disk_mib=16, forwards={port: 80})
    recording = lab.record_images(images, interact=talk)
    images.disks[0].write_bytes(b"the disk has since been used for something else")
    evidence = recording.path.read_bytes()

    calls = HostCalls(lab.new_path("calls"), "--seccomp-bpf", "-e%file,%network")
    recording.replay(under=calls.tracer)
    trace = "".join(calls.tasks().values())
    assert re.search(rf'"{re.escape(str(recording.path))}", O_RDONLY', trace)
    assert str(images.kernel.parent) not in trace
    assert not re.search(r"\b(socket|connect|bind|sendto|sendmsg)\(", trace)
    assert images.disks[0].read_bytes() == b"the disk has since been used for something else"
    assert recording.path.read_bytes() == evidence
