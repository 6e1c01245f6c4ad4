"""HAMi's rows: `uuid,type,memory,cores:` for a device, and `;` after each container."""

import re
from collections.abc import Iterable, Sequence

from msgspec import Struct

from webhook.model.errors import InputError
from webhook.model.text import quoted

# Newer writers add fields after the fourth.
_CELL = re.compile(r"([^,]+),([^,]*),([0-9]{1,10}),([0-9]{1,10})(?:,.*)?", re.DOTALL)
_SEPARATORS = str.maketrans(",:;", "   ")


class Cell(Struct, frozen=True, gc=False):
    device: str
    type: str
    memory: int
    cores: int


def read_rows(text: str) -> list[list[Cell]]:
    rows = [[_read_cell(cell) for cell in row.split(":") if cell] for row in text.split(";")]
    return rows if rows[-1] else rows[:-1]


def _read_cell(text: str) -> Cell:
    match = _CELL.fullmatch(text)
    if match is None:
        raise InputError(f"{quoted(text)} is not uuid,type,memory,cores")
    return Cell(match[1], match[2], int(match[3]), int(match[4]))


def write_rows(rows: Iterable[Sequence[Cell]]) -> str:
    # A product name such as "Advanced Micro Devices, Inc." would shift the numbers.
    return "".join(
        "".join(
            f"{cell.device},{cell.type.translate(_SEPARATORS)},{cell.memory},{cell.cores}:" for cell in row
        )
        + ";"
        for row in rows
    )


def has_devices(text: str) -> bool:
    return bool(text.strip(";:"))
