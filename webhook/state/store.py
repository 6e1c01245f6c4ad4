"""The objects of one kind that the cache keeps as they are."""

from collections.abc import Callable
from typing import Generic, TypeVar

from msgspec.structs import replace

from webhook.wire.objects import Metadata, Object

T = TypeVar("T", bound=Object)
Name = tuple[str, str]  # The namespace, which may be empty, and the name.


class Store(Generic[T]):
    def __init__(self, changed: Callable[[], None]) -> None:
        """`changed` is called when an object comes or goes, or differs in a field that is read."""
        self.items: dict[Name, T] = {}
        self.is_known = False  # Whether the kind could be read, so that none means none.
        self._changed = changed

    def observe(self, item: T) -> None:
        slim = replace(item, metadata=Metadata(deletion_timestamp=item.meta.deletion_timestamp))
        if self.items.get((item.namespace, item.name)) != slim:
            self.items[item.namespace, item.name] = slim
            self._changed()

    def forget(self, name: Name) -> None:
        if self.items.pop(name, None) is not None:
            self._changed()
