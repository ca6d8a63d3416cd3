"""gdb on one process of the guest, judged by what tests/guest/debuggee.c prints of itself."""

import re

import pytest

from gdb_driver import run_gdb, stub
from guestkit.tools import run_tool
from harness import FAILED, ROOT, USAGE, recount

SOURCE = ROOT / "tests/guest/debuggee.c"


@pytest.fixture(scope="module")
def recording(module_lab, kernel):
    """The guest has the only copy of the program: in its initramfs, or on an ext4 root."""
    program, plugin = module_lab.new_path("debuggee"), module_lab.new_path("plugin.so")
    gcc = ["gcc", "-g", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror"]
    run_tool(*gcc, "-fPIE", "-pie", "-o", program, SOURCE)
    run_tool(*gcc, "-fPIC", "-shared", "-o", plugin, SOURCE.with_name("debuggee_plugin.c"))
    recorded = module_lab.record(
        "cd /root; /bin/debuggee || echo status: $?",
        kernel=kernel,
        root_disk_mib=32 if kernel == "6.12" else 0,
        append="quiet pti=on",
        host_programs=["/usr/bin/env"],  # for its libraries
        files={"/bin/debuggee": program, "/root/plugin.so": plugin},
    )
    program.unlink()
    plugin.unlink()
    return recorded


def printed(recording, name):
    return re.search(rf"^{name}: (.*)", recording.output, re.M)[1]


def session(recording, commands, *flags):
    """Returns what each command printed, by the command. Of repeats, the last counts."""
    # The host's debug packages for libc would only change how its frames are named.
    settings = ["set debug-file-directory", "set breakpoint pending on"]
    with stub(recording.path, *(flags or ("--comm", "debuggee"))) as (_, address):
        return dict(zip(commands, run_gdb(address, commands, before=settings), strict=True))


def line_of(comment):
    lines = SOURCE.read_text().splitlines()
    return str(next(index for index, line in enumerate(lines, 1) if f"/* {comment} */" in line))


def test_backtrace_through_libc_and_a_deleted_library(recording):
    shown = session(
        recording,
        [
            *("print/x $pc", "print *(long *)$sp", "tbreak compare", "continue", "backtrace"),
            *("print main", "print qsort", "info auxv", "print __vdso_time"),
            *("break plugin_entry", "continue", "sharedlibrary", "print plugin_entry", "bt"),
            "info sharedlibrary",
        ],
    )
    entry = re.search(r"Entry point address: +(\w+)", readelf_of_loader())[1]
    assert hex(int(printed(recording, "loader"), 16) + int(entry, 16)) in shown["print/x $pc"]
    assert shown["print *(long *)$sp"].endswith("= 1\n")  # argc

    first, *in_libc, caller, last = shown["backtrace"].splitlines()
    assert re.search(rf"compare \(.*debuggee.c:{line_of('in compare')}$", first)
    assert in_libc and all(frame.endswith("libc.so.6") for frame in in_libc)
    assert " in qsort" in in_libc[-1]
    assert re.search(rf"sort_numbers \(count=3\) .*:{line_of('in sort_numbers')}$", caller)
    assert re.search(rf"main \(\) .*debuggee.c:{line_of('in main')}$", last)

    for name in ("main", "qsort", "plugin_entry"):
        assert f"{printed(recording, name)} <{name}>" in shown[f"print {name}"]
    vdso = printed(recording, "vdso")
    assert re.search(rf"AT_SYSINFO_EHDR .* {vdso}$", shown["info auxv"], re.M)
    assert 0 < int(re.search(r"0x\w+", shown["print __vdso_time"])[0], 16) - int(vdso, 16) < 8192
    assert re.search(r"#0 +plugin_entry \(value=5\).*\n#1 .* run_plugin ", shown["bt"])
    assert re.search(r"Yes +target:/root/plugin.so", shown["info sharedlibrary"])


def readelf_of_loader():
    return run_tool("readelf", "--file-header", "/lib64/ld-linux-x86-64.so.2").decode()


def test_memory_that_is_not_resident(recording):
    assert printed(recording, "resident") == "0 0 0"
    mappings = f"info proc mappings {printed(recording, 'pid')}"
    shown = session(
        recording,
        [
            *("break moment_memory_is_ready", "cont", "print far_constant.text", mappings),
            *("print untouched[sizeof(untouched) / 2]", "print forbidden", "x/x 4096"),
            *("break far_function", "continue"),
        ],
    )
    assert '"still in the file"' in shown["print far_constant.text"]
    assert "= 0 " in shown["print untouched[sizeof(untouched) / 2]"]
    assert '"behind PROT_NONE"' in shown["print forbidden"]
    assert "Cannot access memory" in shown["x/x 4096"]
    assert "far_function (value=41)" in shown["continue"]

    ours = re.findall(r"0x(\w+) +0x(\w+) +\w+ +0x(\w+) +(\S{4}) *(\S*)", shown[mappings])
    theirs = re.findall(r"mapping: (\w+)-(\w+) (\S+) 0*(\w+) \S+ \d+ *(\S*)", recording.output)
    assert len(theirs) > 300
    assert ours == [
        (start, end, offset, rights, name)
        for start, end, rights, offset, name in theirs
        if name != "[vsyscall]"
    ]


def test_threads_asleep_in_the_kernel(recording):
    registers = r'thread apply all printf "= %ld %ld %#lx\n", $r12, $xmm5.v2_int64[0], $fs_base'
    shown = session(recording, ["break moment_workers_wait", "continue", "info threads", registers])
    threads = re.findall(r'Thread (\d+) "(\w+)" +(?:\w+ in )?(\w+)', shown["info threads"])
    expected = [(printed(recording, "pid"), "debuggee", "moment_workers_wait")]
    for name in ("left", "right"):
        tid, thread_pointer = printed(recording, name).split()
        expected.append((tid, name, "work"))
        assert f"= {tid} {tid} {thread_pointer}\n" in shown[registers]
    assert threads == expected


def amounts_in(output):
    return [int(amount) for amount in re.findall(r"Breakpoint 1, tick \(amount=(\d+)\)", output)]


def test_twins_are_kept_apart_in_both_directions(recording):
    forwards, backwards = "continue\n" * 4, "reverse-continue\n" * 4
    parent = session(
        recording,
        ["break tick", forwards, "print total", backwards, "print/x $pc", "print (total)"],
    )
    assert amounts_in(parent[forwards]) == [1, 2, 3]
    assert f"exits with status {printed(recording, 'status')}" in parent[forwards]
    assert parent["print total"].endswith("= 6\n")
    assert amounts_in(parent[backwards]) == [3, 2, 1]
    assert "No more reverse-execution history" in parent[backwards]
    assert parent["print (total)"].endswith("= 0\n")

    child = session(recording, ["break tick", forwards], "--pid", printed(recording, "child"))
    assert amounts_in(child[forwards]) == [100, 200, 300]
    assert "executing new program: /bin/busybox" in child[forwards]


def test_a_process_that_has_ended_is_found_from_the_end(recording):
    shown = session(recording, ["monitor follow"], "--at", "end", "--comm", "debuggee")
    pid = printed(recording, "pid")
    assert f"process {pid}, which runs /bin/debuggee" in shown["monitor follow"]


@pytest.mark.parametrize("kernel", ["6.1"], indirect=True)
def test_no_such_process(recording):
    with stub(recording.path, "--pid", "99999") as (replay, address):
        run_tool("gdb", "-batch", "-nx", "-ex", f"target remote {address}", "-ex", "echo")
        outcome = replay.finish()
    assert outcome.status == FAILED
    assert "no process in the recording has PID 99999" in outcome.text
    for flags in (["--pid", "1"], ["--gdb", "-", "--pid", "1", "--comm", "init"]):
        assert "--pid" in str(recount("replay", recording.path, *flags, status=USAGE))
