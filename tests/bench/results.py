"""The benchmark's samples, and the files that they are saved in: one JSON object a line."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from guestkit.tools import GuestError


@dataclass(frozen=True)
class Conditions:
    """What samples must share if they are to be compared."""

    host: str
    kernel: str
    scale: float


@dataclass
class Sample:
    """One run of one suite by one runner. The dictionaries are by workload."""

    conditions: Conditions
    suite: str
    runner: str
    seconds: dict[str, float] = field(default_factory=dict)
    results: dict[str, str] = field(default_factory=dict)
    log_bytes_a_second: dict[str, float] = field(default_factory=dict)
    peak_memory: int = 0
    kvm_share: float | None = None


def check_agreement(sample: Sample, others: Iterable[Sample]) -> None:
    for other in others:
        if sample.conditions != other.conditions:
            raise GuestError(f"cannot compare {sample.conditions} with {other.conditions}")
        for name, result in sample.results.items():
            if (expected := other.results.get(name, result)) != result:
                raise GuestError(
                    f"{name} gave '{result}' under {sample.runner}, "
                    f"but '{expected}' under {other.runner}"
                )


def append(path: Path, sample: Sample) -> None:
    with path.open("a") as file:
        print(json.dumps(asdict(sample)), file=file)


def load(paths: Iterable[Path]) -> list[Sample]:
    samples: list[Sample] = []
    for path in paths:
        for number, line in enumerate(path.read_bytes().splitlines(), 1):
            try:
                fields = json.loads(line)
                sample = Sample(**fields | {"conditions": Conditions(**fields["conditions"])})
            except (ValueError, TypeError, KeyError):
                raise GuestError(f"{path}, line {number}: not a sample from --save") from None
            check_agreement(sample, samples)
            samples.append(sample)
    return samples
