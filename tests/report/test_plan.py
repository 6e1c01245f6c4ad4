"""`npugate plan`, on snapshots."""

import json
import random
import subprocess
from collections import Counter
from itertools import combinations, product

import msgspec
import pytest

from tests.offline import B3, C910, NOW, SOFT, Cluster, in_gang, in_super_pod, run, sliced
from tests.sandbox import binary
from tests.sandbox.manifests import node, pod
from tests.sandbox.process import isolated_env
from tests.sandbox.release import NPUGATE
from webhook.admission.verdict import Batch
from webhook.filter.simulation import command_simulation
from webhook.report.plan import plan_room
from webhook.state.snapshot import read_snapshot

WHOLE = {C910: 16}
IGNORE_DISRUPTIONS = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}


def owned(cluster, name, container, on, kind="ReplicaSet", **options):
    manifest = container if "kind" in container else cluster.pod(container, name=name, **options)
    if kind:
        manifest["metadata"]["ownerReferences"] = [
            {"kind": kind, "name": "o", "uid": "o", "controller": True}
        ]
    assert cluster.place(manifest, on)
    return manifest


def waits(cluster, container=WHOLE, **options):
    return cluster.put(cluster.pod(container, name="big", schedulerName="npugate", **options))


def protect(cluster, allowed, **labels):
    budget = {"spec": {"selector": {"matchLabels": labels}}, "status": {"disruptionsAllowed": allowed}}
    metadata = {"name": "pdb", "namespace": "default"}
    cluster.objects["budget", "pdb"] = budget | {"kind": "PodDisruptionBudget", "metadata": metadata}


@pytest.fixture
def cluster():
    return Cluster(node("a", C910, 16), node("b", C910, 16))


@pytest.fixture
def npugate(cluster, tmp_path, capsys):
    """Through npugate's own snapshot, which must keep all that a plan goes by."""

    def npugate(*words):
        path = cluster.save(tmp_path / "cluster.json")
        path.write_text(run(capsys, "snapshot", "--snapshot", path)[1])
        return run(capsys, *words, "--snapshot", path)

    return npugate


@pytest.fixture
def plan(npugate):
    def plan(*words):
        status, out, err = npugate("plan", *words, "-o", "json")
        assert not err
        assert status == (not json.loads(out)["feasible"])
        return json.loads(out)

    return plan


def moves(answer):
    return [(move["pod"], move["from"], move["to"]) for move in answer["moves"]]


def test_it_moves_the_pod_with_the_fewest_devices_and_draws_the_nodes(cluster, npugate, plan):
    owned(cluster, "four", {C910: 4}, "a")
    owned(cluster, "two", {C910: 2}, "b")
    waits(cluster)
    assert moves(plan("room", "big")) == [("default/two", "b", "a")]
    before, after = npugate("plan", "room", "pod/big")[1].split("After:")
    assert ("[##]" * 8 in before, "[##]" * 8 in after, "[##]" * 3 + "[..]" in after) == (False, True, True)
    assert "Moving 1 pod would make room: see npugate plan room." in npugate("explain", "big")[1]


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"kind": None}, "no controller"),
        ({"kind": "DaemonSet"}, "DaemonSet"),
        ({"kind": "Job"}, "--move-jobs"),
        ({"priority": 1}, "higher priority"),
        ({"annotations": {"npugate.io/gang-size": "1"}}, "gang"),
        ({"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}}, "not safe to evict"),
        ({"labels": {"app": "db"}}, "disruption budget"),
    ],
)
def test_what_is_never_moved_is_named(cluster, plan, options, why):
    protect(cluster, 0, app="db")
    for name in "ab":
        owned(cluster, f"on-{name}", {C910: 2}, name, **options)
    waits(cluster)
    answer = plan("room", "big")
    assert (answer["feasible"], answer["moves"], len(answer["obstacles"])) == (False, [], 1)
    assert why in answer["obstacles"][0]["why"]
    assert plan("room", "big", "--move-jobs")["feasible"] == (why == "--move-jobs")


@pytest.mark.parametrize(("allowed", "count"), [(1, 3), (2, 2)])
def test_pods_that_share_a_budget_count_together(cluster, plan, allowed, count):
    protect(cluster, allowed, app="db")
    for number, name in enumerate("aabbb"):
        owned(cluster, f"p{number}", {C910: 2}, name, labels={"app": "db" if name == "a" else "web"})
    waits(cluster)
    assert len(plan("room", "big")["moves"]) == count


def test_a_pod_with_nowhere_to_go_is_stranded(cluster, plan):
    for name in "ab":
        owned(cluster, f"on-{name}", {C910: 2}, name, nodeSelector={"kubernetes.io/hostname": name})
    waits(cluster)
    assert plan("room", "big")["stranded"] == ["default/on-a"]


def test_no_move_helps_a_full_cluster_or_a_pod_that_never_fits(cluster, plan, tmp_path):
    for name in "ab":
        owned(cluster, f"on-{name}", {C910: 10}, name)
    waits(cluster)
    assert "the whole cluster has 786432 free" in plan("room", "big")["summary"]
    (tmp_path / "pod.json").write_text(json.dumps(pod("p", {C910: 2, "cpu": 500})))
    assert "cpu is short" in plan("room", "-f", tmp_path / "pod.json")["summary"]


def test_a_slice_may_move_within_its_node(cluster, plan):
    cluster.put(node("soft", B3, 2, soft=True))
    for name in "xy":
        owned(
            cluster, name, sliced(1000), "soft", annotations=SOFT | {"hami.io/gpu-scheduler-policy": "spread"}
        )
    waits(cluster, sliced(65536), annotations=SOFT)
    assert moves(plan("room", "big")) == [("default/y", "soft", "soft")]


def test_a_gang_gets_the_super_pod_where_the_fewest_move(cluster, plan):
    for name, home, pods in ("a", "1", 0), ("b", "1", 3), ("c", "2", 1), ("d", "2", 1):
        cluster.put(in_super_pod(name, home))
        for number in range(pods):
            owned(cluster, f"{name}{number}", {C910: 2}, name)
    for rank in range(2):
        cluster.put(in_gang("g", 2, rank, 16, 32))
    answer = plan("room", "g-1")
    assert (answer["nodes"], len(answer["moves"]), answer["cut_short"]) == (["c", "d"], 2, False)


def test_a_gang_that_needs_no_move_goes_where_the_scheduler_would_put_it(cluster, plan):
    for name, home in zip("abcd", "1010", strict=True):
        cluster.put(in_super_pod(name, home))
    for rank in range(3):
        cluster.put(in_gang("g", 3, rank, 8))
    assert plan("room", "g-1")["nodes"] == ["b", "d"]


def planned(cluster, **options):
    listed = {"items": list(cluster.objects.values())}
    snapshot = read_snapshot(msgspec.json.encode(listed), NOW)
    batches = [Batch(each, 1) for each in snapshot.pods if each.name == "big"]
    return plan_room(snapshot, command_simulation(snapshot.cache(cluster.cache.settings)), batches, **options)


def cheapest_by_brute_force(sizes, pods, wanted):
    """`pods` are (node, dies, may move)."""
    movable, prices = [number for number, each in enumerate(pods) if each[2]], []
    for count in range(len(movable) + 1):
        for moved in combinations(movable, count):
            free = list(sizes)
            for number, (home, dies, _) in enumerate(pods):
                free[home] -= 0 if number in moved else dies
            needs = [wanted, *(pods[number][1] for number in moved)]
            for homes in product(range(len(sizes)), repeat=len(needs)):
                pairs = list(zip(homes, needs, strict=True))
                if all(sum(dies for home, dies in pairs if home == at) <= free[at] for at in set(homes)):
                    prices.append((count, sum(needs[1:])))
                    break
        if prices:
            return min(prices)
    return None


def test_the_moves_are_as_few_as_by_brute_force():
    seen = Counter()
    for seed in range(400):
        rng = random.Random(seed)
        sizes, pods = [rng.choice([8, 12, 16]) for _ in range(3)], []
        cluster = Cluster(*(node(f"n{number}", C910, size) for number, size in enumerate(sizes)))
        for number in range(7):
            home, dies, moves = number % 3, rng.choice([2, 2, 4, 6, 8]), rng.random() < 0.9
            if sum(each[1] for each in pods if each[0] == home) + dies <= sizes[home]:
                pods.append((home, dies, moves))
                owned(cluster, f"p{number}", {C910: dies}, f"n{home}", "ReplicaSet" if moves else None)
        wanted = min(sum(sizes) - sum(dies for _, dies, _ in pods) - rng.choice([0, 0, 2]), max(sizes))
        waits(cluster, {C910: max(wanted, 2)})
        found, _ = planned(cluster)
        price = (len(found.moves), sum(move.devices for move in found.moves)) if found.feasible else None
        assert (price, found.cut_short) == (cheapest_by_brute_force(sizes, pods, max(wanted, 2)), False), seed
        seen[price and min(price[0], 3)] += 1
        seen["knock-on"] += len({move.origin for move in found.moves}) > 1
    assert min(seen[kind] for kind in (None, 1, 2, 3, "knock-on")) >= 5, seen


def test_a_search_that_is_cut_short_says_so(cluster):
    for name in "ab":
        owned(cluster, f"on-{name}", {C910: 2}, name)
    waits(cluster)
    found, _ = planned(cluster, steps=2)
    assert (found.feasible, found.cut_short, "cut short" in found.summary) == (False, True, True)


def test_a_drain_says_who_moves_who_is_stranded_and_which_gangs_break(cluster, npugate, plan):
    for name, home in zip("abcd", "1121", strict=True):
        cluster.put(in_super_pod(name, home))
    for rank, name in enumerate("ab"):
        owned(cluster, "", in_gang("g", 2, rank, 8, 16), name, "Job")
    owned(cluster, "web", {C910: 2}, "a")
    owned(cluster, "agent", {C910: 2}, "a", "DaemonSet")
    owned(cluster, "other", {C910: 2}, "b")
    answer = plan("drain", "a")
    assert moves(answer) == [("default/g-0", "a", "d"), ("default/web", "a", "b")]
    assert (answer["feasible"], answer["broken_gangs"]) == (True, ["default/g"])
    owned(cluster, "bare", {C910: 2}, "a", None)
    assert plan("drain", "a", "d")["stranded"] == ["default/bare", "default/g-0"]
    assert "no controller" in npugate("plan", "drain", "a")[1]


def test_a_drain_is_not_feasible_if_some_order_of_eviction_strands_a_pod(cluster, plan):
    cluster.put(node("c", C910, 16))
    for name, dies, on in ("x", 4, "a"), ("y", 4, "a"), ("z", 6, "a"), ("b0", 10, "b"), ("c0", 8, "c"):
        owned(cluster, name, {C910: dies}, on)
    answer = plan("drain", "a")
    assert (answer["feasible"], len(answer["stranded"])) == (False, 1)
    assert "in this order: default/z, " in answer["summary"]


@pytest.mark.parametrize(
    ("spec", "failed", "feasible"),
    [
        ({"backoffLimit": 0}, 0, False),
        ({"backoffLimit": 2}, 1, True),
        ({"backoffLimit": 2}, 2, False),
        ({"backoffLimit": 9, "backoffLimitPerIndex": 0}, 0, False),
        ({"backoffLimit": 0, "podFailurePolicy": {"rules": [IGNORE_DISRUPTIONS]}}, 0, True),
    ],
)
def test_a_pod_is_lost_if_its_job_has_no_retry_left(cluster, plan, spec, failed, feasible):
    owned(cluster, "worker", {C910: 2}, "a", "Job")
    owned(cluster, "bare", {C910: 2}, "b", None)
    waits(cluster)
    metadata = {"name": "o", "namespace": "default", "uid": "o"}
    cluster.objects["Job", "o"] = {
        "kind": "Job",
        "metadata": metadata,
        "spec": spec,
        "status": {"failed": failed},
    }
    for answer in plan("drain", "a"), plan("room", "big", "--move-jobs"):
        assert answer["feasible"] == feasible
        assert feasible or "too few retries" in answer["obstacles"][0]["why"]


def test_a_budget_on_a_pod_with_no_device_blocks_a_drain(cluster, plan):
    protect(cluster, 0, app="db")
    cluster.bind(cluster.pod({"cpu": 1}, name="db", labels={"app": "db"}), "a", {})
    assert [each["pod"] for each in plan("drain", "a")["obstacles"]] == ["default/db"]
    assert plan("drain", "b")["feasible"]
    assert "no device" in plan("drain", "a")["not_judged"][0]


def test_a_pod_is_not_moved_if_a_quota_would_refuse_its_replacement(cluster, plan):
    for name in "ab":
        owned(cluster, f"on-{name}", {C910: 2}, name)
    waits(cluster)
    cluster.quota({"pods": 1})["status"] = {"used": {"pods": 3}}
    for answer in plan("drain", "a"), plan("room", "big"):
        assert (answer["feasible"], "past its quota on pods" in answer["obstacles"][0]["why"]) == (
            False,
            True,
        )


def test_one_member_in_a_file_stands_for_its_gang(cluster, npugate, plan, tmp_path):
    cluster.put(node("c", C910, 16))
    for name in "ab":
        owned(cluster, f"on-{name}", {C910: 2}, name)
    (path := tmp_path / "member.json").write_text(json.dumps(in_gang("g", 2, 0, 16)))
    assert "must wait" in npugate("explain", "-f", path)[1]
    assert len(plan("room", "-f", path)["moves"]) == 1


@pytest.mark.parametrize(
    ("words", "fix"),
    [
        (["room", "nobody"], "check its name"),
        (["room", "running"], "does not wait"),
        (["room", "big", "--apply"], "leave out -f and --snapshot"),
        (["drain", "aa"], "the nearest is a"),
    ],
)
def test_bad_input_exits_2(cluster, npugate, words, fix):
    owned(cluster, "running", {C910: 2}, "a")
    status, out, err = npugate("plan", *words)
    assert (status, out, fix in err) == (2, "", True)


def test_it_is_a_kubectl_plugin(cluster, tmp_path):
    command = [binary("kubectl"), "npugate", "top", "--snapshot", cluster.save(tmp_path / "cluster.json")]
    env = isolated_env() | {"PATH": str(NPUGATE.parent)}
    assert "8 modules" in subprocess.run(command, env=env, capture_output=True, text=True, timeout=60).stdout
