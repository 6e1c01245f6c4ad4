"""Which nodes changed when, so that a reader can redo only those."""

from collections.abc import Collection

_MOST_DEPARTED_NODES = 1000


class Changes:
    def __init__(self) -> None:
        self.version = 0
        self.last_freed = 0  # The latest version at which room may have appeared.
        self._nodes: dict[str, int] = {}  # Each node's latest version, oldest first.
        self._forgotten_until = 0

    def touch(self, node: str, freed: bool) -> None:
        self.version += 1
        self._nodes.pop(node, None)
        self._nodes[node] = self.version
        if freed:
            self.last_freed = self.version

    def freed_anywhere(self) -> None:
        """Notes that something other than a node changed, such as a quota, and may have freed room."""
        self.last_freed = self.version = self.version + 1

    def version_of(self, node: str) -> int:
        return self._nodes.get(node, self._forgotten_until)

    def since(self, version: int) -> list[str] | None:
        """The nodes that changed after a version, or None if that is too long ago to tell."""
        if version < self._forgotten_until:
            return None
        changed = []
        for node, changed_at in reversed(self._nodes.items()):
            if changed_at <= version:
                break
            changed.append(node)
        return changed

    def prune(self, present: Collection[str]) -> None:
        if len(self._nodes) > len(present) + _MOST_DEPARTED_NODES:
            self._nodes = {name: version for name, version in self._nodes.items() if name in present}
            self._forgotten_until = self.version
