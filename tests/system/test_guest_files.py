"""Reading the guest's files from outside, against the checksums that the guest prints.

The guest asks first and reads after, so that its own reading does not fill the caches.
"""

import re

import pytest

from guestkit.tools import run_tool
from harness import BUILD

SCRIPT = r"""
say() { echo "case $1 $(sha256sum 2>/dev/null <"$2" || echo missing)"; }
check() { ask "$2"; say "$@" 2>/dev/null; }
refuse() { ask "$2"; echo "case $1 refused"; }
fill() { head -c "$2" /dev/urandom >"$1"; }
poke() { dd if=/dev/urandom of="$1" bs="$2" seek="$3" count=1 conv=notrunc status=none; }
forget() { sync; echo "${1:-3}" >/proc/sys/vm/drop_caches; }

printf 'n\np\n1\n\n+8M\nn\np\n2\n\n+8M\nn\np\n3\n\n\nw\n' | fdisk /dev/vdb >/dev/null
/usr/sbin/mke2fs -q -b 1024 /dev/vdb1
/usr/sbin/mke2fs -q -b 1024 -I 256 -O extent,inline_data,metadata_csum,64bit /dev/vdb2
mkdir /ext2 /inline /tmpfs /huge /ramfs
mount -t ext2 /dev/vdb1 /ext2
mount -t ext4 /dev/vdb2 /inline
mount -t tmpfs none /tmpfs
mount -t tmpfs -o huge=always none /huge
mount -t ramfs none /ramfs

long=$(printf './%.0s' $(seq 100))
for fs in tmp ext2 inline tmpfs ramfs; do
    cd /$fs
    mkdir -p a/b
    fill a/b/file 300001
    fill tiny 100
    : >empty
    poke sparse 5000 3
    poke sparse 5000 90
    truncate -s 600000 sparse
    ln -s a/b short
    ln -s "/$fs/${long}short/../b/file" long
    ln -s nowhere dangling
    for state in dirty cold; do
        for name in long tiny empty sparse dangling; do
            check $fs-$state-$name $name
        done
        forget
    done
    check $fs-dots /$fs/a/b/../../a/./b//file
    forget
    poke a/b/file 1024 9
    poke a/b/file 100 2000
    check $fs-partly-cached a/b/file
    (exec <sparse; rm sparse; fill sparse 10; forget; ask -; say $fs-deleted /proc/self/fd/0)
    check $fs-replaced sparse
done

cd /tmp
check from-the-image /usr/sbin/mke2fs
fill /huge/file 2200000
check huge-pages /huge/file
echo "huge pages: $(grep ShmemHugePages /proc/meminfo)"

# More extents than an inode holds, and a map that only the disk's cache knows of.
for block in $(seq 0 2 20); do
    dd if=/dev/urandom of=direct bs=4096 seek=$block count=1 oflag=direct conv=notrunc status=none
done
check unwritten-metadata direct
mkdir new
ln direct new/name
echo 2 >/proc/sys/vm/drop_caches
check unwritten-directory new/name

fill stale 200000
forget
rm stale
forget
fallocate -l 200000 allocated
check allocated allocated

fill first 9000
ln first second
forget
poke first 100 1
check dirty-under-another-name second

# The disk's cache keeps what a block held before the file was rewritten.
fill /ext2/rewritten 9000
forget
cat /dev/vdb1 >/dev/null
dd if=/dev/urandom of=/ext2/rewritten bs=4096 count=2 oflag=direct conv=notrunc status=none
check stale-disk-cache /ext2/rewritten

check not-a-directory tiny/
check through-a-file tiny/../tiny
check above-the-root /../../tmp/tiny
check out-of-a-mount /tmpfs/a/../../tmp/tiny
mkdir -p jail/bin jail/tmp jail/bound
cp /bin/ask jail/bin
fill jail/tmp/tiny 50
ln -s /tmp/tiny jail/link
mount --bind /ext2/a jail/bound
forget
chroot jail /bin/ask /../link
say chroot jail/tmp/tiny
check bind-mount jail/bound/../bound/b/file
unshare -m sh -c 'mount --bind /tmpfs/tiny /tmp/tiny; ask /tmp/tiny'
say mount-namespace /tmpfs/tiny

fill steady 5000
ask steady 'for i in 1 2; do
    sync; echo 3 >/proc/sys/vm/drop_caches; cat steady >copy$i; cat copy$i >/dev/null
    dd if=copy$i of=steady conv=notrunc status=none
done'
say any-position steady

# Freeing every other page gives compaction a reason to move the rest.
for i in $(seq 16); do
    head -c 4096 /dev/urandom >>/tmpfs/moving
    head -c 4096 /dev/urandom >>/tmpfs/gaps
done
rm /tmpfs/gaps
ask /tmpfs/moving 'echo 1 >/proc/sys/vm/compact_memory'
say migrating /tmpfs/moving

ln -s loop loop
refuse link-loop loop
refuse directory /tmp
refuse device /dev/null
refuse proc /proc/self/status
mkswap /dev/vdb3 >/dev/null
swapon /dev/vdb3
ask --evict /tmpfs/a/b/file
refuse swapped /tmpfs/a/b/file

truncate -s 1M image
/usr/sbin/mke2fs -q image
mount -o loop image /mnt
fill /mnt/file 9000
check loop-cached /mnt/file
forget
refuse loop-cold /mnt/file
umount /mnt

# Damage: the first group's inode table, then the number of blocks in a group.
forget
printf '\377\377\377\177' | dd of=/dev/vdb1 bs=1 seek=2056 conv=notrunc status=none
refuse bad-table /ext2/unknown
dd if=/dev/zero of=/dev/vdb1 bs=1 seek=1056 count=4 conv=notrunc status=none
refuse bad-superblock /ext2/unknown
"""

REFUSALS = {
    "link-loop": "too many levels of symbolic links",
    "directory": "it is a directory",
    "device": "not a regular file",
    "proc": "only the guest can",
    "swapped": "swapped out",
    "loop-cold": "not a disk of the machine",
    "bad-table": "its file system cannot be read",
    "bad-superblock": "superblock is corrupt",
}
REPEATED = ["any-position", "migrating"]


def record_and_read(lab, script, **description):
    """Returns the guest's output, and by case what the guest said and what was read outside."""
    recording = lab.record(script, programs=["ask"], **description)
    cases = re.findall(r"^case (\S+) (\S+)", recording.output, re.MULTILINE)
    answers = run_tool(BUILD / "tests/read_files", recording.path).decode().splitlines()
    return recording.output, dict(cases), dict(zip(dict(cases), answers, strict=True))


@pytest.fixture(scope="module")
def results(module_lab, kernel):
    return record_and_read(
        module_lab,
        SCRIPT,
        kernel=kernel,
        append="quiet pti=on",
        host_programs=["/usr/sbin/mke2fs"],
        modules=["loop"],
        root_disk_mib=32,
        blank_disks_mib=[24],
    )


def test_files_read_as_in_the_guest(results):
    output, expected, answers = results
    assert re.search(r"ShmemHugePages: +[1-9]", output)
    assert expected["ext2-cold-dangling"] == "missing"
    assert expected["ext2-cold-long"] != "missing"
    readable = [case for case in expected if case not in {*REFUSALS, *REPEATED}]
    assert {case: answers[case] for case in readable} == {case: expected[case] for case in readable}


def test_no_position_gives_wrong_bytes(results):
    _, expected, answers = results
    for case in REPEATED:
        seen = {answer for answer in answers[case].split("\t") if "rearranging" not in answer}
        assert seen == {expected[case]}, case


def test_what_cannot_be_read_says_why(results):
    _, _, answers = results
    for case, reason in REFUSALS.items():
        assert reason in answers[case], case


def test_the_initramfs(lab):
    script = 'ask /bin/sh; echo "case shell $(sha256sum </bin/sh)"'
    _, expected, answers = record_and_read(lab, script)
    assert answers == expected
