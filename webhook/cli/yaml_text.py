"""Manifests as YAML that kubectl reads back the same, and the lines in which two differ."""

import json
import re
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any

import yaml

from webhook.wire.documents import RememberingResolver

_TEXT = "tag:yaml.org,2002:str"
_WIDTH = 2**16  # The library folds a line that is longer.


class _Dumper(RememberingResolver, yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, str):
            return yaml.ScalarNode(_TEXT, data, style="'" if _is_ambiguous(data) else None)
        return super().represent_data(data)


def as_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=_WIDTH)


def diff(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    """A diff of the fields that differ, under the keys and names that lead to them."""
    return _diff_of_pair(json.dumps(_differing(before, after)))


@lru_cache(1024)
def _diff_of_pair(pair: str) -> list[str]:
    """The diff of two values that come as JSON. It is remembered, since like pods are changed alike."""
    # A field with nothing left to show is only a heading for what the other side has under it.
    old, new = (
        re.sub(r": (\{}|\[])$", ":", as_yaml(each), flags=re.M).splitlines() for each in json.loads(pair)
    )
    lines = []
    for change, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        lines += [f"{' ' if change == 'equal' else '-'}{line}" for line in old[old_start:old_end]]
        lines += [f"+{line}" for line in new[new_start:new_end] if change != "equal"]
    return lines


def _differing(before: Any, after: Any, in_list: bool = False) -> tuple[Any, Any]:
    """Both values, less the keys and items that they have alike. An item of a list keeps its name."""
    if isinstance(before, dict) and isinstance(after, dict):
        pairs = {
            key: _differing(before[key], after[key])
            for key in before.keys() & after.keys()
            if before[key] != after[key] or (in_list and key == "name")
        }
        return (
            {
                key: pairs[key][0] if key in pairs else value
                for key, value in before.items()
                if key in pairs or key not in after
            },
            {
                key: pairs[key][1] if key in pairs else value
                for key, value in after.items()
                if key in pairs or key not in before
            },
        )
    if isinstance(before, list) and isinstance(after, list):
        items = [_differing(old, new, True) for old, new in zip(before, after, strict=False) if old != new]
        return [old for old, _ in items] + before[len(after) :], [new for _, new in items] + after[
            len(before) :
        ]
    return before, after


@lru_cache(4096)
def _is_ambiguous(text: str) -> bool:
    """Whether kubectl would read the text as another type, as with y or 1e3, though PyYAML does not."""
    return text in ("y", "Y", "n", "N") or (text[:1] in "0123456789+-." and _is_number(text))


def _is_number(text: str) -> bool:
    try:
        int(text, 0) if text.lstrip("+-")[:2].lower() in ("0x", "0o", "0b") else float(text)
    except ValueError:
        return False
    return True
