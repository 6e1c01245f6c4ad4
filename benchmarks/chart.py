"""Draws a run's results as an SVG."""

import math
from collections.abc import Iterator

from benchmarks.svg import BLUE, GRID, INK, ORANGE, line, picture, text

_WIDTH, _HEIGHT, _TOP, _BOTTOM = 900, 330, 62, 272
_COLOURS = {"npugate": BLUE, "HAMi": ORANGE}
_AGAINST_HAMI = {
    "filter.median": "Filter, median",
    "filter.p99": "Filter, p99",
    "filter.cold": "Filter, cold cache",
    "binds.HAMi": "Pods bound a second",
    "memory.HAMi": "Extender memory",
    "reviews.HAMi": "Reviews a CPU second",
}


def draw(run: dict) -> str:
    """`run` is results.json."""
    marks = [*_latencies(run["raw"].get("extenders", {})), *_advantages(run["figures"])]
    title = "Filter latency by cluster size, and npugate's advantage over HAMi"
    return picture(
        title, _WIDTH, _HEIGHT, marks or [text(_WIDTH / 2, _HEIGHT / 2, "This run had nothing to draw.")]
    )


class _LogScale:
    def __init__(self, least: float, most: float, start: float, end: float) -> None:
        self._least, self._span = least, math.log(most / least) or 1
        self._start, self._length = start, end - start

    def __call__(self, value: float) -> float:
        return self._start + self._length * math.log(value / self._least) / self._span


def _decades(values: list[float]) -> list[float]:
    first, last = math.floor(math.log10(min(values))), math.ceil(math.log10(max(values)))
    return [10.0**power for power in range(first, max(last, first + 1) + 1)]


def _latencies(extenders: dict[str, dict]) -> Iterator[str]:
    series = {
        side: {int(nodes): each["warm"] for nodes, each in sizes.items()}
        for side, sizes in extenders.items()
        if sizes
    }
    if not series:
        return
    sizes = sorted(series["npugate"])
    ticks = _decades(
        [each[key] for points in series.values() for each in points.values() for key in ("p25", "p75")]
    )
    x, y = _LogScale(sizes[0], sizes[-1], 95, 370), _LogScale(ticks[0], ticks[-1], _BOTTOM, _TOP)
    yield text(20, 32, "Filter latency: median and quartiles", "start", bold=True)
    for tick in ticks:
        yield line(80, y(tick), 385, y(tick), GRID)
        yield text(74, y(tick) + 4, f"{tick:,g} ms", "end")
    for nodes in sizes:
        yield text(x(nodes), _BOTTOM + 20, f"{nodes:,}")
    yield text(232, _BOTTOM + 42, "nodes of 16 devices")
    for side, points in series.items():
        colour, previous = _COLOURS[side], None
        for nodes, each in sorted(points.items()):
            here = x(nodes), y(each["median"])
            yield line(*(previous or here), *here, colour, 2)
            yield line(here[0], y(each["p25"]), here[0], y(each["p75"]), colour, 2)
            yield f'<circle cx="{here[0]:.1f}" cy="{here[1]:.1f}" r="3.5" fill="{colour}"/>'
            previous = here
        yield text(previous[0] + 10, previous[1] + 4, side, "start", colour, bold=True)


def _advantages(figures: list[dict]) -> Iterator[str]:
    found, bars = {figure["key"]: figure for figure in figures}, []
    for key, label in _AGAINST_HAMI.items():
        if figure := found.get(key):
            # Where less is better, the advantage is the inverse.
            most = figure["most"]
            bars.append(
                (label, 1 / figure["value"], 1 / most) if most else (label, figure["value"], figure["least"])
            )
    if not bars:
        return
    ticks = _decades([1, *(value for bar in bars for value in bar[1:] if value)])
    x, step = _LogScale(ticks[0], ticks[-1], 635, 865), (_BOTTOM - _TOP) / len(_AGAINST_HAMI)
    yield text(475, 32, "Times better than HAMi", "start", bold=True)
    for tick in ticks:
        yield line(x(tick), _TOP, x(tick), _BOTTOM, GRID)
        yield text(x(tick), _BOTTOM + 20, f"{tick:,g}")
    for row, (label, value, target) in enumerate(bars):
        middle = _TOP + step * (row + 0.5)
        yield text(627, middle + 4, label, "end")
        colour = _COLOURS["npugate" if value >= 1 else "HAMi"]
        yield line(x(1), middle, x(value), middle, colour, 16)
        if target:
            yield line(x(target), middle - 13, x(target), middle + 13, INK, 2)
    yield line(722, _BOTTOM + 29, 722, _BOTTOM + 47, INK, 2)
    yield text(730, _BOTTOM + 42, "target", "start")
