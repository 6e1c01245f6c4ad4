"""The gangs that pods belong to."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping

from webhook.model.allocation import Allocation
from webhook.model.demand import PendingPod
from webhook.model.gang import Gang
from webhook.model.membership import Membership
from webhook.model.policy import Settings
from webhook.state.changes import Changes

Known = PendingPod | Allocation  # A member that waits, or that is bound.


class GangIndex:
    def __init__(self, settings: Settings, changes: Changes) -> None:
        self.pod_groups: dict[tuple[str, str], int] = {}  # Each one's minMember, by namespace and name.
        self.successes: dict[str, str] = {}  # The gang of each member that has succeeded, by its UID.
        # Is told a gang's key at each change, with what a bound member held if that one was lost.
        self.on_change: Callable[[str, Allocation | None], None] = lambda key, lost: None
        self._settings = settings
        self._changes = changes
        self._members: dict[str, dict[str, Known]] = {}
        self._gang_of: dict[str, str] = {}
        self._controllers: dict[str, dict[str, str]] = {}  # Of those that have succeeded, by gang and UID.
        self._done: dict[str, dict[str, int]] = {}  # By gang, and by the UID of its Job.
        self._gangs: dict[str, Gang] = {}

    def all(self) -> list[Gang]:
        return [gang for key in sorted(self._members) if (gang := self.get(key))]

    def has_any_in(self, namespace: str) -> bool:
        return any(key.startswith(f"{namespace}/") for key in self._members)

    def get(self, key: str) -> Gang | None:
        """A gang by its key. It is the same object until the gang changes."""
        if key not in self._gangs and key in self._members:
            self._gangs[key] = self._read(key, self._members[key])
        return self._gangs.get(key)

    def observe(self, uid: str, pod: Known | None) -> None:
        key, earlier = pod.gang.key if pod and pod.gang else None, self._gang_of.get(uid)
        before = self._members[earlier][uid] if earlier else None
        if (key is None and earlier is None) or pod == before:
            return
        if earlier and earlier != key:
            del self._gang_of[uid], self._members[earlier][uid]
            if not self._members[earlier]:
                del self._members[earlier]
                self._done.pop(earlier, None)
            self._changed(earlier, before if isinstance(before, Allocation) and before.shares else None)
        if key and pod:
            self._gang_of[uid] = key
            self._members.setdefault(key, {})[uid] = pod
            self._changed(key)

    def observe_success(self, uid: str, membership: Membership) -> None:
        self.successes[uid] = membership.key
        self._controllers.setdefault(membership.key, {})[uid] = membership.controller
        self._changed(membership.key)

    def forget_success(self, uid: str) -> None:
        if key := self.successes.pop(uid, None):
            del self._controllers[key][uid]
            if not self._controllers[key]:
                del self._controllers[key]
            self._changed(key)

    def observe_job(self, key: str, uid: str, done: int) -> None:
        """Takes in how many pods of one of a gang's Jobs are done, since those may have been deleted."""
        if key in self._members and self._done.get(key, {}).get(uid, 0) != done:
            self._done.setdefault(key, {})[uid] = done
            self._changed(key)

    def observe_pod_group(self, name: tuple[str, str], size: int | None) -> None:
        if size != self.pod_groups.pop(name, None):
            self._gangs.clear()
            self._changes.freed_anywhere()
        if size is not None:
            self.pod_groups[name] = size

    def _changed(self, key: str, lost: Allocation | None = None) -> None:
        self._gangs.pop(key, None)
        self._changes.freed_anywhere()
        self.on_change(key, lost)

    def _read(self, key: str, members: Mapping[str, Known]) -> Gang:
        pods = sorted(
            ((pod.gang, pod) for pod in _without_superseded(members.values()) if pod.gang),
            key=lambda each: each[0].order(each[1].name),
        )
        namespace, ours = pods[0][1].namespace, self._settings.scheduler_name
        unbound = [pod for _, pod in pods if isinstance(pod, PendingPod)]
        bound = [pod for _, pod in pods if isinstance(pod, Allocation) and pod.ends_by is None]
        controllers = {membership.controller for membership, _ in pods} - {""}
        succeeded = Counter(self._controllers.get(key, {}).values()) | Counter(self._done.get(key, {}))
        return Gang(
            key=key,
            namespace=namespace,
            name=pods[0][0].name,
            size=max(each.size or self.pod_groups.get((namespace, each.pod_group), 0) for each, _ in pods),
            block=max(membership.block for membership, _ in pods),
            bound=bound,
            waiting=[pod for pod in unbound if pod.scheduler == ours and not pod.host.is_gated],
            excused=sum(pod.scheduler != ours for pod in unbound)
            + sum(succeeded[each] for each in (succeeded if pods[0][0].is_one_run else controllers)),
            succeeded=succeeded.total(),
            leaving=len(members) - len(unbound) - len(bound),
        )


def _without_superseded(members: Collection[Known]) -> list[Known]:
    """The members, less those of a revision that their workload has begun to replace."""
    newest_last = sorted(members, key=lambda pod: (pod.created, isinstance(pod, PendingPod)))
    current = {pod.gang.replaced_by: pod.gang.revision for pod in newest_last if pod.gang}
    return [pod for pod in members if pod.gang and pod.gang.revision == current[pod.gang.replaced_by]]
