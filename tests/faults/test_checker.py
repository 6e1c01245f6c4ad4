"""The checker must catch what is planted for it. No scheduler runs here: the tests bind by hand."""

import itertools
import json

import pytest

from tests.faults.checker import PODS, Checker
from tests.sandbox import manifests, wait_for
from tests.sandbox.manifests import AMD, LOCK, MODE, POLICY, rows_key

B3, C = "Ascend910B3", "Ascend910C"
HALF = {B3: 1, f"{B3}-memory": 32768}
SOFT = {MODE: "hami-core"}

_serial = itertools.count(1)


def soft(cores, **more):
    return {B3: 1, f"{B3}-memory": 1024, f"{B3}-core": cores} | more


@pytest.fixture(scope="module")
def api(control_plane):
    api = control_plane.api
    api.create(manifests.node("hard", B3, 1))
    api.create(manifests.node("soft", B3, 1, soft=True, devcore=150, slots=3))
    api.create(manifests.node("paired", C, 4))
    api.create(manifests.node("amd", AMD, 1))
    metadata = {"name": "devices", "namespace": control_plane.namespace("metered")}
    spec = {"hard": {f"limits.huawei.com/{B3}-memory": "32768"}}
    api.create({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": spec})
    return api


@pytest.fixture
def checker(api):
    with Checker(api) as checker:
        yield checker
    for pod in api.items(PODS):
        api.delete(api.path(pod), gracePeriodSeconds=0)


def plant(api, rows, *containers, annotations=None, namespace="default"):
    """A running pod with these rows, on the node of their first device."""
    device, chip, *_ = rows.split(",")
    annotations = (annotations or {}) | {rows_key(chip): rows}
    options = {"annotations": annotations, "namespace": namespace, "nodeName": device.rpartition("-")[0]}
    pod = api.create(manifests.pod(f"pod-{next(_serial)}", *containers, **options))
    report(api, pod, startTime="2026-01-01T00:00:00Z")
    return pod


def report(api, pod, **status):
    api.patch(f"{api.path(pod)}/status", {"status": status})


def found(checker):
    checker.catch_up()
    return [finding.rule for finding in checker.findings]


def test_a_double_booking_is_caught_though_it_is_undone_at_once(api, checker):
    for _ in range(2):
        plant(api, f"hard-0,{B3},32768,0:;", HALF)
    assert found(checker) == []
    third = plant(api, f"hard-0,{B3},32768,0:;", HALF)
    api.delete(api.path(third), gracePeriodSeconds=0)
    assert found(checker) == ["past its memory"]


def test_states_lost_to_a_restart_of_the_api_server_are_judged_too(control_plane, api):
    checker = Checker(api)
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
def test_grants(api, checker, rows, container, rules):
    plant(api, rows, container)
    assert found(checker) == rules


def test_a_soft_slice_on_a_hard_node(api, checker):
    plant(api, f"hard-0,{B3},1024,10:;", soft(10), annotations=SOFT)
    assert found(checker) == ["wrong device"]


@pytest.mark.parametrize(("ended", "rules"), [(False, ["past its cores"]), (True, [])])
def test_an_init_container_counts_until_it_ends(api, checker, ended, rules):
    rows = f"soft-0,{B3},1024,90:;soft-0,{B3},1024,10:;"
    pod = plant(api, rows, soft(90, kind="init"), soft(10), annotations=SOFT)
    state = {"terminated": {"exitCode": 0}} if ended else {"running": {}}
    report(api, pod, initContainerStatuses=[{"name": "c0", "state": state}])
    plant(api, f"soft-0,{B3},1024,70:;", soft(70), annotations=SOFT)
    assert found(checker) == rules


def test_a_quota_overrun(api, checker):
    plant(api, f"hard-0,{B3},32768,0:;", HALF, namespace="metered")
    assert found(checker) == []
    plant(api, f"soft-0,{B3},1024,10:;", soft(10), annotations=SOFT, namespace="metered")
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


def test_free_room_that_no_probe_gets_is_a_leaked_booking(api, checker):
    plant(api, f"hard-0,{B3},32768,0:;", HALF)
    plant(api, f"soft-0,{B3},1024,100:;", soft(100), annotations=SOFT)
    checker.catch_up()
    checker.check_free_room(patience=0)
    # Two modules, two quarters of the hard device, and the GPU.
    assert found(checker) == ["leaked booking"] * 5


@pytest.mark.parametrize(
    ("claimant", "rules"),
    [(None, ["wrong eviction"]), ("", ["wrong eviction"]), ("system-node-critical", [])],
)
def test_only_a_pod_of_higher_priority_may_evict(api, checker, claimant, rules):
    victim = plant(api, f"hard-0,{B3},32768,0:;", HALF)
    report(api, victim, phase="Running")
    if claimant is not None:
        claim = {"npugate.io/preempting": json.dumps({"victims": [victim["metadata"]["uid"]]})}
        api.create(manifests.pod("claimant", HALF, annotations=claim, priorityClassName=claimant))
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": victim["metadata"]["name"]},
    }
    api.request("POST", f"{api.path(victim)}/eviction", eviction).checked()
    wait_for(lambda: checker.counts["evictions"], "the eviction to be seen")
    checker.check_evictions()
    assert found(checker) == rules
