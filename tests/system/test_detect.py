"""`detect` finds what the guest staged, where the guest says it did, and nothing else."""

import json
import re
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import FAILED, USAGE, jsonl, recount

PAYLOAD = bytes.fromhex("b82a000000c3") + b"unpacked"
LSTAR, CSTAR, SYSENTER_EIP = 0xC0000082, 0xC0000083, 0x176

RULES = """
rule payload { strings: $code = { b8 2a 00 00 00 c3 } $text = "unpacked" condition: all of them }
rule padded { strings: $padding = "xxxxxxxx" condition: $padding at 0 }
rule absent { strings: $text = "not in the guest" condition: $text }
"""

# The first part must cause no finding. iconv loads its converters with dlopen.
SCRIPT = """
chmod 4755 /bin/regain_root
su -s /bin/sh nobody -c /bin/regain_root
echo a | /usr/bin/iconv -f ascii -t utf-16 >/dev/null
cp /bin/busybox /tmp/true; /tmp/true
insmod /lib/staged.ko; rmmod staged; insmod /lib/staged.ko
for value in 1 0; do echo $value >/proc/sys/kernel/sched_schedstats; done
mount -t tracefs tracefs /sys/kernel/tracing
for value in 1 0; do echo $value >/sys/kernel/tracing/events/sched/sched_switch/enable; done

echo unpacking
unpacker
cp /bin/unpacker32 /tmp/unpacker-of-32-bits; /tmp/unpacker-of-32-bits

echo staging
symbols sys_call_table idt_table text_poke __x64_sys_acct null_fops >/tmp/symbols
sed 's/^/symbol /' /tmp/symbols
address() { echo 0x$(grep -w $1 /tmp/symbols | cut -d' ' -f1); }
stage() { echo $1 ${2:-0} >&3; }
exec 3>/sys/module/staged/parameters/stage
mkfifo -m 666 /tmp/ready
su -s /bin/sh nobody -c 'echo >/tmp/ready; exec sleep 100' &
read -r _ </tmp/ready
sleeper=$!
echo shell $$
echo sleeper $sleeper
stage unlist_process $sleeper
stage unlist_pid $sleeper
stage unlist_module
stage flip_through_alias $(address sys_call_table)
stage flip_in_place $(address __x64_sys_acct)
stage flip_through_alias $(address idt_table)
stage flip_in_place $(address null_fops)
stage flip_own_constant
stage flip_by_text_poke $(address text_poke)
for msr in ENTRY_MSRS; do stage move_entry $msr; done
stage move_idt
stage replace_own_page
stage overwrite_uid $sleeper
su -s /bin/sh nobody -c 'echo climber $$; echo commit_root 0 >&3'
stage loop_modules
""".replace("ENTRY_MSRS", f"{LSTAR} {CSTAR} {SYSENTER_EIP}")

CONVERTERS = Path("/usr/lib/x86_64-linux-gnu/gconv")


@dataclass(frozen=True)
class Case:
    path: Path
    output: str
    findings: list
    stderr: str
    rules: Path
    dump: Path

    def of_kind(self, kind):
        return [finding for finding in self.findings if finding["kind"] == kind]

    def pid(self, name):
        return int(re.search(rf"^{name} (\d+)$", self.output, re.M)[1])

    def symbol(self, name):
        return "0x" + re.search(rf"^symbol (\w+) . {name}$", self.output, re.M)[1]

    def calls(self):
        """The way, the process, the entry and the writer of each call of written code."""
        lines = re.findall(r"^(\w+) (\d+) (0x\w+) (\d+)$", self.output, re.M)
        return [(way, int(pid), entry, int(writer)) for way, pid, entry, writer in lines]

    def code(self, way):
        pid = next(pid for name, pid, _, _ in self.calls() if name == way)
        return next(finding for finding in self.findings if finding["pid"] == pid)


@pytest.fixture(scope="module")
def case(module_lab, kernel):
    images = module_lab.assemble(
        SCRIPT,
        kernel=kernel,
        append="quiet pti=on",
        full_boot=True,
        programs=["unpacker", "regain_root", "symbols"],
        programs32=["unpacker"],
        host_programs=["/usr/bin/iconv"],
        files={
            str(path): path for path in [CONVERTERS / "UTF-16.so", CONVERTERS / "gconv-modules"]
        },
        own_modules=["staged"],
    )
    recording = module_lab.record_images(images, "--no-reboot", "--segment", "500ms")
    rules, dump = module_lab.new_path("rules.yar"), module_lab.new_path("dump.tar")
    rules.write_text(RULES)
    outcome = recount("detect", recording.path, "--format=jsonl", "--yara", rules, "--dump", dump)
    findings = [json.loads(line) for line in outcome.stdout.splitlines()]
    return Case(recording.path, recording.output, findings, outcome.stderr, rules, dump)


def test_written_code_is_found_at_each_call_and_nowhere_else(case):
    found = [
        (finding["pid"], finding["evidence"]["entry"], finding["evidence"].get("writer_pid", 0))
        for finding in case.of_kind("written-code")
    ]
    assert len(case.calls()) == 20
    # A patched page of text is reported wherever the program next runs in it.
    patched = {pid for way, pid, _, _ in case.calls() if way == "patched"}

    def blur(pid, entry, writer):
        return pid, entry[:-3] if pid in patched else entry, writer

    assert [blur(*finding) for finding in found] == [blur(*call[1:]) for call in case.calls()]


@pytest.mark.parametrize(
    ("way", "memory", "protection", "path"),
    [
        ("rwx", "private", "rwx", None),
        ("protect", "private", "r-x", None),
        ("alias", "file", "r-x", "/tmp/alias"),
        ("dropped", "file", "r-x", "/tmp/dropped"),
        ("patched", "private", "r-x", "/bin/unpacker"),
    ],
)
def test_the_memory_is_described(case, way, memory, protection, path):
    evidence = case.code(way)["evidence"]
    assert (evidence["memory"], evidence["protection"]) == (memory, protection)
    assert evidence.get("path") == path


def test_pages_are_dumped_under_our_names_and_scanned(case):
    with tarfile.open(case.dump) as archive:
        dumped = {member.name: archive.extractfile(member).read() for member in archive}
    assert list(dumped) == [finding["dump"] for finding in case.of_kind("written-code")]
    assert all(re.fullmatch(r"\d+-pid\d+-0x[0-9a-f]+\.bin", name) for name in dumped)
    padded = case.code("protect")
    assert dumped[padded["dump"]] == b"x" * 4096 + (PAYLOAD + b"\0\0").ljust(8192, b"x")
    assert padded["yara"] == ["payload", "padded"]
    assert case.code("memfd")["yara"] == ["payload"]


def test_hidden_processes_and_modules(case):
    hidden = [(it["pid"], it["evidence"]["missing_from"]) for it in case.of_kind("hidden-process")]
    assert hidden == [(case.pid("sleeper"), "task list"), (case.pid("sleeper"), "PID table")]
    assert case.of_kind("hidden-module")[0]["evidence"]["module"] == "staged"


def test_kernel_changes_and_their_undoing(case):
    changes = [finding for finding in case.of_kind("kernel-change") if "by" in finding["evidence"]]
    assert {finding["pid"] for finding in changes} == {case.pid("shell")}
    evidence = [finding["evidence"] for finding in changes]
    assert {item["by"].partition("+")[0] for item in evidence} <= {"[staged]", "native_write_msr"}
    done, undone = evidence[::2], evidence[1::2]
    assert [(it["old"], it["new"]) for it in done] == [(it["new"], it["old"]) for it in undone]
    assert [(item["target"], item.get("module")) for item in done] == [
        *((target, None) for target in ["read-only data", "text", "IDT", "read-only data"]),
        *[("read-only data", "staged")] * 2,
        *((target, None) for target in ["LSTAR", "CSTAR", "SYSENTER_EIP", "IDTR"]),
    ]
    for index, name in [(0, "sys_call_table"), (1, "__x64_sys_acct"), (3, "null_fops")]:
        assert done[index]["address"] == case.symbol(name)
    assert done[0]["symbol"] == "sys_call_table+0x0"
    assert done[6]["new"] == "entry_SYSCALL_64+0x1"


def test_a_replaced_page(case):
    replaced = [it["evidence"] for it in case.findings if "new_frame" in it["evidence"]]
    assert {(it["target"], it["module"]) for it in replaced} == {("read-only data", "staged")}


def test_only_stolen_root_is_reported(case):
    gains = [(it["pid"], it["uid"], it["evidence"]["how"]) for it in case.of_kind("became-root")]
    assert gains == [
        (case.pid("sleeper"), 65534, "overwritten"),
        (case.pid("climber"), 65534, "commit_creds"),
    ]


def test_a_cyclic_list_gives_a_warning(case):
    assert "structures are damaged" in case.stderr


def test_a_later_start_finds_the_same_and_text_is_escaped(case):
    memfd = case.code("memfd")
    start = case.code("hot")["position"]
    end = case.of_kind("became-root")[-1]["position"].partition("+")[0]
    outcome = recount("detect", case.path, "--from", start, "--at", int(end) + 1)
    text = outcome.stdout.decode()
    assert outcome.stderr == ""
    assert "\033" not in text
    assert r"memfd:../\x1b[2J\n" in text

    later = case.findings[case.findings.index(memfd) :]
    shown = re.findall(r"^(\S+)  \S+  (\S+)$", text, re.M)
    later = later[: later.index(case.of_kind("became-root")[-1]) + 1]
    assert {(it["position"], it["kind"]) for it in later} <= set(shown)
    assert {kind for _, kind in shown} == {finding["kind"] for finding in case.findings}


def test_jobs_find_and_dump_the_same(case, tmp_path):
    flags = ["--format=jsonl", "--yara", case.rules, "--dump", tmp_path / "dump.tar"]
    outcome = recount("detect", case.path, *flags, "--jobs", 2, "--merge-statistics")
    assert [json.loads(line) for line in outcome.stdout.splitlines()] == case.findings
    assert (tmp_path / "dump.tar").read_bytes() == case.dump.read_bytes()
    assert case.stderr in outcome.stderr
    assert re.search(r"[1-9]\d* parts cover", outcome.stderr)


def test_filters(case):
    first, last = case.code("hot"), case.code("alias")
    span = ["--from", first["position"], "--at", case.code("dropped")["position"]]
    assert [it["pid"] for it in jsonl("detect", case.path, *span, "--pid", last["pid"])] == [
        last["pid"]
    ]
    # The kernel keeps only the start of this name.
    cut = [it for it in case.findings if it["comm"] == "unpacker-of-32-"]
    span = ["--from", cut[0]["position"], "--at", cut[2]["position"]]
    found = jsonl("detect", case.path, *span, "--comm", "unpacker-of-32-bits")
    assert cut[1]["position"] in [it["position"] for it in found]


def test_bad_rules_and_an_existing_dump_are_refused(case, tmp_path):
    rules, dump = tmp_path / "bad.yar", tmp_path / "dump.tar"
    rules.write_text("\nrule broken { condition: unknown }\n")
    outcome = recount("detect", case.path, "--yara", rules, "--dump", dump, status=FAILED)
    assert f"{rules}:2: " in outcome.stderr
    assert not dump.exists()
    assert "exists already" in recount("detect", case.path, "--dump", rules, status=FAILED).stderr
    recount("detect", case.path, "--dump", "-", status=USAGE)
