"""The checker must catch what is planted for it. No scheduler runs here: the tests bind by hand."""

import itertools

import pytest

from tests.faults.checker import Checker
from tests.faults.gangs import BLOCK, NAME, RANK, SIZE, SUPER_POD
from tests.faults.rig import B3, C, add_quota
from tests.faults.watch import PODS
from tests.sandbox import manifests, wait_for
from tests.sandbox.manifests import AMD, LOCK, MODE, POLICY, rows_key
from tests.sandbox.plugins import Given
from tests.sandbox.site import binding

HALF = {B3: 1, f"{B3}-memory": 32768}
SOFT = {MODE: "hami-core"}

_serial = itertools.count(1)
_given = {}


def soft(cores, **more):
    return {B3: 1, f"{B3}-memory": 1024, f"{B3}-core": cores} | more


@pytest.fixture(scope="module")
def api(control_plane):
    api = control_plane.api
    api.create(manifests.node("hard", B3, 1))
    api.create(manifests.node("soft", B3, 1, soft=True, devcore=150, slots=3))
    api.create(manifests.node("paired", C, 4))
    api.create(manifests.node("amd", AMD, 1))
    add_quota(control_plane, "metered", {f"limits.huawei.com/{B3}-memory": "32768"})
    add_quota(control_plane, "counted", {f"limits.huawei.com/{B3}": "2"})
    return api


@pytest.fixture
def checker(api):
    with Checker(api, _given) as checker:
        yield checker
    for pod in api.items(PODS):
        api.delete(api.path(pod), gracePeriodSeconds=0)


def plant(api, rows, *containers, annotations=None, namespace="default", given=None):
    """A running pod with these rows, on the node of their first device. `given` has each container's env."""
    device, chip, *_ = rows.split(",")
    annotations = (annotations or {}) | {rows_key(chip): rows}
    options = {"annotations": annotations, "namespace": namespace, "nodeName": device.rpartition("-")[0]}
    pod = api.create(manifests.pod(f"pod-{next(_serial)}", *containers, **options))
    if given is not None:
        uid = pod["metadata"]["uid"]
        _given[uid] = {f"c{position}": Given(uid, [], env) for position, env in enumerate(given)}
    report(api, pod, startTime="2026-01-01T00:00:00Z")
    return pod


def report(api, pod, **status):
    api.patch(f"{api.path(pod)}/status", {"status": status})


def found(checker):
    checker.catch_up()
    return [finding.rule for finding in checker.findings]


def test_a_double_allocation_is_caught_though_it_is_undone_at_once(api, checker):
    for _ in range(2):
        plant(api, f"hard-0,{B3},32768,0:;", HALF)
    assert found(checker) == []
    third = plant(api, f"hard-0,{B3},32768,0:;", HALF)
    api.delete(api.path(third), gracePeriodSeconds=0)
    assert found(checker) == ["past its memory"]


def test_states_lost_to_a_restart_of_the_api_server_are_judged_too(control_plane, api):
    checker = Checker(api, _given)
    for pod in [plant(api, f"hard-0,{B3},65536,0:;", {B3: 1}) for _ in range(2)]:
        api.delete(api.path(pod), gracePeriodSeconds=0)
    control_plane.apiserver.restart()
    with checker:
        wait_for(lambda: checker.findings, "the checker to go through what it missed")
        assert found(checker) == ["past its memory", "exclusive but shared"]


@pytest.mark.parametrize(
    ("cores", "policy", "rules"),
    [
        ([50, 50, 50], "", []),
        ([80, 80], "", ["past its cores"]),
        ([1, 1, 1, 1], "", ["past its slots"]),
        ([100, 10], "", ["exclusive but shared"]),
        ([10, 100], "", ["exclusive but shared"]),
        ([10, 10], "mutex", ["exclusive but shared"]),
    ],
)
def test_soft_slices(api, checker, cores, policy, rules):
    for each in cores:
        plant(api, f"soft-0,{B3},1024,{each}:;", soft(each), annotations=SOFT | {POLICY: policy})
    assert found(checker) == rules


@pytest.mark.parametrize(
    ("rows", "container", "rules"),
    [
        (f"paired-2,{C},65536,0:paired-3,{C},65536,0:;", {C: 2}, []),
        (f"paired-1,{C},65536,0:paired-2,{C},65536,0:;", {C: 2}, ["half module"]),
        (f"paired-0,{C},65536,0:;", {C: 2}, ["wrong count"]),
        (f"hard-0,{B3},16384,0:;", HALF, ["wrong amount"]),
        ("amd-0,AMD,65536,32:;", {"amd.com/gpu": 1, "amd.com/gpucores": 50}, []),
        ("amd-0,AMD,65536,50:;", {"amd.com/gpu": 1, "amd.com/gpucores": 50}, ["wrong amount"]),
    ],
)
def test_allocations(api, checker, rows, container, rules):
    plant(api, rows, container)
    assert found(checker) == rules


def test_a_soft_slice_on_a_hard_node(api, checker):
    plant(api, f"hard-0,{B3},1024,10:;", soft(10), annotations=SOFT)
    assert found(checker) == ["wrong device"]


@pytest.mark.parametrize(("ended", "rules"), [(False, ["past its cores"]), (True, [])])
def test_an_init_container_counts_until_it_ends(api, checker, ended, rules):
    pod = plant(api, f"soft-0,{B3},1024,90:;;", soft(90, kind="init"), {}, annotations=SOFT)
    state = {"terminated": {"exitCode": 0}} if ended else {"running": {}}
    report(api, pod, initContainerStatuses=[{"name": "c0", "state": state}])
    plant(api, f"soft-0,{B3},1024,70:;", soft(70), annotations=SOFT)
    assert found(checker) == rules


def test_a_quota_overrun(api, checker):
    plant(api, f"hard-0,{B3},32768,0:;", HALF, namespace="metered")
    assert found(checker) == []
    plant(api, f"soft-0,{B3},1024,10:;", soft(10), annotations=SOFT, namespace="metered")
    assert found(checker) == ["quota overrun"]


def test_a_quota_of_devices_counts_each_pod_at_its_peak(api, checker):
    rows = f"soft-0,{B3},1024,10:;"
    plant(api, rows * 2, soft(10, kind="init"), soft(10), annotations=SOFT, namespace="counted")
    plant(api, f"hard-0,{B3},32768,0:;", HALF, namespace="counted")
    assert found(checker) == []
    plant(api, f"hard-0,{B3},32768,0:;", HALF, namespace="counted")
    assert found(checker) == ["quota overrun"]


def test_a_leaked_lock(api, checker):
    api.patch(
        "/api/v1/nodes/hard", {"metadata": {"annotations": {LOCK: "2026-01-01T00:00:00Z,default,gone"}}}
    )
    checker.check_at_rest(patience=0)
    api.patch("/api/v1/nodes/hard", {"metadata": {"annotations": {LOCK: None}}})
    assert found(checker) == ["leaked lock"]


def test_a_pod_waiting_beside_room(api, checker):
    holders = [plant(api, f"paired-{i},{C},65536,0:paired-{i + 1},{C},65536,0:;", {C: 2}) for i in (0, 2)]
    api.create(manifests.pod("waiting", {C: 2}))
    checker.check_at_rest(patience=0)
    assert found(checker) == []
    report(api, holders[0], phase="Succeeded")
    checker.check_at_rest(patience=0)
    assert found(checker) == ["waiting beside room"]


def test_free_room_that_no_probe_gets_is_a_leaked_reservation(api, checker):
    plant(api, f"hard-0,{B3},32768,0:;", HALF)
    plant(api, f"soft-0,{B3},1024,100:;", soft(100), annotations=SOFT)
    checker.catch_up()
    checker.check_free_room(patience=0)
    # Two modules, two quarters of the hard device, and the GPU.
    assert found(checker) == ["leaked reservation"] * 5


def npu(memory, cores):
    return {"ASCEND_VISIBLE_DEVICES": "0", "NPU_MEM_QUOTA": str(memory), "NPU_PRIORITY": str(cores)}


@pytest.mark.parametrize(
    ("kind", "given", "rules"),
    [
        ("app", [npu(1024, 10), npu(1024, 10)], []),
        ("app", [npu(1023, 10), npu(1024, 10)], ["given too little"]),
        ("init", [npu(1024, 9), npu(1024, 10)], ["given too little"]),
        ("app", [npu(1024, 10)], ["given too little"]),
        ("app", [npu(40960, 10), npu(40960, 10)], ["given past its memory"]),
        ("sidecar", [npu(1024, 80), npu(1024, 80)], ["given past its cores"]),
        ("init", [npu(40960, 80), npu(40960, 80)], []),
    ],
)
def test_what_is_given_is_judged_though_the_rows_are_right(api, checker, kind, given, rules):
    plant(api, f"soft-0,{B3},1024,10:;" * 2, soft(10, kind=kind), soft(10), annotations=SOFT, given=given)
    assert found(checker) == rules


@pytest.mark.parametrize(
    ("template", "rules"),
    [("vir10_3c_32g", []), ("vir05_1c_16g", ["given too little"]), ("", ["given past its memory"])],
)
def test_templates_that_are_given_add_up_across_pods(api, checker, template, rules):
    for each in ("vir10_3c_32g", template):
        env = {"ASCEND_VISIBLE_DEVICES": "0", "ASCEND_VNPU_SPECS": each}
        plant(api, f"hard-0,{B3},32768,0:;", HALF, given=[env])
    assert found(checker) == rules


@pytest.mark.parametrize(("units", "rules"), [("0-30,40", []), ("0-30", ["given too little"])])
def test_compute_units_that_are_given(api, checker, units, rules):
    env = {"ROCR_VISIBLE_DEVICES": "amd-0", "HSA_CU_MASK": f"0:{units}", "HIP_DEVICE_MEMORY_LIMIT": "65536m"}
    plant(api, "amd-0,AMD,65536,32:;", {"amd.com/gpu": 1, "amd.com/gpucores": 50}, given=[env])
    assert found(checker) == rules


def test_a_device_is_wrong_only_while_it_has_failed(api, checker):
    with checker.outage("hard", 0):
        plant(api, f"hard-0,{B3},32768,0:;", HALF)
        assert found(checker) == ["wrong device"]
    plant(api, f"hard-0,{B3},32768,0:;", HALF)
    assert found(checker) == ["wrong device"]


@pytest.fixture
def super_pods(api):
    """A module on each of a1 and a2 in one SuperPod, and on b1 in another. Gangs select only these."""
    for name in ("a1", "a2", "b1"):
        api.create(manifests.node(name, C, 2, labels={SUPER_POD: name[0], "for": "gangs"}))
    yield
    api.delete("/api/v1/nodes", labelSelector="for=gangs")


def member(api, rank, size=2, block=None, container=None):
    annotations = {NAME: "g", SIZE: str(size), RANK: str(rank)} | ({BLOCK: str(block)} if block else {})
    options = {"annotations": annotations, "nodeSelector": {"for": "gangs"}}
    return api.create(manifests.pod(f"pod-{next(_serial)}", container or {C: 2}, **options))


def module_of(node):
    return f"{node}-0,{C},65536,0:{node}-1,{C},65536,0:;"


def bind(api, pod, node):
    api.request(
        "POST", f"{api.path(pod)}/binding", binding(pod, node, {rows_key(C): module_of(node)})
    ).checked()
    report(api, pod, startTime="2026-01-01T00:00:00Z")


@pytest.mark.parametrize(
    ("block", "nodes", "rules"),
    [
        (4, ["a1", "a2"], []),
        (4, ["a1", "b1"], ["split block"]),
        (2, ["a1", "b1"], []),
        (None, ["a1", "b1"], []),
    ],
)
def test_a_split_block(api, super_pods, checker, block, nodes, rules):
    for pod, node in zip([member(api, rank, block=block) for rank in range(2)], nodes, strict=True):
        bind(api, pod, node)
    assert found(checker) == rules
    assert checker.counts["gangs"] == 1


def test_a_replacement_must_return_to_its_block(api, super_pods, checker):
    pods = [member(api, 0, 3, 4, {"cpu": 1}), member(api, 1, 3, 4), member(api, 2, 3, 4)]
    bind(api, pods[1], "a1")
    bind(api, pods[2], "a2")
    api.delete(api.path(pods[1]), gracePeriodSeconds=0)
    assert found(checker) == []
    bind(api, member(api, 1, 3, 4), "b1")
    assert found(checker) == ["split block"]


def test_a_member_bound_before_the_others_exist(api, super_pods, checker):
    bind(api, member(api, 0), "a1")
    assert found(checker) == ["bound too soon"]


@pytest.mark.parametrize(("size", "rules"), [(3, []), (4, ["begun without room"])])
def test_a_member_bound_though_the_rest_cannot_be(api, super_pods, checker, size, rules):
    first, *_ = [member(api, rank, size) for rank in range(size)]
    bind(api, first, "a1")
    assert found(checker) == rules


@pytest.mark.parametrize(("begun", "rule"), [(True, "left partial"), (False, "waiting beside room")])
def test_a_gang_that_waits_beside_room_in_its_super_pod(api, super_pods, checker, begun, rule):
    first, _ = (member(api, rank, block=4) for rank in range(2))
    if begun:
        bind(api, first, "a1")
    holder = plant(api, module_of("a2"), {C: 2})
    checker.check_at_rest(patience=0)
    assert found(checker) == []
    report(api, holder, phase="Succeeded")
    checker.check_at_rest(patience=0)
    assert found(checker) == [rule]
