"""Stepping and stopping, both ways, where Linux takes the CPU away at any moment."""

import re

import pytest

from gdb_driver import (
    WHERE,
    debug,
    places_in,
    position_in,
    positions_in,
    steps_there_and_back,
    until,
)
from harness import jsonl

PROCESS = ["--comm", "stepped_process"]
TURNS = 3
USER_CODE_SELECTOR = "0x33"


@pytest.fixture(scope="module")
def recording(module_lab):
    return module_lab.record("stepped_process", programs=["stepped_process"]).path


def there_and_back(recording, *points):
    commands = ["break *main", "continue", *points, "break *exit"]
    commands += [until("continue", "exit"), until("reverse-continue", "main")]
    return debug(recording, commands, *PROCESS)[-2:]


def test_breakpoints_mirror_across_faults_processes_and_threads(recording):
    labels = ["store", "copy", "read_call", "read_done", "yield_call"]
    forwards, backwards = there_and_back(recording, *[f"break *{label}" for label in labels])
    expected = ["store", "copy", "copy", "read_call", "read_done", *2 * TURNS * ["yield_call"]]
    assert places_in(forwards) == expected
    assert positions_in(backwards) == positions_in(forwards)[::-1]


def test_watchpoints_mirror_across_threads(recording):
    forwards, backwards = there_and_back(recording, "watch *(long *)&turns")
    values = [str(value) for value in range(2 * TURNS + 1)]
    assert re.findall(r"New value = (\d+)", forwards) == values[1:]
    assert re.findall(r"New value = (\d+)", backwards) == values[-2::-1]
    before = [(branches, steps - 1) for branches, steps in positions_in(forwards)]
    assert positions_in(backwards)[::-1] == before


def test_the_kernels_write_for_a_process_shows_at_its_system_call(recording):
    forwards, backwards = there_and_back(recording, "watch *(long *)&inbox")
    assert "New value = 42" in forwards
    assert (places_in(forwards), places_in(backwards)) == (["read_done"], ["read_call"])


def test_steps_over_faults_and_a_sleep_are_undone_exactly(recording):
    setup = ["tbreak *store", "continue"]
    forwards, backwards = debug(recording, [*setup, *steps_there_and_back(25)], *PROCESS)[-2:]
    assert {"store", "copy", "read_call", "read_done"} <= set(places_in(forwards))
    assert places_in(forwards).count("store") == 1
    assert backwards.split("====\n")[:-1] == forwards.split("====\n")[-2::-1]


@pytest.fixture(scope="module")
def timer(recording):
    """The position of a timer interrupt in the middle of the spin."""
    commands = ["tbreak *spinning", "continue", WHERE, "tbreak *yield_call", "continue", WHERE]
    start, end = positions_in("".join(debug(recording, commands, *PROCESS)))
    timers = [event["position"] for event in jsonl("log", recording) if event["event"] == "timer"]
    return next(int(each) for each in timers if start[0] + 100 < int(each) < end[0])


@pytest.mark.parametrize("flags", [PROCESS, []], ids=["process", "machine"])
def test_steps_pass_over_a_timer_interrupt(recording, timer, flags):
    commands = steps_there_and_back(16)
    forwards, backwards = debug(recording, commands, "--at", timer - 4, *flags)
    assert positions_in(forwards)[-1][0] > timer + 100, "the handler has run"
    assert re.findall(r"^cs +(\S+)", forwards, re.MULTILINE) == 16 * [USER_CODE_SELECTOR]
    assert backwards.split("====\n")[:-1] == forwards.split("====\n")[-2::-1]


def test_a_program_is_bounded_by_its_start_and_its_exit(recording):
    commands = [WHERE, "continue", "continue", "break *exit", "reverse-continue"]
    commands += ["delete", "reverse-continue", "reverse-stepi", WHERE]
    outputs = debug(recording, commands, *PROCESS)
    assert all("exits with status 0" in output for output in outputs[1:3])
    assert "Breakpoint 1, " in outputs[4]
    assert all("No more reverse-execution history" in output for output in outputs[6:8])
    assert position_in(outputs[-1]) == position_in(outputs[0])
