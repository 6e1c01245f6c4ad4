"""Pods are evicted for a gang, or with one, only when that achieves its aim. The controllers are real."""

import json

import pytest

from tests.cluster.gangs import (
    WHOLE,
    after_preemption,
    bound,
    counted_quota,
    end,
    local_volume,
    nodes,
    npugate,
    placed,
    pod_named,
    pods_of,
    protect,
    said,
    volumes_on,
)
from tests.sandbox.process import wait_for
from tests.sandbox.site import Site
from tests.sandbox.workloads import workload

VALUES = {"scheduler": {"preemption": True, "evictPartialGangs": True, "gangTimeout": "4s"}}
OF_THREE = {"npugate.io/gang-size": "3"}


@pytest.fixture(scope="module", autouse=True)
def kube_scheduler(control_plane, release, extender_process):
    for value in 1, 9:
        control_plane.priority_class(f"p{value}", value)
    control_plane.start_controllers()
    return release.start_kube_scheduler(extender_process)


@pytest.fixture
def full(control_plane, site, extender):
    """Three nodes of the site that a low Deployment of another namespace fills, and that namespace."""
    names = nodes(site, extender, None, None, None)
    with Site(control_plane, nodes_of=site) as other:
        low = workload(other, "Deployment", {"replicas": 3}, pod={"priorityClassName": "p1"})
        other.api.create(low)
        placed(other, pods_of(other, 3))
        yield names, other


def ordered(site, spec=None, **pod):
    pod |= {"priorityClassName": "p9"}
    site.api.create(workload(site, "StatefulSet", {"replicas": 3} | (spec or {}), pod=pod, **OF_THREE))
    return pod_named(site, "w-0")


def test_an_ordered_gang_evicts_one_pod_for_each_member(site, full):
    ordered(site)
    for rank in range(3):
        site.served(pod_named(site, f"w-{rank}"))
    assert len(said(full[1], "Preempted")) == 3


@pytest.mark.parametrize(("lack", "why"), [("volume", "needs 3 nodes"), ("quota", "quota on pods")])
def test_nothing_is_evicted_for_an_ordered_gang_that_can_never_be_whole(site, full, lack, why):
    names, other = full
    before = bound(other)
    if lack == "quota":
        counted_quota(site, {"pods": "1"})
    first = ordered(site, volumes=volumes_on(site, *names[:2]) if lack == "volume" else [])
    site.unschedulable(first, why)
    assert after_preemption(other) == before


def claim_templates(storage_class, size="50Gi"):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    return {
        "volumeClaimTemplates": [
            {"metadata": {"name": "data"}, "spec": spec | {"storageClassName": storage_class}}
        ]
    }


def local_class(site, names, *sizes):
    """A StorageClass with a free volume of each size, which all these nodes reach."""
    metadata, kind = {"name": site.name}, {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass"}
    static = {"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"}
    site.api.create(kind | static | {"metadata": metadata})
    for number, size in enumerate(sizes):
        volume = local_volume(f"{site.name}-{number}", names, size, "ReadWriteOnce", site.name)
        site.api.patch(f"{site.api.path(site.api.create(volume))}/status", {"status": {"phase": "Available"}})
    return claim_templates(site.name)


@pytest.mark.parametrize(
    ("lack", "why"),
    [
        ("claims", "quota on persistentvolumeclaims"),
        ("small volumes", "too few free volumes"),
        ("one mount", "only one pod may mount"),
        ("defaults", "quota on requests.cpu"),
    ],
)
def test_nothing_is_evicted_if_a_later_member_could_not_be_made_or_mounted(site, full, lack, why):
    names, other = full
    before, spec, volumes = bound(other), {}, []
    if lack == "claims":
        counted_quota(site, {"persistentvolumeclaims": "1"})
        spec = local_class(site, names, *["50Gi"] * 3)
    elif lack == "small volumes":
        spec = local_class(site, names, "100Gi", "1Gi", "1Gi")
    elif lack == "one mount":
        volumes = volumes_on(site, *names, mode="ReadWriteOncePod")
    else:
        counted_quota(site, {"requests.cpu": "8"})
        limits = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "4"}}]}
        metadata = {"name": "defaults", "namespace": site.name}
        site.api.create({"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": limits})
    site.unschedulable(ordered(site, spec, volumes=volumes), why)
    assert after_preemption(other) == before


def test_a_misspelt_storage_class_is_named_before_the_gang_is_applied(
    control_plane, site, extender, tmp_path
):
    nodes(site, extender, None, None, None)
    manifest = workload(site, "StatefulSet", {"replicas": 3} | claim_templates("fsat"), **OF_THREE)
    (path := tmp_path / "gang.json").write_text(json.dumps(manifest))
    [told] = npugate(control_plane, site, "explain", "-f", path)["items"]
    assert 'its StorageClass "fsat" does not exist' in told["summary"]


def test_a_partial_gang_stays_if_its_eviction_would_fail_its_job(site, extender):
    nodes(site, extender, None, None, None)
    spec = {"completions": 3, "parallelism": 3, "completionMode": "Indexed", "backoffLimit": 2}
    site.api.create(workload(site, "Job", spec, WHOLE, "batch/v1", **OF_THREE))
    pods = pods_of(site, 3)
    site.api.delete(f"/api/v1/nodes/{placed(site, pods)[2]}")
    end(site, pods[2])
    wait_for(lambda: any("too few retries" in each for each in said(site, "GangPartial")), "the event")
    assert len(bound(site)) == 2


def test_a_partial_gang_is_evicted_whole_or_not_at_all(site, extender):
    nodes(site, extender, *[None] * 4)
    spec = {"replicas": 4, "podManagementPolicy": "Parallel"}
    site.api.create(workload(site, "StatefulSet", spec, **{"npugate.io/gang-size": "4"}))
    pods = pods_of(site, 4)
    lost = placed(site, pods)[3]
    budget = protect(site, {"minAvailable": 2}, app="w")
    site.api.delete(f"/api/v1/nodes/{lost}")
    end(site, pods[3])
    assert "none is yet, since a disruption budget" in site.event(pods[0], "GangPartial")["message"]
    assert bound(site) == {"w-0", "w-1", "w-2"}
    site.api.patch(site.api.path(budget), {"spec": {"minAvailable": 0}})
    wait_for(lambda: not bound(site), "all three to go once the budget lets them")
    wait_for(lambda: any("are evicted" in each for each in said(site, "GangPartial")), "the event")


def test_a_rank_is_retried_after_another_has_succeeded_and_gone(site, extender, kubelet):
    nodes(site, extender, *[None] * 4)
    spec = {"completions": 4, "parallelism": 4, "completionMode": "Indexed"}
    job = site.api.create(workload(site, "Job", spec, WHOLE, "batch/v1", **{"npugate.io/gang-size": "4"}))
    pods = [site.served(pod) for pod in pods_of(site, 4)]
    kubelet.finish(pods[0])
    wait_for(lambda: site.api.refresh(job)["status"].get("succeeded"), "the Job to count rank 0")
    end(site, pods[0], pods[1])
    names = {pod["metadata"]["name"] for pod in pods}
    wait_for(lambda: bound(site) - names, "the retry of rank 1 to be bound")
    assert bound(site) & names == {pod["metadata"]["name"] for pod in pods[2:]}
