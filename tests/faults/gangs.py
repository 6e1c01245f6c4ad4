"""Gangs and their blocks as the checker sees them, and a search of every way to seat one."""

from collections import Counter, defaultdict
from dataclasses import replace

from tests.faults import reading
from tests.faults.reading import annotation, has_ended
from tests.sandbox import oracle

NAME, SIZE, RANK, BLOCK = "npugate.io/gang", "npugate.io/gang-size", "npugate.io/rank", "sp-block"
SUPER_POD = "huawei.com/topotree.superpodid"


def key_of(pod):
    name = annotation(pod, NAME)
    return name and f"{pod['metadata']['namespace']}/{name}"


def rank_of(pod):
    return int(annotation(pod, RANK))


def is_live(pod):
    return not has_ended(pod) and "deletionTimestamp" not in pod["metadata"]


class Gang:
    """Its pods must state their gang, size and rank, and a replacement must have the shape of its rank."""

    def __init__(self, pod):
        self.key, self.namespace = key_of(pod), pod["metadata"]["namespace"]
        self.size, self._block = int(annotation(pod, SIZE)), int(annotation(pod, BLOCK) or 0)
        self.pods = {}
        self.devices = {}  # Of each rank that has ever existed.
        self.has_begun = self.was_whole = False

    def see(self, pod):
        self.pods[pod["metadata"]["uid"]] = pod
        if rank_of(pod) not in self.devices:
            shape, _ = reading.shape_of(pod)
            self.devices[rank_of(pod)] = sum(ask.count for ask in shape.asks) if shape else 0

    @property
    def bound(self):
        return [pod for pod in self.pods.values() if is_live(pod) and "nodeName" in pod["spec"]]

    @property
    def waiting(self):
        return [pod for pod in self.pods.values() if is_live(pod) and "nodeName" not in pod["spec"]]

    @property
    def is_all_there(self):
        return sum(map(is_live, self.pods.values())) >= self.size

    def block_of(self, pod):
        """None for a pod that may go anywhere: it has no devices, or it is a block by itself."""
        rank = rank_of(pod)
        if not 0 < self.devices[rank] < self._block:
            return None
        return sum(count for other, count in self.devices.items() if other < rank) // self._block

    def homes(self, labels):
        """The SuperPods that each block's bound members are in. `labels` has those of each node."""
        homes = defaultdict(set)
        for pod in self.bound:
            if (block := self.block_of(pod)) is not None:
                homes[block].add(labels[pod["spec"]["nodeName"]].get(SUPER_POD))
        return dict(homes)

    def seats(self, hosts, labels, within_quota):
        """A node for each waiting member that has devices. None only if there is no way to seat them all."""
        members = [(pod, shape) for pod in self.waiting if (shape := reading.shape_of(pod)[0])]
        members.sort(key=lambda member: -self.devices[rank_of(member[0])])
        hosts = [replace(host, residents=list(host.residents)) for host in hosts]

        def seat(members, homes, charged):
            if not members:
                return []
            (pod, shape), *rest = members
            block = self.block_of(pod)
            for host in hosts:
                home = labels[host.name].get(SUPER_POD)
                splits = block is not None and (home is None or homes.get(block, {home}) != {home})
                if splits or not reading.selects(pod, labels[host.name]):
                    continue
                for rows in _distinct_assignments(host, shape):
                    if not within_quota(charges := charged + oracle.charges(host, shape, rows)):
                        continue
                    host.residents.append(oracle.Resident("", shape, rows))
                    others = seat(rest, homes | {block: {home}}, charges)
                    host.residents.pop()
                    if others is not None:
                        return [f"{rows} of {host.name}", *others]
            return None

        return seat(members, self.homes(labels), Counter())


def _distinct_assignments(host, shape):
    """Devices in the same use are as good as each other, so one of them stands for all."""
    uses = oracle.booked(host)
    return {
        tuple(tuple(uses[index] for index in row) for row in rows) if len(rows) == 1 else rows: rows
        for rows in oracle.assignments(host, shape)
    }.values()
