"""Decides what becomes of a workload that has got quota, and reserves its room."""

from typing import Literal

from msgspec import Struct

from webhook.filter.placing import Candidate, place_group
from webhook.filter.simulation import Simulation
from webhook.kube.informers import Informers
from webhook.model.allocation import Allocation
from webhook.model.errors import InputError
from webhook.model.group import Group
from webhook.model.reservation import Purpose
from webhook.model.text import counted
from webhook.planning.queued import PodsAlike, group_of, lacks_metadata, read_pod_sets
from webhook.planning.reclaim import plan_reclaim
from webhook.report.shortage import Forecast, shortage_of_gang
from webhook.scheduler.reservations import Reservations
from webhook.wire.kueue import Workload, time_of
from webhook.wire.reservations import reserved_until

# For Kueue's gated pods to be seen, and for the reviews of long waiters to take a workload up.
_SETTLE_SECONDS = 3
_OVERDUE_SECONDS = 60  # A pod that is still there this long after its grace period is no room to count on.
_MOST_SETS = 3
_FINAL = "Kueue will not try it again, so delete the job and create it anew"


class Verdict(Struct):
    state: Literal["Ready", "Pending", "Retry", "Rejected"]
    message: str
    pod_sets: list[PodsAlike] = []
    victims: list[Workload] = []
    waiter: Group | None = None  # Set if it asks for a long waiter's reservation.
    lacks_more_than_room: bool = False
    again_at: float = 0  # When to judge it again, even if nothing has changed.


def waiting_since(workload: Workload) -> float:
    """When the workload first had quota and no room. Its time in the queue before that does not count."""
    check = workload.check
    return time_of(check if check.get("retryCount") else workload.status.condition("QuotaReserved"))


class Judge:
    def __init__(self, informers: Informers, reservations: Reservations) -> None:
        self._informers, self._cache = informers, informers.cache
        self._reservations = reservations
        self.sets: dict[str, int] = {}  # By UID, how many sets of workloads were requeued for one.

    def judge(self, workload: Workload, first_seen: float) -> Verdict:
        """The verdict on a workload that has held its quota, for all this process knows, since then."""
        if workload.admitted_at:
            return Verdict("Ready", "it was admitted before this check was added")
        try:
            pod_sets = read_pod_sets(workload, self._cache)
        except InputError as error:
            return Verdict("Rejected", f"{error}. {_FINAL}")
        if not pod_sets:
            return Verdict("Ready", "it has no pod with a device that npugate places")
        settled_at = first_seen + _SETTLE_SECONDS
        if lacks_metadata(workload, pod_sets) and self._informers.now() < settled_at:
            return Verdict("Pending", str(workload.check.get("message", "")), again_at=settled_at)
        verdict = self._place(workload, pod_sets, settled_at)
        verdict.pod_sets = pod_sets
        return verdict

    def has_room(self, simulation: Simulation, workload: Workload, pod_sets: list[PodsAlike]) -> bool:
        """Whether the workload fits now. If so, it is left in the simulation."""
        group, start = group_of(workload, pod_sets, waiting_since(workload), self._cache), simulation.mark()
        if not self.lack_beside_room(pod_sets) and place_group(simulation.as_seen_by(group), group):
            return True
        simulation.roll_back(start)
        return False

    def _place(self, workload: Workload, pod_sets: list[PodsAlike], settled_at: float) -> Verdict:
        cache, now = self._cache, self._informers.now()
        if why := self.lack_beside_room(pod_sets):
            return Verdict("Retry", why, lacks_more_than_room=True)
        group = group_of(workload, pod_sets, waiting_since(workload), cache)
        own = list(cache.workloads.idle_rooms(workload.key))
        simulation = self._informers.simulation().as_seen_by(group)
        if candidates := place_group(simulation, group):
            self._reserve(workload, candidates, now + cache.settings.gang_timeout)
            return Verdict("Ready", f"room is reserved for its {counted(len(candidates), 'pod')}")
        shortage = _shortage(simulation, group, pod_sets)
        if shortage.outlook == "never fits":
            if self._never_fits_at_best(workload):
                return Verdict("Rejected", f"{shortage}. {_FINAL}")
            return Verdict("Retry", f"with the flavor and the size that Kueue chose, it {shortage}")
        has_begun = any(each.purpose == Purpose.QUEUED for each in own)
        if verdict := self._make_room(workload, simulation, group, own[0].until if has_begun else None):
            return verdict
        if has_begun:
            self._reservations.for_workload(workload.key, [], 0)
        elif own:
            reserved = f"room that frees up is reserved for it until {reserved_until(own)}"
            return Verdict("Pending", f"{shortage}; {reserved}", waiter=group, again_at=own[0].until)
        since, settings = waiting_since(workload), cache.settings
        # If it gave its quota back, Kueue would start the others again and stop them at its next try.
        until = time_of(workload.status.condition("QuotaReserved")) + settings.reserve_for
        if now < until and self._others_were_stopped_for(workload):
            waiter = group if settings.reserve_after else None
            return Verdict(
                "Pending", str(shortage), waiter=waiter, again_at=min(until, now + _SETTLE_SECONDS)
            )
        if now < settled_at and 0 < settings.reserve_after <= now - since:
            return Verdict("Pending", str(shortage), waiter=group, again_at=settled_at)
        return Verdict("Retry", str(shortage))

    def _never_fits_at_best(self, workload: Workload) -> bool:
        pod_sets = read_pod_sets(workload, self._cache, at_best=True)
        group, simulation = group_of(workload, pod_sets, 0, self._cache), self._informers.simulation()
        return (
            not place_group(simulation, group)
            and _shortage(simulation, group, pod_sets).outlook == "never fits"
        )

    def _make_room(
        self, workload: Workload, simulation: Simulation, group: Group, until: float | None
    ) -> Verdict | None:
        """Reserves the room of pods that are ending, or of borrowers that must. It waits at most `until`."""
        settings, now = self._cache.settings, self._informers.now()
        leaving = [pod for pod in self._cache.bound.values() if self._is_leaving(pod, until is not None)]
        for pod in leaving:
            simulation.remove(pod)
        victims, candidates = list[Workload](), place_group(simulation, group) if leaving else []
        if not candidates and settings.preemption and self.sets.get(workload.uid, 0) < _MOST_SETS:
            victims, candidates = plan_reclaim(simulation, group, workload)
        if not candidates:
            return None
        if victims or until is None:
            nodes = {each.allocation.node for each in candidates}
            grace = max(
                (pod.grace for node in nodes for pod in self._cache.allocations(node).values()), default=0
            )
            until = now + min(grace + _OVERDUE_SECONDS, settings.reserve_for)
        self._reserve(workload, candidates, until)
        return Verdict(
            "Pending", "its room is reserved, and the pods there are ending", victims=victims, again_at=until
        )

    def _is_leaving(self, pod: Allocation, has_begun: bool) -> bool:
        """Whether a pod is about to free its room. A gang's member may be replaced, and its room kept."""
        workload, now = (
            self._cache.workloads.of(pod) if pod.workload and pod.workload.name else None,
            self._informers.now(),
        )
        if pod.ends_by is None:
            evicted_at = workload.evicted_at if workload else None
            return evicted_at is not None and now < evicted_at + _OVERDUE_SECONDS
        is_stopped = pod.workload is not None and not (workload and workload.admitted_at)
        return now < pod.ends_by + _OVERDUE_SECONDS and (has_begun or is_stopped or pod.gang is None)

    def _others_were_stopped_for(self, workload: Workload) -> bool:
        others = (each.status.condition("Preempted") for each in self._cache.workloads.items.values())
        return any(workload.uid in str(each.get("message")) for each in others)

    def lack_beside_room(self, pod_sets: list[PodsAlike]) -> str | None:
        unmade = [each.pod for each in pod_sets if not each.exists for _ in range(each.batch.count)]
        quota = self._cache.quotas.lack(unmade)
        why = quota and f"the namespace's quota on {quota.key} has no room for its pods"
        why = why or self._cache.volumes.lack(
            [each.pod for each in pod_sets for _ in range(each.batch.count)]
        )
        return why and f"must wait: {why}"

    def _reserve(self, workload: Workload, candidates: list[Candidate], until: float) -> None:
        self._reservations.for_workload(workload.key, [each.allocation for each in candidates], until)


def _shortage(simulation: Simulation, group: Group, pod_sets: list[PodsAlike]) -> Forecast:
    batch = next(each.batch for each in pod_sets if each.pod.demand.chips)
    return shortage_of_gang(simulation, group, batch, None)
