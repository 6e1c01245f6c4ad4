"""Keeps each node's hami-vnpu-core label, and clears locks that were left."""

import asyncio
import logging

from webhook.kube.api import ApiError, resource_path
from webhook.kube.informers import Informers
from webhook.kube.isolation import isolated
from webhook.model.node import NodeInfo
from webhook.model.policy import SOFT_NODE
from webhook.scheduler.lock import NodeLocks
from webhook.wire.lock import NodeLock

_LABEL_SWEEP_SECONDS = 0.1
_LOCK_SWEEP_SECONDS = 3
# Longer than a live bind holds a lock before its Binding, since the other replica sweeps too.
_UNBOUND_GRACE_SECONDS = 10
_RETRY_SECONDS = 1

log = logging.getLogger(__name__)


class NodeController:
    def __init__(self, informers: Informers, locks: NodeLocks) -> None:
        self._informers, self._cache = informers, informers.cache
        self._locks = locks

    async def run(self) -> None:
        await asyncio.gather(self._follow_nodes(), self._clear_spent_locks())

    async def _follow_nodes(self) -> None:
        cache, seen = self._cache, -1
        while True:
            changed = cache.changes.since(seen)
            seen = cache.changes.version
            for name in list(cache.nodes) if changed is None else changed:
                with isolated("following a node", name):
                    if name in cache.nodes and not await self._label(cache.nodes[name]):
                        seen = -1
                        await asyncio.sleep(_RETRY_SECONDS)
            await asyncio.sleep(_LABEL_SWEEP_SECONDS)

    async def _label(self, node: NodeInfo) -> bool:
        """Copies a node's mode from the plugin's annotation to a label, which selectors can match."""
        has_npus = any(inventory.chip.vendor.modes for inventory in node.inventories.values())
        label = str(node.soft).lower() if node.states_mode or (node.soft and has_npus) else None
        try:
            if node.labels.get(SOFT_NODE) != label:
                patch = {"metadata": {"labels": {SOFT_NODE: label}}}
                await self._informers.api.request("PATCH", resource_path("nodes", name=node.name), patch)
        except ApiError as error:
            if error.status != 404:
                log.warning("node not labelled", extra={"node": node.name, "cause": str(error)})
                return False
        return True

    async def _clear_spent_locks(self) -> None:
        seen: dict[str, NodeLock] = {}
        while True:
            await asyncio.sleep(_LOCK_SWEEP_SECONDS)
            # A lock in use is gone by the next sweep. Nodes with none of our chips are not ours to touch.
            lingering = [
                node
                for node, lock in self._cache.locks.items()
                if seen.get(node) == lock and self._cache.nodes[node].inventories
            ]
            seen = dict(self._cache.locks)
            for node in lingering:
                with isolated("checking a lock", node):
                    if lock := await self._locks.clear_if_spent(node, _UNBOUND_GRACE_SECONDS):
                        log.info("cleared a spent lock", extra={"node": node, "lock": lock.text})
