"""The plugins alone: pods are bound by hand, with annotations that no careful scheduler would write."""

import json

import pytest

from tests.conformance.trial import on_both
from tests.sandbox import manifests, wait_for
from tests.sandbox.kubelet import STAY
from tests.sandbox.manifests import AMD, CHIPS, LOCK, MODE, annotations_of, rows_key
from tests.sandbox.plugins import PHASE

B3 = "Ascend910B3"
NPU, GPU = {B3: 1}, {"amd.com/gpu": 1}
SOFT = {MODE: "hami-core"}
QUARTER, HALF = "vir05_1c_16g", "vir10_3c_32g"
FROZEN = {"frozen": "true"}


def bind(trial, name, rows, *containers, runtime=None, lock=True, annotations=None, **options):
    """Returns the pod once the kubelet has dealt with it. A row lists (device, memory, cores)."""
    node, chip = trial.node, trial.chip
    uuid = lambda number: node.ids.get(number, "unknown")  # noqa: E731
    written = {"hami.io/vgpu-node": node.name, "hami.io/bind-time": "1", PHASE: "allocating"}
    written[rows_key(chip)] = written[rows_key(chip, "to-allocate")] = "".join(
        "".join(f"{uuid(number)},{chip},{memory},{cores}:" for number, memory, cores in row) + ";"
        for row in rows
    )
    if runtime is not None:
        written[f"huawei.com/{chip}"] = json.dumps(
            [{"UUID": uuid(number)} | more for number, more in runtime]
        )
    if lock:
        trial.site.set_lock(node.name, name)
    pod = trial.submit(
        name, *containers, annotations=written | (annotations or {}), nodeName=node.name, **options
    )
    wait_for(lambda: trial.api.refresh(pod)["status"].keys() & {"startTime", "reason"}, "the kubelet")
    trial.note_pod(pod)
    pod = trial.api.refresh(pod)
    assert "UNAVAILABLE" not in pod["status"].get("message", ""), "the plugin has died"
    return pod


def whole(trial, name, number=0, **options):
    """A pod with one device, on either vendor's node."""
    if trial.chip == AMD:
        return bind(trial, name, [[(number, 1024, 8)]], GPU, **options)
    return bind(trial, name, [[(number, 65536, 0)]], NPU, runtime=[(number, {})], **options)


def outcome(trial, pod):
    """The pod's phase, its bind phase, and whether the node is still locked."""
    return pod["status"]["phase"], annotations_of(pod)[PHASE], bool(trial.site.lock(trial.node.name))


@pytest.mark.parametrize("chip", CHIPS)
@on_both
def test_each_chip_is_listed(trial, chip):
    memory, cores, slots = CHIPS[chip]
    listed = trial.start(chip, 6).inventory()
    assert [(each["devmem"], each["devcore"], each["count"]) for each in listed] == [
        (memory, cores, slots)
    ] * 6


@on_both
def test_soft_containers_on_one_npu_all_get_the_last_slice(trial):
    trial.start(B3, 2, soft=True)
    runtime = [(1, {"memory": 30000, "core": 50}), (1, {"memory": 2000, "core": 10})]
    pod = bind(trial, "two", [[(1, 30000, 50)], [(1, 2000, 10)]], NPU, NPU, runtime=runtime, annotations=SOFT)
    assert trial.shares(pod) == [([1], 2000, 10)] * 2


@pytest.mark.parametrize(
    ("first", "last", "memory"), [(QUARTER, HALF, 32768), (QUARTER, "", 65536), ("", QUARTER, 16384)]
)
@on_both
def test_an_init_container_gets_the_last_template_too(trial, first, last, memory):
    trial.start(B3, 1)
    runtime = [(0, {"temp": first}), (0, {"temp": last})]
    pod = bind(trial, "two", [[(0, 1, 0)], [(0, 1, 0)]], NPU | {"kind": "init"}, NPU, runtime=runtime)
    assert [share.memory for share in trial.shares(pod)] == [memory] * 2


@on_both
def test_a_container_gets_the_first_value_among_its_devices(trial):
    trial.start(B3, 2, soft=True)
    runtime = [(0, {"memory": 1000, "core": 10}), (1, {"memory": 2000})]
    pod = bind(trial, "wide", [[(1, 2000, 0), (0, 1000, 10)]], {B3: 2}, runtime=runtime, annotations=SOFT)
    assert trial.shares(pod) == [([1, 0], 2000, 10)]


@pytest.mark.parametrize("soft_node", [False, True], ids=["template node", "soft node"])
@on_both
def test_the_pod_decides_the_mode_and_not_the_node(trial, soft_node):
    trial.start(B3, 1, soft=soft_node)
    runtime = [(0, {"temp": QUARTER, "memory": 1000})]
    for name, annotations, memory in ("soft", SOFT, 1000), ("none", {}, 16384), ("other", {MODE: "x"}, 16384):
        pod = bind(trial, name, [[(0, 1000, 0)]], NPU, runtime=runtime, annotations=annotations)
        assert trial.shares(pod)[0].memory == memory


@on_both
def test_a_second_container_is_matched_to_an_earlier_pending_pod(trial):
    trial.start(B3, 2)
    pulling = whole(trial, "a-pulling", annotations={STAY: "Pending"})
    pod = bind(trial, "b-two", [[(1, 1, 0)], [(1, 1, 0)]], NPU, NPU, runtime=[])
    trial.note_pod(pulling)
    assert (pod["status"]["phase"], list(trial.envs(pod))) == ("Failed", ["c0"])


@pytest.mark.parametrize("chip", [B3, AMD])
@on_both
def test_a_stranger_is_served_the_devices_of_the_lock_s_holder(trial, chip):
    node = trial.start(chip, 2)
    ask = GPU if chip == AMD else NPU
    rows = f"{node.ids[1]},{chip},1024,8:;"
    written = {rows_key(chip): rows, rows_key(chip, "to-allocate"): rows, f"huawei.com/{chip}": "[]"}
    holder = trial.submit("holder", ask, annotations=written)
    trial.site.set_lock(node.name, "holder")
    stranger = trial.site.served(trial.submit("stranger", ask, nodeName=node.name))
    trial.note_pod(holder)
    trial.note_pod(stranger)
    assert trial.shares(stranger)[0].devices == [1]


@pytest.mark.parametrize(
    ("chip", "rows", "count", "runtime"),
    [
        pytest.param(B3, [[(0, 1, 0)]], 2, [], id="Ascend, a short row"),
        pytest.param(B3, [[(9, 1, 0)]], 1, [], id="Ascend, an unknown device"),
        pytest.param(B3, [[]], 1, [], id="Ascend, no row"),
        pytest.param(B3, [[(0, 1, 0)]], 1, None, id="Ascend, no runtime annotation"),
        pytest.param(AMD, [[(0, 1, 8)]], 2, None, id="AMD, a short row"),
        pytest.param(AMD, [[(9, 1, 8)]], 1, None, id="AMD, an unknown device"),
        pytest.param(AMD, [[]], 1, None, id="AMD, no row"),
        pytest.param(AMD, [[(0, 1, 0)]], 1, None, id="AMD, no compute units"),
    ],
)
@on_both
def test_a_bad_grant_fails_the_pod_and_frees_the_node(trial, chip, rows, count, runtime):
    trial.start(chip, 2)
    pod = bind(trial, "bad", rows, {manifests.resources(chip)[0]: count}, runtime=runtime)
    assert outcome(trial, pod) == ("Failed", "failed", False)


@pytest.mark.parametrize(
    ("chip", "lock", "expected"),
    [
        pytest.param(B3, None, ("Running", "success", False), id="Ascend, none"),
        pytest.param(B3, "2026-01-01T00:00:00Z", ("Running", "success", False), id="Ascend, only a time"),
        pytest.param(
            B3, "2026-01-01T00:00:00Z,default,gone", ("Failed", "allocating", True), id="Ascend, of no pod"
        ),
        pytest.param(B3, "nonsense", ("Failed", "allocating", True), id="Ascend, unreadable"),
        pytest.param(AMD, None, ("Failed", "failed", False), id="AMD, none"),
        pytest.param(AMD, "2026-01-01T00:00:00Z", ("Failed", "failed", True), id="AMD, only a time"),
        pytest.param(
            AMD, "2026-01-01T00:00:00Z,default,gone", ("Failed", "allocating", True), id="AMD, of no pod"
        ),
        pytest.param(AMD, "nonsense", ("Failed", "allocating", True), id="AMD, unreadable"),
    ],
)
@on_both
def test_a_lock_that_does_not_name_the_pod(trial, chip, lock, expected):
    trial.site.annotate_node(trial.start(chip, 1).name, {LOCK: lock})
    assert outcome(trial, whole(trial, "pod", lock=False)) == expected


@pytest.fixture(scope="module")
def frozen_pods(control_plane):
    """Makes the API server refuse every change to a pod with the label FROZEN, but not to its status."""
    api = control_plane.api
    common = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "frozen"}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]}
    match = {"resourceRules": [rule], "objectSelector": {"matchLabels": FROZEN}}
    policy = {"matchConstraints": match, "validations": [{"expression": "false"}]}
    api.create(common | {"kind": "ValidatingAdmissionPolicy", "spec": policy})
    binding = {"policyName": "frozen", "validationActions": ["Deny"]}
    api.create(common | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding})
    probe = api.path(api.create(manifests.pod("probe", {}, labels=FROZEN)))
    wait_for(lambda: not api.request("PATCH", probe, {}).ok, "the policy to apply")


@pytest.mark.usefixtures("frozen_pods")
@pytest.mark.parametrize("chip", [B3, AMD])
@on_both
def test_the_lock_stays_when_the_pod_cannot_be_written(trial, chip):
    trial.start(chip, 1)
    assert outcome(trial, whole(trial, "frozen", labels=FROZEN)) == ("Failed", "allocating", True)


@on_both
def test_amd_picks_free_compute_units_until_there_are_none(trial):
    trial.start(AMD, 1)
    pods = [bind(trial, f"share-{n}", [[(0, 1024, units)]], GPU) for n, units in enumerate([16, 1, 16, 32])]
    assert pods.pop()["status"]["phase"] == "Failed"
    trial.kubelet.finish(pods[1])
    pods.append(bind(trial, "rest", [[(0, 1024, 32)]], GPU))
    masks = [trial.envs(pod)["c0"]["HSA_CU_MASK"] for pod in pods]
    assert masks == ["0:0-15", "0:16", "0:17-32", "0:16,33-63"]


@on_both
def test_amd_fails_a_second_gpu_container(trial):
    trial.start(AMD, 2)
    pod = bind(trial, "pair", [[(0, 1024, 8)], [(1, 1024, 8)]], GPU, GPU)
    assert (pod["status"]["phase"], list(trial.envs(pod))) == ("Failed", ["c0"])
