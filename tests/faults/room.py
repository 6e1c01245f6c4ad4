"""Searches every assignment for room for a pod or a gang."""

from collections import Counter
from dataclasses import replace
from functools import reduce
from itertools import islice
from operator import or_

from tests.faults import reading
from tests.faults.gangs import SUPER_POD, rank_of
from tests.sandbox import oracle


def room_for(cluster, pod, hosts, charged):
    """Where a waiting pod, with the rest of its gang, fits on these hosts. None if nowhere.

    `charged` is what its namespace's quota has been charged.
    """
    gang = cluster.gang_of(pod)
    if not gang:
        return _room_for_one(cluster, pod, hosts, charged)
    if absent := gang.absent:
        if not gang.is_ordered:
            return None
        unmade = reading.requests_of(gang.samples[rank] for rank in absent)
        if cluster.over_quota(gang.namespace, unmade, cluster.requested(gang.namespace)):
            return None
    members = [(gang.samples[rank], gang.block_of(rank)) for rank in [*map(rank_of, gang.waiting), *absent]]
    return _place(cluster, members, hosts, gang.homes(cluster.labels), charged)


def why_never(cluster, pod):
    """Why a pod, with its gang, could not run even on an empty and healthy cluster. None if it could."""
    members, namespace = [(pod, None)], pod["metadata"]["namespace"]
    if gang := cluster.gang_of(pod):
        members = [(gang.samples[rank], gang.block_of(rank)) for rank in gang.samples.keys() - gang.succeeded]
    if keys := cluster.over_quota(namespace, reading.requests_of(each for each, _ in members), Counter()):
        return f"its quota of {keys[0]} does not let all its pods be made"
    if not all(any(cluster.admits(node, each) for node in cluster.hosts) for each, _ in members):
        return "no node suits its selector and volumes"
    empty = [replace(host, unhealthy=(), residents=[]) for host in cluster.hosts.values()]
    if _place(cluster, members, empty, {}, Counter()) is None:
        return "the nodes that suit it are too few, or its quota is too small"
    return None


def _room_for_one(cluster, pod, hosts, charged):
    shape, _ = reading.shape_of(pod)
    for host in hosts:
        if cluster.admits(host.name, pod):
            # The product offers a node's best devices, so every choice must be within the quota.
            choices = list(islice(oracle.assignments(host, shape), 64))
            charges = reduce(or_, (reading.charges(host, shape, rows) for rows in choices), Counter())
            if choices and not cluster.over_quota(pod["metadata"]["namespace"], charges, charged):
                return [f"{choices[0]} of {host.name}"]
    return None


def _place(cluster, members, hosts, homes, charged):
    """Devices for each (pod, block) that asks for any. None only if there is no way to place them all."""
    asking = [(pod, shape, block) for pod, block in members if (shape := reading.shape_of(pod)[0])]
    asking.sort(key=lambda member: -sum(ask.count for ask in member[1].asks))
    hosts = [replace(host, residents=list(host.residents)) for host in hosts]

    def place(asking, homes, taken):
        if not asking:
            return []
        (pod, shape, block), *rest = asking
        for host in hosts:
            home = cluster.labels[host.name].get(SUPER_POD)
            splits = block is not None and (home is None or homes.get(block, {home}) != {home})
            if splits or not cluster.admits(host.name, pod):
                continue
            for rows in _distinct_assignments(host, shape):
                charges = taken + reading.charges(host, shape, rows)
                if cluster.over_quota(pod["metadata"]["namespace"], charges, charged):
                    continue
                host.residents.append(oracle.Resident("", shape, rows))
                others = place(rest, homes | {block: {home}}, charges)
                host.residents.pop()
                if others is not None:
                    return [f"{rows} of {host.name}", *others]
        return None

    return place(asking, homes, Counter())


def _distinct_assignments(host, shape):
    """Devices in the same use are as good as each other, so one of them stands for all."""
    uses = oracle.booked(host)
    return {
        tuple(tuple(uses[index] for index in row) for row in rows) if len(rows) == 1 else rows: rows
        for rows in oracle.assignments(host, shape)
    }.values()
