"""`replay --gdb` under real gdb, on a guest so small that its source says what must happen."""

import re
import shutil
import signal
import socket
import stat
import subprocess

import pytest

from gdb_driver import (
    WHERE,
    debug,
    finish_gdb,
    pipe_to,
    places_in,
    position_in,
    positions_in,
    repeat,
    run_gdb,
    start_gdb,
    steps_there_and_back,
    stub,
    until,
)
from harness import FAILED, ROOT, USAGE, recount

NO_HISTORY = "No more reverse-execution history."
ROUNDS = 3


class Bare:
    def __init__(self, directory):
        self.kernel = directory / "kernel"
        self.path = directory / "bare.rec"
        source = ROOT / "tests/guest/bare_debuggee.S"
        flags = ["-g", "-nostdlib", "-static", "-no-pie", "-Wl,-Ttext-segment=0x200000"]
        subprocess.run(["gcc", *flags, source, "-o", self.kernel], check=True)
        recount("record", "--kernel", self.kernel, "--memory", "32M", "-o", self.path)
        self.symbols = [f"file {self.kernel}"]

    def debug(self, commands, *flags):
        return debug(self.path, commands, *flags, before=self.symbols)


@pytest.fixture(scope="module")
def bare(module_lab):
    return Bare(module_lab.directory)


def there_and_back(bare, *points):
    *_, forwards, backwards = bare.debug(
        [
            *points,
            "break *rounds_done",
            until("continue", "rounds_done"),
            until("reverse-continue", "_start"),
        ]
    )
    return forwards, backwards


# An instruction that faults is attempted twice, and a rep once for each of its chunks.
FAULTS = ["store", "on_fault", "store"] + 3 * ["copy", "on_fault", "copy"]
HANDLER = ["on_interrupt", "shared", "interrupt_return"]
ROUND = [*FAULTS, "load", *HANDLER, "shared", *HANDLER, "awake"]


@pytest.mark.parametrize(
    "labels",
    [
        set(ROUND),
        {"shared"},
        {"store", "copy"},
        {"on_interrupt", "shared"},
        {"interrupt_return", "awake"},
    ],
    ids=lambda labels: "+".join(sorted(labels)),
)
def test_breakpoints_mirror(bare, labels):
    kinds = ["break", "hbreak"]
    points = [f"{kinds[i % 2]} *{label}" for i, label in enumerate(sorted(labels))]
    forwards, backwards = there_and_back(bare, *points)
    assert places_in(forwards) == ROUNDS * [label for label in ROUND if label in labels]
    assert places_in(backwards) == places_in(forwards)[::-1]
    assert positions_in(backwards) == positions_in(forwards)[::-1]


@pytest.mark.parametrize(
    ("point", "accesses"),
    [
        ("watch *(long *)&calls", 3 * ["shared"]),
        ("watch *(long *)((char *)&window + 0x3000)", ["store"]),
        ("watch *(long *)((char *)&window + 0x1000)", ["copy"]),
        ("rwatch *(long *)((char *)&window + 0x1000)", ["load"]),
        ("awatch *(long *)((char *)&window + 0x1000)", ["copy", "load"]),
        ("awatch *(char (*)[0x2000])((char *)&window + 0x800)", [*3 * ["copy"], "load"]),
    ],
)
def test_watchpoints_stop_after_the_access_and_mirror_before_it(bare, point, accesses):
    forwards, backwards = there_and_back(bare, point)
    assert places_in(backwards)[::-1] == ROUNDS * accesses
    pairs = zip(positions_in(backwards)[::-1], positions_in(forwards), strict=True)
    for (branches, steps), after in pairs:
        assert after in [(branches, steps + 1), (branches + 1, 0)]


def test_one_instruction_reports_every_watchpoint_that_it_touches(bare):
    watches = [f"watch *(long *)((char *)&window + {offset})" for offset in (0x1000, 0x1008)]
    forwards, backwards = there_and_back(bare, *watches)
    assert "".join(re.findall(r"New value = (\d+)", forwards)) == "112233"
    assert "".join(re.findall(r"New value = (\d+)", backwards)) == "221100"


@pytest.mark.parametrize("label", ["_start", "on_interrupt", "on_fault"])
def test_steps_back_restore_every_register(bare, label):
    count = 120
    *_, forwards, backwards = bare.debug(
        [
            f"tbreak *{label}",
            "echo" if label == "_start" else "continue",
            *steps_there_and_back(count),
        ]
    )
    states = forwards.split("====\n")[:-1]
    assert len(set(positions_in(forwards))) == count
    assert re.search(r'received: "[0-9a-f]{1600,}"', states[0]), "the packet has every register"
    assert backwards.split("====\n")[:-1] == states[::-1]


def test_steps_pass_over_interrupts_in_both_directions(bare):
    lines = 8  # from `load` to `awake`
    *_, forwards, arrived, backwards = bare.debug(
        [
            "tbreak *load",
            "continue",
            repeat(lines, "info symbol $pc", "next"),
            "output $pc == awake && (long)calls == 3",  # the call, and two interrupts
            repeat(lines, "reverse-next", "info symbol $pc"),
        ]
    )
    places = places_in(forwards)
    assert all(place.startswith("load") for place in places), forwards
    assert arrived == "1"
    assert places_in(backwards) == places[::-1]


def test_stepping_backwards_out_of_a_handler_can_be_undone(bare):
    *_, before, _, outside, _, after = bare.debug(
        [
            *["tbreak *on_interrupt", "continue", WHERE],
            *["reverse-stepi 3", "info symbol $pc", "stepi 3", WHERE],
        ]
    )
    assert outside.startswith("load + ")
    assert after == before


def test_registers_and_memory_are_the_guests(bare):
    expected = {
        "print $ymm9.v8_int32": "{1, 2, 3, 4, 5, 6, 7, 8}",
        "print $xmm3.v4_int32": "{3, 6, 9, 12}",
        "print $st1": "3.14159265358979323851",
        "print (int)$st0": "10",
        "print/x $ftag": "0xfff",
        "print/x $mxcsr": "0x1f80",
        "print $r12": "4",
        "print/x $cs": "0x10",
        "print/x $ds": "0x18",
        "print $cr3 == (long)&top_table": "1",
        "print $cr2 == (long)&window + 0x2000": "1",
        "print $idt_base == &idt": "1",
        "print $xcr0": "7",
        "print (long)calls": "9",
        "print *(long *)((char *)&window + 0x1000)": "3",
        "print/x *(char *)rounds_done": "0xba",  # the breakpoint is not in memory
    }
    setup = ["set breakpoint always-inserted on", "break *rounds_done", "continue"]
    *outputs, unmapped = bare.debug([*setup, *expected, "x/x 0x40000000"])[len(setup) :]
    assert [output.split(" = ")[1].strip() for output in outputs] == list(expected.values())
    assert "Cannot access memory" in unmapped


def test_many_points_at_once(bare):
    *_, stop = bare.debug(
        [
            repeat(
                300, 'eval "hbreak *%d", 0x300000 + $i', 'eval "watch *(char *)%d", 0x400000 + $i'
            ),
            "hbreak *awake",
            "continue",
        ]
    )
    assert "Breakpoint 601, awake" in stop


def test_writes_are_refused_with_a_pointer_to_resume(bare):
    commands = ["set $r12 = 7", "set *(long *)&calls = 7", "print $r12", "print (long)calls"]
    register, memory, *values = run_gdb(pipe_to(bare.path), commands, before=bare.symbols)
    assert "recount resume" in register
    assert "recount resume" in memory
    assert values == ["$1 = 0\n", "$2 = 0\n"]


def test_the_guest_goes_live_from_where_gdb_stopped(bare):
    *_, stop = bare.debug(["break *spun", "continue", WHERE])
    position = "{}+{}".format(*position_in(stop))
    assert recount("replay", bare.path, "--until", position).text == "$"
    assert recount("resume", bare.path, "--at", position).text == "!"


def test_malformed_and_oversized_packets_get_an_error(bare):
    """tests/unit/replayer/test_gdb_packets.c has the fuzzer."""
    packets = ["m", "mzz,1", "m0," + "f" * 20, "Z0,1", "pffff", "qRcmd,6", "vCont;?"]
    packets.append("m" + "0" * 70_000 + "200000,1")
    *replies, _, stop = bare.debug(
        [*(f"maintenance packet {each}" for each in packets), "break *awake", "continue"]
    )
    for reply in replies:
        assert 'received: "E' in reply, reply[-200:]
    assert "Breakpoint 1, awake" in stop


def test_both_ends_leave_the_way_back_open(bare):
    outputs = bare.debug(
        [
            *["reverse-stepi", "reverse-continue", WHERE],
            *["continue", "stepi", "continue", WHERE],
            *["break *spun", "reverse-continue", "delete", "reverse-continue", WHERE],
        ]
    )
    assert [i for i, output in enumerate(outputs) if NO_HISTORY in output] == [0, 1, 3, 4, 5, 10]
    assert position_in(outputs[2]) == position_in(outputs[11]) == (0, 0)
    stated = re.search(r"at (position .*?,)", recount("replay", bare.path).stderr)[1]
    assert position_in(outputs[6]) == position_in(stated)
    assert "Breakpoint 1, spun" in outputs[8]


def test_the_end_of_a_truncated_recording_is_explained(bare, lab):
    cut = lab.new_path("cut.rec")
    cut.write_bytes(bare.path.read_bytes()[:-10])
    end, _, back = debug(cut, ["continue", "break *awake", "reverse-continue"], before=bare.symbols)
    assert "truncated" in end
    assert NO_HISTORY in end
    assert "Breakpoint 1, awake" in back


@pytest.mark.parametrize(
    ("label", "command", "packet"),
    [("rounds_done", "continue", "vCont;c"), ("spun", "reverse-continue", "bc")],
)
def test_ctrl_c(bare, label, command, packet):
    # The spin writes beside the watched word, which makes it last far longer than the test.
    commands = [
        *[f"tbreak *{label}", "continue", "watch *(long *)&untouched"],
        *[f"with debug remote 1 -- {command}", WHERE, "delete", "stepi", WHERE],
    ]
    with start_gdb(pipe_to(bare.path), commands, before=bare.symbols) as gdb:
        gdb.expect(rf"(?s)Sending packet: \${packet}.*wait: enter")
        gdb.send_signal(signal.SIGINT)
        *_, stop, stopped_at, _, _, stepped_to = finish_gdb(gdb)
    assert "received signal SIGINT" in stop
    assert position_in(stepped_to) > position_in(stopped_at) > (0, 0)


def test_detach_and_attach_again(bare):
    with stub(bare.path) as (server, address):
        commands = ["break *awake", "continue", "monitor bookmark here", "detach"]
        *_, left_at, _ = run_gdb(address, commands, before=bare.symbols)
        # Neither a gdb that dies nor its breakpoints stay behind.
        commands = ["set breakpoint always-inserted on", "break *awake", "shell sleep 60"]
        with start_gdb(address, commands, before=bare.symbols) as gdb:
            gdb.expect("Breakpoint 1 at")
        found_at, bookmarks, end, _ = run_gdb(
            address, [WHERE, "monitor bookmarks", "continue", "kill"]
        )
        outcome = server.finish()
    assert position_in(found_at) == position_in(left_at) == position_in(bookmarks)
    assert NO_HISTORY in end
    assert outcome.status == 0


def test_the_console_is_shown_only_going_forwards(bare):
    with stub(bare.path) as (server, address):
        run_gdb(address, ["continue", "reverse-continue", "monitor goto end", "kill"])
        assert server.finish().text.endswith(f"{address}\n$!")


def test_gdb_outwaits_a_slow_start(bare):
    """After two seconds it repeats its first packet."""
    [where] = run_gdb(pipe_to(bare.path).replace("exec", "sleep 2.5; exec", 1), [WHERE])
    assert position_in(where) == (0, 0)


def test_a_pipe_carries_no_console(bare):
    reply = subprocess.run(
        ["sh", "-c", "(printf '$c#63'; cat) | " + pipe_to(bare.path)[2:]],
        input=b"$k#6b",
        capture_output=True,
        check=True,
    )
    assert re.fullmatch(rb"\++\$T05replaylog:end;thread:1;#..\+", reply.stdout)


def test_tcp_listens_on_loopback_unless_told_otherwise(bare):
    for given, host, other in [(":0", "127.0.0.1", "127.0.0.2"), ("127.0.0.2:0", "127.0.0.2", "")]:
        with stub(bare.path, address=given) as (_, address):
            assert address.startswith(f"{host}:")
            port = int(address.split(":")[1])
            if other:
                # The port would be taken here too if the replay listened on every address.
                socket.create_server((other, port)).close()
            assert position_in(*run_gdb(address, [WHERE])) == (0, 0)
            taken = recount("replay", bare.path, "--gdb", address, status=FAILED)
            assert "already in use" in taken.stderr


def test_a_unix_socket_is_private_and_can_be_used_again(bare, tmp_path):
    path = tmp_path / "s"
    for _ in range(2):
        with stub(bare.path, address=path) as (server, address):
            assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
            recount("replay", bare.path, "--gdb", path, status=FAILED)
            assert position_in(run_gdb(address, [WHERE, "kill"])[0]) == (0, 0)
            assert server.finish().status == 0
    precious = shutil.copy(bare.path, tmp_path / "file")
    recount("replay", bare.path, "--gdb", precious, status=FAILED)
    assert precious.read_bytes() == bare.path.read_bytes()


@pytest.mark.parametrize("flags", [["1234"], [":65536"], [":x"], [""], ["-", "--until", "5"]])
def test_bad_options_are_usage_errors(bare, flags):
    assert recount("replay", bare.path, "--gdb", *flags, status=USAGE).stderr.count("\n") <= 2


def test_at_and_goto_take_every_form_of_position(bare):
    _, _, at_spun, rax = bare.debug(["break *spun", "continue", WHERE, "output $rax"])
    branches, steps = position_in(at_spun)
    assert bare.debug(["output $pc == spun", "output $rax"], "--at", f"{branches}+{steps}") == [
        "1",
        rax,
    ]
    elapsed, time = re.search(r", (\S+) after the start, at (\S+)", at_spun).groups()
    forms = ["end", "3+2", elapsed, "7", time]
    outputs = bare.debug([f"monitor goto {form}" for form in forms])
    for form, output in zip(forms, outputs, strict=True):
        stated = recount("replay", bare.path, "--until", form).stderr
        assert position_in(output) == position_in(stated)


def test_bookmarks_and_the_register_cache(bare):
    outputs = bare.debug(
        [
            *["tbreak *awake", "continue", "monitor bookmark first", "monitor goto end"],
            *["print $r12", "monitor bookmark last", "monitor goto first", "print $r12"],
            *["monitor delete-bookmark first", "monitor bookmarks", "monitor goto first"],
        ]
    )
    assert (outputs[4], outputs[7]) == ("$1 = 4\n", "$2 = 1\n")
    assert position_in(outputs[6]) == position_in(outputs[2])
    assert outputs[9] == outputs[5]
    assert "is not a position" in outputs[10]


def test_physical_memory(bare):
    *_, frame, dump, text, unmapped, outside = bare.debug(
        [
            *["break *rounds_done", "continue"],
            'eval "monitor translate %ld", (long)&window + 0x1000',
            "monitor physical 0x801000 9",
            'eval "monitor physical %ld 13", &greeting',
            "monitor translate 0x40000000",
            "monitor physical 0x40000000",
        ]
    )
    assert frame == "0x801000\n"
    assert dump.startswith("000000801000: 03 00 00 00 00 00 00 00 03  ")
    assert text.endswith("  bare debuggee\n")
    assert "not mapped" in unmapped
    assert "not all RAM" in outside


def test_help_lists_what_the_manual_does_and_mistakes_are_explained(bare):
    mistakes = {
        "frobnicate": "try 'monitor help'",
        "goto": "usage: monitor goto",
        "position now": "usage: monitor position",
        "bookmark 12s": "cannot name a bookmark",
        "delete-bookmark none": "no bookmark",
        "physical -1": "give an address",
        "goto 1999-01-01T00:00Z": "before the recording's start",
        "processes": "recount: ",
        "follow 1": "recount: ",
    }
    listing, time, following, *outputs, after = bare.debug(
        [f"monitor {line}" for line in ["help", "time", "follow", *mistakes, "position"]]
    )
    manual = (ROOT / "docs/debugging.md").read_text()
    names = {line.split()[0] for line in listing.splitlines()}
    assert names == set(re.findall(r"^\| `monitor ([\w-]+)", manual, re.MULTILINE))
    assert "whole machine" in following
    for expected, output in zip(mistakes.values(), outputs, strict=True):
        assert expected in output
    assert after == time
