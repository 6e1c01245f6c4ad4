"""Pods that npugate admits and places. Trial judges each: no less than it asked, and within the budget."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.conformance.trial import on_both
from tests.sandbox import Release, manifests, wait_for
from tests.sandbox.kubelet import REAL_PACE, STAY
from tests.sandbox.manifests import AMD, MODE, annotations_of
from tests.sandbox.plugins import PHASE
from tests.sandbox.site import ExtenderClient

B3, DIES, P3 = "Ascend910B3", "Ascend910C", "Ascend310P"
SOFT = {MODE: "hami-core"}
INIT, SIDECAR = {"kind": "init"}, {"kind": "sidecar"}


@pytest.fixture(scope="module")
def extender(control_plane):
    release = Release(control_plane, {"amd": {"enabled": True}})
    release.start_admission()
    process = release.start_extender()
    release.start_kube_scheduler(process)
    return ExtenderClient(process.url)


def npu(memory=None, cores=None, chip=B3):
    amounts = {chip: 1, f"{chip}-memory": memory, f"{chip}-core": cores}
    return {name: amount for name, amount in amounts.items() if amount}


def gpu(memory, cores):
    return {"amd.com/gpu": 1, "amd.com/gpumem": memory, "amd.com/gpucores": cores}


@on_both
def test_whole_npus_are_given_once(trial):
    trial.start(B3, 8)
    shares = [trial.run(f"takes-{count}", {B3: count})[0] for count in (1, 4, 3)]
    assert sorted(device for share in shares for device in share.devices) == list(range(8))
    assert not trial.offer("one-more", npu())


@pytest.mark.parametrize("filtered", [(), (1, 6)], ids=["a whole node", "two modules filtered out"])
@on_both
def test_dies_are_given_as_whole_modules(trial, filtered):
    node = trial.start(DIES, 16, filtered=filtered)
    counts = 1, 4, len(node.ids) - 6
    given = [trial.run(f"asks-{count}", {DIES: count})[0].devices for count in counts]
    assert all(die ^ 1 in dies for dies in given for die in dies)
    assert sorted(die for dies in given for die in dies) == list(node.ids)


@pytest.mark.parametrize(
    ("chip", "asked", "given"),
    [(B3, [10000, 16384, 20000], [16384, 16384, 32768]), (P3, [1000, 6000, 12288], [3072, 6144, 12288])],
    ids=[B3, P3],
)
@on_both
def test_template_slices_fill_an_npu(trial, chip, asked, given):
    trial.start(chip, 1)
    shares = [trial.run(f"asks-{memory}", npu(memory, chip=chip))[0] for memory in asked]
    assert [share.memory for share in shares] == given
    assert not trial.offer("one-more", npu(1000, chip=chip))


@on_both
def test_soft_slices_fill_an_npu(trial):
    trial.start(B3, 1, soft=True)
    assert trial.run("most", npu(40960, 70), annotations=SOFT) == [([0], 40960, 70)]
    assert trial.run("no-cores", npu(4096), annotations=SOFT) == [([0], 4096, 0)]
    assert not trial.offer("too-many-cores", npu(4096, 40), annotations=SOFT)
    assert not trial.offer("too-much-memory", npu(20481, 10), annotations=SOFT)
    assert trial.run("the-rest", npu(20480, 30)) == [([0], 20480, 30)]


@on_both
def test_a_whole_npu_on_a_soft_node_is_not_shared(trial):
    trial.start(B3, 1, soft=True)
    assert trial.run("whole", npu())[0].memory == 65536
    assert not trial.offer("slice", npu(1024, 10), annotations=SOFT)


@pytest.mark.parametrize("soft", [False, True], ids=["template", "soft"])
@on_both
def test_every_kind_of_container_is_served_beside_a_pod_that_still_pulls(trial, soft):
    trial.start(B3, 2, soft=soft)
    ask, mode = (npu(16384, 20), SOFT) if soft else (npu(16384), {})
    trial.run("a-pulling", ask, annotations=mode | {STAY: "Pending"})
    shares = trial.run("b-all", INIT, ask | INIT, ask | SIDECAR, {}, ask, ask, annotations=mode)
    assert [share.memory for share in shares] == [16384] * 4


UNEQUAL = {
    "soft, large then small": (SOFT, npu(30000, 50), npu(2000, 10)),
    "soft, small then large": (SOFT, npu(4096, 10), npu(40960, 50)),
    "soft, more memory and more cores": (SOFT, npu(20000, 10), npu(2000, 40)),
    "soft, a large sidecar": (SOFT, npu(20000, 30) | SIDECAR, npu(2000, 10)),
    "soft, a large init container": (SOFT, npu(40960, 50) | INIT, npu(2000, 10)),
    "templates, large then small": ({}, npu(32768), npu(16384)),
    "templates, small then large": ({}, npu(16384), npu(32768)),
    "templates, a small sidecar": ({}, npu(16384) | SIDECAR, npu(32768)),
    "a template, then a whole NPU": ({}, npu(16384) | INIT, npu()),
    "a whole NPU, then a template": ({}, npu() | INIT, npu(16384)),
}


@pytest.mark.parametrize("npus", [1, 2], ids=["one NPU", "two NPUs"])
@pytest.mark.parametrize("shape", UNEQUAL)
@on_both
def test_unequal_slices_stay_within_the_budget(trial, shape, npus):
    """With one NPU the pod may be refused. Neighbours then take all that is thought to be left."""
    mode, *containers = UNEQUAL[shape]
    trial.start(B3, npus, soft=bool(mode))
    started = trial.offer("unequal", *containers, annotations=mode | {STAY: "Init"})
    assert started or npus == 1
    if npus == 1:
        neighbour = npu(16384, 20) if mode else npu(16384)
        assert not all(trial.offer(f"neighbour-{n}", neighbour, annotations=mode) for n in range(5))


@on_both
def test_a_burst_of_slices_starts_with_no_failed_bind(trial, monkeypatch):
    monkeypatch.setattr(trial.kubelet, "pace", REAL_PACE)
    trial.start(B3, 8)
    with ThreadPoolExecutor(10) as pool:
        pods = list(pool.map(lambda n: trial.submit(f"slice-{n}", npu(16384)), range(30)))
    wait_for(lambda: all(map(trial.site.node_of, pods)), "every pod to be bound", timeout=180)
    shares = [trial.shares(trial.site.served(pod))[0] for pod in pods]
    trial.judge()
    trial.record.append(sorted(shares))
    assert [event["message"] for event in trial.events("BindingFailed")] == []


@on_both
def test_a_pod_that_arrives_while_the_plugin_releases_the_lock_is_served(trial, monkeypatch):
    """A lock that is replaced during its release is lost, and Allocate then picks an earlier Pending pod."""
    monkeypatch.setattr(trial.kubelet, "pace", REAL_PACE)
    trial.start(B3, 2)
    pods = []

    def concluded():
        pod = trial.api.refresh(pods[-1])
        return annotations_of(pod).get(PHASE) == "success" or pod["status"]["phase"] == "Failed"

    for number in range(6):
        pods.append(trial.submit(f"slice-{number}", npu(16384), annotations={STAY: "Pending"}))
        deadline = time.monotonic() + 60
        while not concluded():  # Not wait_for, whose pauses grow longer than the moment that matters.
            assert time.monotonic() < deadline, "the plugin never concluded"
            time.sleep(0.02)
    trial.record.append(sorted(trial.shares(trial.site.served(pod))[0] for pod in pods))
    trial.judge()


@on_both
def test_a_burst_of_pods_with_several_containers_gets_each_its_own(trial):
    trial.start(B3, 4, soft=True, slots=10)

    def submit(memory):
        ask = npu(memory, 5)
        return trial.submit(f"asks-{memory}", ask | INIT, ask, ask, annotations=SOFT | {STAY: "Pending"})

    sizes = range(1000, 7000, 1000)
    with ThreadPoolExecutor(len(sizes)) as pool:
        pods = list(pool.map(submit, sizes))
    given = [[share.memory for share in trial.shares(trial.site.served(pod))] for pod in pods]
    trial.judge()
    assert given == [[memory] * 3 for memory in sizes]


@on_both
def test_health_changes_and_the_last_die_to_recover_needs_a_restart(trial):
    def unhealthy():
        trial.note_node()
        return [number for number, die in enumerate(node.inventory()) if not die.get("health")]

    def module_for(name):
        return trial.run(name, {DIES: 2})[0].devices

    node = trial.start(DIES, 6)
    node.set_health([0, 3])
    assert unhealthy() == [0, 3]
    # Until the extender has seen the report, it may still give those dies.
    probe = manifests.pod("probe", {DIES: 2}, annotations={manifests.pin_key(DIES): "none"})
    probe["metadata"]["uid"] = "probe"
    wait_for(lambda: "CardNotHealth" in trial.extender.refusal(probe, node.name), "the extender to see it")
    assert module_for("first") == [4, 5]

    waiting = trial.submit("second", {DIES: 2})
    trial.site.event(waiting, "FilteringFailed")
    node.set_health([3])
    assert trial.shares(trial.started(waiting))[0].devices == [0, 1]
    assert unhealthy() == [3]

    node.set_health([])
    assert unhealthy() == [3]
    assert not trial.offer("too-early", {DIES: 2})
    node.restart_plugin()
    assert unhealthy() == []
    assert module_for("third") == [2, 3]


@on_both
def test_amd_shares_fill_a_gpu(trial):
    trial.start(AMD, 1)
    assert trial.run("half", gpu(16384, 50)) == [([0], 16384, 50)]
    assert trial.run("init", gpu(16384, 25) | INIT, {}) == [([0], 16384, 25)]
    assert not trial.offer("too-many-cores", gpu(1024, 50))
    assert trial.run("sidecar", INIT, gpu(32768, 25) | SIDECAR, {}) == [([0], 32768, 25)]


@on_both
def test_whole_amd_gpus_are_given_once(trial):
    trial.start(AMD, 3)
    shares = [trial.run(f"takes-{count}", {"amd.com/gpu": count})[0] for count in (2, 1)]
    assert sorted(device for share in shares for device in share.devices) == [0, 1, 2]
    assert not trial.offer("one-more", gpu(1024, 25))


@on_both
def test_a_burst_of_amd_shares_gets_separate_compute_units(trial, monkeypatch):
    monkeypatch.setattr(trial.kubelet, "pace", REAL_PACE)
    trial.start(AMD, 2)
    with ThreadPoolExecutor(8) as pool:
        pods = list(pool.map(lambda n: trial.submit(f"share-{n}", gpu(8192, 25)), range(8)))
    envs = [trial.envs(trial.site.served(pod))["c0"] for pod in pods]
    trial.judge()
    picks = sorted((env["ROCR_VISIBLE_DEVICES"], env["HSA_CU_MASK"]) for env in envs)
    assert picks == [(f"device-{n}", f"0:{first}-{first + 15}") for n in (0, 1) for first in range(0, 64, 16)]
