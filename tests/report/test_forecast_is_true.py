"""What the forecast heeds besides devices, and how it counts."""

import json

import pytest

from tests.offline import B3, C910, SOFT, Cluster, run, sliced
from tests.sandbox.manifests import MODE, inventory_key, node, pod

GPU_ONLY = {"key": "pool", "value": "gpu", "effect": "NoSchedule"}
SPREAD = {"hami.io/node-scheduler-policy": "spread"}


@pytest.fixture
def cluster():
    return Cluster(node("a", C910, 16, labels={"zone": "1"}), node("b", C910, 16, labels={"zone": "2"}))


@pytest.fixture(params=["kubectl's list", "npugate's snapshot"])
def forecast(cluster, tmp_path, capsys, request):
    def forecast(manifest, *flags):
        (tmp_path / "pod.json").write_text(json.dumps(manifest))
        snapshot = cluster.save(tmp_path / "cluster.json")
        if request.param == "npugate's snapshot":
            snapshot.write_text(run(capsys, "snapshot", "--snapshot", snapshot)[1])
        out = run(capsys, "check", tmp_path / "pod.json", "--snapshot", snapshot, "-o", "json", *flags)[1]
        return json.loads(out)["items"][0]["forecast"]

    return forecast


def workload(spec, kind="Deployment", api_version="apps/v1"):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "w"}, "spec": spec}


def needs_zone(operator, *values):
    term = {"matchExpressions": [{"key": "zone", "operator": operator, "values": values}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}


def test_more_cpu_than_a_node_has(forecast):
    assert forecast(pod("p", {C910: 2, "cpu": 500})) == (
        "never fits: 0 of 1 replicas fit; even on an empty node, cpu is short (500 needed, 192 free)"
    )
    assert forecast(pod("p", {"cpu": 192, "kind": "init"}, {C910: 2, "cpu": 100})).startswith("fits now")
    assert forecast(pod("p", {"cpu": 100, "kind": "sidecar"}, {C910: 2, "cpu": 100})).startswith("never fits")


def test_cpu_and_memory_that_other_pods_hold(forecast, cluster):
    for name in "ab":
        cluster.bind(cluster.pod({"cpu": 150, "memory": "1Ti"}), name, {})
    assert forecast(pod("p", {C910: 2, "cpu": "42500m"})).endswith("cpu is short (42.5 needed, 42 free)")
    assert forecast(pod("p", {C910: 2, "memory": "1Ti"})).startswith("must wait")
    replicas = workload({"replicas": 5, "template": pod("p", {C910: 2, "cpu": 21})})
    assert forecast(replicas).startswith("must wait: 4 of 5 replicas fit")


@pytest.mark.parametrize(
    ("taint", "tolerations", "start"),
    [
        (GPU_ONLY, [], "never fits"),
        (GPU_ONLY, [{"key": "pool", "value": "npu"}], "never fits"),
        (GPU_ONLY, [GPU_ONLY], "fits now"),
        (GPU_ONLY, [{"operator": "Exists"}], "fits now"),
        (GPU_ONLY | {"effect": "PreferNoSchedule"}, [], "fits now"),
        ({"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}, [], "must wait"),
    ],
)
def test_taints(forecast, cluster, taint, tolerations, start):
    for name in "ab":
        cluster.put(node(name, C910, 16) | {"spec": {"taints": [taint]}})
    said = forecast(pod("p", {C910: 2}, tolerations=tolerations))
    assert (said.partition(":")[0], taint["key"] in said) == (start, start != "fits now")


@pytest.mark.parametrize(
    ("affinity", "fitting"),
    [
        (needs_zone("In", "3"), 0),
        (needs_zone("NotIn", "1"), 1),
        (needs_zone("Gt", "0"), 2),
        (needs_zone("Lt", "2"), 1),
    ],
)
def test_required_node_affinity(forecast, affinity, fitting):
    said = forecast(workload({"replicas": 2, "template": pod("p", {C910: 16}, affinity=affinity)}))
    assert f"{fitting} of 2 replicas fit" in said


def test_a_host_port_is_one_to_a_node(forecast):
    listening = pod("p", {C910: 2, "with": {"ports": [{"containerPort": 80, "hostPort": 80}]}})
    assert forecast(workload({"replicas": 3, "template": listening})).endswith("its port 80/TCP is taken")


def test_what_is_not_modelled_is_said(forecast):
    volumes = [
        {"name": "data", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "tmp", "emptyDir": {}},
    ]
    assert (
        forecast(pod("p", {C910: 2}, volumes=volumes)) == "fits now: 1 of 1 replicas fit; not judged: volumes"
    )


def test_groups_larger_than_the_cluster(forecast):
    whole = pod("p", {C910: 16})
    ray = {"workerGroupSpecs": [{"replicas": 1, "numOfHosts": 3, "template": whole}]}
    assert forecast(workload(ray, "RayCluster", "ray.io/v1")).startswith("must wait: 2 of 3")
    group = {"leaderWorkerTemplate": {"size": 3, "workerTemplate": whole}}
    assert "fits now" not in forecast(workload(group, "LeaderWorkerSet", "leaderworkerset.x-k8s.io/v1"))


def test_pods_are_placed_one_at_a_time_as_the_scheduler_does(forecast):
    def job(*counts):
        tasks = [{"template": pod("p", {C910: count}, annotations=SPREAD)} for count in counts]
        return workload({"tasks": tasks}, "Job", "example.com/v1")

    assert forecast(job(2, 2, 16)).startswith("must wait: 2 of 3 replicas fit")
    assert forecast(job(16, 2, 2)).endswith(
        "3 of 3 replicas fit, but only if they are created in the order written"
    )


def test_explain_counts_every_replica(tmp_path, capsys):
    cluster = Cluster(
        *(
            node(f"n{number}", B3, 8, soft=True, slots=64, labels={"hami-vnpu-core": "true"})
            for number in range(10)
        )
    )
    many = workload({"replicas": 5000, "template": pod("p", sliced(1024), annotations=SOFT)})
    (tmp_path / "many.json").write_text(json.dumps(many))
    out = run(capsys, "explain", "-f", tmp_path / "many.json", "--snapshot", cluster.save(tmp_path / "c"))[1]
    assert out.startswith("default/w: must wait: 2500 of 5000 replicas fit")


@pytest.mark.parametrize(
    ("strategy", "start"),
    [
        ({}, "will stall"),
        ({"rollingUpdate": {"maxUnavailable": "49%"}}, "will stall"),
        ({"rollingUpdate": {"maxUnavailable": 1}}, "fits now"),
        ({"rollingUpdate": {"maxSurge": 0}}, "fits now"),
        ({"type": "Recreate"}, "fits now"),
    ],
)
def test_a_rollout_that_can_never_proceed(forecast, cluster, strategy, start):
    for _ in range(2):
        running = cluster.pod({C910: 16})
        running["metadata"]["ownerReferences"] = [
            {"kind": "ReplicaSet", "name": "w-5d8f", "controller": True}
        ]
        cluster.place(running)
    said = forecast(workload({"replicas": 2, "strategy": strategy, "template": pod("p", {C910: 16})}))
    assert (said.partition(":")[0], "maxUnavailable to 1" in said) == (start, start == "will stall")


def test_a_default_mode_that_no_node_serves_is_named(forecast, cluster, tmp_path):
    cluster.put(node("soft", B3, 1, soft=True, labels={"hami-vnpu-core": "true"}))
    assert forecast(pod("p", sliced(16384))).endswith(
        f"no node serves its mode, template, which is the default from the policy's defaultMode; "
        f"set {MODE}: hami-core, or change that setting"
    )
    assert "default" not in forecast(pod("p", sliced(16384), annotations={MODE: "template"}))
    (tmp_path / "policy").write_text("defaultMode: hami-core")
    assert f"set {MODE}: template" in forecast(pod("p", {C910: 2}), "--config", tmp_path / "policy")


def test_a_search_that_is_cut_short_is_undecided(forecast, cluster):
    uneven = node("uneven", B3, 8, soft=True, labels={"hami-vnpu-core": "true"})
    devices = json.loads(uneven["metadata"]["annotations"][inventory_key(B3)])
    sized = [each | {"devmem": 60000 + number} for number, each in enumerate(devices)]
    uneven["metadata"]["annotations"][inventory_key(B3)] = json.dumps(sized)
    cluster.put(uneven)
    assert forecast(pod("p", *[sliced(1000, 51 + number) for number in range(9)])).startswith("undecided")


def test_a_snapshot_from_before_cpu_was_recorded_says_so(cluster, tmp_path, capsys):
    old = json.loads(cluster.save(tmp_path / "old").read_text()) | {"npugateSnapshot": 1}
    (tmp_path / "old").write_text(json.dumps(old))
    (tmp_path / "pod").write_text(json.dumps(pod("p", {C910: 2})))
    assert (
        "which this snapshot lacks"
        in run(capsys, "check", tmp_path / "pod", "--snapshot", tmp_path / "old")[1]
    )
