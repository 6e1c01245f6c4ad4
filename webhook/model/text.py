"""Puts users' text into messages without letting it act on a terminal or a log."""

from collections.abc import Iterable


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


def nearest(word: str, known: Iterable[str]) -> str:
    """The known word that is most like a misspelt one."""
    from difflib import SequenceMatcher  # Only mistakes pay for the import.

    typed = word[:128].lower()
    return max(known, key=lambda option: SequenceMatcher(None, typed, option.lower()).ratio())
