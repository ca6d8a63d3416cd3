"""What the benchmark runs. To add a part, add an entry to PARTS."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from guestkit.images import Guest

GUEST_MEMORY_MIB = 512

# From the start of the host's process to the guest's script. It has no native counterpart.
BOOT = "boot"

PART_BEGIN = rb"bench: begin\r?\n"
PART_END = rb"((?s:.*?))bench: end\r?\n"


@dataclass(frozen=True)
class Part:
    """Shell that runs in a scratch directory, with BusyBox's applets in $bin.

    Only `timed` is timed. It prints a result that must be the same under every runner.
    """

    timed: str
    prepare: str = ":"


PARTS = {
    "sha256sum": Part(
        prepare="seq 100000 >seed; for i in $(seq 28); do cat seed; done >data",
        timed="sha256sum data data data data data data | uniq",
    ),
    "awk": Part(
        "awk 'BEGIN { for (i = 0; i < 1000000; i++) { seen[i % 1000] += i; sum += i % 7 }"
        " print sum, seen[999] }'"
    ),
    "spawn": Part('i=0; while [ $i -lt 1000 ]; do "$bin/true"; i=$((i + 1)); done; echo $i'),
    # Touches most of the guest's memory, without which the peak would say little.
    "memory": Part("dd if=/dev/zero of=/dev/null bs=400M count=1 2>&1 | grep records"),
}


def script(parts: Sequence[str], applets: Path, scratch: Path) -> str:
    lines = [f"bin='{applets}'", f"cd '{scratch}'"]
    for name in parts:
        part = PARTS[name]
        lines += [part.prepare, "echo 'bench: begin'", part.timed, "echo 'bench: end'"]
    return "\n".join(lines)


def guest(parts: Sequence[str], kernel: str) -> Guest:
    text = script(parts, Path("/bin"), Path("/tmp"))
    return Guest(text, kernel=kernel, memory_mib=GUEST_MEMORY_MIB)
