"""Bounds on untrusted input, and JSON decoding that keeps to them."""

from array import array
from itertools import accumulate
from typing import TypeVar

import msgspec

from webhook.model.errors import InputError
from webhook.model.text import printable, shortened

MAX_DEPTH = 200

_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(byte for byte in range(256) if byte not in b'[]{}"')
_STRIDE = 16384

T = TypeVar("T")


def too_deep() -> InputError:
    return InputError(f"nested more than {MAX_DEPTH} levels deep; flatten the object")


def check_depth(body: bytes) -> None:
    """Counts brackets outside strings, without building anything."""
    if body.count(b"{") + body.count(b"[") <= MAX_DEPTH:
        return
    marks = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_STEPS, _NOT_STRUCTURE)
    depth, inside_string = 0, False
    # In strides, so that a huge body neither holds the interpreter nor is read past its fault.
    for start in range(0, len(marks), _STRIDE):
        pieces = marks[start : start + _STRIDE].replace(b'""', b"").split(b'"')
        steps = array("b", b"".join(pieces[inside_string::2]))
        inside_string ^= len(pieces) % 2 == 0
        if max(accumulate(steps, initial=depth)) > MAX_DEPTH:
            raise too_deep()
        depth += sum(steps)


def decode_json(body: bytes | msgspec.Raw, decoder: "msgspec.json.Decoder[T]", what: str) -> T:
    try:
        return decoder.decode(body)
    except RecursionError:
        raise too_deep() from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(f"not {what}: {printable(shortened(str(error), 200))}") from None
