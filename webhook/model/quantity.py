"""Kubernetes resource quantities."""

import re

from webhook.model.errors import InputError
from webhook.model.text import quoted

# A whole amount is an int, and only a fractional one is a float.
Amount = int | float

LARGEST = 2**63 - 1
_LONGEST = 64
_GRAMMAR = re.compile(r"([+-]?)([0-9]*)(?:\.([0-9]*))?(?:[eE]([+-]?[0-9]+)|([KMGTPE]i)|([numkMGTPE]))?")
_POWERS_OF_TEN = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_POWERS_OF_TWO = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}


def parse_quantity(written: object) -> Amount:
    """Reads a quantity as the API server does: null is 0, and spaces round it do not count."""
    if written is None:
        return 0
    text = str(written).strip()
    if len(text) < 19 and text.isascii() and text.isdigit():
        return int(text)
    match = _GRAMMAR.fullmatch(text) if len(text) <= _LONGEST else None
    if match is None or not (match[2] or match[3]):
        raise InputError(f"{quoted(text)} is not a quantity; write a number such as 2, 16384 or 16Gi")
    sign, whole, fraction, exponent, binary, decimal = match.groups("")
    power = int(exponent or _POWERS_OF_TEN.get(decimal, 0)) - len(fraction)
    if abs(power) > 2 * _LONGEST:
        raise _out_of_range(text)
    numerator: int = (int(whole + fraction) << _POWERS_OF_TWO.get(binary, 0)) * 10 ** max(power, 0)
    denominator: int = 10 ** max(-power, 0)
    if numerator > LARGEST * denominator:
        raise _out_of_range(text)
    amount = numerator / denominator if numerator % denominator else numerator // denominator
    return -amount if sign == "-" else amount


def _out_of_range(text: str) -> InputError:
    return InputError(f"the quantity {quoted(text)} is out of range; write a number such as 2, 16384 or 16Gi")
