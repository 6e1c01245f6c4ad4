"""Running sums."""

from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

Key = TypeVar("Key")


class Totals(Generic[Key]):
    """Amounts by resource, for each namespace or node. A sum of 0 is left out."""

    def __init__(self) -> None:
        self._sums: dict[str, dict[Key, int]] = {}

    def add(self, owner: str, amounts: Iterable[tuple[Key, int]], sign: int = 1) -> None:
        sums = self._sums.setdefault(owner, {})
        for resource, amount in amounts:
            if total := sums.pop(resource, 0) + sign * amount:
                sums[resource] = total
        if not sums:
            del self._sums[owner]

    def of(self, owner: str) -> Mapping[Key, int]:
        return self._sums.get(owner) or {}

    def amount(self, owner: str, resource: Key) -> int:
        return self._sums[owner].get(resource, 0) if owner in self._sums else 0

    def owners(self) -> list[str]:
        return list(self._sums)
