"""gdb on Debian's kernels with nothing prepared, judged by what the guest's /proc says."""

import re

import pytest

from gdb_driver import run_gdb, stub
from guestkit.tools import run_tool

LINK_ADDRESS = 0xFFFFFFFF81000000

# The newer kernel boots twice, so that all it shows is from after a reset and another slide.
REBOOT_FIRST = """
if [ ! -e /booted ]; then
    touch /booted
    grep -m 1 -Fw _text /proc/kallsyms | sed 's/_text/first_text/'
    sync
    stty onlcr
    reboot -f
fi
"""

# Only built-in commands run between the listing and `hostname`, which the tests stop in.
SCRIPT = r"""
su -s /bin/sh nobody -c 'exec sleep 100' &
symbols _text linux_banner do_execveat_common do_execveat_common.isra.0 virtio_read schedule
cat /proc/version
until grep -q sleep /proc/$!/comm; do usleep 10000; done
for directory in /proc/[0-9]*; do
    while read -r key value rest; do
        case $key in Name: | Pid: | PPid: | Uid:) echo -n "$key $value " ;; esac
        [ "$key" != Uid: ] || break
    done <$directory/status || true
    echo
done
/bin/hostname marker
head -c 1 /dev/hwrng >/dev/null
"""

# Linux gives a kernel thread zeros for the registers of a user mode that it never had.
KERNEL_THREAD_END = r"ret_from_fork(_asm)? \(\)\n#\d+ +0x0+ in \?\? \(\)\n\Z"


@pytest.fixture(scope="module")
def recording(module_lab, kernel):
    reboots = kernel == "6.12"
    images = module_lab.assemble(
        REBOOT_FIRST + SCRIPT if reboots else SCRIPT,
        kernel=kernel,
        programs=["symbols"],
        root_disk_mib=16 if reboots else 0,
        append="quiet pti=on",
    )
    return module_lab.record_images(images)


def address_of(recording, name):
    [address] = re.findall(rf"^(\w+) \w {name}(?:\.isra\.0)?(?:\t.*)?$", recording.output, re.M)
    return int(address, 16)


def session(recording, commands, *flags, **options):
    with stub(recording.path, *flags) as (_, address):
        return run_gdb(address, commands, **options)


def value_in(output):
    return int(re.search(r"= (0x\w+)", output)[1], 16)


def functions_in(backtrace):
    return re.findall(r"^#\d+ +\w+ in (\S+)", backtrace, re.M)


def test_symbols_need_no_preparation(recording, lab):
    copy = lab.new_path("vmlinux")
    _, _, pc, backtrace, _, _, _, module_pc, module_backtrace, _ = session(
        recording,
        [
            *("break do_execveat_common", "reverse-continue", "print/x $pc", "backtrace"),
            *("delete", "break virtio_read", "reverse-continue", "print/x $pc", "backtrace"),
            f"remote get /.recount/vmlinux {copy}",
        ],
        *("--at", "end"),
    )
    # gdb may skip a landing pad.
    assert value_in(pc) - address_of(recording, "do_execveat_common") in (0, 4)
    assert value_in(module_pc) - address_of(recording, "virtio_read") in (0, 4)
    assert functions_in(backtrace)[1:] == [
        "__x64_sys_execve",
        "do_syscall_64",
        "entry_SYSCALL_64_after_hwframe",
    ]
    assert functions_in(module_backtrace)[0] == "virtio_read"
    assert {"vfs_read", "kthread"} & set(functions_in(module_backtrace))
    assert "??" not in re.sub(KERNEL_THREAD_END, "", module_backtrace)

    table = run_tool("nm", "--print-size", copy).decode()
    address, size = re.search(r"^(\w+) (\w+) T schedule$", table, re.M).groups()
    assert int(address, 16) == address_of(recording, "schedule")
    assert 0 < int(size, 16) < 4096


def test_start_of_the_recording_has_the_first_boots_symbols(recording):
    processes, text, _, stop = session(
        recording, ["monitor processes", "print/x &_text", "break do_execveat_common", "continue"]
    )
    assert "Linux has not started yet" in processes
    name = "first_text" if "first_text" in recording.output else "_text"
    assert value_in(text) == address_of(recording, name)
    assert re.search(r"Breakpoint 1, \w+ in do_execveat_common", stop)


def test_own_vmlinux_is_moved_by_the_slide(recording, lab):
    """The stand-in has DWARF for one variable, at the address that the kernel was linked for."""
    source, vmlinux = lab.new_path("banner.c"), lab.new_path("vmlinux")
    source.write_text(
        'void _start(void) {}\n__attribute__((section(".banner"))) char banner[400] = "stand-in";\n'
    )
    banner = address_of(recording, "linux_banner") - address_of(recording, "_text") + LINK_ADDRESS
    layout = f"-Wl,-n,--build-id=none,-Ttext={LINK_ADDRESS:#x},--section-start=.banner={banner:#x}"
    run_tool("gcc", "-g", "-nostdlib", "-static", layout, "-o", vmlinux, source)
    [text] = session(recording, ['printf "%s", banner'], "--at", "end", before=[f"file {vmlinux}"])
    assert text == re.search(r"^Linux version .*\n", recording.output, re.M)[0]


def test_process_list_and_what_cannot_be_followed(recording):
    *_, listing, thread, _, followed = session(
        recording,
        [
            *("break __x64_sys_sethostname", "reverse-continue", "monitor processes"),
            "monitor follow 2",
            *("monitor goto 0", "monitor follow hostname"),
        ],
        *("--at", "end"),
    )
    printed = re.findall(r"Name: (\S+) Pid: (\d+) PPid: (\d+) Uid: (\d+)", recording.output)
    rows = re.findall(r"^([ *]) +(\d+) +(\d+) +(\d+)  (.*)$", listing, re.M)
    [current] = [pid for mark, pid, _, _, name in rows if (mark, name) == ("*", "hostname")]
    programs = {(name, *ids) for mark, *ids, name in rows if mark == " " and name[0] != "["}
    assert programs == {row for row in printed if "2" not in row[1:3]}
    assert ("sleep", "65534") in {(name, uid) for name, _, _, uid in programs}
    # Workers come and go, and /proc adds to their names.
    threads = {(name, pid) for name, pid, parent, _ in printed if parent == "2"}
    passing = ("kworker", "ext4lazyinit")
    lasting = {(f"[{name[:15]}]", pid) for name, pid in threads if not name.startswith(passing)}
    assert len(lasting) > 10
    assert lasting <= {(name, pid) for _, pid, _, _, name in rows}

    assert "process 2 is a kernel thread" in thread
    assert f"Following process {current}, which runs /bin/busybox" in followed
