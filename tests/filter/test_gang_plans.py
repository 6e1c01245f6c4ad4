"""Whole gangs, SuperPod blocks and reservations for long waiters, with no cluster."""

import random
from collections import Counter
from itertools import product

import pytest

from tests.offline import B3, C910, NOW, Cluster, in_gang, in_super_pod
from tests.sandbox import manifests
from webhook.filter.members import group_for
from webhook.filter.placing import place_group
from webhook.model.group import alone
from webhook.planning.long_waiters import LongWaiters
from webhook.report.gang_shortage import gang_shortage
from webhook.scheduler.reservations import Reservations
from webhook.wire.times import write_time

WHOLE = {C910: 16}


def super_pods(*homes):
    return Cluster(*(in_super_pod(f"n{number}", home) for number, home in enumerate(homes)))


def group_now(cluster, pod=None, template=None):
    cache = cluster.cache
    gang = cache.gangs.get("default/g")
    group = group_for(
        gang, pod or gang.waiting[0], cache, lambda _: frozenset(cache.nodes), template=template
    )
    return None if isinstance(group, str) else group


def seated(cluster, template=None):
    group = group_now(cluster, template=template)
    return {
        seat.allocation.name: seat.allocation.node for seat in place_group(cluster.simulation(group), group)
    }


def group_of(cluster, dies, block=None):
    for rank, count in enumerate(dies):
        cluster.put(in_gang("g", len(dies), rank, count, block))
    return group_now(cluster)


def plan(cluster, dies, block=None):
    group = group_of(cluster, dies, block)
    return [seat.allocation.node for seat in place_group(cluster.simulation(group), group)]


def is_valid(nodes, dies, free, homes, per_block):
    taken = Counter()
    for node, count in zip(nodes, dies, strict=True):
        taken[node] += count
    blocks = (
        [nodes[first : first + per_block] for first in range(0, len(nodes), per_block)] if per_block else []
    )
    return all(taken[node] <= free[node] for node in taken) and all(
        homes[block[0]] and len({homes[node] for node in block}) == 1 for block in blocks
    )


def test_a_gang_is_placed_whenever_any_way_exists():
    seen = Counter()
    for seed in range(400):
        rng = random.Random(seed)
        homes = {
            f"n{number}": rng.choice(["1", "1", "2", "2", "3", None]) for number in range(rng.randint(2, 5))
        }
        cluster, free = super_pods(*homes.values()), {node: rng.choice([16, 16, 12, 8, 4]) for node in homes}
        for node in (node for node in homes if free[node] < 16):
            cluster.add({C910: 16 - free[node]}, on=[node])
        if per_block := rng.choice([0, 2]):
            dies = [rng.choice([4, 8, 16])] * rng.choice([2, 4])
        else:
            dies = [rng.choice([4, 6, 8, 10, 16]) for _ in range(rng.randint(2, 4))]
        nodes = plan(cluster, dies, per_block * dies[0])
        ways = (
            way for way in product(homes, repeat=len(dies)) if is_valid(way, dies, free, homes, per_block)
        )
        assert is_valid(nodes, dies, free, homes, per_block) if nodes else not any(ways), seed
        seen[bool(nodes), per_block] += 1
    assert min(seen.values()) > 40


def test_with_no_block_a_gang_takes_the_fewest_and_tightest_super_pods():
    homes = "1111222334"
    for size, expected in {2: "3", 3: "2", 5: "14", 7: "12"}.items():
        nodes = plan(super_pods(*homes), [16] * size)
        assert "".join(sorted({homes[int(node[1:])] for node in nodes})) == expected


@pytest.mark.parametrize("none", ["-1", "-2", ""])
def test_huaweis_numbers_for_no_super_pod_are_not_one(none):
    cluster = super_pods(none, none, "1")
    group = group_of(cluster, [16, 16], 32)
    assert (
        gang_shortage(cluster.simulation(group), group)
        == "needs 2 nodes in one SuperPod; the best has 1 free"
    )


class Waiting:
    """Two nodes that small pods hold, and reservations for the pods that wait."""

    def __init__(self):
        self.cluster = cluster = super_pods(None, None)
        self.small = [cluster.add({C910: dies}, on=[node]) for node, dies in (("n0", 2), ("n1", 8))]
        self.waiters = LongWaiters(cluster.rankings, lambda pod: alone(pod, frozenset(cluster.cache.nodes)))

    def wait(self, name, container=WHOLE, since=NOW, **options):
        pod = self.cluster.pod(container, name=name, schedulerName="npugate", **options)
        pod["metadata"]["creationTimestamp"] = write_time(since)
        return self.cluster.put(pod)

    def kept(self, seconds):
        self.cluster.cache.reservations.advance(NOW + seconds)
        self.news = [
            what for what, _ in Reservations(self.cluster.cache).review_waiters(self.waiters, NOW + seconds)
        ]
        return {
            each.allocation.name: each.allocation.node
            for each in self.cluster.cache.reservations.active.values()
        }


def test_room_is_kept_after_the_wait_where_the_least_must_end_and_for_the_longest_waiter():
    waiting = Waiting()
    waiting.wait("later", since=NOW + 5)
    waiting.wait("first")
    waiting.wait("hopeless", {C910: 2, "cpu": 500}, since=NOW - 5)
    assert waiting.kept(599) == {}
    assert waiting.kept(600) == {"first": "n0"}


@pytest.mark.parametrize(("nodes", "turns"), [(16, 1), (17, 2), (80, 4)])
def test_each_chip_has_a_turn_for_every_16_of_its_nodes(nodes, turns):
    waiting = Waiting()
    for number in range(2, nodes):
        waiting.cluster.put(manifests.node(f"n{number}", C910, 16))
        waiting.cluster.add({C910: 2}, on=[f"n{number}"])
    waiting.cluster.put(manifests.node("other", B3, 1))
    waiting.cluster.add({B3: 1})
    for number in range(5):
        waiting.wait(f"w{number}", since=NOW + number)
    waiting.wait("card", {B3: 1}, since=NOW + 5)
    assert waiting.kept(605).keys() == {f"w{number}" for number in range(turns)} | (
        {"card"} if turns < 4 else set()
    )


def test_kept_room_gives_way_only_to_a_higher_priority():
    waiting = Waiting()
    waiting.wait("large")
    waiting.kept(600)
    for priority, fits in (-1, False), (0, False), (1, True):
        rival = waiting.wait(f"rival{priority}", {C910: 2}, since=NOW + 1, priority=priority)
        assert bool(waiting.cluster.options(rival, "n0").best()) == fits


def test_room_that_does_not_come_free_is_given_up_and_another_node_is_tried():
    waiting = Waiting()
    waiting.wait("large")
    limit = waiting.cluster.cache.settings.reserve_for
    assert waiting.kept(600) == waiting.kept(599 + limit) == {"large": "n0"}
    assert (waiting.kept(600 + limit), waiting.news) == ({}, ["given up"])
    assert waiting.kept(601 + limit) == {"large": "n1"}


def test_a_turn_gives_way_to_a_member_that_completes_the_gang_it_waits_for():
    waiting = Waiting()
    cluster = waiting.cluster
    assert cluster.place(in_gang("g", 2, 0, 2), "n1")
    cluster.add({C910: 6}, on=["n1"])
    waiting.wait("large")
    assert waiting.kept(600) == {"large": "n0"}
    late = in_gang("g", 2, 1, 2)
    late["metadata"]["creationTimestamp"] = write_time(NOW + 601)
    cluster.put(late)
    assert seated(cluster) == {"g-1": "n0"}


def test_a_gang_whose_oldest_pod_is_past_its_size_gets_a_turn():
    waiting = Waiting()
    cluster = waiting.cluster
    for rank in 2, 0, 1:
        cluster.put(in_gang("g", 2, rank, 16))
    waiting.waiters = LongWaiters(cluster.rankings, lambda pod: group_now(cluster, pod))
    assert waiting.kept(600) == {"g-0": "n0", "g-1": "n1"}


def test_a_block_is_counted_from_its_ranks_when_a_lower_one_has_succeeded():
    cluster = super_pods(*"AABB")
    pods = [in_gang("g", 4, rank, 16, 32) for rank in range(4)]
    for rank, pod in enumerate(pods):
        pod["metadata"]["ownerReferences"] = [{"kind": "Job", "name": "g", "uid": "g", "controller": True}]
        assert cluster.place(pod, f"n{rank}") if rank < 3 else cluster.put(pod)
    cluster.put(pods[0] | {"status": {"phase": "Succeeded"}})
    assert seated(cluster) == {"g-3": "n3"}


@pytest.mark.parametrize(("rank", "home"), [(0, "n4"), (1, "n4"), (2, "n5"), (3, "n5")])
def test_a_replacement_that_is_seen_before_its_predecessor_ends_keeps_to_its_block(rank, home):
    cluster = super_pods(*"AABBABC")
    for each in range(4):
        cluster.place(in_gang("g", 4, each, 16, 32), f"n{each}")
    replacement = in_gang("g", 4, rank, 16, 32)
    replacement["metadata"]["name"] = "new"
    cluster.put(replacement)
    assert seated(cluster) == {"new": home}


def test_members_yet_to_be_made_take_the_vacant_ranks():
    cluster = super_pods(*"AABB")
    for rank in 2, 3:
        cluster.place(in_gang("g", 4, rank, 16, 32), f"n{rank}")
    cluster.put(in_gang("g", 4, 0, 16, 32))
    assert seated(cluster, template=cluster.cache.waiting["uid-g-0"]) == {"g-0": "n0", "~0": "n1"}


def test_the_jobs_of_one_gang_keep_their_own_ranks_together():
    cluster = super_pods(*"AABB")
    for job, index in product("xy", "01"):
        pod = in_gang("g", 4, 0, 16, 32)
        del pod["metadata"]["annotations"]["npugate.io/rank"]
        pod["metadata"] |= {
            "name": job + index,
            "labels": {"batch.kubernetes.io/job-completion-index": index},
            "ownerReferences": [{"kind": "Job", "name": job, "uid": job, "controller": True}],
        }
        cluster.put(pod)
    assert seated(cluster) == {"x0": "n0", "x1": "n1", "y0": "n2", "y1": "n3"}
