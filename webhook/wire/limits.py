"""Bounds on untrusted input, and JSON decoding that keeps to them."""

import re
from array import array
from itertools import accumulate
from typing import TypeVar

import msgspec

from webhook.model.errors import InputError
from webhook.model.text import printable, shortened

MAX_DEPTH = 200

_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(byte for byte in range(256) if byte not in b'[]{}"')
_TOKENS = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"|[\[\]{}]')
_STRIDE = 16384

T = TypeVar("T")


class TooDeep(InputError):
    def __init__(self) -> None:
        super().__init__(f"nested more than {MAX_DEPTH} levels deep; flatten the object")


def check_depth(body: bytes) -> None:
    """Counts brackets outside strings, without building anything."""
    marks = body.translate(_STEPS, _NOT_STRUCTURE)
    # Brackets that close at once, as most do in managed fields, add one level between them all.
    if marks.count(b"\x01") - marks.count(b"\x01\xff") < MAX_DEPTH:
        return
    marks = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_STEPS, _NOT_STRUCTURE)
    depth, inside_string = 0, False
    # In strides, so that a huge body neither holds the interpreter nor is read past its fault.
    for start in range(0, len(marks), _STRIDE):
        pieces = marks[start : start + _STRIDE].replace(b'""', b"").split(b'"')
        steps = array("b", b"".join(pieces[inside_string::2]))
        inside_string ^= len(pieces) % 2 == 0
        if max(accumulate(steps, initial=depth)) > MAX_DEPTH:
            raise TooDeep()
        depth += sum(steps)


def without_deep_values(body: bytes) -> bytes:
    """Puts null in place of whatever lies deeper than the limit."""
    kept = []
    depth = start = 0
    for token in _TOKENS.finditer(body):
        if token[0] in b"[{":
            depth += 1
            if depth == MAX_DEPTH + 1:
                kept.append(body[start : token.start()])
        elif token[0] in b"]}":
            depth -= 1
            if depth == MAX_DEPTH:
                start = token.end()
    return b"null".join([*kept, body[start:]])


def decode_json(body: bytes | msgspec.Raw, decoder: "msgspec.json.Decoder[T]", what: str) -> T:
    try:
        return decoder.decode(body)
    except RecursionError:
        raise TooDeep() from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(f"not {what}: {printable(shortened(str(error), 200))}") from None
