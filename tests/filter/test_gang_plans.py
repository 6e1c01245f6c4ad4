"""Whole gangs, SuperPod blocks and turns, with no cluster."""

import random
from collections import Counter
from itertools import product

import pytest

from tests.offline import C910, NOW, Cluster, in_gang, in_super_pod
from webhook.filter.gangs import group_for
from webhook.filter.group import place_group
from webhook.filter.turns import Turns
from webhook.model.group import alone
from webhook.report.gangs import gang_shortage
from webhook.wire.times import write_time

WHOLE = {C910: 16}


def super_pods(*homes):
    return Cluster(*(in_super_pod(f"n{number}", home) for number, home in enumerate(homes)))


def group_of(cluster, dies, block=None):
    for rank, count in enumerate(dies):
        cluster.put(in_gang("g", len(dies), rank, count, block))
    ledger = cluster.ledger
    return group_for(ledger.gangs.get("default/g"), None, ledger, lambda _: frozenset(ledger.nodes))


def plan(cluster, dies, block=None):
    group = group_of(cluster, dies, block)
    return [seat.holding.node for seat in place_group(cluster.simulation(group), group)]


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
    assert gang_shortage(cluster.simulation(group), group) == "needs 2 nodes in one SuperPod; the best has 1"


class Waiting:
    """Two nodes that small pods hold, and turns for the pods that wait."""

    def __init__(self):
        self.cluster = cluster = super_pods(None, None)
        self.small = [cluster.add({C910: dies}, on=[node]) for node, dies in (("n0", 2), ("n1", 8))]
        self.turns = Turns(cluster.rankings, lambda pod: alone(pod, frozenset(cluster.ledger.nodes)))

    def wait(self, name, container=WHOLE, since=NOW, **options):
        pod = self.cluster.pod(container, name=name, schedulerName="npugate", **options)
        pod["metadata"]["creationTimestamp"] = write_time(since)
        return self.cluster.put(pod)

    def kept(self, seconds):
        self.cluster.ledger.bookings.advance(NOW + seconds)
        self.news = [what for what, _ in self.turns.review(NOW + seconds)]
        return {each.holding.name: each.holding.node for each in self.cluster.ledger.bookings.active.values()}


def test_room_is_kept_after_the_wait_where_the_least_must_end_and_for_the_longest_waiter():
    waiting = Waiting()
    waiting.wait("later", since=NOW + 5)
    waiting.wait("first")
    waiting.wait("hopeless", {C910: 2, "cpu": 500}, since=NOW - 5)
    assert waiting.kept(599) == {}
    assert waiting.kept(600) == {"first": "n0"}
    assert waiting.kept(605) == {"first": "n0", "later": "n1"}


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
    limit = waiting.cluster.ledger.settings.reserve_for
    assert waiting.kept(600) == waiting.kept(599 + limit) == {"large": "n0"}
    assert (waiting.kept(600 + limit), waiting.news) == ({}, ["given up"])
    assert waiting.kept(601 + limit) == {"large": "n1"}
