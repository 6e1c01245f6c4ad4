"""What a run found, and whether that meets its targets."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field


class WrongAnswer(Exception):
    """A server answered wrongly, so its speed means nothing."""


def expect(holds: object, fault: str) -> None:
    if not holds:
        raise WrongAnswer(fault)


@dataclass(frozen=True)
class Figure:
    key: str
    title: str
    value: float
    detail: str = ""
    unit: str = "x"
    least: float | None = None
    most: float | None = None
    margin: float = 0  # Half the 95 % interval, where the value is a mean over seeds.

    @property
    def met(self) -> bool | None:
        if self.least is not None:
            return self.value + self.margin >= self.least
        return None if self.most is None else self.value <= self.most

    @property
    def target(self) -> str:
        if self.least is not None:
            return f"at least {self.least:g}"
        return "" if self.most is None else f"at most {self.most:g}"

    def __str__(self) -> str:
        value = f"{self.value:.3f} ±{self.margin:.3f}" if self.margin else rounded(self.value)
        verdict = {True: "met", False: "MISSED", None: ""}[self.met]
        line = f"{self.title:<72} {value:>12} {self.unit:<2}  {self.target:<13} {verdict}".rstrip()
        return f"{line}\n    {self.detail}" if self.detail else line


@dataclass
class Results:
    figures: list[Figure] = field(default_factory=list)
    raw: dict[str, object] = field(default_factory=dict)

    def add(self, *args, **options) -> None:
        self.figures.append(Figure(*args, **options))
        print(self.figures[-1], flush=True)


def rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def percentile(samples: Sequence[float], share: float) -> float:
    """By nearest rank, so it is always a value that was seen."""
    return sorted(samples)[max(math.ceil(share * len(samples)) - 1, 0)]


def summary(seconds: Sequence[float]) -> dict[str, float]:
    """In milliseconds."""
    shares = {"p25": 0.25, "median": 0.5, "p75": 0.75, "p99": 0.99, "max": 1}
    return {name: 1000 * percentile(seconds, share) for name, share in shares.items()} | {"n": len(seconds)}


def paired_ratio(ours: Sequence[float], theirs: Sequence[float]) -> tuple[float, float]:
    """The ratio of the means of two series with the same seeds, and half its 95 % interval."""
    base = statistics.fmean(theirs)
    differences = [one - other for one, other in zip(ours, theirs, strict=True)]
    error = statistics.stdev(differences) / math.sqrt(len(differences))
    return statistics.fmean(ours) / base, 2 * error / base
