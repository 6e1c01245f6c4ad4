"""Finds and reads the manifests that a command line names."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from webhook.config import read_file
from webhook.model.errors import InputError
from webhook.model.findings import Path
from webhook.model.text import printable, quoted
from webhook.wire.documents import Document, UnreadableLine, decode_text, read_documents

_LARGEST_FILE = 64 * 2**20
_KIND = re.compile("[A-Z][A-Za-z0-9-]*")
_ENDINGS = (".yaml", ".yml", ".json")


class Manifest(Struct):
    file: str
    value: dict[str, Any]
    document: Document
    within: Path  # Its place in the document, for an item of a List.

    def line(self, path: Path = ()) -> int:
        return self.document.line((*self.within, *path))

    @property
    def kind(self) -> str:
        return str(self.value["kind"])

    @property
    def name(self) -> str:
        return str(self.metadata.get("name") or self.metadata.get("generateName") or "")

    @property
    def metadata(self) -> dict[str, Any]:
        metadata = self.value.get("metadata")
        return metadata if isinstance(metadata, dict) else {}

    def namespace(self, default: str) -> str:
        return str(self.metadata.get("namespace") or default)


class Unreadable(Struct):
    file: str
    line: int | None
    cause: str

    def __str__(self) -> str:
        return printable(
            f"{self.file}:{self.line}: {self.cause}" if self.line else f"{self.file}: {self.cause}"
        )


def read_manifests(sources: Sequence[str], skip_others: bool = False) -> Iterator[Manifest | Unreadable]:
    """Yields each object of these files and folders, and each fault, so that one hides no other."""
    for source in sources:
        if source == "-" or not os.path.isdir(source):
            yield from _read(source, not skip_others, skip_others)
            continue
        files = list(_files_in(source))
        if not files:
            yield Unreadable(source, None, "holds no .yaml, .yml or .json file; check the path")
        for file in files:
            yield from _read(file, False, skip_others)


def _files_in(folder: str) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files):
            if name.lower().endswith(_ENDINGS) and not name.startswith("."):
                yield os.path.join(parent, name)


def _read(source: str, named: bool, skip_others: bool) -> Iterator[Manifest | Unreadable]:
    file = "<stdin>" if source == "-" else source
    try:
        data = read_file(source, _LARGEST_FILE)
        if skip_others and "apiVersion" not in decode_text(data):
            return  # It may be YAML with another program's tags, which cannot be read.
        documents = read_documents(data)
    except UnreadableLine as error:
        yield Unreadable(file, error.line, error.cause)
    except InputError as error:
        yield Unreadable(file, None, str(error))
    else:
        for document in documents:
            for found in _objects(file, document, document.value, ()):
                # A folder may hold values files and the like beside its manifests.
                if named or isinstance(found, Manifest):
                    yield found


def _objects(file: str, document: Document, value: Any, within: Path) -> Iterator[Manifest | Unreadable]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            if item is not None:
                yield from _objects(file, document, item, (*within, index))
    elif not isinstance(value, dict) or not isinstance(value.get("kind"), str):
        yield Unreadable(file, document.line(within), "not a Kubernetes object; it needs apiVersion and kind")
    elif not _KIND.fullmatch(value["kind"]) or value["kind"] == "POD":
        cause = f"the kind {quoted(value['kind'])} is misspelt; write it as in Pod or StatefulSet"
        yield Unreadable(file, document.line((*within, "kind")), cause)
    elif (
        value["kind"].endswith("List") and isinstance(value.get("items") or [], list) and "spec" not in value
    ):
        # The API server's own lists leave each item's kind out.
        implied = {"apiVersion": value.get("apiVersion"), "kind": value["kind"].removesuffix("List") or None}
        items = [
            implied | item if isinstance(item, dict) and "kind" not in item else item
            for item in value.get("items") or ()
        ]
        yield from _objects(file, document, items, (*within, "items"))
    else:
        yield Manifest(file, value, document, within)
