"""Background care of nodes: the hami-vnpu-core label, and locks that their takers left behind."""

import asyncio
import logging

from webhook.kube.api import ApiError, resource_path
from webhook.kube.mirror import Mirror
from webhook.model.policy import SOFT_NODE
from webhook.scheduler.lock import NodeLocks
from webhook.wire.lock import NodeLock
from webhook.wire.objects import Node

_LOCK_SWEEP_SECONDS = 3
# Longer than a live bind holds a lock before its Binding, since the other replica sweeps too.
_UNBOUND_GRACE_SECONDS = 10
_RETRY_SECONDS = 1

log = logging.getLogger(__name__)


class Caretaker:
    def __init__(self, mirror: Mirror, locks: NodeLocks) -> None:
        self._mirror, self._ledger = mirror, mirror.ledger
        self._locks = locks
        self._labels_due: dict[str, str | None] = {}

    def observe(self, node: Node) -> None:
        """The plugin publishes a node's mode as an annotation, which no selector can match."""
        info = self._ledger.nodes[node.name]
        has_npus = any(inventory.chip.vendor.modes for inventory in info.inventories.values())
        if SOFT_NODE in node.annotations or (info.soft and has_npus):
            label = "true" if info.soft else "false"
        else:
            label = None
        if node.labels.get(SOFT_NODE) == label:
            self._labels_due.pop(node.name, None)
        else:
            self._labels_due[node.name] = label

    async def keep_labels(self) -> None:
        while True:
            await self._mirror.until(lambda: bool(self._labels_due))
            for name in list(self._labels_due):
                if name in self._labels_due:
                    await self._label(name, self._labels_due.pop(name))

    async def _label(self, name: str, value: str | None) -> None:
        try:
            patch = {"metadata": {"labels": {SOFT_NODE: value}}}
            await self._mirror.api.request("PATCH", resource_path("nodes", name=name), patch)
        except ApiError as error:
            if error.status != 404:
                log.warning("node not labelled", extra={"node": name, "cause": str(error)})
                self._labels_due.setdefault(name, value)
                await asyncio.sleep(_RETRY_SECONDS)

    async def clear_spent_locks(self) -> None:
        seen: dict[str, NodeLock] = {}
        while True:
            await asyncio.sleep(_LOCK_SWEEP_SECONDS)
            # A lock in use is gone by the next sweep. Nodes with none of our chips are not ours to touch.
            lingering = [
                node
                for node, lock in self._ledger.locks.items()
                if seen.get(node) == lock and self._ledger.nodes[node].inventories
            ]
            seen = dict(self._ledger.locks)
            for node in lingering:
                try:
                    if lock := await self._locks.clear_if_spent(node, _UNBOUND_GRACE_SECONDS):
                        log.info("cleared a spent lock", extra={"node": node, "lock": lock.text})
                except ApiError as error:
                    log.warning("lock not checked", extra={"node": node, "cause": str(error)})
