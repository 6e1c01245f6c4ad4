"""Pods as other controllers and newer releases of Kubernetes write them."""

import json

import msgspec
import pytest

from tests.offline import C910, Cluster, admit, run
from tests.sandbox.manifests import node, pod
from webhook.wire.objects import PodGroup

LWS = "leaderworkerset.sigs.k8s.io"


@pytest.fixture
def cluster():
    return Cluster(node("n", C910, 16))


def waits(cluster, name, **options):
    return cluster.put(pod(name, {C910: 2}, schedulerName="npugate", **options))


def test_an_old_revisions_worker_is_no_member_of_the_new_leaders_gang(cluster):
    def marks(rank, revision):
        labels = {
            f"{LWS}/group-key": "g",
            f"{LWS}/worker-index": str(rank),
            f"{LWS}/template-revision-hash": revision,
        }
        return {"labels": labels, "annotations": {f"{LWS}/size": "2"}}

    cluster.add({C910: 2}, **marks(1, "old"))
    waits(cluster, "leader", **marks(0, "new"))
    [gang] = cluster.cache.gangs.all()
    assert (gang.bound, gang.missing, gang.leaving) == ([], 2, 1)


def test_an_mpi_launcher_that_works_ranks_first(cluster):
    for name, rank in ("worker-0", 1), ("z-launcher", 0):
        labels = {
            "training.kubeflow.org/operator-name": "mpi-operator",
            "training.kubeflow.org/replica-index": str(rank),
        }
        waits(cluster, name, labels=labels, annotations={"npugate.io/gang": "g", "npugate.io/gang-size": "2"})
    assert [each.name for each in cluster.cache.gangs.all()[0].waiting] == ["z-launcher", "worker-0"]


@pytest.mark.parametrize(("policy", "size"), [({"gang": {"minCount": 3}}, 3), ({"basic": {}}, 1)])
def test_kubernetes_own_pod_group_is_a_gang(cluster, policy, size):
    metadata = {"name": "train", "namespace": "default"}
    for spec in {"schedulingPolicy": policy}, {"minMember": 9}:
        group = msgspec.convert({"metadata": metadata, "spec": spec}, PodGroup)
        cluster.cache.gangs.observe_pod_group(group.key, group.size)
    waits(cluster, "p", schedulingGroup={"podGroupName": "train"})
    assert [(each.name, each.size) for each in cluster.cache.gangs.all()] == [("train", size)]
    assert (
        admit(pod("launcher", {}, schedulingGroup={"podGroupName": "train"}))[1]["spec"]["schedulerName"]
        == "npugate"
    )


@pytest.mark.parametrize(
    ("spec", "actual", "allocated", "reason", "counted"),
    [(1, 4, 1, None, 4), (1, 1, 3, None, 3), (8, 2, 2, "Deferred", 8), (8, 2, 2, "Infeasible", 2)],
)
def test_a_pod_that_is_being_resized_counts_as_kube_scheduler_counts_it(
    cluster, spec, actual, allocated, reason, counted
):
    manifest = pod("p", {"cpu": spec}, nodeName="n")
    status = {
        "name": "c0",
        "resources": {"requests": {"cpu": actual}},
        "allocatedResources": {"cpu": allocated},
    }
    manifest["status"] = {
        "containerStatuses": [status],
        "conditions": [{"type": "PodResizePending", "reason": reason}],
    }
    cluster.put(manifest)
    assert cluster.cache.requested.of("n")["cpu"] == 1000 * counted


@pytest.mark.parametrize(
    ("served", "says"), [("example.com/nic", "fits now"), ("example.com/other", "never fits")]
)
def test_a_resource_that_dra_serves_needs_no_node_to_list_it(cluster, tmp_path, capsys, served, says):
    spec = {"extendedResourceName": served}
    cluster.objects["class", "c"] = {"kind": "DeviceClass", "metadata": {"name": "c"}, "spec": spec}
    member = pod(
        "p",
        {C910: 2, "example.com/nic": 1},
        annotations={"npugate.io/gang": "g", "npugate.io/gang-size": "2"},
    )
    (tmp_path / "pod.json").write_text(json.dumps(member))
    out = run(
        capsys, "explain", "-f", tmp_path / "pod.json", "--snapshot", cluster.save(tmp_path / "cluster.json")
    )[1]
    assert out.startswith(f"default/p: {says}")
