"""Manifests as YAML that kubectl reads back the same, and the lines in which two differ."""

import re
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any

import yaml

_TEXT = "tag:yaml.org,2002:str"
_RESOLVER = yaml.resolver.Resolver()
# Has nothing that YAML takes for syntax, so it needs quotes only if it looks like another type.
_WORD = re.compile(r"-{0,2}[\w/][\w/.:=@+-]*(?<!:)", re.ASCII)
# The library marks a key of over 128 bytes with "?", and folds a line that passes the width.
_LONGEST_KEY, _LONGEST_VALUE, _WIDTH = 128, 2**12, 2**16
_CONTEXT = 2


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar(_TEXT, text, style="'" if _is_ambiguous(text) else None)


_Dumper.add_representer(str, _Dumper.represent_text)


class _NotSimple(Exception):
    pass


def as_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=_WIDTH)


def diff(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    """A unified diff, with dots in place of its headers."""
    old, new = yaml_lines(before), yaml_lines(after)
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


def yaml_lines(manifest: dict[str, Any]) -> list[str]:
    """The lines of `as_yaml`, made several times faster where each value takes one."""
    lines: list[str] = []
    try:
        _add_mapping(lines, manifest, "", "")
    except _NotSimple:
        return as_yaml(manifest).splitlines()
    return lines


def _add_mapping(lines: list[str], mapping: dict[str, Any], start: str, indent: str) -> None:
    """The first line has `start` for its indent, which may hold the dashes of lists."""
    for key, value in mapping.items():
        kind = type(value)
        if kind is not dict and kind is not list:
            lines.append(start + _entry(key, value))
        elif not value:
            lines.append(f"{start}{_key(key)} {value}")
        elif kind is dict:
            lines.append(start + _key(key))
            _add_mapping(lines, value, inner := indent + "  ", inner)
        else:
            lines.append(start + _key(key))
            _add_list(lines, value, indent, indent)
        start = indent


def _add_list(lines: list[str], items: list[Any], start: str, indent: str) -> None:
    for item in items:
        kind = type(item)
        if kind is not dict and kind is not list:
            lines.append(f"{start}- {_scalar(item)}")
        elif not item:
            lines.append(f"{start}- {item}")
        else:
            (_add_mapping if kind is dict else _add_list)(lines, item, start + "- ", indent + "  ")
        start = indent


@lru_cache(2**12, typed=True)
def _entry(key: str, value: object) -> str:
    return f"{_key(key)} {_scalar(value)}"


@lru_cache(2**12)
def _key(text: str) -> str:
    if len(text) > _LONGEST_KEY or not _WORD.fullmatch(text):
        raise _NotSimple
    return f"{_scalar(text)}:"


@lru_cache(2**12, typed=True)
def _scalar(value: object) -> str:
    if type(value) is int:
        return str(value)
    if isinstance(value, str) and _WORD.fullmatch(value):
        tag = _RESOLVER.resolve(yaml.ScalarNode, value, (True, False))  # type: ignore[no-untyped-call]
        return value if tag == _TEXT and not _is_ambiguous(value) else f"'{value}'"
    line, *more = as_yaml([value]).splitlines()
    # The caches would take 0.0 and -0.0 for the same.
    if more or len(line) > _LONGEST_VALUE or (type(value) is float and not value):
        raise _NotSimple
    return line.removeprefix("- ")


def _is_ambiguous(text: str) -> bool:
    """kubectl reads y, n and 1e3 as other types, where PyYAML sees no need for quotes."""
    return text in ("y", "Y", "n", "N") or (text[:1] in "0123456789+-." and _is_number(text))


def _is_number(text: str) -> bool:
    try:
        int(text, 0) if text.lstrip("+-")[:2].lower() in ("0x", "0o", "0b") else float(text)
    except ValueError:
        return False
    return True
