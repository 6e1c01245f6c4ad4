"""Who may write an allocation, and what still works while the webhook is down."""

import pytest

from tests.sandbox import manifests, wait_for
from tests.sandbox.manifests import MODE, annotations_of
from tests.sandbox.site import OPT_OUT, binding

ROWS = "n1-0,Ascend910B3,16384,0:;"
ALLOCATION = {
    "hami.io/vgpu-node": "n1",
    "hami.io/vgpu-time": "1",
    "hami.io/bind-time": "1",
    "hami.io/bind-phase": "allocating",
    "predicate-time": "1",
    "hami.io/Ascend910B3-devices-to-allocate": ROWS,
    "hami.io/Ascend910B3-devices-allocated": ROWS,
    "huawei.com/Ascend910B3": '[{"UUID":"n1-0","temp":"vir05_1c_16g"}]',
    "hami.io/amd-devices-allocated": "n1-0,MI210,1024,8:;",
    "hami.io/amd-cu-allocated": '{"n1-0":"0-7"}',
    "npugate.io/sharing": "shared",
    "npugate.io/preempting": "n1",
}
SLICE = {"Ascend910B3": 1, "Ascend910B3-memory": 16384}


@pytest.fixture
def tenant(control_plane, site):
    return control_plane.tenant(site.name)


@pytest.fixture
def placed(site):
    """A pod with an allocation. It has the opt-out label, which must buy its owner nothing."""
    return site.foreign_pod("n1", ALLOCATION | {MODE: "template"}, SLICE)


def annotate(client, pod, annotations, subresource=""):
    return client.request("PATCH", client.path(pod) + subresource, {"metadata": {"annotations": annotations}})


def denied(answer, key):
    return 400 <= answer.status < 500 and key in answer.message.partition("denied the request")[2]


@pytest.mark.parametrize("labels", [{}, OPT_OUT], ids=["plain", "opted out"])
@pytest.mark.parametrize("ask", [{}, SLICE], ids=["no device", "device"])
def test_a_new_pod_loses_any_allocation(site, tenant, ask, labels):
    labels = labels | {"hami.io/vgpu-node": "n1"}
    answer = tenant.submit(
        manifests.pod("forged", ask, namespace=site.name, annotations=ALLOCATION, labels=labels)
    )
    pod = answer.checked()
    assert not annotations_of(pod).keys() & ALLOCATION
    assert "hami.io/vgpu-node" not in pod["metadata"].get("labels", {})
    assert answer.warnings


@pytest.mark.usefixtures("admission")
def test_an_opted_out_namespace_is_guarded_too(control_plane):
    tenant = control_plane.tenant(control_plane.namespace("opted-out", OPT_OUT))
    pod = tenant.create(
        manifests.pod("forged", SLICE, namespace="opted-out", annotations=ALLOCATION, nodeName="n1")
    )
    assert not annotations_of(pod).keys() & ALLOCATION
    assert denied(annotate(tenant, pod, ALLOCATION), "hami.io/")


@pytest.mark.parametrize("subresource", ["", "/status"])
def test_a_tenant_cannot_add_change_or_remove_an_allocation(api, site, tenant, placed, subresource):
    unplaced = site.pod({})
    for key in [*ALLOCATION, MODE]:
        for pod, value in (unplaced, "forged"), (placed, "forged"), (placed, ""), (placed, None):
            answer = annotate(tenant, pod, {key: value}, subresource)
            assert denied(answer, key), (key, value, answer.message)
    assert denied(annotate(tenant, placed, None, subresource), "hami.io/")
    assert annotations_of(api.refresh(placed)) == annotations_of(placed)


@pytest.mark.parametrize("subresource", ["", "/status"])
def test_a_tenant_cannot_set_the_node_label(tenant, placed, subresource):
    answer = tenant.request(
        "PATCH", tenant.path(placed) + subresource, {"metadata": {"labels": {"hami.io/vgpu-node": "n2"}}}
    )
    assert denied(answer, "hami.io/vgpu-node"), answer.message


@pytest.mark.parametrize("route", ["pods/forged/binding", "bindings"])
def test_a_tenant_cannot_forge_an_allocation_in_a_binding(site, tenant, route):
    pod = site.pod(SLICE, name="forged")
    for key, value in ALLOCATION.items():
        answer = tenant.request(
            "POST", f"/api/v1/namespaces/{site.name}/{route}", binding(pod, "n1", {key: value})
        )
        assert denied(answer, key), answer.message
    assert site.node_of(pod) is None


def test_a_tenants_service_account_is_not_trusted(control_plane, site, placed):
    subject = {"kind": "ServiceAccount", "namespace": site.name, "name": "kube-system"}
    control_plane.grant(
        subject, [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "patch"]}], site.name
    )
    account = control_plane.service_account(site.name, "kube-system")
    wait_for(lambda: account.answers(site.pods_path), "the account's rights")
    assert denied(annotate(account, placed, {"hami.io/bind-phase": "success"}), "hami.io/bind-phase")


def test_a_tenants_other_updates_pass(tenant, placed):
    placed["metadata"]["annotations"]["note"] = "mine"
    placed["spec"]["containers"][0]["image"] = "busybox:2"
    assert annotations_of(tenant.request("PUT", tenant.path(placed), placed).checked())["note"] == "mine"


class TestWithTheWebhookDown:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def outage(cls, release, admission):
        admission.kill()
        yield
        admission.start()
        release.wait_for_webhooks()

    @pytest.mark.parametrize(
        "containers",
        [
            [{"Ascend910C": 2}],
            [{"amd.com/gpu": 1}],
            [{"kind": "init", "Ascend310P": 1}, {}],
            [{"Ascend910B3-memory": 1}],
        ],
        ids=["Ascend", "AMD", "init container", "memory only"],
    )
    def test_a_device_pod_is_refused(self, site, tenant, containers):
        answer = tenant.submit(manifests.pod("device", *containers, namespace=site.name))
        assert "failed calling webhook" in answer.message

    @pytest.mark.parametrize(
        "ask", [{}, {"Ascend910C": 0}, {"ascend910c": 1}, {"nvidia.com/gpu": 1}], ids=str
    )
    def test_any_other_pod_is_admitted(self, site, tenant, ask):
        answer = tenant.submit(manifests.pod("plain", ask, namespace=site.name))
        assert answer.ok, answer.message

    def test_a_workload_is_admitted(self, site, tenant):
        spec = manifests.pod("", {"Ascend910C": 3}, restartPolicy="Never")["spec"]
        metadata = {"name": "job", "namespace": site.name}
        answer = tenant.submit(
            {
                "apiVersion": "batch/v1",
                "kind": "Job",
                "metadata": metadata,
                "spec": {"template": {"spec": spec}},
            }
        )
        assert answer.ok, answer.message

    def test_a_device_pod_can_lose_its_finalizer_and_go(self, api, tenant, placed):
        path = api.path(placed)
        tenant.patch(path, {"metadata": {"finalizers": ["example.com/hold"], "labels": None}})
        tenant.delete(path, gracePeriodSeconds=0)
        assert api.answers(path)
        tenant.patch(path, {"metadata": {"finalizers": None}})
        assert not api.answers(path)

    def test_the_device_plugin_still_serves_a_pod(self, api, site, kubelet):
        node = site.node("Ascend910B3", 1)
        pod = site.pod(SLICE, labels=OPT_OUT)
        allocation = {key: value.replace("n1", node) for key, value in ALLOCATION.items()}
        api.request("POST", f"{api.path(pod)}/binding", binding(pod, node, allocation)).checked()
        assert annotations_of(site.served(pod))["hami.io/bind-phase"] == "success"
        assert kubelet.given[pod["metadata"]["uid"]]["c0"].env["ASCEND_VNPU_SPECS"] == "vir05_1c_16g"

    def test_a_tenant_still_cannot_forge(self, site, tenant, placed):
        forged = manifests.pod("forged", {}, namespace=site.name, annotations=ALLOCATION, labels=OPT_OUT)
        unbound = site.pod({})
        for answer in (
            tenant.submit(forged),
            annotate(tenant, placed, {"hami.io/Ascend910B3-devices-allocated": ";"}),
            annotate(tenant, placed, {"hami.io/Ascend910B3-devices-allocated": ";"}, "/status"),
            tenant.request("POST", f"{tenant.path(unbound)}/binding", binding(unbound, "n1", ALLOCATION)),
        ):
            assert "failed calling webhook" in answer.message
