"""Which of a cluster's device pods may be moved, and what would replace them."""

from contextlib import suppress

from webhook.model.allocation import Allocation
from webhook.model.errors import InputError
from webhook.model.group import Member
from webhook.planning.moves import Movable
from webhook.planning.victims import Budget
from webhook.state.cache import ClusterCache
from webhook.state.snapshot import Snapshot
from webhook.wire import keys
from webhook.wire.demands import read_pending_pod
from webhook.wire.objects import Pod
from webhook.wire.requests import containers_of, device_requests

NO_CONTROLLER = "it has no controller to make it again"
PROTECTED = "a disruption budget protects it"
OF_DAEMON_SET = "it is a DaemonSet's"


class Movers:
    def __init__(self, snapshot: Snapshot, cache: ClusterCache) -> None:
        self._cache = cache
        self._pods = {pod.uid: pod for pod in snapshot.pods if pod.uid in cache.bound}
        self._members: dict[str, Member] = {}
        self._budgets: dict[str, Budget] = {}
        in_namespace: dict[str, list[Pod]] = {}
        for pod in self._pods.values():
            in_namespace.setdefault(pod.namespace, []).append(pod)
        for each in snapshot.budgets:
            covered = [pod.uid for pod in in_namespace.get(each.namespace, ()) if each.covers(pod.labels)]
            budget = Budget(frozenset(covered), each.allowed)
            for uid in covered:
                # The API server never evicts a pod that two budgets cover.
                self._budgets[uid] = Budget(frozenset([uid]), 0) if uid in self._budgets else budget

    def member(self, uid: str) -> Member:
        if uid not in self._members:
            pod = read_pending_pod(self._pods[uid], self._cache.settings)
            assert pod is not None
            self._members[uid] = Member(pod, self._cache.nodes_for(pod.host))
        return self._members[uid]

    def movable(self, priority: int, jobs: bool) -> Movable:
        uids = {uid for uid, pod in self._cache.bound.items() if not self.pin(pod, priority, jobs)}
        return Movable(uids, self.member, self._budgets)

    def pin(self, pod: Allocation, priority: int, jobs: bool) -> str | None:
        """Why a pod must stay when room is made for one of this priority, or None if it may move."""
        if why := self.why_not_replaced(pod):
            return why
        if pod.gang:
            return "it is a gang's member"
        if pod.priority > priority:
            return "it has a higher priority"
        if self._pods[pod.uid].annotations.get(keys.SAFE_TO_EVICT) == "false":
            return "it is marked as not safe to evict"
        if self.is_protected(pod):
            return PROTECTED
        is_job = pod.owner.partition("/")[0].endswith("Job")
        return "it is a Job's, and --move-jobs is not given" if is_job and not jobs else None

    def why_not_replaced(self, pod: Allocation) -> str | None:
        kind = pod.owner.partition("/")[0]
        if kind in ("", "Node"):
            return NO_CONTROLLER
        if kind == "DaemonSet":
            return OF_DAEMON_SET
        with suppress(InputError):
            requests = device_requests(containers_of(self._pods[pod.uid]), self._cache.settings.catalogue)
            if pod.gang or any(request.count for request in requests):
                return None
        return "what it asks for cannot be read"

    def is_protected(self, pod: Allocation) -> bool:
        return pod.uid in self._budgets and self._budgets[pod.uid].allowed < 1
