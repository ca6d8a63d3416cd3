"""Linux on what operators have: a qcow2 image that it upgrades, a seed, 16 GB, a tap device."""

import re
import shutil
import subprocess
import sys

import pytest

from guestkit.images import MIB
from guestkit.tools import run_tool
from harness import FAILED, Recording, jsonl, recount, script_output, start, wait_until

GIB = 1 << 30

# The first boot leaves the upgrade in the journal alone, and a write outstanding.
UPGRADE = """
echo "boot $(uname -r) $(cat /proc/cmdline)"
if [ -e /new ]; then
    echo "seed $(cat /sys/block/vdb/ro) $(head -c 6 /dev/vdb)"
    if echo changed >/dev/vdb; then exit 1; fi
    mv /new /boot/new
    echo 'menuentry new { linux /boot/new/vmlinuz quiet second; initrd /boot/new/initrd; }' >/cfg
    mv /cfg /boot/grub/grub.cfg
    sync /boot/grub/grub.cfg /boot/grub /boot
    stty onlcr
    reboot -nf
fi
echo "sleeper $(sleep 0 & echo $!)"
read -r _
"""


@pytest.fixture(scope="module")
def upgrade(module_lab):
    old = module_lab.assemble("", kernel="6.1", root_disk_mib=8)
    new = module_lab.assemble("", kernel="6.12", root_disk_mib=8)
    files = {"/boot/vmlinuz": old.kernel, "/boot/initrd": old.initrd}
    files |= {"/new/vmlinuz": new.kernel, "/new/initrd": new.initrd}
    files["/boot/grub/grub.cfg"] = (
        "menuentry old { linux /boot/vmlinuz quiet; initrd /boot/initrd; }"
    )
    [raw] = module_lab.assemble(UPGRADE, files=files, root_disk_mib=64).disks
    disk, seed = module_lab.new_path("server.qcow2"), module_lab.new_path("seed.iso")
    run_tool("qemu-img", "convert", "-O", "qcow2", raw, disk)
    seed.write_bytes(b"cidata".ljust(MIB, b"\0"))
    path = module_lab.new_path("upgrade.rec")
    machine = ["--disk", disk, "--disk", f"{seed},readonly=on", "--append", "panic=-1", "-m", "256"]
    with start("record", *machine, "-o", path) as session:
        session.expect("guest: begin")
        assert "locked" in recount("run", "--disk", disk, status=FAILED).stderr
        session.expect("sleeper")
        session.send("\n")
        outcome = session.finish()
    assert outcome.status == 0, str(outcome)

    run_tool("qemu-img", "check", disk)
    run_tool("qemu-img", "convert", disk, raw)
    assert b"second" in run_tool("debugfs", "-R", "cat /boot/grub/grub.cfg", raw)
    assert seed.read_bytes().startswith(b"cidata")
    disk.unlink()
    shutil.rmtree(raw.parent)
    return Recording(path, outcome.stdout)


def test_reboot_picks_up_the_new_kernel(upgrade):
    first, second = re.findall(r"boot (\d+\.\d+)\S* (.*)", upgrade.output)
    assert first == ("6.1", "BOOT_IMAGE=/boot/vmlinuz quiet panic=-1 console=ttyS0")
    assert second == ("6.12", "BOOT_IMAGE=/boot/new/vmlinuz quiet second panic=-1 console=ttyS0")
    assert "seed 1 cidata\n" in upgrade.output
    upgrade.replay()


def reboot_position(recording):
    [boot] = [record for record in jsonl("log", recording.path) if record["event"] == "boot"]
    return int(boot["position"])


def test_resumed_guest_looks_at_its_disk_too_and_outlives_the_drop_of_its_boot(upgrade, lab):
    """What is left has the old kernel at its head, and the new one only in its memory."""
    path, cut = lab.new_path("kept.rec"), lab.new_path("cut.rec")
    flags = ["--at", reboot_position(upgrade) - 1, "--segment", "1s", "--keep", "1K"]
    with start("resume", upgrade.path, *flags, "-o", path) as session:
        session.expect(r"(?s)boot 6\.12.* second panic=-1 .*sleeper")
        [booted] = jsonl("status", path)
        last = booted["first_segment"] + booted["segments"]
        wait_until(lambda: jsonl("status", path)[0]["first_segment"] > last)
        session.send("\n")
        live = session.finish()
    assert live.status == 0, str(live)
    [summary] = jsonl("info", path)
    assert summary["events"]["boot"] == 0
    assert summary["ended_by"] == "power-off"
    kept = recount("replay", path).stdout
    # Only the last segment is left, and a slow guest begins another between the key and its end.
    assert b"guest: end" in kept or summary["events"]["console"] == 0
    assert live.stdout.endswith(kept)
    first = summary["segments"][0]["position"]
    [init] = jsonl("ps", path, "--at", first, "--pid", 1)
    assert init["comm"] == "init"
    recount("cut", path, "-o", cut)
    assert recount("replay", cut).stdout == kept


def test_analysis_follows_the_new_kernel(upgrade):
    pid = int(re.search(r"sleeper (\d+)", upgrade.output)[1])
    lives = jsonl("ps", upgrade.path, "--history", "--from", reboot_position(upgrade))
    assert pid in [life["pid"] for life in lives]


def test_16_gib(lab):
    """Linux hands out the top of memory first, so the file lies there."""
    script = """
        awk '/MemTotal/ { print $2 }' /proc/meminfo
        grep 'System RAM' /proc/iomem | tail -1
        yes | head -c 4000000 >/tmp/file
        md5sum </tmp/file
    """
    images = lab.assemble(script, memory_mib=16 * 1024)
    path = lab.new_path("large.rec")
    live = recount("record", *images.arguments(), "--no-reboot", "-o", path)
    total, top, digest = script_output(live.stdout).splitlines()
    assert int(total) * 1024 > 15.5 * GIB
    assert top.startswith(f"{4 * GIB:x}-{17 * GIB - 1:x} ")
    assert digest == run_tool("md5sum", stdin=b"y\n" * 2_000_000).decode().strip()
    replayed = Recording(path, live.stdout).replay()
    assert max(live.peak_memory, replayed.peak_memory) < GIB


def test_tap(lab):
    """The host's side is a network namespace that holds nothing but the device."""
    set_up = (
        "ip tuntap add tap0 mode tap && ip addr add 10.0.2.2/24 dev tap0 && ip link set tap0 up"
    )
    namespace = ["unshare", "--user", "--map-root-user", "--net", "sh", "-ec"]
    trial = subprocess.run([*namespace, set_up], capture_output=True, text=True, check=False)
    if trial.returncode:
        pytest.skip(f"cannot make a tap device in a namespace: {trial.stderr.strip()}")
    script = "cat /sys/class/net/eth0/address; ping -q -c 1 -s 4000 10.0.2.2"
    images = lab.assemble(script, network=True)
    machine = [*images.arguments()[:-1], "tap,ifname=tap0,mac=02:00:00:ab:cd:ef", "--no-reboot"]
    path = lab.new_path("tap.rec")

    absent = recount("run", *machine, under=[*namespace, 'exec "$@"', "-"], status=FAILED)
    assert "ip tuntap add tap0" in absent.stderr
    hold = (
        "import fcntl, os, sys; fd = os.open('/dev/net/tun', os.O_RDWR); os.set_inheritable(fd, 1);"
        r"fcntl.ioctl(fd, 0x400454CA, b'tap0'.ljust(16, b'\0') + b'\2\x10'.ljust(24, b'\0'));"
        "os.execv(sys.argv[1], sys.argv[1:])"
    )
    holder = [*namespace, f'{set_up}; exec "$@"', "-", sys.executable, "-c", hold]
    assert "tap0 is in use" in recount("run", *machine, under=holder, status=FAILED).stderr
    live = recount("record", *machine, "-o", path, under=[*namespace, f'{set_up}; exec "$@"', "-"])
    recording = Recording(path, live.stdout)
    assert recording.output.startswith("02:00:00:ab:cd:ef\n")
    assert " 0% packet loss" in recording.output
    recording.replay()
