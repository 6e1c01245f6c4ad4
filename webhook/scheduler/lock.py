"""Takes and clears node locks. Each change is a compare-and-swap on the node's version."""

import msgspec

from webhook.kube.api import ApiError, resource_path
from webhook.kube.informers import Informers
from webhook.kube.pods import get_pod, touch_pod
from webhook.kube.watch import decode
from webhook.wire import keys
from webhook.wire.lock import NodeLock, needs_lock, read_lock, write_lock
from webhook.wire.objects import Metadata, Node

_NODES = msgspec.json.Decoder(Node)
_CALL_SECONDS = 5


class NodeLocks:
    def __init__(self, informers: Informers, timeout: float) -> None:
        self._api, self._now = informers.api, informers.now
        self._cache = informers.cache
        self.timeout = timeout

    def last_seen_unlocked(self, name: str) -> Node | None:
        """The node as the watch saw it, if unlocked. Locking it fails if the watch is behind."""
        if name in self._cache.locks or name not in self._cache.node_versions:
            return None
        return Node(Metadata(name, resource_version=str(self._cache.node_versions[name])))

    async def read(self, name: str) -> Node:
        return decode(
            await self._api.request("GET", resource_path("nodes", name=name), timeout=_CALL_SECONDS), _NODES
        )

    async def is_spent(self, node: Node, grace: float, rebinding: tuple[str, str] | None = None) -> bool:
        """Whether the node's lock may be replaced. If so, no Binding made under it can land any more.

        A holder that is not bound yet gets `grace` seconds, unless it is the pod that we are `rebinding`.
        """
        lock = read_lock(node)
        if lock is None:
            return True
        age = lock.age(self._now())
        if not lock.pod or not lock.namespace:
            return age >= self.timeout
        holder = await get_pod(self._api, lock.namespace, lock.pod)
        if holder and not holder.spec.node_name:
            mine = (lock.namespace, lock.pod) == rebinding
            if not mine and age < (min(grace, self.timeout) if lock.fenceable else self.timeout):
                return False
            holder = await touch_pod(self._api, lock.namespace, lock.pod, holder.uid)
        return (
            holder is None
            or holder.spec.node_name != node.name
            or not needs_lock(holder, self._cache.settings.catalogue)
            or age >= self.timeout
        )

    async def take(self, node: Node, namespace: str, pod: str) -> Node | None:
        """Locks a node for a pod and returns the node, or None if that has changed since it was read."""
        text = write_lock(self._now(), namespace, pod, read_lock(node))
        return await self._swap(node, {keys.NODE_LOCK: text, keys.FENCED_LOCK: text})

    async def clear_if_spent(
        self, name: str, grace: float, only: tuple[str, str] | None = None
    ) -> NodeLock | None:
        """Clears a node's lock if it is spent, and returns it. With `only`, just that pod's lock."""
        while True:
            node = await self.read(name)
            lock = read_lock(node)
            if lock is None or (only and (lock.namespace, lock.pod) != only):
                return None
            if not await self.is_spent(node, grace, only):
                return None
            if await self._swap(node, {keys.NODE_LOCK: None, keys.FENCED_LOCK: None}):
                return lock

    async def _swap(self, node: Node, annotations: dict[str, str | None]) -> Node | None:
        patch = {"metadata": {"resourceVersion": node.meta.resource_version, "annotations": annotations}}
        try:
            path = resource_path("nodes", name=node.name)
            return decode(await self._api.request("PATCH", path, patch, timeout=_CALL_SECONDS), _NODES)
        except ApiError as error:
            if error.status == 409:
                return None
            raise
