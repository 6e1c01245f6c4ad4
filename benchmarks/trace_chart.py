"""Draws the trace's curves as an SVG: what is left idle, against what has been asked for."""

from itertools import pairwise

from benchmarks.svg import BLUE, GRID, INK, ORANGE, line, picture, text

_TOP, _BOTTOM, _LEFT, _PANEL, _WIDTH = 52, 252, 60, 285, 240
_FIRST, _LAST, _MOST_IDLE = 70, 130, 30


def draw(curves: dict[str, dict[str, list[float]]]) -> str:
    """It draws the first three lists."""

    def y(idle: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * min(idle, _MOST_IDLE) / _MOST_IDLE

    marks = [text(450, _BOTTOM + 42, "devices asked for, in % of the cluster's")]
    for column, (name, policies) in enumerate(list(curves.items())[:3]):
        left = _LEFT + column * _PANEL
        xs = {
            asked: left + _WIDTH * (asked - _FIRST) / (_LAST - _FIRST) for asked in range(_FIRST, _LAST + 1)
        }
        marks.append(text(left, 32, f"Devices left idle: {name}", "start", bold=True))
        for idle in range(0, _MOST_IDLE + 1, 10):
            marks += [
                line(left, y(idle), left + _WIDTH, y(idle), GRID),
                text(left - 6, y(idle) + 4, f"{idle} %", "end"),
            ]
        marks += [text(xs[asked], _BOTTOM + 20, str(asked)) for asked in range(_FIRST, _LAST + 1, 20)]
        for place, ((policy, curve), colour) in enumerate(
            zip(policies.items(), (BLUE, INK, ORANGE), strict=True)
        ):
            points = [(x, y(100 - curve[asked])) for asked, x in xs.items()]
            marks += [line(*start, *end, colour, 2) for start, end in pairwise(points)]
            marks.append(
                text(
                    left + _WIDTH, _TOP + 16 + 16 * place, f"{policy} {100 - curve[-1]:.1f} %", "end", colour
                )
            )
    return picture("Devices left idle on the trace, by policy", 900, _BOTTOM + 60, marks)
