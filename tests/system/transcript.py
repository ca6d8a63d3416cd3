"""Plays the shell and gdb sessions that a document shows, and checks what they print.

Each line that the document shows must appear, in order, with any numbers in the place of its own.
A later --at or --pid then gets the number that appeared in the place of the document's.
"""

import re

from gdb_driver import run_gdb

_BLOCK = re.compile(r"^```(?:console|gdb)\n(.*?)^```$", re.M | re.S)
_PROMPT = re.compile(r"^(\$|\(gdb\)) (.*)\n", re.M)
_NUMBER = re.compile(r"(0x[0-9a-f]+|\d+(?:\+\d+)?)")
_CONNECT = "target remote "


def _sessions(document):
    """Lists of (command, lines shown): a shell command, or all that follows a connection."""
    sessions = []
    parts = _PROMPT.split("".join(_BLOCK.findall(document)))[1:]
    for prompt, command, shown in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        if prompt == "$" or command.startswith(_CONNECT):
            sessions.append([])
        sessions[-1].append((command, [line for line in shown.splitlines() if line != "..."]))
    return sessions


def _split_numbers(line):
    parts = _NUMBER.split(" ".join(line.split()))
    return parts[::2], parts[1::2]


def _match(shown, output):
    """Yields each number that is shown, with the one that was printed for it."""
    printed = map(_split_numbers, output.splitlines())
    for line in shown:
        words, numbers = _split_numbers(line)
        found = next((theirs for their_words, theirs in printed if their_words == words), None)
        assert found is not None, f"nothing like {line!r} in:\n{output}"
        yield from zip(numbers, found, strict=True)


def play(document, paths, shell):
    """Returns (command, output) for each. `paths` maps the document's files to real ones."""
    numbers = {}
    played = []
    for session in _sessions(document):
        first, *rest = [command for command, _ in session]
        first = re.sub(r"(--at|--pid) (\S+)", lambda m: f"{m[1]} {numbers[m[2]]}", first)
        first = " ".join(paths.get(word, word) for word in first.split())
        if first.startswith(_CONNECT):
            outputs = ["", *run_gdb(first.removeprefix(_CONNECT), rest)]
        else:
            outputs = [shell(first)]
        for (command, shown), output in zip(session, outputs, strict=True):
            numbers.update(_match(shown, output))
            played.append((command, output))
    return played
