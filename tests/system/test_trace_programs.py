"""Debian's own programs on an ext4 disk. Each handles a secret, and then a plain file.

The truth is what arrived: the guest unpacks every result and says which word it holds.
"""

import re

import pytest

from harness import jsonl

SECRET = ("--secret", "/data/secret")
PACKAGES = [
    "coreutils",
    "dash",
    "e2fsprogs",
    "gzip",
    "nginx",
    "openssh-server",
    "python3-minimal",
    "rsync",
    "sqlite3",
    "tar",
]

# Shell commands that take /data/$1 to /out/$1/NAME. The plain file goes second, so that whatever
# the secret left behind has its chance to stick to it.
PROGRAMS = {
    "cp": "/bin/cp /data/$1 cp",
    "mv": "/bin/cp /data/$1 moving; /bin/mv moving mv",
    "mv_across": "/bin/cp /data/$1 /tmp/moving; /bin/mv /tmp/moving mv_across",
    "cat": "/bin/cat /data/$1 | /bin/cat >cat",
    "tar": "/bin/tar -C /data -c $1 | /bin/gzip >tar",
    "python": "/usr/bin/python3 -S /etc/copy.py /data/$1 python",
    "sqlite3": "/usr/bin/sqlite3 sqlite3 \"CREATE TABLE t AS SELECT readfile('/data/$1')\"",
    "rsync": "/usr/bin/rsync /data/$1 rsync",
    "nginx": "serve; wget -q -O nginx http://127.0.0.1/$1; kill $server; wait $server",
    "ssh": "/usr/bin/ssh -F /etc/ssh/client 127.0.0.1 /bin/cat /data/$1 >ssh",
}
# Each of these copies the result of the one before, which the kernel has been made to forget.
UPHEAVALS = ["dropped", "remounted", "rebooted"]

SCRIPT = """
serve() {
    /usr/sbin/nginx -c /etc/nginx.conf &
    server=$!
    until netstat -ltn | grep -q ':80 '; do sleep 0.05; done
}
programs() {
    mkdir -p /out/$1
    cd /out/$1
    PROGRAMS
}
copy_both() {
    for word in secret plain; do /bin/cp $1/$word/$2 $3/$word/$4; done
}

if [ ! -e /out ]; then
    mount -t tmpfs tmpfs /tmp
    mkdir -p /run/sshd
    echo 'sshd:x:100:65534::/run/sshd:/bin/false' >>/etc/passwd
    /usr/bin/ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/key
    /usr/sbin/sshd -f /etc/ssh/server
    (programs secret)
    (programs plain)

    sync
    echo 3 >/proc/sys/vm/drop_caches
    copy_both /out cp /out dropped

    /sbin/mke2fs -q -t ext4 /dev/vdb
    mount -t ext4 /dev/vdb /mnt
    mkdir /mnt/secret /mnt/plain
    copy_both /out dropped /mnt away
    umount /mnt
    mkdir /media
    mount -t ext4 /dev/vdb /media
    copy_both /media away /out remounted
    umount /media
    sync
    reboot -f
fi
copy_both /out remounted /out rebooted

for result in /out/*/*; do
    case $result in
    */tar) unpack=zcat ;;
    *) unpack=cat ;;
    esac
    echo "arrived $result $($unpack $result | grep -aoE '(secret|plain)-content' | sort -u)"
done >/report
cat /report
""".replace("PROGRAMS", "\n    ".join(PROGRAMS.values()))

FILES = {
    "/data/secret": "secret-content\n" * 500,
    "/data/plain": "plain-content\n" * 500,
    "/etc/copy.py": "import sys\nopen(sys.argv[2], 'w').write(open(sys.argv[1]).read())\n",
    "/etc/nginx.conf": """
        daemon off; user root root; pid /tmp/nginx.pid; error_log stderr;
        events {}
        http {
            access_log off; sendfile on;
            client_body_temp_path /tmp; proxy_temp_path /tmp; fastcgi_temp_path /tmp;
            uwsgi_temp_path /tmp; scgi_temp_path /tmp;
            server { listen 127.0.0.1:80; root /data; }
        }
    """,
    "/etc/ssh/server": """
        ListenAddress 127.0.0.1
        HostKey /etc/ssh/key
        AuthorizedKeysFile /etc/ssh/key.pub
        StrictModes no
    """,
    "/etc/ssh/client": """
        IdentityFile /etc/ssh/key
        KexAlgorithms curve25519-sha256
        StrictHostKeyChecking no
        UserKnownHostsFile /dev/null
        LogLevel error
        StdinNull yes
    """,
}


@pytest.fixture(scope="module")
def recording(module_lab):
    images = module_lab.assemble(
        SCRIPT,
        files=FILES,
        packages=PACKAGES,
        root_disk_mib=256,
        blank_disks_mib=[8],
    )
    return module_lab.record_images(images)


@pytest.fixture(scope="module")
def arrived(recording):
    return dict(re.findall(r"arrived (\S+) (\S+)-content\n", recording.output))


@pytest.fixture(scope="module")
def holders(recording):
    current = jsonl("trace", recording.path, *SECRET, "--list", "current", "--explain")
    return {holder["path"]: holder for holder in current if holder["kind"] == "file"}


@pytest.mark.parametrize("name", [*PROGRAMS, *UPHEAVALS])
def test_a_result_is_classified_if_the_secret_arrived_in_it(arrived, holders, name):
    for word in ("secret", "plain"):
        path = f"/out/{word}/{name}"
        assert arrived[path] == word
        assert (path in holders) == (word == "secret"), holders.get(path)


def test_no_other_file_is_classified(holders):
    # The second disk holds a copy, and the report was made by reading the results.
    others = {path for path in holders if not path.startswith("/out/secret/")}
    assert others == {"/data/secret", "/media/secret/away", "/dev/vdb", "/report"}


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("tar", [("tar", "read"), ("gzip", "read")]),
        ("nginx", [("nginx", "sendfile"), ("wget", "read")]),
        ("ssh", [("cat", "read"), ("sshd", "read"), ("ssh", "read")]),
    ],
)
def test_the_chain_names_the_programs(holders, name, steps):
    [chain] = holders[f"/out/secret/{name}"]["chains"].values()
    assert [(step["comm"], step["via"]) for step in chain if step["kind"] == "process"] == steps


def test_backwards_each_result_comes_from_its_own_source(recording):
    targets = [f"{word}=/out/{word}" for word in ("secret", "plain")]
    origins = jsonl("trace", recording.path, "--origin", *targets, "--list", "history")
    sources = {o["path"]: o["labels"] for o in origins if o.get("path", "").startswith("/data/")}
    assert sources == {"/data/secret": ["secret"], "/data/plain": ["plain"]}


def test_ordinary_programs_leave_no_gaps(recording):
    events = jsonl("trace", recording.path, *SECRET)
    assert [(e["comm"], e["via"]) for e in events if e["event"] == "gap" and "id" in e] == []
