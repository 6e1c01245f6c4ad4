import itertools
import json
import random
from collections import Counter

import pytest

from tests.filter.samples import random_host, random_job
from tests.offline import B3, C910, NOW, SOFT, Cluster, sliced
from tests.sandbox.manifests import node, pin_key
from tests.sandbox.oracle import assignments, place
from webhook.planning import victims
from webhook.planning.preemption import plan_preemption, to_evict
from webhook.planning.victims import Budget
from webhook.wire.allocation import allocation_annotations
from webhook.wire.times import write_time


def plan(cluster, pod, budgets=()):
    group = cluster.group(pod)
    return next(iter(plan_preemption(cluster.simulation(group), group, NOW, budgets)), None)


def evicted(cluster, pod, budgets=()):
    found = plan(cluster, pod, budgets)
    return found and sorted(victim.name for victim in to_evict([found]))


def full_node(*priorities):
    """Pods named a, b, c and so on, oldest first, with a module each."""
    cluster = Cluster(node("n", C910, 2 * len(priorities)))
    for name, priority in zip("abcdefgh", priorities, strict=False):
        cluster.add({C910: 2}, name=name, priority=priority)
    return cluster


def random_clusters(seeds):
    """Full hosts by name, their residents' priorities, and a job that fits on none. Names go by age."""
    for seed in seeds:
        rng = random.Random(seed)
        chip = random_host(rng).chip
        hosts = {name: random_host(rng, chip, name=name) for name in ("n", "m")}
        cluster, priorities = Cluster(*(host.manifest() for host in hosts.values())), {}
        for number in range(14):
            job, host = random_job(rng, chip, 1), hosts[rng.choice(list(hosts))]
            if len(host.residents) < 6 and (resident := job.placed(f"p{number:02}", cluster, host)):
                host.residents.append(resident)
                priorities[resident.name] = job.priority
        job = random_job(rng, chip, 2)._replace(priority=rng.randint(1, 4))
        if not any(place(host, job.shape) for host in hosts.values()):
            yield seed, cluster, hosts, priorities, job


@pytest.mark.parametrize("exhaustive", [True, False], ids=["exhaustive", "greedy"])
def test_victims_are_sufficient_and_none_is_needless(monkeypatch, exhaustive):
    if not exhaustive:
        monkeypatch.setattr(victims, "MOST_SETS_TRIED", 0)
    sizes = Counter()
    for seed, cluster, hosts, priorities, job in random_clusters(range(700)):
        working = {}
        for host in hosts.values():
            lower = [pod.name for pod in host.residents if priorities[pod.name] < job.priority]
            for gone in (
                each for size in range(len(lower)) for each in itertools.combinations(lower, size + 1)
            ):
                if place(host.without(gone), job.shape):
                    ages = [-int(pod[1:]) for pod in gone]
                    working[gone] = (max(priorities[pod] for pod in gone), len(gone), ages)
        found = plan(cluster, job.manifest("new"))
        assert bool(found) == bool(working), seed
        sizes[min(len(to_evict([found])), 2) if found else 0] += 1
        if not found:
            continue
        chosen, name = tuple(sorted(victim.name for victim in to_evict([found]))), found.allocation.node
        assert chosen in working, seed
        assert not any(set(other) < set(chosen) for other in working), seed
        assert working[chosen][: 3 if exhaustive else 1] == min(working.values())[: 3 if exhaustive else 1], (
            seed
        )
        rows = tuple(
            tuple(
                sorted(
                    int(grant.device[2:]) for grant in found.allocation.shares if grant.position == position
                )
            )
            for position in range(len(job.shape.asks))
        )
        assert rows in assignments(hosts[name].without(chosen), job.shape), seed
    assert min(sizes[size] for size in range(3)) > 30


def test_lowest_priority_then_youngest():
    cluster = full_node(5, 1, 1, 2)
    assert evicted(cluster, cluster.pod({C910: 2}, priority=9)) == ["c"]
    assert evicted(cluster, cluster.pod({C910: 6}, priority=9)) == ["b", "c", "d"]


@pytest.mark.parametrize(
    ("count", "spec"),
    [(2, {"priority": 1}), (6, {"priority": 5}), (2, {"priority": 9, "preemptionPolicy": "Never"})],
    ids=["equal priority", "never enough", "policy Never"],
)
def test_no_plan(count, spec):
    cluster = full_node(5, 1, 1)
    assert plan(cluster, cluster.pod({C910: count}, **spec)) is None


def test_nothing_goes_for_a_pod_that_its_quota_blocks():
    cluster = full_node(1)
    cluster.quota({f"limits.huawei.com/{C910}-memory": 65536}, namespace="capped")
    assert plan(cluster, cluster.pod({C910: 2}, priority=9, namespace="capped")) is None


def test_a_shared_budget_is_kept():
    cluster = full_node(1, 1, 1, 2)
    one_of_three = [Budget(frozenset(["uid-a", "uid-b", "uid-c"]), 1)]
    assert evicted(cluster, cluster.pod({C910: 4}, priority=9), one_of_three) == ["c", "d"]
    assert evicted(cluster, cluster.pod({C910: 6}, priority=9), one_of_three) is None


def test_a_whole_device_is_cleared_among_many_slices():
    cluster = Cluster(node("n", B3, 16, soft=True))
    for index in range(16):
        for part in range(2 if index == 11 else 4):
            memory = 32768 if index == 11 else 16384
            cluster.add(
                sliced(memory), name=f"s{index}-{part}", annotations=SOFT | {pin_key(B3): f"n-{index}"}
            )
    assert evicted(cluster, cluster.pod({B3: 1}, priority=9)) == ["s11-0", "s11-1"]


@pytest.mark.parametrize(
    ("ends_by", "evict"), [(NOW + 30, []), (NOW - 3600, ["b"])], ids=["leaving", "stuck"]
)
def test_a_terminating_pod_is_waited_for_unless_it_is_stuck(ends_by, evict):
    cluster = full_node(2, 1)
    leaving = cluster.objects["Pod", "a"]
    leaving["metadata"]["deletionTimestamp"] = write_time(ends_by)
    cluster.put(leaving)
    assert evicted(cluster, cluster.pod({C910: 2}, priority=9)) == evict


def test_a_hold_yields_only_to_higher_priority_and_ends_in_time():
    cluster = full_node(1)
    cache, preemptor = cluster.cache, cluster.pod({C910: 2}, priority=5)
    allocation = allocation_annotations(
        plan(cluster, preemptor).allocation, cache.nodes["n"], cache.settings.catalogue
    )
    claim = json.dumps({"node": "n", "victims": ["uid-a"], "until": NOW + 60, "allocation": allocation})
    preemptor["metadata"]["annotations"]["npugate.io/preempting"] = claim
    cluster.put(preemptor)
    assert plan(cluster, cluster.pod({C910: 2}, priority=5)) is None
    cluster.delete(cluster.objects["Pod", "a"])

    def fitting():
        rivals = [cluster.pod({C910: 2}, priority=priority) for priority in (1, 5, 6)]
        return [cluster.options(pod).refusal("n") is None for pod in (preemptor, *rivals)]

    assert fitting() == [True, False, False, True]
    cache.reservations.advance(NOW + 60)
    cluster.put(preemptor)
    assert fitting() == [True] * 4
