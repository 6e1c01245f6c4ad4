"""YAML or JSON files, as people save them, to plain values that know their lines."""

import json
import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any

import yaml

from webhook.model.errors import InputError
from webhook.model.findings import Path
from webhook.model.text import printable, quoted, shortened
from webhook.wire.limits import MAX_DEPTH, TooDeep, check_depth

MAX_ALIAS_VALUES = 100_000
_MERGE = "tag:yaml.org,2002:merge"
# An escaped backslash, a surrogate pair, or in the group half of a pair.
_ESCAPES = re.compile(r"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)


class RememberingResolver(yaml.resolver.Resolver):
    """Remembers values' tags, since each takes regular expressions and manifests repeat their words."""

    _tag_of: Any = staticmethod(lru_cache(4096)(yaml.resolver.Resolver().resolve))

    def resolve(self, kind: type[yaml.Node], value: Any, implicit: Any) -> Any:
        return self._tag_of(kind, value if kind is yaml.ScalarNode else None, implicit)


class UnreadableLine(InputError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")
        self.line = line
        self.cause = cause


class _ManifestLoader(RememberingResolver, yaml.CSafeLoader):
    """Builds what kubectl would send: only JSON's types, with text for keys."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        return {key if isinstance(key, str) else json.dumps(key): value for key, value in mapping.items()}

    def construct_text(self, node: yaml.ScalarNode) -> str:
        return str(self.construct_scalar(node))

    def refuse(self, node: yaml.Node) -> None:
        self.construct_undefined(node)

    def construct_number(self, node: yaml.ScalarNode) -> object:
        # Kubernetes has no base 60, and a number too long to convert is judged where it is used.
        if ":" in (text := self.construct_text(node)) or len(text) > 64:
            return text
        try:
            number = (
                self.construct_yaml_int(node) if node.tag.endswith("int") else self.construct_yaml_float(node)
            )
        except (ValueError, IndexError):
            return text
        return number if abs(number) < float("inf") else text


class _ConfigLoader(_ManifestLoader):
    """Keeps `on`, `off` and numbers as text, for the schema to interpret."""


for _tag in ("timestamp", "value", "binary"):
    _ManifestLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", _ManifestLoader.construct_text)
for _tag in ("int", "float"):
    _ManifestLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", _ManifestLoader.construct_number)
for _tag in ("set", "omap", "pairs"):
    _ManifestLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", _ManifestLoader.refuse)
for _tag in ("bool", "int", "float"):
    _ConfigLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", _ManifestLoader.construct_text)


class Document:
    def __init__(self, value: Any, source: yaml.Node | str, first_line: int = 1) -> None:
        self.value = value
        self._source = source
        self._first_line = first_line
        self._steps: dict[int, dict[str | int, tuple[yaml.Node, yaml.Node]]] = {}  # By each node's id.

    def line(self, path: Path = ()) -> int:
        """The line of the deepest step of the path that the file has."""
        marked = node = self._tree
        for step in path:
            if node is None or step not in (steps := self._steps_from(node)):
                break
            marked, node = steps[step]
        return self._first_line + (marked.start_mark.line if marked else 0)

    @cached_property
    def _tree(self) -> yaml.Node | None:
        return _tree_of(self._source) if isinstance(self._source, str) else self._source

    def _steps_from(self, node: yaml.Node) -> dict[str | int, tuple[yaml.Node, yaml.Node]]:
        """For each key or index under a node, the node that stands on its line, and its value."""
        if isinstance(node, yaml.MappingNode) and id(node) not in self._steps:
            self._steps[id(node)] = {str(key.value): (key, value) for key, value in node.value}
        elif isinstance(node, yaml.SequenceNode) and id(node) not in self._steps:
            self._steps[id(node)] = {index: (item, item) for index, item in enumerate(node.value)}
        return self._steps.get(id(node), {})


def _tree_of(json_text: str) -> yaml.Node | None:
    try:
        # JSON is read as YAML only for its lines, and YAML has no surrogate escapes.
        return yaml.compose(json_text.replace("\\u", "__"), _ManifestLoader)
    except yaml.YAMLError:
        return None


def decode_text(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeError:
        raise InputError("not UTF-8 or UTF-16 text; save it as UTF-8") from None


def read_documents(data: bytes) -> list[Document]:
    """Every document of a file that is not empty."""
    text = decode_text(data)
    if text.lstrip().startswith(("{", "[")) and (documents := _json_documents(text)):
        return documents
    return list(_yaml_documents(_without_marks(text), _ManifestLoader))


def read_config(data: bytes, *, keep_text: bool = False) -> list[Any]:
    """The values of a config file's documents. A repeated key is an error, and a null is left out."""
    loader = _ConfigLoader if keep_text else _ManifestLoader
    text = _without_marks(decode_text(data))
    return [_without_nulls(found.value) for found in _yaml_documents(text, loader, unique_keys=True)]


def _without_marks(text: str) -> str:
    """The text without the byte order marks that files joined with cat have inside."""
    return text.replace("\n\ufeff", "\n")


def _json_documents(text: str) -> list[Document] | None:
    """The JSON documents in a text, or None if it is not JSON, though it may be YAML in flow style."""
    check_depth(text.encode())
    # As Go reads them. Python would keep the half, which cannot be encoded again.
    text = _ESCAPES.sub(lambda match: r"\ufffd" if match[1] else match[0], text)
    decoder = json.JSONDecoder(parse_constant=str, parse_float=_finite_or_text)
    documents: list[Document] = []
    end, line = 0, 1
    while start := json.decoder.WHITESPACE.match(text, end):  # type: ignore[attr-defined]
        if start.end() == len(text):
            break
        line += text.count("\n", end, start.end())
        try:
            value, end = decoder.raw_decode(text, start.end())
        except (ValueError, RecursionError):
            return None
        documents.append(Document(value, text[start.end() : end], line))
        line += text.count("\n", start.end(), end)
    return documents


def _finite_or_text(text: str) -> float | str:
    return number if abs(number := float(text)) < float("inf") else text


def _yaml_documents(text: str, kind: type[_ManifestLoader], unique_keys: bool = False) -> Iterator[Document]:
    loader = kind(text)
    try:
        _check_bounds(text)
        while loader.check_node():
            node = loader.get_node()
            assert node is not None
            if unique_keys:
                _check_unique_keys(node)
            if (value := loader.construct_document(node)) is not None:
                yield Document(value, node)
    except yaml.MarkedYAMLError as error:
        cause = ", ".join(filter(None, (error.context, error.problem)))
        if "nesting depth" in cause:  # libyaml reads ahead, and may meet its own higher limit first.
            raise TooDeep() from None
        hint = "; render templates first, as with helm template" if "{{" in text else ""
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if "\t" in "".join(text.split("\n", line)[line - 1 : line]):
            hint = "; indent with spaces, not tabs"
        raise UnreadableLine(line, f"not valid YAML: {printable(shortened(cause, 200))}{hint}") from None
    except (yaml.YAMLError, KeyError) as error:
        raise InputError(f"not valid YAML: {printable(str(error).splitlines()[0])}") from None
    finally:
        loader.dispose()


def _check_bounds(text: str) -> None:
    """Raises if YAML nests or expands too far. It reads events, as composing could overflow the C stack."""
    anchors: dict[str, tuple[int, int]] = {}  # The values and levels that each stands for.
    open_nodes: list[tuple[str | None, int]] = []
    deepest = [0]
    values = aliased = 0
    for event in yaml.parse(text, _ManifestLoader):
        if isinstance(event, yaml.ScalarEvent):
            weight = 1 + len(event.value) // 256
            values += weight
            if event.anchor:
                anchors[event.anchor] = (weight, 0)
            continue
        depth = len(open_nodes)
        line = event.start_mark.line + 1 if event.start_mark else 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, values))
            deepest.append(depth + 1)
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before = open_nodes.pop()
            reached = deepest.pop()
            deepest[-1] = max(deepest[-1], reached)
            if anchor:
                anchors[anchor] = (values - values_before, reached - depth + 1)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors or any(anchor == event.anchor for anchor, _ in open_nodes):
                raise UnreadableLine(line, f"the alias {quoted(event.anchor)} names no finished anchor")
            size, levels = anchors[event.anchor]
            values += size
            aliased += size
            deepest[-1] = max(deepest[-1], depth + levels)
            if aliased > MAX_ALIAS_VALUES:
                raise UnreadableLine(
                    line, f"aliases expand to more than {MAX_ALIAS_VALUES} values; use fewer"
                )
        if deepest[-1] > MAX_DEPTH:
            raise UnreadableLine(line, str(TooDeep()))


def _check_unique_keys(node: yaml.Node) -> None:
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _check_unique_keys(item)
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != _MERGE:
                if key.value in seen:
                    raise UnreadableLine(
                        key.start_mark.line + 1, f"{quoted(key.value)} is set twice; keep one"
                    )
                seen.add(key.value)
            _check_unique_keys(value)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        if isinstance(labels := value.get("labels"), dict):  # A label's value may be blank.
            value = value | {"labels": {key: "" if text is None else text for key, text in labels.items()}}
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value if item is not None]
    return value
