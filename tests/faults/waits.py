"""Reports a pod or gang that goes on waiting though it fits beside all the reservations of others."""

import time

from tests.faults import reading, room
from tests.faults.gangs import unit_of
from tests.faults.reading import name_of, uid_of


class Waits:
    """Times each waiting pod or gang for as long as it fits at every look."""

    def __init__(self, cluster, clock, bounds, report):
        self._cluster, self._clock, self._bounds, self._report = cluster, clock, bounds, report
        self._waiting = {}  # By unit: the UIDs of its waiting pods.
        self._fits_since = {}
        self._reported = set()

    def is_open(self, unit):
        """Whether the unit fitted at the last look, and has not been reported."""
        return unit in self._fits_since and unit not in self._reported

    def has_fitted_for(self, unit):
        """The seconds outside faults for which the unit has fitted at every look."""
        return self._clock.since(self._fits_since[unit]) if unit in self._fits_since else 0

    def review(self, nodes, reservations):
        waiters, earlier, fitted = self._cluster.waiters(), self._waiting, self._fits_since
        self._waiting = {unit: set(map(uid_of, pods)) for unit, pods in waiters.items()}
        self._fits_since = {}
        for unit, pods in waiters.items():
            if earlier.get(unit) != self._waiting[unit]:
                fitted.pop(unit, None)
            others = [each for each in reservations if unit_of(each.pod) != unit]
            if (found := self._room_beside(pods[0], nodes, others)) is None:
                continue
            self._fits_since[unit] = fitted.get(unit, time.time())
            if self.is_open(unit) and (seconds := self.has_fitted_for(unit)) > self._bounds.wait:
                self._reported.add(unit)
                detail = f"{name_of(pods[0])} has fitted for {seconds:.0f} s, now {found}"
                self._report("waited too long", f"{detail}, and was told {reading.said_to(pods[0])}")

    def _room_beside(self, pod, nodes, reservations):
        cluster, namespace = self._cluster, pod["metadata"]["namespace"]
        hosts = {host.name: host for host in cluster.open_hosts(nodes)}
        charged = cluster.charged[namespace].copy()
        neighbours = [each for each in reservations if each.pod["metadata"]["namespace"] == namespace]
        for each in reservations:
            if each.allocation is None:
                # Which devices it has is not known, so it may have any on its node, and all the quota.
                hosts.pop(each.node, None)
                if each in neighbours and namespace in cluster.quotas:
                    return None
            elif reading.shape_of(each.pod)[0]:
                host = hosts.get(each.node) or reading.emptied(cluster.hosts[each.node])
                resident, _ = reading.read_allocation(each.pod, host, each.allocation)
                host.residents.append(resident)
                if each in neighbours:
                    charged += reading.charges(host, resident.shape, resident.rows)
        if self._may_pass_its_share(pod, neighbours):
            return None
        return room.room_for(cluster, pod, hosts.values(), charged)

    def _may_pass_its_share(self, pod, neighbours):
        """Whether room for members not yet made could take a namespace's reservations past half a chip."""
        gang, (shape, _) = self._cluster.gang_of(pod), reading.shape_of(pod)
        if not (gang and gang.absent and shape):
            return False
        devices = {
            host.name: host.devices for host in self._cluster.hosts.values() if host.chip == shape.chip
        }
        reserved = {each.node for each in neighbours if each.purpose != "binding"} & devices.keys()
        most = sum(devices[node] for node in reserved) + sum(gang.devices.values())
        return bool(reserved) and 2 * most > sum(devices.values())
