"""Colour for terminals, and none for pipes or under NO_COLOR."""

import os
import sys
from typing import TextIO

_CODES = {"red": 31, "green": 32, "yellow": 33, "cyan": 36, "bold": 1, "dim": 2}


def paint(text: str, style: str, stream: TextIO | None = None) -> str:
    coloured = (
        (stream or sys.stdout).isatty()
        and not os.environ.get("NO_COLOR")
        and os.environ.get("TERM") != "dumb"
    )
    return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if coloured else text
