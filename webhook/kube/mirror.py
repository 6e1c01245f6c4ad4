"""Keeps a ledger in step with the cluster's nodes, pods and quotas."""

import asyncio
import gc
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter

from webhook.filter.choose import Chooser
from webhook.kube.api import Api, Query, resource_path
from webhook.kube.pods import BINDING_PREFIX
from webhook.kube.watch import Watch, pages
from webhook.model.policy import Settings
from webhook.state.ledger import Ledger
from webhook.wire import keys
from webhook.wire.objects import Node, Pod, ResourceQuota

UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"

# How long a healthy watch may take to echo a write before the API server is asked directly.
_ECHO_SECONDS = 0.5
_TICK_SECONDS = 0.5

log = logging.getLogger(__name__)


class Mirror:
    """For one catalogue: another one needs every object read again, by a new mirror."""

    def __init__(self, api: Api, settings: Settings) -> None:
        self.api = api
        self.ledger = ledger = Ledger(settings)
        self.chooser = Chooser(ledger)
        # By UID, the namespace and name of each pod that some extender has set out to bind.
        self.being_bound: dict[str, tuple[str, str]] = {}
        self.on_pod: Callable[[Pod], None] = lambda pod: None
        self.on_pod_gone: Callable[[str], None] = lambda uid: None
        self.on_pods_listed: Callable[[set[str]], None] = lambda uids: None
        self.on_node: Callable[[Node], None] = lambda node: None
        self._waiters: dict[asyncio.Future[None], Callable[[], bool]] = {}
        self._nodes = Watch(
            api,
            "nodes",
            Node,
            observe=self._observe_node,
            forget=lambda node: ledger.forget_node(node.name),
            keep_only=self._keep_only_nodes,
            identity=attrgetter("name"),
            progressed=self._wake_waiters,
        )
        self._pods = Watch(
            api,
            "pods",
            Pod,
            observe=self._observe_pod,
            forget=lambda pod: self._forget_pod(pod.uid),
            keep_only=self._keep_only_pods,
            identity=attrgetter("uid"),
            progressed=self._wake_waiters,
            query={"fieldSelector": UNFINISHED},
        )
        self._quotas = Watch(
            api,
            "resourcequotas",
            ResourceQuota,
            observe=ledger.observe_quota,
            forget=lambda quota: ledger.forget_quota(quota.namespace, quota.name),
            keep_only=self._keep_only_quotas,
            identity=lambda quota: f"{quota.namespace}/{quota.name}",
            progressed=self._wake_waiters,
        )
        self.watches = (self._nodes, self._pods, self._quotas)

    @property
    def unsynced(self) -> str | None:
        """Why the ledger cannot be used yet."""
        for watch in self.watches:
            if not watch.synced:
                return f"still reading the cluster's {watch.plural}" + (
                    f": {watch.problem}" if watch.problem else ""
                )
        return None

    @property
    def current(self) -> bool:
        return all(watch.current for watch in self.watches)

    async def run(self) -> None:
        self.ledger.advance(time.time())
        async with asyncio.TaskGroup() as tasks:
            for watch in self.watches:
                tasks.create_task(watch.run())
            await self.until(lambda: self.unsynced is None)
            # The collector would walk the whole ledger, in the middle of a request, to free nothing.
            gc.unfreeze()  # An earlier mirror may be in there.
            gc.collect()
            gc.freeze()
            log.info("synced", extra={"nodes": len(self.ledger.nodes), "device_pods": len(self.ledger.bound)})
            while True:
                self.ledger.advance(time.time())
                await asyncio.sleep(_TICK_SECONDS)

    async def until(self, condition: Callable[[], bool], timeout: float | None = None) -> bool:
        """Looks again whenever a watch brings news."""
        if condition():
            return True
        waiter = asyncio.get_running_loop().create_future()
        self._waiters[waiter] = condition
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(waiter, timeout)
        finally:
            del self._waiters[waiter]
        return condition()

    async def catch_up(self, version: int, node: str, namespace: str) -> None:
        """Returns once the ledger has every write up to that pod version that bears on a bind."""
        if await self.until(lambda: self._pods.version >= version, _ECHO_SECONDS):
            return
        await self.reread_node(node, version)
        if self.ledger.quota_limits(namespace):
            await self._reread(resource_path("pods", namespace), UNFINISHED, version)

    async def reread_node(self, node: str, version: int | None = None) -> None:
        """Asks the API server for a node's pods, in case the watch is behind."""
        selector = f"spec.nodeName={node},{UNFINISHED}"
        listed = await self._reread(resource_path("pods"), selector, version or self._pods.version)
        if listed is not None:
            present, at = listed
            for uid, holding in list(self.ledger.holdings(node).items()):
                if holding.standing == "bound" and uid not in present and self.ledger.seen_before(uid, at):
                    self._forget_pod(uid)
        self._wake_waiters()

    async def _reread(self, path: str, selector: str, version: int) -> tuple[set[str], int] | None:
        query: Query = {
            "fieldSelector": selector,
            "resourceVersion": version,
            "resourceVersionMatch": "NotOlderThan",
        }
        present: set[str] = set()
        async for page in pages(self.api, path, Pod, query):
            # Once the watch is past this list, the list could only bring back pods that are gone.
            if page.version <= self._pods.version:
                return None
            for pod in page.items or ():
                self._observe_pod(pod)
                present.add(pod.uid)
        return present, page.version

    def adopt(self, pod: Pod) -> None:
        """Takes in the answer to a write of ours, ahead of the watch."""
        if pod.version > self._pods.version:
            self._observe_pod(pod)

    def _wake_waiters(self) -> None:
        for waiter, condition in self._waiters.items():
            if not waiter.done() and condition():
                waiter.set_result(None)

    def _observe_node(self, node: Node) -> None:
        self.ledger.observe_node(node)
        self.on_node(node)

    def _observe_pod(self, pod: Pod) -> None:
        self.ledger.observe_pod(pod)
        if not pod.spec.node_name and pod.annotations.get(keys.ATTEMPT, "").startswith(BINDING_PREFIX):
            self.being_bound[pod.uid] = (pod.namespace, pod.name)
        else:
            self.being_bound.pop(pod.uid, None)
        self.on_pod(pod)

    def _forget_pod(self, uid: str) -> None:
        self.ledger.forget_pod(uid)
        self.being_bound.pop(uid, None)
        self.on_pod_gone(uid)

    def _keep_only_nodes(self, names: set[str], version: int) -> None:
        for name in self.ledger.nodes.keys() - names:
            self.ledger.forget_node(name)

    def _keep_only_pods(self, uids: set[str], version: int) -> None:
        for uid in self.ledger.known_pods() - uids:
            if self.ledger.seen_before(uid, version):
                self._forget_pod(uid)
        self.being_bound = {uid: pod for uid, pod in self.being_bound.items() if uid in uids}
        self.on_pods_listed(uids)

    def _keep_only_quotas(self, names: set[str], version: int) -> None:
        for namespace, name in self.ledger.quota_names():
            if f"{namespace}/{name}" not in names:
                self.ledger.forget_quota(namespace, name)
