"""Records guests, replays them and compares, so that a test is a few lines of guest shell.

    def test_arithmetic(lab):
        assert lab.check("echo $((6 * 7))").output == "42\\n"

docs/testing.md has more.
"""

import functools
import json
import os
import random
import re
import shutil
import struct
import time
from dataclasses import dataclass, replace
from pathlib import Path

from guestkit.images import BEGIN_MARKER, END_MARKER, Guest, assemble
from guestkit.session import Session
from guestkit.tools import run_tool

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("RECOUNT_BUILD", ROOT / "build")).absolute()
RECOUNT = BUILD / "recount"

# Only a hang should reach this, even on a busy machine.
TIMEOUT = 240

FAILED, USAGE, TRUNCATED, DIVERGED, DAMAGED = 1, 2, 3, 4, 5

# The kernel's marks for a module that is out of its tree, and unsigned.
OWN_MODULE_TAINT = 1 << 12 | 1 << 13

# Half of a boot goes to self-tests and to preparing the kernel's own tracing and BPF.
UNNEEDED_INITCALLS = [
    "bpf_dummy_struct_ops_init",
    "bpf_tcp_ca_kfunc_init",
    "crypto_kdf108_init",
    "ftrace_check_for_weak_functions",
    "init_blk_tracer",
    "jent_mod_init",
    "trace_eval_init",
    "tracer_init_tracefs",
]
QUICK_BOOT = f"cryptomgr.notests initcall_blacklist={','.join(UNNEEDED_INITCALLS)}"

# It depends on the host, so recount() leaves it out.
FALLBACK_NOTE = re.compile(r"^recount: using the soft engine, since .*\n", re.M)


ENGINES = {"auto", "soft", "kvm", "mixed"}
LIVE_ENGINE, _, REPLAY_ENGINE = os.environ.get("RECOUNT_ENGINES", "auto:auto").partition(":")
ENGINE_OF_COMMAND = {
    **dict.fromkeys(["record", "run", "resume"], LIVE_ENGINE),
    **dict.fromkeys(["replay", "detect", "trace"], REPLAY_ENGINE),
}


def new_seed():
    return random.randrange(1, 1 << 32)


# Each seed has a store of flows of its own, and tests reuse and compare those.
SEED_OF_COMMAND = {"trace": new_seed()}


def engine_flags(engine, seed=None):
    """A mixed engine changes between the two at random."""
    if engine == "mixed":
        return ["--engine", "kvm", "--switch-engines", str(seed or new_seed())]
    return [] if engine == "auto" else ["--engine", engine]


def with_engine(arguments):
    """Adds the engine that RECOUNT_ENGINES asks for, unless the test has chosen one."""
    words = list(map(str, arguments))
    if words and words[0] in ENGINE_OF_COMMAND and "--engine" not in words:
        words[1:1] = engine_flags(ENGINE_OF_COMMAND[words[0]], SEED_OF_COMMAND.get(words[0]))
    return words


def start(*arguments, under=(), program=RECOUNT, timeout=TIMEOUT, **options):
    """Starts recount, perhaps under another program, and returns its Session."""
    return Session([*under, program, *with_engine(arguments)], timeout, **options)


def recount(*arguments, status=0, **options):
    """Runs recount to its end, checks its exit status, and returns its Outcome."""
    with start(*arguments, **options) as session:
        outcome = session.finish()
    assert outcome.status == status, f"{session.command}: {outcome}"
    return replace(outcome, stderr=FALLBACK_NOTE.sub("", outcome.stderr))


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def children_of(pid):
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def is_confined(pid):
    return "Seccomp:\t2" in Path(f"/proc/{pid}/status").read_text()


def jsonl(*arguments, **options):
    """Runs a command that lists things, and returns its objects."""
    outcome = recount(*arguments, "--format", "jsonl", **options)
    return [json.loads(line) for line in outcome.stdout.splitlines()]


@functools.cache
def engine_obstacle(engine):
    """Why this host cannot use the engine, or None."""
    [finding] = [finding for finding in jsonl("doctor") if finding["engine"] == engine]
    return None if finding["usable"] else finding["detail"]


def build_bare_kernel(name, path, *flags):
    """Assembles tests/guest/NAME.S."""
    linking = ["-nostdlib", "-static", "-no-pie", "-Wl,-Ttext-segment=0x200000"]
    run_tool("gcc", *linking, *flags, ROOT / f"tests/guest/{name}.S", "-o", path)
    return path


def replace_with_vmlinux(bzimage):
    """Takes the payload from where the setup header says. Its last four bytes are its size."""
    image = bzimage.read_bytes()
    offset, length = struct.unpack_from("<II", image, 0x248)
    start = (image[0x1F1] + 1) * 512 + offset
    payload = image[start : start + length - 4]
    bzimage.write_bytes(run_tool("lz4" if payload[0] == 0x02 else "zstd", "-dc", stdin=payload))


def script_output(console):
    """Checks that the script succeeded and the kernel never warned; returns what it printed."""
    found = re.search(BEGIN_MARKER + rb"(.*)" + END_MARKER, console, re.DOTALL)
    shown = console[-6000:].decode(errors="replace")
    assert found, f"the guest's script did not run to its end:\n{shown}"
    assert found[2] == b"0", f"the guest's script failed:\n{shown}"
    assert not int(found[3]) & ~OWN_MODULE_TAINT, f"the guest's kernel warned or oopsed:\n{shown}"
    return found[1].decode(errors="replace").replace("\r\n", "\n")


@dataclass(frozen=True)
class Recording:
    path: Path
    console: bytes  # all that the live guest wrote

    @property
    def output(self):
        return script_output(self.console)

    def info(self):
        [summary] = jsonl("info", self.path)
        return summary

    def replay(self, *flags, **options):
        """Checks the console's bytes. Status 0 says that the memory and disk digests matched."""
        outcome = recount("replay", self.path, *flags, **options)
        assert outcome.stdout == self.console, "the replay's console differs from the guest's"
        return outcome


def _guest_program(name):
    folder = ROOT / "tests/guest" / name
    return folder if folder.is_dir() else folder.with_suffix(".c")


class Lab:
    """A directory in which guests are assembled and recorded."""

    def __init__(self, directory):
        self.directory = directory
        self._count = 0

    def new_path(self, stem):
        self._count += 1
        return self.directory / f"{self._count}-{stem}"

    def assemble(
        self, script, *, programs=(), programs32=(), own_modules=(), full_boot=False, **description
    ):
        """Takes the fields of guestkit's Guest, with programs named as in tests/guest/."""
        guest = Guest(
            script,
            programs=[_guest_program(name) for name in programs],
            programs32=[_guest_program(name) for name in programs32],
            own_modules=[ROOT / f"tests/guest/modules/{name}.c" for name in own_modules],
            **description,
        )
        if not full_boot:
            guest = replace(guest, append=f"{QUICK_BOOT} {guest.append}")
        return assemble(guest, self.new_path("images"))

    def record_images(self, images, *flags, interact=None):
        """Records a guest until it powers off. `interact` is called with the live Session."""
        path = self.new_path("guest.rec")
        with start("record", *images.arguments(), *flags, "-o", path) as session:
            if interact:
                interact(session)
            outcome = session.finish()
        assert outcome.status == 0, str(outcome)
        script_output(outcome.stdout)
        return Recording(path, outcome.stdout)

    def record(self, script, *, interact=None, **description):
        """Assembles and records a guest, then deletes its kernel, initramfs and disks."""
        images = self.assemble(script, **description)
        recording = self.record_images(images, "--no-reboot", interact=interact)
        shutil.rmtree(images.kernel.parent)
        return recording

    def check(self, script, **description):
        """Records a guest as record() does, and checks that it replays exactly."""
        recording = self.record(script, **description)
        recording.replay()
        return recording
