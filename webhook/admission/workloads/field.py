"""A value in a manifest, with its place. Nothing checks a custom resource's shape, so any step may fail."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from webhook.model.findings import Path
from webhook.wire.objects import NOTHING


class Field(Struct, gc=False):
    value: Any
    path: Path = ()

    def __getitem__(self, key: str) -> "Field":
        return Field(self.mapping.get(key), (*self.path, key))

    @property
    def mapping(self) -> Mapping[str, Any]:
        return self.value if isinstance(self.value, dict) else NOTHING

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ""

    def count(self, default: int) -> int:
        return max(self.value, 0) if type(self.value) is int else default

    def children(self) -> list["Field"]:
        """The objects and lists in a list or an object."""
        entries = enumerate(self.value) if isinstance(self.value, list) else self.mapping.items()
        return [
            Field(child, (*self.path, key))
            for key, child in entries
            if child and isinstance(child, dict | list)
        ]

    def objects(self) -> list["Field"]:
        """The items of a list, if all are objects."""
        if not isinstance(self.value, list) or not all(isinstance(item, dict) for item in self.value):
            return []
        return [Field(item, (*self.path, index)) for index, item in enumerate(self.value)]
