"""Times one workload natively, under recount and under QEMU's recorder, in interleaved rounds."""

import argparse
import os
import re
import sys
import tempfile
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import workloads
from guestkit.debian import KERNEL_PACKAGES, Kernel
from guestkit.images import Guest, assemble
from guestkit.tools import GuestError, exit_on_failure
from report import Samples, print_report
from runners import RUNNERS, Runner, Sample, Setup

DEFAULT_RUNNERS = ["native", "run", "record", "replay", "qemu-record"]


def list_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = text.split(",")
        if unknown := [name for name in names if name not in choices]:
            raise argparse.ArgumentTypeError(f"'{unknown[0]}' is not one of {', '.join(choices)}")
        return names

    return parse


def parse_arguments() -> argparse.Namespace:
    parts = [workloads.BOOT, *workloads.PARTS]
    built = Path(__file__).resolve().parents[2] / "build/recount"
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("--runners", type=list_of(RUNNERS), default=DEFAULT_RUNNERS, help=",".join(RUNNERS))
    add("--parts", type=list_of(parts), default=parts, help=",".join(parts))
    add("--engines", type=lambda text: text.split(","), help="recount's, with commas between")
    add("--rounds", type=int, default=3, help="default: %(default)s")
    add("--kernel", choices=KERNEL_PACKAGES, default=Guest.kernel, help="default: %(default)s")
    add("--recount", type=Path, default=built, metavar="PROGRAM", help="measure another build")
    add("--keep", type=Path, metavar="DIRECTORY", help="leave the guest and the last logs here")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def choose_runners(setup: Setup, kinds: Sequence[str], engines: Sequence[str]) -> list[Runner]:
    needed = {*kinds, *(RUNNERS[kind].replays for kind in kinds)}
    runners = []
    for kind, runner in RUNNERS.items():
        if kind in needed and runner.has_engines and engines:
            runners += [runner(setup, engine) for engine in engines]
        elif kind in needed:
            runners.append(runner(setup, None))
    return runners


def measure(runners: Sequence[Runner], rounds: int) -> Samples:
    """Each round runs every runner once, so that a change in the host's load hits them alike."""
    samples: dict[Runner, list[Sample]] = {runner: [] for runner in runners}
    for number in range(1, rounds + 1):
        for runner in runners:
            sample = runner.measure()
            samples[runner].append(sample)
            times = ", ".join(f"{part} {value:.2f}" for part, value in sample.seconds.items())
            print(f"round {number}, {runner.name}: {times}", file=sys.stderr)
            expected = samples[runners[0]][0].results
            if sample.results != expected:
                raise GuestError(f"{runner.name} computed {sample.results}, not {expected}")
    return samples


def describe_host() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else 'An unknown CPU'}, {os.cpu_count()} cores"


def benchmark(arguments: argparse.Namespace, directory: Path) -> None:
    parts = [part for part in arguments.parts if part != workloads.BOOT]
    images = assemble(workloads.guest(parts, arguments.kernel), directory)
    setup = Setup(arguments.recount, directory, images, parts)
    samples = measure(choose_runners(setup, arguments.runners, arguments.engines), arguments.rounds)
    print(
        f"{describe_host()}; guest: Linux {Kernel(arguments.kernel).release}, "
        f"{workloads.GUEST_MEMORY_MIB} MiB; rounds: {arguments.rounds}"
    )
    print_report(samples, arguments.parts)


def main() -> None:
    arguments = parse_arguments()
    with exit_on_failure("bench"), tempfile.TemporaryDirectory() as scratch:
        benchmark(arguments, (arguments.keep or Path(scratch)).absolute())


if __name__ == "__main__":
    main()
