"""The real Volcano chooses the nodes, and npugate the devices."""

import contextlib
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.conformance.peers import peer
from tests.faults.checker import Checker
from tests.faults.timing import Bounds
from tests.sandbox import ApiError, Release, free_port, wait_for
from tests.sandbox.kubelet import REAL_PACE
from tests.sandbox.service import Service
from tests.sandbox.site import grants, indexes
from tests.sandbox.volcano import start_volcano_controllers, volcano_job, volcano_scheduler
from tests.sandbox.workloads import nodes_of, running, runs

C, B3 = "Ascend910C", "Ascend910B3"
MODULES = [[first, first + 1] for first in range(0, 16, 2)]


@pytest.fixture(scope="module")
def release(control_plane):
    program = peer("VOLCANO")
    start_volcano_controllers(control_plane, program)
    release = Release(
        control_plane, {"amd": {"enabled": True}, "policy": {"allocateFor": ["volcano"]}}, balanced=True
    )
    for _ in range(2):
        release.start_admission()
    control_plane.enter(Service(port := free_port(), release.admissions, "status_port"))
    actions = "enqueue, allocate, preempt, backfill"
    volcano_scheduler(control_plane, program, f"http://127.0.0.1:{port}", actions).start()
    return release


def dies(pod, row=0):
    return indexes(grants(pod, C)[row])


def failures(site):
    return site.api.items(f"/api/v1/namespaces/{site.name}/events", fieldSelector="reason=BindingFailed")


def end(site, job):
    site.api.delete(site.api.path(job), propagationPolicy="Background")
    wait_for(lambda: not site.api.items(site.pods_path), "its pods to go")


def test_a_gang_gets_whole_modules_and_a_count_of_one_is_rounded(site):
    site.node(C, 16)
    answer = site.api.submit(volcano_job(site, "train", 8, {C: 1}))
    assert "1 became 2" in answer.warnings[-1]
    assert sorted(map(dies, runs(site, "train", 8))) == MODULES


def test_a_gang_that_does_not_fit_whole_does_not_begin(site):
    site.node(C, 8, unhealthy=[1, 2])  # Volcano itself counts six dies, and there are two modules.
    site.api.create(volcano_job(site, "large", 3, {C: 2}))
    wait_for(lambda: len(site.api.items(site.pods_path)) == 3, "its pods")
    site.api.create(volcano_job(site, "small", 2, {C: 2}))
    assert sorted(map(dies, runs(site, "small", 2))) == MODULES[2:4]
    assert not running(site, "large")
    assert not failures(site)


def test_a_node_with_a_failed_die_is_passed_over_and_never_tried(site):
    for _ in range(4):
        site.node(C, 4, unhealthy=[1, 2])
    well = site.node(C, 4)
    site.api.create(volcano_job(site, "train", 2, {C: 2}))
    assert nodes_of(runs(site, "train", 2)) == [well, well]
    assert not failures(site)


def test_whole_amd_gpus_are_spread_over_the_nodes_that_have_them_free(site):
    names = [site.node("AMD", 1) for _ in range(3)]
    site.api.create(volcano_job(site, "gpus", 3, {"amd.com/gpu": 1}))
    assert sorted(nodes_of(runs(site, "gpus", 3))) == sorted(names)
    assert not failures(site)


def test_slices_in_a_burst_at_the_real_plugins_pace_all_start(site, kubelet):
    site.node(B3, 6)
    kubelet.pace = REAL_PACE
    try:
        site.api.create(volcano_job(site, "slices", 24, {B3: 1, f"{B3}-memory": 10000}))
        wait_for(lambda: len(running(site)) == 24, "the burst", 180)
    finally:
        kubelet.pace = 0
    pods = running(site).values()
    assert sorted(grant.uuid[-1] for pod in pods for grant in grants(pod, B3)[0]) == sorted("012345" * 4)
    assert {grant.memory for pod in pods for grant in grants(pod, B3)[0]} == {16384}


def test_an_init_container_has_its_own_row(site, kubelet):
    site.node(C, 8)
    site.api.create(volcano_job(site, "warm", 2, {C: 2}, init={C: 2}))
    pods = runs(site, "warm", 2)
    assert all(dies(pod, row) in MODULES for pod in pods for row in (0, 1))
    assert dies(pods[0], 1) != dies(pods[1], 1)
    for uid in (pod["metadata"]["uid"] for pod in pods):
        assert [given.source for given in kubelet.given[uid].values()] == [uid, uid]


@pytest.mark.parametrize("init", [None, {}, {C: 2}], ids=["one container", "plain init", "init with dies"])
def test_volcanos_own_count_does_not_leak(site, init):
    """A leak would keep the last job, which needs every die, waiting."""
    for _ in range(2):
        site.node(C, 16)
    for number in range(3):
        job = site.api.create(volcano_job(site, f"fill-{number}", 8, {C: 2}, init=init))
        assert all(dies(pod, -1) in MODULES for pod in runs(site, "fill", 8))
        end(site, job)
    site.api.create(volcano_job(site, "whole", 2))
    assert len(set(nodes_of(runs(site, "whole", 2)))) == 2


def test_volcanos_preemption_still_makes_room(site, control_plane):
    site.node(C, 4)
    site.api.create(volcano_job(site, "low", 2, {C: 2}, least=1))
    runs(site, "low", 2)
    urgent = control_plane.priority_class("urgent", 1000)
    site.api.create(volcano_job(site, "high", 1, {C: 2}, priorityClassName=urgent))
    assert dies(runs(site, "high", 1)[0]) in MODULES
    assert len(running(site, "low")) == 1


def test_500_pods_beside_our_own_with_a_replica_killed(site, release, kubelet):
    for number in range(10):
        site.node(C, 16, unhealthy=[number] * (number < 3))
    chance, sizes = random.Random(1), [1, 2, 2, 2, 4, 4, 6, 8]
    wanted = ["volcano"] * 500 + ["npugate"] * 150
    chance.shuffle(wanted)

    def live(number):
        if number in (200, 400):
            release.admissions[number // 400].restart()

        def create():
            ask = {C: sizes[number % len(sizes)]}
            with contextlib.suppress(ApiError):  # The killed replica had the call.
                return site.pod(ask, schedulerName=wanted[number])

        pod = wait_for(create, "a pod")
        wait_for(
            lambda: pod["metadata"]["uid"] in kubelet.given, f"{pod['metadata']['name']} to be bound", 300
        )
        site.served(pod)
        time.sleep(chance.random() * 3)
        site.api.delete(site.api.path(pod))

    with Checker(site.api, kubelet.given, Bounds(wait=300)) as checker, ThreadPoolExecutor(40) as pool:
        list(pool.map(live, range(len(wanted))))
        checker.check_at_rest(60)
    assert checker.counts["binds"] == checker.counts["containers served"] == len(wanted)
    assert checker.findings == []
    assert all(given.source == uid for uid, each in kubelet.given.items() for given in each.values())
