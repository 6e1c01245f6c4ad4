"""The borrowers that are requeued for a job within its share, against a search of every set."""

import random
from collections import Counter
from itertools import combinations

import msgspec

from tests.offline import C910, Cluster, in_super_pod
from tests.sandbox.manifests import pod
from tests.sandbox.workloads import DIES
from webhook.planning.queued import group_of, read_pod_sets
from webhook.planning.reclaim import plan_reclaim
from webhook.wire.kueue import Queue, Workload

HOMES = {"a": "1", "b": "1", "c": "1", "d": "2", "e": "2"}


def add_queue(cluster, name, share, policy="Any"):
    groups = [{"flavors": [{"name": "f", "resources": [{"name": DIES, "nominalQuota": share}]}]}]
    spec = {"cohortName": "all", "resourceGroups": groups, "preemption": {"reclaimWithinCohort": policy}}
    cluster.cache.queues.stores["ClusterQueue"].observe(
        msgspec.convert({"metadata": {"name": name}, "spec": spec}, Queue)
    )


def add_workload(cluster, name, team, pods, dies):
    template = pod("", {C910: dies}, annotations={"sp-block": str(pods * dies)})
    assignment = {"flavors": {DIES: "f"}, "resourceUsage": {DIES: pods * dies}}
    status = {
        "admission": {"clusterQueue": team, "podSetAssignments": [assignment]},
        "admissionChecks": [{"name": "npugate"}],
    }
    spec = {"podSets": [{"count": pods, "template": template}]}
    workload = msgspec.convert(
        {"metadata": {"name": name, "namespace": "default"}, "spec": spec, "status": status}, Workload
    )
    cluster.cache.workloads.observe(workload)
    return workload


def run(cluster, name, team, dies, nodes):
    add_workload(cluster, name, team, len(nodes), dies)
    marks = {"labels": {"kueue.x-k8s.io/podset": "main"}, "annotations": {"npugate.io/workload": name}}
    for node in nodes:
        cluster.add({C910: dies}, on=[node], **marks)


def victims_for(cluster, share=32, policy="Any"):
    add_queue(cluster, "owed", share, policy)
    workload = add_workload(cluster, "owed", "owed", 2, 16)
    group = group_of(workload, read_pod_sets(workload, cluster.cache), 0, cluster.cache)
    return [each.name for each in plan_reclaim(cluster.simulation(group), group, workload)[0]]


def is_enough(jobs, shares, victims):
    """Whether two nodes of a SuperPod are then empty, and each team borrowed until its last victim went."""
    busy = {node for name, (_, _, nodes) in jobs.items() if name not in victims for node in nodes}
    for team, share in shares.items():
        sizes = {name: dies * len(nodes) for name, (its, dies, nodes) in jobs.items() if its == team}
        gone = [sizes[name] for name in victims if name in sizes]
        if gone and sum(sizes.values()) - sum(gone) + max(gone) <= share:
            return False
    return max(Counter(home for node, home in HOMES.items() if node not in busy).values(), default=0) >= 2


def test_the_victims_are_the_fewest_and_none_is_within_its_share():
    seen = Counter()
    for seed in range(150):
        chance, jobs, free = random.Random(seed), {}, dict.fromkeys(HOMES, 16)
        cluster = Cluster(*(in_super_pod(name, home) for name, home in HOMES.items()))
        shares = {team: chance.choice([0, 8, 16, 32]) for team in "xy"}
        for team, share in shares.items():
            add_queue(cluster, team, share)
        for number in range(9):
            dies, nodes = chance.choice([4, 8, 16]), chance.sample(sorted(HOMES), chance.choice([1, 1, 2]))
            if all(free[node] >= dies for node in nodes):
                free |= {node: free[node] - dies for node in nodes}
                jobs[f"j{number}"] = chance.choice("xy"), dies, nodes
                run(cluster, f"j{number}", *jobs[f"j{number}"])
        sets = (each for size in range(len(jobs) + 1) for each in combinations(jobs, size))
        fewest = next((len(each) for each in sets if is_enough(jobs, shares, each)), None)
        victims = victims_for(cluster)
        assert len(victims) == (fewest or 0), seed
        assert not victims or is_enough(jobs, shares, victims), seed
        seen[fewest and min(fewest, 3)] += 1
    assert min(seen[count] for count in (None, 1, 2, 3)) >= 5, seen


def test_nothing_goes_for_a_job_that_borrows_or_whose_queue_never_reclaims():
    cluster = Cluster(in_super_pod("a", "1"), in_super_pod("b", "1"))
    add_queue(cluster, "x", 0)
    run(cluster, "j", "x", 2, ["a"])
    assert victims_for(cluster) == ["j"]
    assert victims_for(cluster, share=16) == victims_for(cluster, policy="Never") == []
    assert victims_for(cluster, policy="LowerPriority") == []
