"""Reports an eviction that did nobody any good, unless a later change explains it."""

import time
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.faults import room
from tests.faults.gangs import unit_of
from tests.faults.reading import has_ended, is_bound, is_evicted, is_live, name_of, priority_of, uid_of
from tests.faults.reservations import reservations_on

MOST_SETS = 3
_LOST = "a member was deleted"


@dataclass
class _Beneficiary:
    """A pod or gang, from its first nomination until all of it is bound or gone."""

    pod: dict
    why_never: str | None
    nodes: set = field(default_factory=set)  # Of its nominations and their victims.
    changes: list = field(default_factory=list)  # Each (when, what) that may have cost it its room.
    sets: list = field(default_factory=list)  # The nominations for which a pod was evicted.
    evicted_at: float | None = None  # Of the last set, until that has been judged.
    outcome: str | None = None
    is_reported: bool = False


class _Nomination(NamedTuple):
    beneficiary: _Beneficiary
    victims: tuple[str, ...]
    made_at: float
    uid: str  # Of the pod that records it.


class _PartialGang(NamedTuple):
    key: str
    members: set  # The UIDs of those that were bound at its first eviction.
    evicted_at: float


class Evictions:
    """Follows each eviction to its outcome. `counts` gets how many sets of victims had each one."""

    def __init__(self, cluster, clock, bounds, waits, report, counts):
        self._cluster, self._clock, self._bounds, self._waits = cluster, clock, bounds, waits
        self._report, self._counts = report, counts
        self._beneficiaries = {}
        self._nominations = {}  # By victim: the latest.
        self._least_priority = {}  # By victim: of all that were nominated in its place.
        self._partial_gangs = []
        self._partial_at = {}

    def is_open(self, unit):
        """Whether an eviction for this unit, or of it as a partial gang, has yet to be judged."""
        beneficiary = self._beneficiaries.get(unit)
        return bool(beneficiary and beneficiary.evicted_at) or any(
            each.key == unit for each in self._partial_gangs
        )

    def before(self, pod):
        """Takes a pod's next state while the cluster still shows the last."""
        known, gang = self._cluster.pods.get(uid_of(pod)), self._cluster.gang_of(pod)
        if gang and gang.bound and not gang.is_whole:
            self._partial_at[gang.key] = time.time()
        if is_evicted(pod) and not (known and is_evicted(known)):
            self._judge_victim(pod, gang)

    def after(self, known, pod, reservations):
        """Takes a pod's last and next states, either of which may be None, and its new reservations."""
        either = pod or known
        unit, is_newly_bound = unit_of(either), pod and is_bound(pod) and not (known and is_bound(known))
        for each in reservations:
            if each.purpose == "preempting":
                self._note_nomination(unit, each)
        taken = {each.node for each in reservations} | (
            {pod["spec"]["nodeName"]} if is_newly_bound else set()
        )
        for key, beneficiary in self._beneficiaries.items():
            if key != unit and (change := self._rivalry(beneficiary, either, taken, is_new=not known)):
                beneficiary.changes.append((time.time(), change))
        if beneficiary := self._beneficiaries.get(unit):
            self._follow(unit, beneficiary, known, pod)

    def note_failure(self, node):
        """Takes the name of a node that is cordoned, or has a device that has failed."""
        for beneficiary in self._beneficiaries.values():
            if node in beneficiary.nodes:
                beneficiary.changes.append((time.time(), "a device or node failed"))

    def review(self):
        """Judges the evictions whose time is up."""
        for beneficiary in self._beneficiaries.values():
            if beneficiary.evicted_at and self._clock.since(beneficiary.evicted_at) > self._bounds.wait:
                excuse = self._excuse(beneficiary) or self._slow_start(beneficiary)
                self._settle(beneficiary, excuse, "wasted eviction", "is still not all bound")
        for partial in list(self._partial_gangs):
            left = [name_of(pod) for pod in self._still_live(partial.members)]
            if left and self._clock.since(partial.evicted_at) <= self._bounds.soon:
                continue
            self._partial_gangs.remove(partial)
            began = partial.evicted_at
            if left and not self._clock.struck_since(began, until=began + self._bounds.notice):
                self._report("gang evicted in part", f"{partial.key} still has {left}")

    def _note_nomination(self, unit, reservation):
        pod, pods = reservation.pod, self._cluster.pods
        if unit not in self._beneficiaries:
            self._beneficiaries[unit] = _Beneficiary(pod, room.why_never(self._cluster, pod))
        beneficiary = self._beneficiaries[unit]
        beneficiary.nodes.add(reservation.node)
        beneficiary.nodes |= {pods[uid]["spec"].get("nodeName") for uid in reservation.victims if uid in pods}
        for uid in reservation.victims:
            self._nominations[uid] = _Nomination(beneficiary, reservation.victims, time.time(), uid_of(pod))
            self._least_priority[uid] = min(priority_of(pod), self._least_priority.get(uid, priority_of(pod)))

    def _rivalry(self, beneficiary, pod, taken, is_new):
        """How another pod, which is new or has taken room on some nodes, may have got in its way."""
        namespace = pod["metadata"]["namespace"]
        is_neighbour = namespace == beneficiary.pod["metadata"]["namespace"]
        quota = self._cluster.quotas.get(namespace, {}) if is_neighbour else {}
        if priority_of(pod) > priority_of(beneficiary.pod) and (
            taken & beneficiary.nodes or (taken and quota)
        ):
            return "a higher priority took the room"
        gang = self._cluster.gang_of(beneficiary.pod)
        if is_new and gang and gang.absent and any(not key.startswith("limits.") for key in quota):
            return "a new pod took the quota"
        return None

    def _follow(self, unit, beneficiary, known, pod):
        gang = self._cluster.gang_of(beneficiary.pod)
        if known and is_live(known) and not (pod and is_live(pod)):
            has_failed = pod and (has_ended(pod) or is_evicted(pod))
            beneficiary.changes.append((time.time(), "a member failed" if has_failed else _LOST))
        if gang.is_whole if gang else pod and is_bound(pod):
            beneficiary.outcome = excuse = "it ran"
        elif not (gang.bound or gang.waiting if gang else pod and is_live(pod)):
            beneficiary.outcome = "it was deleted soon"
            is_soon = self._clock.since(beneficiary.evicted_at or time.time()) <= self._bounds.soon
            excuse = beneficiary.outcome if is_soon else self._excuse(beneficiary, but=_LOST)
        else:
            return
        del self._beneficiaries[unit]
        if beneficiary.evicted_at:
            self._settle(beneficiary, excuse, "wasted eviction", "waited on until it was deleted")

    def _judge_victim(self, pod, gang):
        uid = uid_of(pod)
        self._counts["evictions"] += 1
        self._counts["evictions of bare pods"] += not pod["metadata"].get("ownerReferences")
        if any(uid in each.members for each in self._partial_gangs):
            return
        nomination = self._nominations.get(uid)
        partial_at = self._partial_at.get(gang.key) if gang else None
        # The scheduler may not have heard that the last member is bound.
        was_partial = partial_at and self._clock.since(partial_at) <= self._bounds.notice
        if nomination and not (was_partial and self._is_stale(nomination)):
            if (priority := self._least_priority[uid]) <= priority_of(pod):
                detail = f"{name_of(pod)}, of priority {priority_of(pod)}, for a pod of {priority}"
                self._report("wrong eviction", detail)
            self._judge_set(nomination, pod)
        elif was_partial:
            self._counts["partial gangs evicted"] += 1
            self._partial_gangs.append(_PartialGang(gang.key, set(map(uid_of, gang.bound)), time.time()))
            seconds = self._waits.has_fitted_for(gang.key)
            if seconds > self._bounds.notice and not self._clock.struck_since(time.time() - seconds):
                self._report("wrong eviction", f"the rest of {gang.key} had fitted for {seconds:.0f} s")
        else:
            self._report("wrong eviction", f"no nomination lists {name_of(pod)}, nor is it of a partial gang")

    def _is_stale(self, nomination):
        """Whether a nomination is no longer on its pod, and no pod was evicted for it."""
        pod = self._cluster.pods.get(nomination.uid)
        current = [*(reservations_on(pod) if pod else ()), *nomination.beneficiary.sets]
        return not any(each.victims == nomination.victims for each in current)

    def _judge_set(self, nomination, victim):
        beneficiary = nomination.beneficiary
        sets = beneficiary.sets
        if sets and uid_of(victim) in sets[-1].victims:
            return
        if beneficiary.evicted_at:
            excuse = self._excuse(beneficiary) or self._stopped_by_budget(sets[-1])
            self._settle(beneficiary, excuse, "repeated eviction", f"now evicts {name_of(victim)} too")
        sets.append(nomination)
        self._counts["sets of victims"] += 1
        if beneficiary.why_never:
            self._blame(
                beneficiary, "futile eviction", f"evicts {name_of(victim)}, but {beneficiary.why_never}"
            )
        elif len(sets) > MOST_SETS and not self._clock.struck_since(sets[0].made_at):
            self._blame(beneficiary, "repeated eviction", f"has had {len(sets)} sets of victims")
        elif beneficiary.outcome:  # It came while the eviction was on its way.
            self._counts[f"sets after which {beneficiary.outcome}"] += 1
        else:
            beneficiary.evicted_at = time.time()

    def _settle(self, beneficiary, excuse, rule, detail):
        beneficiary.evicted_at = None
        if excuse:
            self._counts[f"sets after which {excuse}"] += 1
        else:
            victims = len(beneficiary.sets[-1].victims)
            self._blame(beneficiary, rule, f"had {victims} evicted, and {detail}")

    def _blame(self, beneficiary, rule, detail):
        if not beneficiary.is_reported:
            beneficiary.is_reported = True
            self._report(rule, f"{name_of(beneficiary.pod)} {detail}")

    def _excuse(self, beneficiary, but=None):
        """What has changed since the nomination of its last set."""
        since = beneficiary.sets[-1].made_at
        changes = [what for when, what in beneficiary.changes if when >= since and what != but]
        return next(iter(changes), "a fault struck" if self._clock.struck_since(since) else None)

    def _slow_start(self, beneficiary):
        gang = self._cluster.gang_of(beneficiary.pod)
        is_held_up = (
            gang and gang.is_ordered and any(pod["status"]["phase"] == "Pending" for pod in gang.bound)
        )
        return "a member did not start" if is_held_up else None

    def _stopped_by_budget(self, nomination):
        is_stopped = any(map(self._cluster.has_budget, self._still_live(nomination.victims)))
        return "a budget spared a victim" if is_stopped else None

    def _still_live(self, uids):
        pods = filter(None, map(self._cluster.pods.get, uids))
        return [pod for pod in pods if is_live(pod) and not is_evicted(pod)]
