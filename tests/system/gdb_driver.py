"""Runs real gdb, in batch mode, against `recount replay --gdb`.

    first, second = debug(recording.path, ["break schedule", "continue"], "--at", "1s")

Each command gives one string: what gdb printed for it, errors included. Positions come back from
position_in(), as (BRANCHES, STEPS).
"""

import contextlib
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

from guestkit.session import Session
from harness import RECOUNT, ROOT, TIMEOUT, start, with_engine

WHERE = "monitor position"

_SEPARATOR = "--next-command--\n"
_SETTINGS = [
    "set debuginfod enabled off",
    "set confirm off",
    f"source {ROOT}/replayer/gdb/recount.gdb",
]


def pipe_to(recording, *flags):
    """The address at which gdb starts a replay of its own."""
    arguments = with_engine(["replay", recording, "--gdb", "-", *flags])
    return "| exec " + shlex.join([str(RECOUNT), *arguments])


@contextlib.contextmanager
def stub(recording, *flags, address=":0", **options):
    """Yields a listening replay's Session, whose output has stderr too, and its address."""
    arguments = ["replay", recording, "--gdb", address, *flags]
    with start(*arguments, stderr=subprocess.STDOUT, **options) as session:
        yield session, session.expect(r"target remote (.*)\n")[1].decode()


@contextlib.contextmanager
def start_gdb(address, commands, *, before=()):
    """Yields gdb's Session. `before` runs before it connects. A command may have several lines."""
    with tempfile.TemporaryDirectory() as directory:
        arguments = ["gdb", "-batch", "-nx"]
        for command in [*_SETTINGS, *before, f"target remote {address}"]:
            arguments += ["-ex", command]
        for index, command in enumerate(commands):
            arguments += ["-ex", f"echo {_SEPARATOR.strip()}\\n"]
            if "\n" in command:
                script = Path(directory, f"{index}.gdb")
                script.write_text(command + "\n")
                arguments += ["-x", script]
            else:
                arguments += ["-ex", command]
        arguments += ["-ex", f"echo {_SEPARATOR.strip()}\\n"]
        with Session(arguments, TIMEOUT, stderr=subprocess.STDOUT) as session:
            yield session


def finish_gdb(session):
    """Waits for gdb to end, checks that the protocol held, and returns each command's output."""
    outcome = session.finish()
    assert outcome.status == 0, str(outcome)
    for sign in ("internal-error", "Ignoring packet error", "Remote connection closed"):
        assert sign not in outcome.text, str(outcome)
    return outcome.text.split(_SEPARATOR)[1:-1]


def run_gdb(address, commands, **options):
    with start_gdb(address, commands, **options) as session:
        return finish_gdb(session)


def debug(recording, commands, *flags, **options):
    """Debugs the recording at a path through a pipe. `flags` go to `recount replay`."""
    # While the replay's stderr is gdb's to relay, gdb polls it for every byte that it receives.
    return run_gdb(pipe_to(recording, *flags) + " 2>/dev/null", commands, **options)


def positions_in(output):
    """Every position that monitor commands have printed in `output`."""
    found = re.findall(r"position (\d+)(?:\+(\d+))?,", output)
    return [(int(branches), int(steps or 0)) for branches, steps in found]


def position_in(output):
    [position] = positions_in(output)
    return position


def repeat(count, *commands):
    return "\n".join([f"set $i = {count}", "while $i--", *commands, "end"])


def until(command, end):
    """Prints the place and position of every stop before the label `end`."""
    return "\n".join(
        [command, f"while $pc != &{end}", "info symbol $pc", WHERE, command, "end"],
    )


def places_in(output):
    return re.findall(r"^(\w+(?: \+ \d+)?) in section", output, re.MULTILINE)


def steps_there_and_back(count):
    """Two commands, which print the same states in opposite orders, each ended by a line ====."""
    show = [WHERE, "info symbol $pc", "maintenance packet g", "info registers", "echo ====\\n"]
    quietly = "with suppress-cli-notifications on --"
    return [
        repeat(count, *show, f"{quietly} stepi"),
        repeat(count, f"{quietly} reverse-stepi", *show),
    ]
