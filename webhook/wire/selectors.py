"""Label selectors, as kubectl's -l takes them."""

import re

from webhook.model.errors import InputError
from webhook.model.host import Requirement
from webhook.model.text import quoted
from webhook.wire.objects import Selector

_KEY, _VALUE = r"(?P<key>[\w./-]+)", r"[\w.-]*"
_FORMS = {
    "Exists": _KEY,
    "DoesNotExist": rf"! *{_KEY}",
    "In": rf"{_KEY}(?: *==? *(?P<one>{_VALUE})| +in *\((?P<several>[\w., -]*)\))",
    "NotIn": rf"{_KEY}(?: *!= *(?P<one>{_VALUE})| +notin *\((?P<several>[\w., -]*)\))",
}


def read_selector(text: str) -> Selector:
    return Selector(
        match_expressions=[_requirement(part.strip()) for part in re.split(r",(?![^(]*\))", text)]
    )


def _requirement(text: str) -> Requirement:
    for operator, form in _FORMS.items():
        if found := re.fullmatch(form, text):
            values = found.groupdict().get("one") or found.groupdict().get("several") or ""
            return Requirement(found["key"], operator, tuple(each.strip() for each in values.split(",")))
    raise InputError(f"{quoted(text)} is not a label selector; write one such as rack=7 or 'rack in (7,8)'")
