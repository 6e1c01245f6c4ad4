"""From kubectl apply to a served pod: both roles under the shipped RBAC, and a real kube-scheduler."""

import collections
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tests.sandbox import wait_for
from tests.sandbox.kubelet import STAY
from tests.sandbox.manifests import AMD, inventory_key, node
from tests.sandbox.plugins import report_health
from tests.sandbox.release import ROOT
from tests.sandbox.site import SITE_LABEL, grants, indexes

B3 = "Ascend910B3"
QUARTER = {B3: 1, f"{B3}-memory": 16384}


@pytest.fixture(scope="module", autouse=True)
def kube_scheduler(release, extender_process):
    return release.start_kube_scheduler(extender_process)


def at_once(site, count, *containers):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: site.pod(*containers), range(count)))


def given(kubelet, pod):
    return kubelet.given[pod["metadata"]["uid"]]


@pytest.mark.parametrize(
    ("example", "options", "env"),
    [
        (
            "910c-module",
            {"chip": "Ascend910C", "devices": 4, "unhealthy": [1]},
            {"ASCEND_VISIBLE_DEVICES": "2,3"},
        ),
        (
            "template-slice",
            {"chip": B3, "devices": 1},
            {"ASCEND_VISIBLE_DEVICES": "0", "ASCEND_VNPU_SPECS": "vir05_1c_16g"},
        ),
        (
            "soft-slice",
            {"chip": B3, "devices": 1, "soft": True},
            {"ASCEND_VISIBLE_DEVICES": "0", "NPU_MEM_QUOTA": "10240", "NPU_PRIORITY": "30"},
        ),
        (
            "amd-share",
            {"chip": AMD, "devices": 1},
            {"ROCR_VISIBLE_DEVICES": "{}-0", "HSA_CU_MASK": "0:0-31", "HIP_DEVICE_MEMORY_LIMIT": "16384m"},
        ),
    ],
    ids=["910C", "template slice", "soft slice", "AMD"],
)
def test_an_applied_example_is_served(control_plane, site, kubelet, example, options, env):
    name = site.node(**options)
    path = ROOT / f"examples/{example}.yaml"
    tenant = control_plane.write_kubeconfig(control_plane.tenant(site.name))
    result = control_plane.kubectl("apply", "-n", site.name, "-f", path, kubeconfig=tenant)
    assert result.returncode == 0, result.stderr
    pod = site.served(site.api.items(site.pods_path)[0])
    assert given(kubelet, pod)["main"].env == {key: value.format(name) for key, value in env.items()}
    assert (pod["status"]["phase"], site.lock(name)) == ("Running", None)
    for reason in "FilteringSucceed", "BindingSucceed":
        assert name in site.event(pod, reason)["message"]


def test_a_deployments_pods_get_modules_of_their_own(control_plane, site):
    controllers = control_plane.start_controllers()
    site.node("Ascend910C", 8)
    deployment = yaml.safe_load((ROOT / "examples/deployment.yaml").read_text())
    deployment["metadata"]["namespace"] = site.name
    deployment["spec"]["template"]["spec"]["nodeSelector"] = {SITE_LABEL: site.name}
    site.api.create(deployment)
    wait_for(lambda: site.api.refresh(deployment)["status"].get("readyReplicas") == 2, "both replicas")
    dies = [indexes(grants(pod, "Ascend910C")[0]) for pod in site.api.items(site.pods_path)]
    site.api.delete(site.api.path(deployment))
    controllers.kill()
    assert sorted(dies[0] + dies[1]) == list(range(8))
    assert [len({die // 2 for die in each}) for each in dies] == [2, 2]


def test_a_multi_container_pod_is_served_beside_pods_that_are_still_pending(site, kubelet):
    site.node(B3, 4)
    # The plugin lists pods by name, so it would come to these first.
    for name in "a-pulling", "b-pulling":
        site.served(site.pod({B3: 1}, name=name, annotations={STAY: "Pending"}))
    half = {B3: 1, f"{B3}-memory": 32768}
    pod = site.served(site.pod({"kind": "init"}, QUARTER, {}, half, name="c-several"))
    got = given(kubelet, pod)
    assert {each.source for each in got.values()} == {pod["metadata"]["uid"]}
    assert {name: each.env["ASCEND_VNPU_SPECS"] for name, each in got.items()} == {
        "c1": "vir05_1c_16g",
        "c3": "vir10_3c_32g",
    }


def test_sixteen_slices_at_once_all_bind(site, extender, kubelet):
    extender.wait_for_node(name := site.node(B3, 4), B3)
    pods = [site.served(pod) for pod in at_once(site, 16, QUARTER)]
    assert [given(kubelet, pod)["c0"].source for pod in pods] == [pod["metadata"]["uid"] for pod in pods]
    assert collections.Counter(given(kubelet, pod)["c0"].devices[0] for pod in pods) == {
        f"{name}-{n}": 4 for n in range(4)
    }
    assert site.lock(name) is None
    assert (
        site.api.items(f"/api/v1/namespaces/{site.name}/events", fieldSelector="reason=BindingFailed") == []
    )


def test_five_pods_at_once_under_a_quota_for_two(site, extender):
    site.quota({f"limits.huawei.com/{B3}-memory": "32768"})
    nodes = [site.node(B3, 1) for _ in range(3)]
    too_big = site.pod({B3: 1}, schedulerName="nobody")
    wait_for(
        lambda: "ResourceQuotaNotFit" in extender.refusal(too_big, nodes[-1]), "the extender to see the quota"
    )
    pods = at_once(site, 5, QUARTER)

    def bound():
        return [pod for pod in site.api.items(site.pods_path) if "nodeName" in pod["spec"]]

    wait_for(lambda: len(bound()) >= 2, "two pods to bind")
    running = [site.served(pod) for pod in bound()]
    names = {pod["metadata"]["name"] for pod in running}
    waiting = [pod for pod in pods if pod["metadata"]["name"] not in names]
    for pod in waiting:
        site.unschedulable(pod, "ResourceQuotaNotFit")
    assert len(bound()) == 2

    site.quota({f"limits.huawei.com/{B3}-memory": "81920"})
    for pod in waiting:
        site.served(pod)


@pytest.mark.parametrize("lagging", [False, True], ids=["prompt watch", "lagging watch"])
def test_a_waiting_pod_binds_once_a_deletion_frees_room(api, site, proxy, lagging):
    site.node("Ascend910C", 2)
    first = site.served(site.pod({"Ascend910C": 2}))
    waiting = site.pod({"Ascend910C": 2})
    site.unschedulable(waiting, "2/2 CardInsufficientMemory")
    told = site.event(waiting, "FilteringFailed")["message"]
    assert told.endswith("2/2 CardInsufficientMemory. On the closest node, 2 dies are full")
    # Longer than kube-scheduler's back-off, so the retry that the deletion causes is refused too.
    proxy.lag = 5 if lagging else 0
    api.delete(api.path(first), gracePeriodSeconds=0)
    site.served(waiting)


def test_a_waiting_pod_binds_once_a_device_recovers(site, proxy):
    name = site.node("Ascend910C", 2, unhealthy=[1])
    waiting = site.pod({"Ascend910C": 2})
    site.unschedulable(waiting, "1/2 CardNotHealth")
    proxy.lag = 2
    report_health(site.api, name, "Ascend910C", [], restarted=True)
    site.served(waiting)


def test_a_waiting_pod_binds_once_an_init_container_ends(site, kubelet):
    site.node(B3, 2)
    starting = site.served(site.pod({"kind": "init", B3: 1}, QUARTER, annotations={STAY: "Init"}))
    waiting = site.pod({B3: 1})
    site.unschedulable(waiting, "CardInsufficientMemory")
    kubelet.start(starting)
    site.served(waiting)


def test_the_soft_node_label_follows_the_plugins_annotation(api, site):
    name = site.node(B3, 1, soft=True)

    def label():
        return api.get(f"/api/v1/nodes/{name}")["metadata"]["labels"].get("hami-vnpu-core")

    wait_for(lambda: label() == "true", "the label")
    api.patch(f"/api/v1/nodes/{name}", {"metadata": {"labels": {"hami-vnpu-core": None}}})
    wait_for(lambda: label() == "true", "the label to be put back")
    site.annotate_node(name, {"hami-vnpu-core": "false"})
    wait_for(lambda: label() != "true", "the label to change")


def test_preferred_affinity_outweighs_binpack(site, extender):
    used = site.node(B3, 2)
    site.served(site.pod(QUARTER))
    extender.wait_for_node(preferred := site.node(B3, 2, labels={"rack": "near"}), B3)
    # That this pod runs there shows that kube-scheduler knows the new node too.
    probe = site.served(site.pod({}, nodeSelector={"rack": "near"}, schedulerName="npugate"))
    assert probe["spec"]["nodeName"] == preferred
    term = {
        "weight": 100,
        "preference": {"matchExpressions": [{"key": "rack", "operator": "In", "values": ["near"]}]},
    }
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}
    assert site.served(site.pod(QUARTER))["spec"]["nodeName"] == used
    assert site.served(site.pod(QUARTER, affinity=affinity))["spec"]["nodeName"] == preferred


def scheduled_once(site, pod):
    """Whether kube-scheduler never heard of a failure, after which it would leave the pod for a minute."""
    site.event(pod, "Scheduled")
    events = site.api.items(f"/api/v1/namespaces/{site.name}/events", fieldSelector="reason=FailedScheduling")
    return not [each for each in events if "Bind" in each["message"] or "fits on" in each["message"]]


def test_a_bind_that_the_api_server_fails_is_tried_again_in_the_same_call(site, extender, proxy):
    extender.wait_for_node(site.node(B3, 1), B3)
    trap = proxy.fail_binding(503)
    pod = site.served(site.pod({B3: 1}))
    assert trap.caught.is_set()
    assert site.event(pod, "BindingFailed")
    assert scheduled_once(site, pod)


def test_a_pod_that_no_longer_fits_at_its_bind_goes_to_another_node_in_the_same_call(site, extender, kubelet):
    full, spare = site.node(B3, 2), site.node(B3, 2)
    extender.wait_for_node(spare, B3)
    kubelet.stall(full)
    first = site.pod({B3: 1}, nodeSelector={"kubernetes.io/hostname": full})
    wait_for(lambda: site.node_of(first), "the first pod")
    second = site.pod({B3: 1})
    assert full in site.event(second, "FilteringSucceed")["message"]
    broken = node(full, B3, 2, unhealthy=[1])["metadata"]["annotations"]
    site.annotate_node(full, {inventory_key(B3): broken[inventory_key(B3)]})
    kubelet.resume(full)
    assert site.served(second)["spec"]["nodeName"] == spare
    assert f"no longer fits on {full}" in site.event(second, "BindingFailed")["message"]
    assert scheduled_once(site, second)


def test_every_pod_of_a_burst_is_told_why_it_waits(site, extender):
    extender.wait_for_node(site.node(B3, 1), B3)
    site.served(site.pod({B3: 1}))
    for pod in [site.pod({B3: 1}) for _ in range(70)]:
        assert "1/1 CardInsufficientMemory" in site.event(pod, "FilteringFailed")["message"]
