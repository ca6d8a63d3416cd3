"""Prints the benchmark's samples as Markdown tables."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from runners import Runner, Sample
from workloads import GUEST_MEMORY_MIB

Samples = Mapping[Runner, Sequence[Sample]]

MB = 10**6
SECONDS_A_DAY = 86400

# The kinds of runner whose times are compared, as (numerator, denominator).
RATIOS = (
    ("qemu-record", "record"),
    ("record", "native"),
    ("record", "run"),
    ("replay", "record"),
    ("qemu-record", "native"),
    ("qemu-replay", "replay"),
)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    if len(rows) < 2:
        return
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print()
    for row in [rows[0], ["-" * width for width in widths], *rows[1:]]:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        print(f"| {' | '.join(cells)} |")


def times(samples: Sequence[Sample], part: str) -> list[float]:
    return [sample.seconds[part] for sample in samples if part in sample.seconds]


def time_cell(seconds: Sequence[float]) -> str:
    if not seconds:
        return ""
    spread = f" ({min(seconds):.2f} to {max(seconds):.2f})" if len(seconds) > 1 else ""
    return f"{median(seconds):.2f}{spread}"


def ratio_cell(above: Sequence[float], below: Sequence[float]) -> str:
    return f"{median(above) / median(below):.2f}" if above and below else ""


def compared_pairs(samples: Samples) -> Iterator[tuple[Runner, Runner]]:
    for kinds in RATIOS:
        for above in samples:
            for below in samples:
                engines = {above.engine, below.engine} - {None}
                if (above.kind, below.kind) == kinds and len(engines) <= 1:
                    yield above, below


def cost_cells(samples: Sequence[Sample]) -> list[str]:
    peak = max(sample.peak_memory for sample in samples)
    cells = [f"{peak / MB:.0f}", f"{(peak - (GUEST_MEMORY_MIB << 20)) / MB:+.0f}"]
    logs = [(each.log_bytes, each.total_seconds) for each in samples if each.log_bytes is not None]
    if not logs:
        return [*cells, "", ""]
    size = median(size for size, _ in logs)
    growth = median(size / seconds for size, seconds in logs) * SECONDS_A_DAY
    return [*cells, f"{size / 1000:.0f}", f"{growth / (1000 * MB):.2f}"]


def print_report(samples: Samples, parts: Sequence[str]) -> None:
    rows = [["Seconds, median", *parts]]
    for runner, runs in samples.items():
        rows.append([runner.name, *(time_cell(times(runs, part)) for part in parts)])
    print_table(rows)

    rows = [["Ratio of medians", *parts]]
    for above, below in compared_pairs(samples):
        cells = (ratio_cell(times(samples[above], p), times(samples[below], p)) for p in parts)
        rows.append([f"{above.name} / {below.name}", *cells])
    print_table(rows)

    rows = [["Cost", "Peak memory, MB", "Less the guest's, MB", "Log, kB", "Log, GB a day"]]
    rows += [[runner.name, *cost_cells(runs)] for runner, runs in samples.items() if runner.boots]
    print_table(rows)
