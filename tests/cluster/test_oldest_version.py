"""A smoke test on the oldest Kubernetes that the docs promise."""

import pytest

from tests.deploy.installed import HelmRelease
from tests.sandbox import ControlPlane, manifests, wait_for
from tests.sandbox.binaries import OLDEST_VERSION
from tests.sandbox.manifests import MODE, rows_key

B3 = "Ascend910B3"


@pytest.fixture(scope="module")
def control_plane():
    with ControlPlane(version=OLDEST_VERSION) as plane:
        assert plane.api.get("/version")["gitVersion"].startswith(f"v{OLDEST_VERSION}")
        yield plane


@pytest.fixture(scope="module")
def release(control_plane):
    return HelmRelease(control_plane)


@pytest.fixture(scope="module", autouse=True)
def kube_scheduler(release):
    return release.start_kube_scheduler(release.start_extender())


def test_a_pod_is_rounded_placed_and_served_and_the_next_waits_for_it(site, kubelet):
    site.node("Ascend910C", 4, unhealthy=[1])
    first = site.served(site.pod({"Ascend910C": 1}))
    second = site.pod({"Ascend910C": 2})
    site.event(second, "FilteringFailed")
    assert not site.node_of(second)
    kubelet.finish(first)
    for pod in first, site.served(second):
        assert kubelet.given[pod["metadata"]["uid"]]["c0"].env == {"ASCEND_VISIBLE_DEVICES": "2,3"}


def test_a_sidecar_gets_its_soft_slice(site, kubelet):
    node = site.node(B3, 1, soft=True)
    wait_for(
        lambda: "hami-vnpu-core" in site.api.get(f"/api/v1/nodes/{node}")["metadata"]["labels"], "its label"
    )
    share = {B3: 1, f"{B3}-memory": 4096, f"{B3}-core": 10}
    pod = site.served(site.pod(share | {"kind": "sidecar"}, share, annotations={MODE: "hami-core"}))
    assert [each.env["NPU_MEM_QUOTA"] for each in kubelet.given[pod["metadata"]["uid"]].values()] == [
        "4096"
    ] * 2


def test_a_wrong_pod_and_a_wrong_workload_are_denied(site):
    odd = manifests.pod("odd", {"Ascend910C": 3}, namespace=site.name)
    job = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": odd["metadata"],
        "spec": {"template": {"spec": odd["spec"] | {"restartPolicy": "Never"}}},
    }
    assert "only work in pairs" in site.api.submit(odd, dry_run=True).message
    # The API server may load the validating webhooks after the mutating ones.
    wait_for(lambda: not site.api.submit(job, dry_run=True).ok, "the job to be denied")
    assert "only work in pairs" in site.api.submit(job, dry_run=True).message


def test_a_tenant_cannot_change_an_allocation(control_plane, site, kubelet):
    site.node(B3, 1)
    pod = site.served(site.pod({B3: 1}))
    forged = {"metadata": {"annotations": {rows_key(B3): ";"}}}
    answer = control_plane.tenant(site.name).request("PATCH", site.api.path(pod), forged)
    assert "allocations.validate.npugate.io" in answer.message
    assert not answer.ok
