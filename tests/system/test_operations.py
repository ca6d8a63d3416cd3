"""Running unattended: signals, the console socket, status, a full disk, and privileges."""

import contextlib
import errno
import os
import pty
import pwd
import resource
import shutil
import signal
import socket
import stat
import subprocess
import termios
from pathlib import Path

import pytest

from harness import (
    BUILD,
    FAILED,
    TIMEOUT,
    TRUNCATED,
    USAGE,
    children_of,
    jsonl,
    recount,
    start,
    wait_until,
)

# It echoes one line, restarts and powers off. It ignores the power button.
ECHOER = ["--kernel", BUILD / "tests/compat/compat_guest", "--memory", "8M", "--engine", "soft"]
# It writes and flushes its disk until a key is typed.
SCRIBE = ["--kernel", BUILD / "tests/compat/scribe_guest", "--memory", "16M", "--engine", "soft"]
PROMPT = "typed "
DETACH_KEY = "\x1d"
MIB = 1 << 20

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root has privileges to drop")


@contextlib.contextmanager
def echoer(path, *flags, **options):
    with start("record", *ECHOER, *flags, "-o", path, **options) as session:
        session.expect(PROMPT)
        yield session


@contextlib.contextmanager
def detached_echoer(path, console, *flags):
    with start("record", *ECHOER, "--console", console, *flags, "-o", path) as session:
        # The socket's file is there before it listens. The recording is made after that.
        wait_until(path.exists)
        yield session


@pytest.fixture
def console(lab, monkeypatch):
    """A relative path, since a socket's must be short."""
    monkeypatch.chdir(lab.directory)
    return Path("console")


def await_note(session, text):
    wait_until(lambda: text in session.diagnostics())


def status(path):
    [answer] = jsonl("status", path)
    return answer


def check_end(path, session, ended_by):
    live = session.finish()
    assert live.status == 0, str(live)
    [info] = jsonl("info", path)
    assert info["ended_by"] == ended_by
    assert recount("replay", path).stdout == live.stdout
    return info


def attach(path):
    client = socket.socket(socket.AF_UNIX)
    client.settimeout(TIMEOUT)
    client.connect(str(path))
    return client


def read_until(client, ending):
    seen = b""
    while not seen.endswith(ending):
        piece = client.recv(MIB)
        assert piece, seen
        seen += piece
    return seen


def test_sigterm_lets_linux_shut_down(lab):
    script = "exec 3</dev/input/event0; echo listening; head -c 24 <&3 >/dev/null; echo farewell"
    images = lab.assemble(script, modules=["evdev"])
    path = lab.new_path("shut.rec")
    with start("record", *images.arguments(), "-o", path) as session:
        session.expect("listening")
        session.send_signal(signal.SIGTERM)
        session.expect("farewell")
        assert check_end(path, session, "power-off")["events"]["power-button"] == 1


def test_guest_that_ignores_the_button_is_stopped_in_time(lab):
    path = lab.new_path("late.rec")
    with echoer(path, "--shutdown-timeout", "300ms") as session:
        session.send_signal(signal.SIGTERM)
        info = check_end(path, session, "signal")
        assert "--shutdown-timeout" in session.diagnostics()
    assert info["events"]["power-button"] == 1
    assert info["seconds"] >= 0.3


@pytest.mark.parametrize("second", [signal.SIGTERM, signal.SIGINT])
def test_second_signal_ends_the_wait(lab, second):
    path = lab.new_path("twice.rec")
    with echoer(path, "--shutdown-timeout", "1d") as session:
        session.send_signal(signal.SIGTERM)
        await_note(session, "power button")
        assert status(path)["state"] == "shutting-down"
        session.send_signal(second)
        check_end(path, session, "signal")


def test_clients_of_the_console_come_and_go(lab, console):
    path = lab.new_path("console.rec")
    with detached_echoer(path, console) as session:
        assert stat.S_IMODE(console.stat().st_mode) == 0o600
        with attach(console) as first:
            read_until(first, PROMPT.encode())
            first.sendall(b"one ")
            read_until(first, b"one ")
        with start("console", console) as second:
            second.expect(PROMPT + "one ")
            second.send("two\n")
            second.close_input()
            seen = second.finish()
        live = session.finish()
    assert (live.status, live.stdout, seen.status) == (0, b"", 0)
    assert b"one two\n" in seen.stdout
    assert recount("replay", path).stdout == seen.stdout
    assert not console.exists()


def test_guest_does_not_wait_for_a_client_that_reads_nothing(lab, console):
    path = lab.new_path("deaf.rec")
    line = b"x" * (MIB // 2) + b"\n"
    with detached_echoer(path, console) as session, attach(console) as client:
        read_until(client, PROMPT.encode())
        client.sendall(line)
        assert session.finish().status == 0
    assert line in recount("replay", path).stdout


def test_detaching_restores_the_terminal_and_leaves_the_guest(lab, console):
    path = lab.new_path("left.rec")
    master, slave = pty.openpty()
    before = termios.tcgetattr(slave)
    with (
        detached_echoer(path, console),
        start("console", console, terminal=(master, slave)) as user,
    ):
        user.expect(PROMPT)
        assert termios.tcgetattr(slave) != before
        user.send(DETACH_KEY)
        assert user.finish().status == 0
        assert status(path)["state"] == "running"
    assert termios.tcgetattr(slave) == before
    os.close(master)
    os.close(slave)


def test_console_replaces_only_a_dead_socket(lab, console):
    arguments = ["run", *ECHOER, "--console", console, "--shutdown-timeout=0"]
    console.write_text("precious")
    assert "in use" in recount(*arguments, status=FAILED).stderr
    assert console.read_text() == "precious"
    console.unlink()
    with socket.socket(socket.AF_UNIX) as other:
        other.bind(str(console))
        other.listen()
        assert "in use" in recount(*arguments, status=FAILED).stderr
    recount("console", console, status=FAILED)
    with detached_echoer(lab.new_path("heir.rec"), console), attach(console) as client:
        read_until(client, PROMPT.encode())


def test_status(lab):
    path = lab.new_path("status.rec")
    with echoer(path) as session:
        wait_until(lambda: status(path)["position"] != "0")
        before = path.stat().st_size
        answer = status(path)
        assert before <= answer["written_bytes"] <= path.stat().st_size
        assert (answer["state"], answer["pid"]) == ("running", session.pid)
        assert answer["free_bytes"] == pytest.approx(shutil.disk_usage(path).free, rel=0.5)
        assert f"position  {answer['position']}," in recount("status", path).text
        session.send("\n")
        live = session.finish()
    shown = recount("replay", path, "--until", answer["position"]).stdout
    assert shown == live.stdout[: live.stdout.index(PROMPT.encode()) + len(PROMPT)]
    assert "no recorder is writing" in recount("status", path, status=FAILED).stderr


def test_status_counts_segments(lab):
    path = lab.new_path("segments.rec")
    with echoer(path, "--segment", "0.2s") as session:
        wait_until(lambda: status(path)["segments"] >= 3)
        answer = status(path)
        assert answer["first_segment"] == 0
        assert answer["segments"] <= answer["seconds"] / 0.2 + 1
        session.send("\n")
        assert session.finish().status == 0


@pytest.fixture
def small_disk(lab):
    """A directory, and a command that runs another with 8 MiB mounted there."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"], check=False).returncode:
        pytest.skip("this host allows no private mount namespace to put a small file system in")
    small = lab.new_path("small")
    small.mkdir()
    mount = 'mount -t tmpfs -o size=8M tmpfs "$0" && exec "$@"'
    return small, [*unshare, "sh", "-c", mount, small]


def fill(directory):
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        (directory / "filler").write_bytes(bytes(9 * MIB))


@pytest.mark.parametrize(
    ("name", "command"),
    [("disk", 'truncate -s 4K "$0"'), ("disk.qcow2", 'qemu-img create -q -f qcow2 "$0" 4K')],
    ids=["raw", "qcow2"],
)
def test_guest_waits_for_room_in_its_own_disk(lab, small_disk, name, command):
    small, under = small_disk
    disk = small / name
    create = ["sh", "-c", f'{command} && exec "$@"']
    path = lab.new_path("sparse.rec")
    with echoer(path, "--disk", disk, under=[*under, *create, disk]) as session:
        inside = Path(f"/proc/{session.pid}/root{small}")
        fill(inside)
        session.send("\n")
        await_note(session, f"{os.strerror(errno.ENOSPC)}; the guest is paused")
        assert status(path)["state"] == "paused"
        (inside / "filler").unlink()
        assert not check_end(path, session, "power-off")["events"].get("disk-error")


def test_guest_waits_for_room_to_flush_a_qcow2_image(lab, small_disk):
    """The image has room for its data, and holes where a flush will write its tables."""
    small, under = small_disk
    prepare = """
        qemu-img create -q -f qcow2 "$0/disk.qcow2" 64K
        qemu-io -c "write -q -z 0 64K" "$0/disk.qcow2"
        fallocate --dig-holes "$0/disk.qcow2"
        fallocate --keep-size --offset "$(stat -c %s "$0/disk.qcow2")" --length 1M "$0/disk.qcow2"
        cat /dev/zero >"$0/filler" 2>/dev/null || exec "$@"
    """
    path = lab.new_path("flushed.rec")
    machine = [*SCRIBE, "--disk", small / "disk.qcow2"]
    with start("record", *machine, "-o", path, under=[*under, "sh", "-ec", prepare, small]) as live:
        await_note(live, f"{os.strerror(errno.ENOSPC)}; the guest is paused")
        assert "cannot flush" in live.diagnostics()
        Path(f"/proc/{live.pid}/root{small}/filler").unlink()
        live.expect("flushed 1 ")
        live.send("\n")
        assert not check_end(path, live, "power-off")["events"].get("disk-error")


def test_keep_frees_room_on_a_full_disk(lab, small_disk):
    """The disk is full before anything is old enough to go, and nobody else makes room."""
    small, under = small_disk
    disk, key, rescued = (lab.new_path(name) for name in ("disk", "key", "rescued.rec"))
    disk.write_bytes(os.urandom(MIB))
    recount("keygen", "-o", key)
    flags = ["--disk", disk, "--segment", "20ms", "--keep", "2s", "--sign", key]
    with start("record", *SCRIBE, *flags, "-o", small / "kept.rec", under=under) as session:
        session.expect("flushed 10 ")
        path = Path(f"/proc/{session.pid}/root{small}/kept.rec")
        wait_until(lambda: sum(map(status(path).get, ("first_segment", "segments"))) >= 4)

        def is_paused():
            """On a slow host, ordinary drops have begun and keep making room."""
            fill(path.parent)
            return f"{os.strerror(errno.ENOSPC)}; the guest is paused" in session.diagnostics()

        wait_until(is_paused)
        await_note(session, "can be written again")
        with path.open("rb") as recording:
            (path.parent / "filler").unlink()  # the path lasts only as long as the recorder
            session.send("\n")
            live = session.finish()
            rescued.write_bytes(recording.read())
            assert os.fstat(recording.fileno()).st_blocks * 512 < rescued.stat().st_size
    assert live.status == 0, str(live)
    recount("verify", rescued, "--signer", f"{key}.pub")
    assert live.stdout.endswith(recount("replay", rescued).stdout)


def test_full_disk_pauses_the_guest_until_there_is_room(lab, small_disk):
    small, under = small_disk
    rescued = lab.new_path("rescued.rec")
    with echoer(small / "full.rec", "--warn-free", "4M", under=under) as session:
        inside = Path(f"/proc/{session.pid}/root{small}")
        assert "warning" not in session.diagnostics()
        fill(inside)
        # More than the file's last page can hold. The pause may come before all of it is echoed.
        noise = os.urandom(8192).hex()
        session.send(noise)
        await_note(session, f"{os.strerror(errno.ENOSPC)}; the guest is paused")
        await_note(session, "warning: only 0 MiB are free")
        assert status(inside / "full.rec")["state"] == "paused"
        session.send("held\n")
        assert not session.expect_within("held", 0.5)
        with (inside / "full.rec").open("rb") as recording:
            (inside / "filler").unlink()
            live = session.finish()
            rescued.write_bytes(recording.read())
    assert live.status == 0
    assert "can be written again" in live.stderr
    assert f"{noise}held\n" in live.text
    assert recount("replay", rescued).stdout == live.stdout


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_paused_recorder_can_be_stopped(lab, number):
    path = lab.new_path("stuck.rec")
    with echoer(path, "--shutdown-timeout", "100ms") as session:
        # The limit falls inside the next chunk.
        limit = path.stat().st_size + 10
        resource.prlimit(session.pid, resource.RLIMIT_FSIZE, (limit, limit))
        await_note(session, "paused")
        session.send_signal(number)
        live = session.finish()
    assert live.status == FAILED
    assert os.strerror(errno.EFBIG) in live.stderr.splitlines()[-1]
    assert live.stdout.startswith(recount("replay", path, status=TRUNCATED).stdout)


def test_service_manager_hears_of_start_and_stop(lab, console):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.settimeout(TIMEOUT)
        manager.bind(str(console))
        environment = os.environ | {"NOTIFY_SOCKET": str(console)}
        with echoer(lab.new_path("unit.rec"), env=environment) as session:
            assert [manager.recv(100), manager.recv(100)] == [b"READY=1", b"STATUS=running"]
            session.send_signal(signal.SIGTERM)
            assert manager.recv(100) == b"STATUS=shutting-down"
            assert manager.recv(100).startswith(b"STOPPING=1\nEXTEND_TIMEOUT_USEC=")


def credentials(pid):
    """Of each thread, but for the one that KVM adds, which never leaves the host's kernel."""
    for task in Path(f"/proc/{pid}/task").iterdir():
        fields = (line.partition(":") for line in (task / "status").read_text().splitlines())
        thread = {name: value.split() for name, _, value in fields}
        if not thread["Name"][0].startswith("kvm-nx-lpage"):
            yield thread


def check_confined(pid, user):
    wait_until(lambda: all(thread["Seccomp"] == ["2"] for thread in credentials(pid)))
    for thread in credentials(pid):
        assert set(thread["Uid"]) == {str(user.pw_uid)}
        assert set(thread["Gid"]) == {str(user.pw_gid)}
        assert user.pw_uid == 0 or "0" not in thread["Groups"]
        assert thread["NoNewPrivs"] == ["1"]
        for kind in ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"):
            assert int(thread[kind][0], 16) == 0, kind


@needs_root
@pytest.mark.parametrize("name", ["root", "nobody"])
def test_privileges_are_dropped(lab, console, name):
    user = pwd.getpwnam(name)
    flags = ["--user", name] if user.pw_uid else []
    path = lab.new_path("dropped.rec")
    with detached_echoer(path, console, *flags) as session, attach(console) as client:
        read_until(client, PROMPT.encode())
        check_confined(session.pid, user)
        [janitor] = children_of(session.pid)
        check_confined(janitor, pwd.getpwuid(lab.directory.stat().st_uid))
        assert status(path)["state"] == "running"
        client.sendall(b"\n")
        assert session.finish().status == 0
    assert (path.stat().st_uid, stat.S_IMODE(path.stat().st_mode)) == (0, 0o600)
    assert not console.exists()
    with start("replay", path, "--gdb", "./gdb", *flags) as replayer:
        await_note(replayer, "waiting for gdb")
        check_confined(replayer.pid, user)


@needs_root
def test_root_cleans_up_in_the_directory_of_another(lab, console):
    shutil.chown(lab.directory, "nobody")
    with detached_echoer(lab.new_path("guest.rec"), console) as session, attach(console) as client:
        read_until(client, PROMPT.encode())
        session.send_signal(signal.SIGKILL)
        wait_until(lambda: not console.exists())


@pytest.mark.parametrize(
    ("flags", "expected", "cause"),
    [
        (["--user", "no-such-user"], FAILED, "no user 'no-such-user'"),
        (["--shutdown-timeout", "5"], USAGE, "such as 30s"),
        (["--on-log-failure", "ignore"], USAGE, "pause or stop"),
        (["--console", "@name"], USAGE, "abstract"),
        (["--console", "x" * 200], FAILED, "too long"),
    ],
)
def test_bad_options(lab, flags, expected, cause):
    path = lab.new_path("never.rec")
    assert cause in recount("record", *ECHOER, *flags, "-o", path, status=expected).stderr
    assert not path.exists()
