"""A value in a manifest, with its place. Nothing checks a custom resource's shape, so any step may fail."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct

from webhook.model.findings import Path
from webhook.model.text import whole_number
from webhook.wire.objects import NOTHING
from webhook.wire.requests import UnreadableField

# A review of more would take seconds, and hundreds of megabytes.
MOST_CONTAINERS = 1000


def too_many_containers() -> UnreadableField:
    return UnreadableField(("spec",), f"has more than {MOST_CONTAINERS} containers; split it")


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
        """The field as a count, else the default. A resource with no schema takes one in quotes too."""
        if type(self.value) in (int, float):
            return max(int(self.value), 0)
        number = whole_number(self.text)
        return default if number is None else number

    def children(self) -> Iterator["Field"]:
        """The objects and lists in a list or an object."""
        for key, child in enumerate(self.value) if isinstance(self.value, list) else self.mapping.items():
            if child and isinstance(child, (dict, list)):
                yield Field(child, (*self.path, key))

    def objects(self) -> list["Field"]:
        """The items of a list, if all are objects."""
        if not isinstance(self.value, list) or not all(isinstance(item, dict) for item in self.value):
            return []
        if len(self.value) > MOST_CONTAINERS:
            raise too_many_containers()
        return [Field(item, (*self.path, index)) for index, item in enumerate(self.value)]
