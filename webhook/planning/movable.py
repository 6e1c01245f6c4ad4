"""Which of a cluster's device pods may be moved, and what would replace them."""

from collections.abc import Iterable
from contextlib import suppress

from webhook.model.allocation import Allocation
from webhook.model.errors import InputError
from webhook.model.group import Member
from webhook.model.text import whole_number
from webhook.planning.moves import Movable
from webhook.planning.victims import Budget, within
from webhook.state.cache import ClusterCache
from webhook.state.snapshot import Snapshot
from webhook.wire import keys
from webhook.wire.demands import read_pending_pod
from webhook.wire.jobs import INDEX_FAILURES
from webhook.wire.objects import Pod
from webhook.wire.quotas import read_usage
from webhook.wire.requests import containers_of, device_requests

NO_CONTROLLER = "it has no controller to make it again"
PROTECTED = "a disruption budget protects it"
NO_RETRY = "its Job has too few retries left, and would fail"
OF_DAEMON_SET = "it is a DaemonSet's"


def why_no_new_pod(pod: Allocation, stored: Pod, cache: ClusterCache) -> str | None:
    """Why no pod would be made elsewhere in place of this one."""
    kind = pod.owner.partition("/")[0]
    if kind in ("", "Node"):
        return NO_CONTROLLER
    if kind == "DaemonSet":
        return OF_DAEMON_SET
    for quota in cache.quotas.on_creation(pod.namespace):
        if quota.used > quota.hard and quota.charge(read_usage(stored), pod.scopes):
            return f"its namespace is past its quota on {quota.key}, so nothing could replace it"
    return None


class Movers:
    def __init__(self, snapshot: Snapshot, cache: ClusterCache) -> None:
        self._cache, self._has_jobs = cache, snapshot.has_jobs
        self._pods = {pod.uid: pod for pod in snapshot.pods if pod.uid in cache.bound}
        self._members: dict[str, Member] = {}
        self._budgets = _disruption_budgets(snapshot, self._pods.values())
        self._retries = _retry_budgets(snapshot, self._pods.values())

    def member(self, uid: str) -> Member:
        if uid not in self._members:
            pod = read_pending_pod(self._pods[uid], self._cache.settings)
            assert pod is not None
            self._members[uid] = Member(pod, self._cache.nodes_for(pod))
        return self._members[uid]

    def movable(self, priority: int, jobs: bool, for_sure: bool) -> Movable:
        uids = {uid for uid, pod in self._cache.bound.items() if not self.pin(pod, priority, jobs, for_sure)}
        return Movable(uids, self.member, {uid: self._limits(uid) for uid in uids})

    def pin(self, pod: Allocation, priority: int, jobs: bool, for_sure: bool) -> str | None:
        """Why a pod must stay when room is made at this priority. `for_sure` moves none on a guess."""
        if why := self.why_not_replaced(pod):
            return why
        if pod.gang:
            return "it is a gang's member"
        if pod.workload:
            return "it is Kueue's to stop"
        if pod.priority > priority:
            return "it has a higher priority"
        if self._pods[pod.uid].annotations.get(keys.SAFE_TO_EVICT) == "false":
            return "it is marked as not safe to evict"
        if not within([pod], self._budgets.get(pod.uid, ())):
            return PROTECTED
        if pod.owner.partition("/")[0].endswith("Job") and not jobs:
            return "it is a Job's, and --move-jobs is not given"
        if self.fail_their_job([pod]):
            return NO_RETRY
        doubts = self.unjudged(pod) if for_sure else ()
        return f"its replacement might not start; not judged: {', '.join(doubts)}" if doubts else None

    def unjudged(self, pod: Allocation) -> list[str]:
        """In words, what may keep a pod's replacement from starting, though there is room for it."""
        is_unread = pod.owner.startswith("Job/") and not self._has_jobs
        return [
            *self._cache.unjudged(self.member(pod.uid).pod),
            *["Jobs' retries, which were not read"] * is_unread,
        ]

    def fail_their_job(self, pods: list[Allocation]) -> list[Allocation]:
        """Those of these pods whose Job has too few retries left for all of them to be evicted."""
        return [pod for pod in pods if not within(pods, self._retries.get(pod.uid, ()))]

    def _limits(self, uid: str) -> list[Budget]:
        return [*self._budgets.get(uid, ()), *self._retries.get(uid, ())]

    def why_not_replaced(self, pod: Allocation) -> str | None:
        if why := why_no_new_pod(pod, self._pods[pod.uid], self._cache):
            return why
        with suppress(InputError):
            requests = device_requests(containers_of(self._pods[pod.uid]), self._cache.settings.catalogue)
            if pod.gang or any(request.count for request in requests):
                return None
        return "what it asks for cannot be read"


def _disruption_budgets(snapshot: Snapshot, pods: Iterable[Pod]) -> dict[str, list[Budget]]:
    """By each pod's UID, the budgets that cover it."""
    in_namespace: dict[str, list[Pod]] = {}
    for pod in pods:
        in_namespace.setdefault(pod.namespace, []).append(pod)
    found: dict[str, list[Budget]] = {}
    for each in snapshot.budgets:
        covered = frozenset(
            pod.uid for pod in in_namespace.get(each.namespace, ()) if each.covers(pod.labels)
        )
        for uid in covered:
            # The API server never evicts a pod that two budgets cover.
            found[uid] = [Budget(frozenset([uid]), 0) if uid in found else Budget(covered, each.allowed)]
    return found


def _retry_budgets(snapshot: Snapshot, pods: Iterable[Pod]) -> dict[str, list[Budget]]:
    """By each pod's UID, how many evictions its Job and its index survive."""
    of_job: dict[str | None, list[Pod]] = {}
    for pod in pods:
        of_job.setdefault(pod.controller.uid if pod.controller else None, []).append(pod)
    found: dict[str, list[Budget]] = {}
    for job in snapshot.jobs:
        uids = frozenset(pod.uid for pod in of_job.get(job.uid, ()))
        for pod in of_job.get(job.uid, ()):
            failures = whole_number(pod.annotations.get(INDEX_FAILURES)) or 0
            limits = (uids, job.evictions_left()), (frozenset([pod.uid]), job.evictions_left(failures))
            found[pod.uid] = [Budget(covered, left) for covered, left in limits if left is not None]
    return found
