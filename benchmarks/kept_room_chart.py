"""Draws the simulated weeks as an SVG: a row for each setting, and a panel for each measure."""

import math
from collections.abc import Iterator

from benchmarks.svg import BLUE, GRID, INK, ORANGE, line, picture, text

_WIDTH, _TOP, _ROW = 900, 52, 32
_LEFT, _PANEL, _BAR = 230, 225, 140
_PALE = "#afb8c1"


def draw(rows: list[dict]) -> str:
    bottom = _TOP + _ROW * len(rows)
    # Both kinds of job share one scale.
    step = math.ceil(max(row["means"][f"{kind}.p95"] for row in rows for kind in ("large", "small")) / 4) or 1
    marks = [text(20, 32, "Room is reserved", "start", bold=True)]
    for place, row in enumerate(rows):
        label = row["label"] + (" (default)" if row["default"] else "")
        marks.append(text(20, _middle(place) + 4, label, "start", bold=row["default"]))
    marks += _panel(rows, 0, "Dies in use, %", 25, BLUE, "in use")
    marks += _panel(rows, 1, "Large jobs' wait, hours", step, ORANGE, "large.mean", "large.p95")
    marks += _panel(rows, 2, "Small jobs' wait, hours", step, ORANGE, "small.mean", "small.p95")
    for x, colour, label in (
        (_LEFT + _PANEL, ORANGE, "mean"),
        (_LEFT + _PANEL + 80, _PALE, "95th percentile"),
    ):
        marks += [
            line(x, bottom + 42, x + 16, bottom + 42, colour, 14),
            text(x + 22, bottom + 46, label, "start"),
        ]
    return picture("Utilisation and waits, with and without reservations", _WIDTH, bottom + 64, marks)


def _panel(
    rows: list[dict], column: int, title: str, step: int, colour: str, key: str, tail: str | None = None
) -> Iterator[str]:
    left, bottom = _LEFT + column * _PANEL, _TOP + _ROW * len(rows)

    def x(value: float) -> float:
        return left + _BAR * value / (4 * step)

    yield text(left, 32, title, "start", bold=True)
    for tick in range(0, 5 * step, step):
        yield line(x(tick), _TOP, x(tick), bottom, GRID)
        yield text(x(tick), bottom + 18, str(tick))
    for place, row in enumerate(rows):
        y, value, longest = _middle(place), row["means"][key], row["means"][tail or key]
        if tail:
            yield line(left, y, x(longest), y, _PALE, 14)
        yield line(left, y, x(value), y, colour, 14)
        label = f"{value:.1f}, {longest:.1f}" if tail else f"{value:.1f}"
        yield text(x(max(value, longest)) + 5, y + 4, label, "start", INK)


def _middle(place: int) -> float:
    return _TOP + _ROW * (place + 0.5)
