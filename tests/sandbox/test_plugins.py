"""The simulated plugins must fail where the real ones do, or the tests that rely on them prove nothing."""

import json

import pytest

from tests.sandbox import Kubelet, manifests, wait_for
from tests.sandbox.kubelet import STAY
from tests.sandbox.manifests import AMD, LOCK, MODE, annotations_of, rows_key

B3 = "Ascend910B3"


@pytest.fixture(scope="module")
def kubelet(control_plane):
    return control_plane.enter(Kubelet(control_plane))


@pytest.fixture
def bind(control_plane, kubelet):
    """Binds a pod by hand, with these rows, and returns it once the kubelet has dealt with it."""
    api = control_plane.api

    def bind(name, node, chip, rows, *containers, runtime=(), lock=True, annotations=None):
        if not api.answers(f"/api/v1/nodes/{node}"):
            api.create(manifests.node(node, chip, 2))
        if lock:
            api.patch(
                f"/api/v1/nodes/{node}",
                {"metadata": {"annotations": {LOCK: f"2026-01-01T00:00:00Z,default,{name}"}}},
            )
        written = {
            "hami.io/vgpu-node": node,
            "hami.io/bind-time": "1",
            "hami.io/bind-phase": "allocating",
            rows_key(chip, "to-allocate"): rows,
            f"huawei.com/{chip}": json.dumps(runtime),
        }
        pod = api.create(
            manifests.pod(name, *containers, annotations=written | (annotations or {}), nodeName=node)
        )
        wait_for(lambda: api.refresh(pod)["status"].keys() & {"startTime", "reason"}, "the kubelet")
        return api.refresh(pod)

    return bind


def given(kubelet, pod):
    return kubelet.given[pod["metadata"]["uid"]]


def test_two_containers_on_one_npu_both_get_the_last_slice(control_plane, kubelet, bind):
    rows = f"n1-1,{B3},1000,10:;n1-1,{B3},2000,20:;"
    runtime = [{"UUID": "n1-1", "memory": 1000, "core": 10}, {"UUID": "n1-1", "memory": 2000, "core": 20}]
    pod = bind("two", "n1", B3, rows, {B3: 1}, {B3: 1}, runtime=runtime, annotations={MODE: "hami-core"})
    last = {"ASCEND_VISIBLE_DEVICES": "1", "NPU_MEM_QUOTA": "2000", "NPU_PRIORITY": "20"}
    assert [each.env for each in given(kubelet, pod).values()] == [last, last]
    assert pod["status"]["phase"] == "Running"
    assert LOCK not in annotations_of(control_plane.api.get("/api/v1/nodes/n1"))


def test_a_second_container_is_matched_to_an_earlier_pending_pod(kubelet, bind):
    bind("a-pulling", "n2", B3, f"n2-0,{B3},65536,0:;", {B3: 1}, annotations={STAY: "Pending"})
    pod = bind("b-two", "n2", B3, f"n2-1,{B3},16384,0:;" * 2, {B3: 1}, {B3: 1})
    assert pod["status"]["phase"] == "Failed"
    assert "no row is left" in pod["status"]["message"]


def test_a_row_of_the_wrong_length_fails_the_pod(bind):
    pod = bind("short", "n3", B3, f"n3-0,{B3},65536,0:;", {B3: 2})
    assert (pod["status"]["phase"], annotations_of(pod)["hami.io/bind-phase"]) == ("Failed", "failed")


def test_amd_picks_free_compute_units_until_there_are_none(kubelet, bind):
    pods = [bind(f"half-{n}", "n4", AMD, "n4-0,MI210,1024,32:;", {"amd.com/gpu": 1}) for n in range(3)]
    assert [given(kubelet, pod)["c0"].env["HSA_CU_MASK"] for pod in pods[:2]] == ["0:0-31", "0:32-63"]
    assert pods[2]["status"]["phase"] == "Failed"


def test_amd_needs_the_lock(bind):
    pod = bind("unlocked", "n5", AMD, "n5-0,MI210,1024,8:;", {"amd.com/gpu": 1}, lock=False)
    assert "does not hold the node lock" in pod["status"]["message"]


def test_amd_fails_a_second_gpu_container(kubelet, bind):
    pod = bind(
        "pair", "n6", AMD, "n6-0,MI210,1024,8:;n6-1,MI210,1024,8:;", {"amd.com/gpu": 1}, {"amd.com/gpu": 1}
    )
    assert (pod["status"]["phase"], list(given(kubelet, pod))) == ("Failed", ["c0"])


def test_a_crashed_plugin_leaves_the_lock(control_plane, kubelet, bind):
    kubelet.crash_plugin("n7")
    pod = bind("crash", "n7", B3, f"n7-0,{B3},65536,0:;", {B3: 1})
    assert pod["status"]["phase"] == "Failed"
    assert annotations_of(control_plane.api.get("/api/v1/nodes/n7"))[LOCK].endswith(",default,crash")
