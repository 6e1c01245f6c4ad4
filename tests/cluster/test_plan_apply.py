"""`npugate plan room --apply`, with real controllers and a real kube-scheduler."""

import signal
import subprocess

import pytest

from tests.cluster.gangs import WHOLE, gang, kept, nodes, placed, pods_of, volumes_on
from tests.offline import C910
from tests.sandbox import manifests, wait_for
from tests.sandbox.manifests import annotations_of, inventory_key
from tests.sandbox.process import isolated_env
from tests.sandbox.release import NPUGATE
from tests.sandbox.workloads import workload


@pytest.fixture(scope="module", autouse=True)
def kube_scheduler(control_plane, release, extender_process):
    control_plane.start_controllers()
    return release.start_kube_scheduler(extender_process)


@pytest.fixture
def scatter(site, extender):
    """One small pod of a Deployment on each of so many nodes."""

    def scatter(count):
        nodes(site, extender, *[None] * count)
        spread = {"hami.io/node-scheduler-policy": "spread"}
        site.api.create(workload(site, "Deployment", {"replicas": count}, {C910: 2}, **spread))
        pods = pods_of(site, count)
        assert len(set(placed(site, pods))) == count
        return pods

    return scatter


@pytest.fixture
def start(control_plane, site):
    started = []

    def start(pod, *flags):
        cluster = ["--kubeconfig", control_plane.kubeconfig, "-n", site.name]
        command = [NPUGATE, "plan", "room", pod["metadata"]["name"], *flags, *cluster]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        started.append(subprocess.Popen(command, env=isolated_env(), text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def ended(process):
    said = process.communicate(timeout=120)[0]
    return process.returncode, said


def finalize(site, pods, *finalizers):
    for pod in pods:
        site.api.request("PATCH", site.api.path(pod), {"metadata": {"finalizers": finalizers}})


def terminating(site):
    return [pod for pod in site.api.items(site.pods_path) if "deletionTimestamp" in pod["metadata"]]


@pytest.mark.parametrize("size", [1, 2], ids=["a pod", "a gang"])
def test_the_freed_room_goes_to_the_waiter_and_not_to_a_replacement(site, scatter, start, size):
    small = scatter(size + 1)
    large = gang(site, "g", 2) if size == 2 else [site.pod(WHOLE)]
    site.event(large[-1], "FilteringFailed")
    assert ended(start(large[0], "--apply"))[0] == 2  # There is no terminal to ask at.
    status, said = ended(start(large[0], "--apply", "--yes"))
    assert (status, said.count("evicting"), "is bound to" in said) == (0, size, True), said
    now = pods_of(site, len(small) + size)
    assert len(set(placed(site, now))) == size + 1


def test_a_pod_with_a_local_volume_is_not_moved(site, extender, start):
    pinned, other = nodes(site, extender, None, None)
    pod = {"volumes": volumes_on(site, pinned)}
    site.api.create(workload(site, "Deployment", {"replicas": 1}, {C910: 2}, pod=pod))
    site.served(pods_of(site, 1)[0])
    site.served(site.pod({C910: 2}, nodeSelector={"kubernetes.io/hostname": other}))
    status, said = ended(start(site.pod(WHOLE), "--apply", "--yes"))
    assert (status, "evicting" in said, "nowhere" in said) == (1, False, True), said


def test_nothing_is_moved_for_room_that_a_higher_waiter_would_take(control_plane, site, scatter, start):
    scatter(2)
    higher = site.pod(WHOLE, priorityClassName=control_plane.priority_class("higher", 9))
    status, said = ended(start(site.pod(WHOLE), "--apply", "--yes"))
    assert (status, "evicting" in said, higher["metadata"]["name"] in said) == (1, False, True), said


def test_an_interrupted_plan_leaves_nothing_held(site, scatter, start, extender_process):
    small = scatter(2)
    finalize(site, small, "example.com/slow")
    large = site.pod(WHOLE)
    process = start(large, "--apply", "--yes")
    wait_for(lambda: terminating(site) and kept(site, extender_process, "moving"), "the first eviction")
    process.send_signal(signal.SIGTERM)
    assert ended(process)[0] == 130
    assert "npugate.io/plan" not in annotations_of(site.api.refresh(large))
    finalize(site, small)


def test_it_stops_when_the_plan_no_longer_holds(site, scatter, start):
    small = scatter(3)
    finalize(site, small, "example.com/slow")
    large = gang(site, "g", 2)
    process = start(large[0], "--apply", "--yes")
    wait_for(lambda: terminating(site), "the first eviction")
    pinned = {"metadata": {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}}}
    for pod in small:
        site.api.patch(site.api.path(pod), pinned)
    finalize(site, small)
    status, said = ended(process)
    assert (status, said.count("evicting"), "not safe to evict" in said) == (1, 1, True), said
    assert not any("npugate.io/plan" in annotations_of(site.api.refresh(pod)) for pod in large)


def test_a_pod_whose_device_fails_gets_a_warning(site, extender):
    [name] = nodes(site, extender, None)
    pod = site.served(site.pod(WHOLE))
    broken = annotations_of(manifests.node(name, C910, 16, unhealthy=[3]))
    site.annotate_node(name, {inventory_key(C910): broken[inventory_key(C910)]})
    event = site.event(pod, "DeviceFailed")
    assert (event["type"], event["message"].startswith(f"{name}-3 has failed")) == ("Warning", True)
