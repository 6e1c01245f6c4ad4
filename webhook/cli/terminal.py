"""Tables and JSON, with colour for terminals and none for pipes or under NO_COLOR."""

import json
import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import TextIO

import msgspec

from webhook.model.text import printable

_PAINT = re.compile(r"\x1b\[[0-9]+m")
_CODES = {"red": 31, "green": 32, "yellow": 33, "cyan": 36, "bold": 1, "dim": 2}


Paint = Callable[[str, str], str]  # Given a text and a style.


def painter(stream: TextIO) -> Paint:
    if stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        return lambda text, style: f"\x1b[{_CODES[style]}m{text}\x1b[0m"
    return lambda text, style: text


def paint(text: str, style: str) -> str:
    return painter(sys.stdout)(text, style)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Prints columns as kubectl does. Cells must be printable already, and may be painted."""
    table = [[paint(title, "bold") for title in header], *rows]
    widths = [max(_width(row[column]) for row in table) for column in range(len(header))]
    for row in table:
        cells = (cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True))
        print("   ".join(cells).rstrip())


def print_section(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Prints an empty line and a table of plain text, if that has rows."""
    if rows:
        print()
        print_table(header, [[printable(cell) for cell in row] for row in rows])


def print_as_json(value: object) -> None:
    """Prints JSON in ASCII, so that no name can hold a control character that a terminal obeys."""
    print(json.dumps(msgspec.to_builtins(value), indent=2))


def _width(cell: str) -> int:
    return len(_PAINT.sub("", cell))
