"""Prints the benchmark's samples as Markdown tables."""

from collections.abc import Sequence
from statistics import median

from results import Sample


def print_table(rows: Sequence[Sequence[str]]) -> None:
    if len(rows) < 2:
        return
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print()
    for row in [rows[0], ["-" * width for width in widths], *rows[1:]]:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        print(f"| {' | '.join(cells)} |")


def print_report(samples: Sequence[Sample]) -> None:
    times: dict[tuple[str, str, str], list[float]] = {}
    for sample in samples:
        for name, seconds in sample.seconds.items():
            times.setdefault((sample.suite, name, sample.runner), []).append(seconds)
    rows = [[*key, f"{median(seconds):.2f}"] for key, seconds in sorted(times.items())]
    print_table([["Suite", "Workload", "Runner", "Seconds"], *rows])
