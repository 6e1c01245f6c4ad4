"""Puts users' text into messages without letting it act on a terminal or a log."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise


def printable(text: str) -> str:
    """Spells out line breaks, escape sequences and other invisible characters."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def quoted(value: object) -> str:
    return f'"{printable(shortened(str(value), 64))}"'


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def either(options: Iterable[object]) -> str:
    *others, last = map(str, options)
    return f"{', '.join(others)} or {last}" if others else last


def whole_number(written: object) -> int | None:
    """Reads a number of digits and nothing else, as annotations hold them, or gives None."""
    text = str(written).removeprefix("+")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None


def nearest(word: str, known: Iterable[str]) -> str:
    """The known word that is most like a misspelt one. difflib is too slow for a request with thousands."""
    typed = _features(word[:128])
    return max(known, key=lambda option: len(typed & _features(option)) / len(typed | _features(option)))


@lru_cache(256)
def _features(word: str) -> frozenset[str]:
    padded = f"^{word.lower()}$"
    return frozenset((*padded, *map("".join, pairwise(padded))))
