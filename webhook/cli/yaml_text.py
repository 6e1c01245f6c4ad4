"""Manifests as YAML that kubectl reads back the same, and the lines in which two differ."""

from difflib import SequenceMatcher
from typing import Any

import yaml

_TEXT = "tag:yaml.org,2002:str"
_WIDTH = 2**16  # The library folds a line that is longer.
_CONTEXT = 2


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar(_TEXT, text, style="'" if _is_ambiguous(text) else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def as_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=_WIDTH)


def diff(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    """A unified diff, with dots in place of its headers."""
    old, new = as_yaml(before).splitlines(), as_yaml(after).splitlines()
    lines = []
    for hunk in SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT):
        lines.append(" ...")
        for change, old_start, old_end, new_start, new_end in hunk:
            if change == "equal":
                lines += [f" {line}" for line in old[old_start:old_end]]
            else:
                lines += [f"-{line}" for line in old[old_start:old_end]]
                lines += [f"+{line}" for line in new[new_start:new_end]]
    return lines[1:]


def _is_ambiguous(text: str) -> bool:
    """Whether kubectl would read the text as another type, as with y or 1e3, though PyYAML does not."""
    return text in ("y", "Y", "n", "N") or (text[:1] in "0123456789+-." and _is_number(text))


def _is_number(text: str) -> bool:
    try:
        int(text, 0) if text.lstrip("+-")[:2].lower() in ("0x", "0o", "0b") else float(text)
    except ValueError:
        return False
    return True
