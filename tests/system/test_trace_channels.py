"""Every channel that the tracer follows, in one busy guest for each kernel.

Whatever the guest tries ends as a file under /out, and it prints which of those hold the marker.
The tracer must name exactly these.
"""

import re
import socket
from dataclasses import dataclass

import pytest

from guestkit.session import free_port
from harness import FAILED, Recording, jsonl, recount

MARKER = "CLASSIFIED-MARKER"
SECRETS = ["/secret.txt", "/tmp/made.txt", "/via/link/key", "/vault/linked", "/tmp/moved", "/tool"]
SECRETS += ["/home/ann/key", "/home/ann/later"]

SCRIPT = r"""
mkdir -p /dev/pts /dev/shm
mount -t devpts devpts /dev/pts
mkdir -p /out/64 /out/32 /out/shell /vault/real /via /tmp/work/dir
cd /out/shell

# The secrets on this disk have not been looked up yet.
head -c 1 /dev/vda >/dev/null &
echo "gap early_read $!"
wait $!

# Secrets that are made, linked or renamed into place during the run.
(echo CLASSIFIED-"MARKER" >/tmp/made.txt)
cp /tmp/made.txt made
(echo CLASSIFIED-"MARKER" >/vault/real/key)
ln -s ../vault/real /via/link
(cd /vault && cat real/../real/key >/out/shell/relative)
(echo CLASSIFIED-"MARKER" >/tmp/original)
ln /tmp/original /vault/linked
cp /tmp/original hard-link
(echo early >/tmp/draft)
cp /tmp/draft before-rename
(echo CLASSIFIED-"MARKER" >/tmp/draft)
mv /tmp/draft /tmp/moved
cp /tmp/moved after-rename
/tool >executed

# A secret that is carried off before the guest has looked it up, and a file that never was one.
mv /home/ann /home/bob
mv /home /tmp/homes
cp /tmp/homes/bob/key carried-off
cp /plain.txt /tmp/homes/bob/later
cp /tmp/homes/bob/later made-after-move
mkdir -p /home/ann
touch /home/ann/key /home/ann/later

ln -s /secret.txt /tmp/shortcut
cp /tmp/shortcut symlink
tar -c -C / secret.txt | gzip | gunzip | tar -xO >archived
tar -c -C / plain.txt | gzip | gunzip | tar -xO >archived-plain
cat /secret.txt >/dev/null
cat /dev/null /plain.txt >after-null

# A file's identity outlives the caches, and a deleted file's number passes on nothing.
cp /secret.txt /tmp/work/dir/cold
cp /secret.txt /tmp/work/doomed
stat -c 'reused %i' /tmp/work/doomed
cp /secret.txt /tmp/work/twin
ln /tmp/work/twin /tmp/work/twin2
(read -r line </secret.txt; ln -s "$line" /tmp/work/dir/link)
sync
echo 3 >/proc/sys/vm/drop_caches
rm /tmp/work/doomed /tmp/work/twin2
cp /plain.txt /tmp/work/heir
stat -c 'reused %i' /tmp/work/heir
cp /tmp/work/heir reused-inode
mv /tmp/work/dir /tmp/work/renamed
cp /tmp/work/renamed/cold evicted
readlink /tmp/work/renamed/link >evicted-link

channels /secret.txt /plain.txt /out/64
channels32 /secret.txt /plain.txt /out/32

cp /secret.txt /tmp/work/by-pid &
wait $!
echo "same pid $!"
echo $(($! - 1)) >/proc/sys/kernel/ns_last_pid
cp /plain.txt reused-pid &
wait $!
echo "same pid $!"

cp /secret.txt /tmp/work/first
ln /tmp/work/first /tmp/work/second
rm /tmp/work/first
mv /tmp/work/second /tmp/work/third
cp /plain.txt /tmp/work/usurper
(exec </tmp/work/third; mv /tmp/work/usurper /tmp/work/third; cat >deleted-while-open)
cp /tmp/work/third replaced
mkdir /tmp/work/emptied /tmp/work/crowd
# More links than the tracer remembers, of which a forgotten one is left.
cp /secret.txt /tmp/work/crowd/0
for i in $(seq 20); do ln /tmp/work/crowd/0 /tmp/work/crowd/$i; done
(cd /tmp/work/crowd && rm 0 $(seq 2 20))
cp /tmp/work/crowd/1 last-link
cp /secret.txt /tmp/work/emptied/held
(exec </tmp/work/emptied/held; rm /tmp/work/emptied/held; mv /tmp/work/emptied /tmp/work/empty)

# BusyBox runs an applet as a fork of the shell, or as /proc/self/exe, and then names it.
(read -r _ </secret.txt; awk 'BEGIN { print }' >/tmp/work/by-awk; dd </dev/null 2>/tmp/work/by-dd)

# A chroot has a /secret.txt of its own, and a bind mount shows the real one.
mkdir -p /out/jail/bin /out/jail/host
cp /bin/busybox /out/jail/bin
cp /plain.txt /out/jail/secret.txt
mount --bind / /out/jail/host
chroot /out/jail /bin/busybox cp /secret.txt /decoy
chroot /out/jail /bin/busybox cp /host/secret.txt /loot
umount /out/jail/host

# So has another mount namespace, and the first process of every PID namespace is 1.
unshare -m sh -c 'mount --bind /plain.txt /secret.txt; cp /secret.txt shadowed'
unshare -m sh -c 'mount --bind /secret.txt /plain.txt; cp /plain.txt disguised'
unshare -pf cp /secret.txt pid-one.secret
unshare -pf cp /plain.txt pid-one.plain

echo 1 >/proc/sys/kernel/core_pipe_limit
for name in secret plain; do
    echo "|/bin/dd of=/out/shell/core.$name bs=64k" >/proc/sys/kernel/core_pattern
    sh -c 'read -r line <$0; kill -ABRT $$' /$name.txt || true
done

# Reflinks, and copy_file_range as coreutils uses it.
/usr/sbin/mkfs.xfs -qK /dev/vdb
mkdir /out/xfs
mount -t xfs /dev/vdb /out/xfs
for name in secret plain; do
    /usr/bin/cp /$name.txt /out/xfs/$name
    /usr/bin/cp --reflink=always /out/xfs/$name /out/xfs/$name.clone
done
umount /out/xfs
mount -t xfs /dev/vdb /out/xfs
cp /out/xfs/secret.clone remounted

# Where the layers share such a volume, overlayfs copies up by reflink.
mkdir /out/xfs/lower /out/xfs/upper /out/xfs/work /tmp/cloned
cp /secret.txt /out/xfs/lower
cp /plain.txt /out/xfs/lower
(cd /out/xfs && mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none /tmp/cloned)
for name in secret plain; do
    chmod 600 /tmp/cloned/$name.txt
    cp /out/xfs/upper/$name.txt cloned-up.$name
done

mkdir /tmp/lower /tmp/merged /tmp/scratch /out/upper
cp /secret.txt /tmp/lower
cp /plain.txt /tmp/lower
mount -t overlay -o lowerdir=/tmp/lower,upperdir=/out/upper,workdir=/tmp/scratch none /tmp/merged
for name in secret plain; do
    dd if=/tmp/merged/$name.txt of=/tmp/merged/$name.copy status=none
done

# Raw devices.
dd if=/plain.txt of=/dev/vdc status=none
head -c 64 /dev/vdc >raw-before
dd if=/secret.txt of=/dev/vdc status=none
head -c 64 /dev/vdc >raw-after

# A volume holds what its files do or did, and they do not hold what one another does.
try_volume() {
    mke2fs -F $2 >/dev/null
    mount -t ext4 $3 $2 /mnt
    echo "a line that is long enough to be patched" >/mnt/old
    umount /mnt
    strings -t d $2 >$1-plain
    mount -t ext4 $3 $2 /mnt
    cp /secret.txt /mnt/deleted
    sync /mnt/deleted
    rm /mnt/deleted
    umount /mnt
    strings $2 >$1-remains
    mount -t ext4 $3 $2 /mnt
    cp /mnt/old $1-neighbour
    umount /mnt
    offset=$(awk '/patched/ { print $1 }' $1-plain)
    dd if=/secret.txt of=$2 bs=1 seek=$offset conv=notrunc status=none
    mount -t ext4 $3 $2 /mnt
    cp /mnt/old $1-patched
    cp /plain.txt /mnt/new
    cp /mnt/new $1-newer
    umount /mnt
}
try_volume disk /dev/vdd
truncate -s 256K /tmp/image
try_volume loop /tmp/image -oloop

# A disk that is first read after its secret was deleted.
mke2fs -F /dev/vde 256 >/dev/null
mount -t ext4 /dev/vde /mnt
cp /secret.txt /mnt/deleted
sync /mnt/deleted
rm /mnt/deleted
umount /mnt
head -c 256k /dev/vde | strings >undeleted

for name in secret plain; do
    truncate -s 4K /tmp/$name.from /tmp/$name.to
    dd if=/$name.txt of=/tmp/$name.from conv=notrunc status=none
    losetup /dev/loop5 /tmp/$name.from
    losetup /dev/loop6 /tmp/$name.to
    dd if=/dev/loop5 of=/dev/loop6 conv=fsync status=none
    losetup -d /dev/loop5
    losetup -d /dev/loop6
    cp /tmp/$name.to raw-loop.$name
done

unfollowed /secret.txt
echo "gaps without"
unfollowed /plain.txt

cat /secret.txt | nc -l -p 7000 >/dev/null &
cat /plain.txt | nc -l -p 7001 >/dev/null &
until [ "$(netstat -ltn | grep -c :700)" = 2 ]; do sleep 0.01; done
echo listening
wait

find /out -type f | xargs stat -c 'made %n %i'
grep -rl CLASSIFIED-"MARKER" /out | sed 's/^/marked /'
echo "isolation $(grep -cw pti /proc/cpuinfo)"
"""


@dataclass(frozen=True)
class Run:
    recording: Recording
    events: list
    received: dict  # by guest port
    kernel: str
    has_isolation: bool

    def added(self, kind):
        return [e for e in self.events if (e["event"], e["kind"]) == ("add", kind)]

    def printed(self, pattern):
        return re.findall(pattern, self.recording.output, re.MULTILINE)


@pytest.fixture(scope="module", params=["6.1", "6.12 pti=on"])
def run(request, module_lab):
    kernel, _, options = request.param.partition(" ")
    forwards = {free_port(): 7000, free_port(): 7001}
    received = {}

    def fetch(session):
        session.expect("listening")
        for host_port, guest_port in forwards.items():
            with socket.create_connection(("127.0.0.1", host_port), timeout=60) as connection:
                received[guest_port] = connection.makefile().readline()

    recording = module_lab.record(
        SCRIPT,
        kernel=kernel,
        append=f"quiet {options}",
        root_disk_mib=64,
        blank_disks_mib=[300, 1, 1, 1],
        modules=["xfs", "overlay", "loop"],
        host_programs=["/usr/bin/cp", "/usr/sbin/mkfs.xfs"],
        forwards=forwards,
        interact=fetch,
        programs=["channels", "unfollowed"],
        programs32=["channels"],
        files={
            "/secret.txt": f"{MARKER}\n",
            "/home/ann/key": f"{MARKER}\n",
            "/plain.txt": "nothing of note\n",
            "/tool": f"#!/bin/echo {MARKER}\n",
        },
    )
    events = jsonl("trace", recording.path, "--secret", *SECRETS)
    return Run(recording, events, received, kernel, has_isolation=bool(options))


def test_exactly_the_files_that_got_the_marker_are_classified(run):
    made = {path: int(inode) for path, inode in run.printed(r"^made (\S+) (\d+)$")}
    marked = set(run.printed(r"^marked (\S+)$"))
    latest = {e["id"]: e for e in run.events if e["event"] in ("add", "rename")}
    traced = {e["path"]: e["inode"] for e in latest.values() if e.get("path") in made}
    assert len(marked) > 200
    assert len(made) - len(marked) > 300
    assert set(traced) == marked
    assert traced == {path: made[path] for path in marked}


def test_the_marker_arrives_in_each_scenario_and_in_no_control(run):
    tried = run.printed(r"^made (/out/\d+/\S+\.secret) ")
    arrived = run.printed(r"^marked (/out/\d+/\S+)$")
    assert sorted(arrived) == sorted(path for path in tried if "/control-" not in path)
    assert set(run.printed(r"^marked /out/shell/(\S+)$")) >= {
        *("raw-after", "disk-remains", "disk-patched", "undeleted", "evicted-link"),
        *("loop-remains", "loop-patched", "raw-loop.secret", "core.secret", "cloned-up.secret"),
        *("disguised", "pid-one.secret"),
    }


def test_the_guest_did_what_the_controls_rely_on(run):
    first_inode, second_inode = run.printed(r"^reused (\d+)$")
    assert first_inode == second_inode
    first_pid, second_pid = run.printed(r"^same pid (\d+)$")
    assert first_pid == second_pid
    assert run.printed(r"^isolation (\d+)$") == ["1" if run.has_isolation else "0"]


def test_multishot_reads_are_tried_where_the_kernel_has_them(run):
    assert bool(run.printed("^no multishot reads$")) == (run.kernel == "6.1")


def test_attributes_and_copies_are_reported_as_what_they_are(run):
    added = [(e["via"], e["path"]) for e in run.added("file")]
    assert ("fsetxattr", "/out/64/medium:user.loot") in added
    assert ("symlink", "/tmp/work/dir/link") in added
    assert ("storage", "/tmp/image") in added
    assert {"copy-up", "core dump", "io_uring write", "aio write"} <= {via for via, _ in added}


def test_each_object_is_added_once(run):
    ids = [event["id"] for event in run.events if event["event"] == "add"]
    assert len(ids) == len(set(ids))


def test_renames_and_removals_follow_a_file_out_of_the_cache(run):
    def story(path):
        [added] = [e for e in run.added("file") if e["path"] == path]
        events = [e for e in run.events if e.get("id") == added["id"]]
        return [(e["event"], e["path"], e["comm"]) for e in events]

    assert story("/tmp/work/dir/cold") == [
        ("add", "/tmp/work/dir/cold", "cp"),
        ("rename", "/tmp/work/renamed/cold", "mv"),
    ]
    assert story("/tmp/work/first") == [
        ("add", "/tmp/work/first", "cp"),
        ("rename", "/tmp/work/second", "ln"),
        ("rename", "/tmp/work/third", "mv"),
        ("remove", "/tmp/work/third", "mv"),
    ]
    assert story("/tmp/work/doomed") == [
        ("add", "/tmp/work/doomed", "cp"),
        ("remove", "/tmp/work/doomed", "rm"),
    ]
    assert story("/tmp/work/twin") == [
        ("add", "/tmp/work/twin", "cp"),
        ("rename", "/tmp/work/twin2", "ln"),
        ("rename", "/tmp/work/twin", "rm"),
    ]
    assert story("/tmp/work/crowd/0")[-1][:2] == ("rename", "/tmp/work/crowd/1")
    assert story("/tmp/work/emptied/held") == [
        ("add", "/tmp/work/emptied/held", "cp"),
        ("remove", "/tmp/work/emptied/held", "rm"),
    ]


def test_a_process_that_names_itself_is_renamed(run):
    for command in ("awk", "dd"):
        [written] = [e for e in run.added("file") if e["path"] == f"/tmp/work/by-{command}"]
        renames = [
            e for e in run.events if (e["event"], e.get("id")) == ("rename", written["from"])
        ]
        assert [(e["via"], e["comm"]) for e in renames[-1:]] == [("prctl", command)]


def test_only_sockets_that_carried_the_secret_leave_the_machine(run):
    assert run.received == {7000: f"{MARKER}\n", 7001: "nothing of note\n"}
    *datagrams, stream = [e for e in run.added("socket") if e.get("external")]
    assert [(e["protocol"], e["remote"], e["comm"]) for e in datagrams] == [
        ("udp", "10.0.2.99:9", "channels"),
        ("udp", "10.0.2.99:9", "channels32"),
    ]
    assert (stream["protocol"], stream["local"]) == ("tcp", "10.0.2.15:7000")
    assert re.fullmatch(r"10\.0\.2\.2:\d+", stream["remote"])


def test_no_socket_within_the_guest_is_a_way_in(run):
    text = recount("trace", run.recording.path, "--origin", "/out/64").stdout.decode()
    assert "udp socket" in text
    assert text.startswith("None of the data was seen to come from outside")


def test_an_unknown_file_is_denied_only_where_the_disk_was_listed(run):
    def complaint(path):
        return recount("trace", run.recording.path, "--secret", path, status=FAILED).stderr

    assert "may have had one: /out/xfs cannot be listed" in complaint("/out/xfs/absent")
    assert "never had" in complaint("/out/absent")


def test_a_disk_is_a_secret_from_its_first_read(run):
    history = jsonl("trace", run.recording.path, "--secret", "/dev/vdc", "--list", "history")
    assert "/out/shell/raw-before" in {o.get("path") for o in history}
    history = jsonl("trace", run.recording.path, "--secret", "/dev/vda", "--list", "history")
    assert "head" in {o["comm"] for o in history if o["kind"] == "process"}


def test_what_is_not_followed_is_a_gap_and_nothing_else_is(run):
    with_secret, without = run.recording.output.split("gaps without")
    culprits = {int(pid): name for name, pid in re.findall(r"gap (\w+) (\d+)", with_secret)}
    assert (len(culprits), without.count("gap ")) == (7, 6)
    gaps = [event for event in run.events if event["event"] == "gap"]
    assert {culprits.get(gap["pid"], str(gap)) for gap in gaps} == set(culprits.values())
