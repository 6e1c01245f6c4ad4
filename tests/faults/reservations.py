"""Reads the reservations on pods, and reports those that are futile or last too long."""

import json
import time
from typing import NamedTuple

from tests.faults import room
from tests.faults.gangs import unit_of
from tests.faults.reading import annotation, is_bound, is_live, name_of, uid_of

PLAN, PREEMPTING, MISSING = "npugate.io/plan", "npugate.io/preempting", "npugate.io/missing-members"


class Reservation(NamedTuple):
    """Room on a node for `pod`, or for a member of its gang that does not exist, with no `allocation`."""

    pod: dict
    node: str
    until: float
    purpose: str
    allocation: dict | None
    victims: tuple[str, ...] = ()


def reservations_on(pod):
    """The reservations that a pod records, also those that have run out."""
    if not is_live(pod):
        return []
    found = [
        Reservation(pod, item["node"], item["until"], item["purpose"], None)
        for item in json.loads(annotation(pod, MISSING) or "[]")
    ]
    for key in () if is_bound(pod) else (PLAN, PREEMPTING):
        if text := annotation(pod, key):
            record = json.loads(text)
            purpose, victims = record.get("purpose", "preempting"), tuple(record.get("victims") or ())
            found.append(
                Reservation(pod, record["node"], record["until"], purpose, record.get("allocation"), victims)
            )
    return found


class Reservations:
    """Follows the reservations of all pods."""

    def __init__(self, cluster, clock, bounds, report, counts):
        self._cluster, self._clock, self._bounds = cluster, clock, bounds
        self._report, self._counts = report, counts
        self._by_pod = {}
        self._judged, self._waiters, self._overdue = set(), set(), set()
        self._bound_at = {}

    def in_force(self):
        now = time.time()
        return [each for found in self._by_pod.values() for each in found if each.until > now]

    def see(self, pod):
        """Returns the reservations that are new on this pod."""
        uid, unit = uid_of(pod), unit_of(pod)
        known = [each[1:] for each in self._by_pod.pop(uid, ())]
        if is_bound(pod):
            self._bound_at.setdefault(uid, time.time())
        if found := reservations_on(pod):
            self._by_pod[uid] = found
        new = [each for each in found if each[1:] not in known]
        if any(each.purpose == "turn" for each in new):
            self._waiters.add(unit)
            self._counts["waiters with a reservation"] = len(self._waiters)
        if new and unit not in self._judged:
            self._judged.add(unit)
            if why := room.why_never(self._cluster, pod):
                detail = f"{name_of(pod)} has one ({new[0].purpose}) on {new[0].node}, but {why}"
                self._report("futile reservation", detail)
        return new

    def forget(self, uid):
        self._by_pod.pop(uid, None)
        self._bound_at.pop(uid, None)

    def review(self):
        """Reports room for later members that outlasts the gang timeout while the first has not started."""
        for each in self.in_force():
            pod, gang = each.pod, self._cluster.gang_of(each.pod)
            is_first = gang and gang.is_ordered and not gang.was_whole and len(gang.pods) == 1
            if is_first and each.purpose == "seat" and is_bound(pod) and pod["status"]["phase"] == "Pending":
                since = self._bound_at[uid_of(pod)]
                is_overdue = self._clock.since(since) > self._bounds.gang_timeout + self._bounds.notice
                if is_overdue and not self._clock.struck_since(since) and gang.key not in self._overdue:
                    self._overdue.add(gang.key)
                    detail = f"{name_of(pod)} has not started, and still has room reserved on {each.node}"
                    self._report("overdue reservation", detail)
