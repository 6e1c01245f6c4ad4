"""Preemption under a real kube-scheduler, with the rights that the chart grants when it is on."""

import json
import time

import pytest

from tests.offline import B3, C910, SOFT, sliced
from tests.sandbox import manifests, wait_for
from tests.sandbox.kubelet import STAY
from tests.sandbox.manifests import annotations_of, pod, rows_key
from tests.sandbox.site import SITE_LABEL, grants, indexes

# A pod that is tried while the extender restarts waits a whole back-off.
VALUES = {"scheduler": {"preemption": True, "kubeScheduler": {"initialBackoffSeconds": 1}}}
MODULE = {C910: 2}
DEVICE, MOST_CPU, DEVICE_AND_CPU = {B3: 1}, {"cpu": 150}, {B3: 1, "cpu": 100}
LINGERS = {STAY: "Terminating"}
CLAIM = "npugate.io/preempting"


@pytest.fixture(scope="module", autouse=True)
def kube_scheduler(control_plane, release, extender_process):
    for value in 1, 2, 5, 9:
        control_plane.priority_class(f"p{value}", value)
    control_plane.start_controllers()
    return release.start_kube_scheduler(extender_process)


def submit(site, name, priority, container=MODULE, **options):
    return site.pod(container, name=name, priorityClassName=f"p{priority}", **options)


def running(site, name, priority, container=MODULE, **options):
    return site.served(submit(site, name, priority, container, **options))


def staying(site):
    """The bound pods that nobody has asked to end."""
    pods = [each for each in site.api.items(site.pods_path) if "nodeName" in each["spec"]]
    return {each["metadata"]["name"] for each in pods if "deletionTimestamp" not in each["metadata"]}


def protect(site, allowed, covered):
    metadata = {"name": "keep", "namespace": site.name}
    spec = {"minAvailable": covered - allowed, "selector": {"matchLabels": {"keep": "yes"}}}
    budget = site.api.create(
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec}
    )

    def counted():
        status = site.api.refresh(budget)["status"]
        return (status["currentHealthy"], status["disruptionsAllowed"]) == (covered, allowed)

    wait_for(counted, "the disruption controller")


def metric(process, series):
    lines = process.status.request("GET", "/metrics").text.splitlines()
    return next(float(line.split()[-1]) for line in lines if line.startswith(f"{series} "))


def let_preemption_finish(site):
    """Preemptors go one at a time, highest first, so all before this lowest one have had their turn."""
    site.node("Ascend910A", 1)
    site.served(site.pod({"Ascend910A": 1}, name="marker"))
    site.api.delete(site.api.path(running(site, "last", 1, {"Ascend910A": 1})), gracePeriodSeconds=0)


def test_the_lowest_pod_goes_and_a_waiting_one_does_not_take_its_room(site, extender_process):
    node = site.node(C910, 8)
    running(site, "a", 5)
    lowest = running(site, "lowest", 1, annotations=LINGERS)
    running(site, "b", 2, {C910: 4})
    waiting = submit(site, "waiting", 1)
    site.unschedulable(waiting, "CardInsufficientMemory")
    dry_run = pod(
        "urgent", MODULE, namespace=site.name, priorityClassName="p9", nodeSelector={SITE_LABEL: site.name}
    )
    wait_for(
        lambda: "would preempt 1 pod" in str(site.api.submit(dry_run, dry_run=True).warnings), "the forecast"
    )
    evictions = metric(extender_process, "npugate_preemption_victims_total")

    urgent = submit(site, "urgent", 9)
    assert (
        site.event(lowest, "Preempted")["message"]
        == f"displaced from {node} by {site.name}/urgent, of priority 9"
    )
    assert site.event(urgent, "Preempting")["message"] == f"displacing 1 pod from {node}: {site.name}/lowest"
    site.api.delete(site.api.path(lowest), gracePeriodSeconds=0)
    assert indexes(grants(site.served(urgent), C910)[0]) == indexes(grants(lowest, C910)[0])
    assert staying(site) == {"a", "b", "urgent"}
    assert metric(extender_process, "npugate_preemption_victims_total") == evictions + 1


def test_the_room_is_held_until_the_preemptor_is_deleted(site):
    node = site.node(C910, 4)
    quick, slow = running(site, "quick", 1), running(site, "slow", 1, annotations=LINGERS)
    urgent = submit(site, "urgent", 5, {C910: 4})
    wait_for(lambda: not site.api.answers(site.api.path(quick)), "the first victim to go")
    equal = submit(site, "equal", 5)
    site.unschedulable(equal, "CardInsufficientMemory")
    assert site.event(slow, "Preempted")
    site.api.delete(site.api.path(urgent))
    assert site.served(equal)["spec"]["nodeName"] == node


def test_a_restart_evicts_no_second_set_even_after_the_hold_ends(site, extender_process):
    site.node(C910, 4)
    running(site, "other", 2)
    victim = running(site, "victim", 1, annotations=LINGERS)
    urgent = submit(site, "urgent", 9)
    site.event(victim, "Preempted")
    extender_process.kill()
    claim = json.loads(annotations_of(site.api.refresh(urgent))[CLAIM])
    assert claim["victims"] == [victim["metadata"]["uid"]]
    expired = json.dumps(claim | {"until": 1})
    site.api.patch(site.api.path(urgent), {"metadata": {"annotations": {CLAIM: expired}}})
    extender_process.start()
    wait_for(lambda: metric(extender_process, "npugate_filter_duration_seconds_count"), "a retry")
    let_preemption_finish(site)
    assert (annotations_of(site.api.refresh(urgent))[CLAIM], staying(site)) == (expired, {"other"})
    site.api.delete(site.api.path(victim), gracePeriodSeconds=0)
    site.served(urgent)
    assert staying(site) == {"other", "urgent"}


@pytest.mark.parametrize("cordoned", [False, True])
def test_a_set_that_a_crash_cut_short_is_seen_through_if_it_would_still_help(
    site, extender_process, cordoned
):
    node = site.node(C910, 4)
    chosen = running(site, "chosen", 2)
    running(site, "lower", 1)
    extender_process.kill()
    if cordoned:
        site.api.patch(f"/api/v1/nodes/{node}", {"spec": {"unschedulable": True}})
        site.node(B3, 1)  # Some node must pass kube-scheduler's filters for the extender to be asked.
    urgent = submit(site, "urgent", 9)
    allocation = {rows_key(C910): annotations_of(chosen)[rows_key(C910)]}
    claim = {"node": node, "victims": [chosen["metadata"]["uid"]], "until": 2**32, "allocation": allocation}
    site.api.patch(site.api.path(urgent), {"metadata": {"annotations": {CLAIM: json.dumps(claim)}}})
    extender_process.start()
    wait_for(
        lambda: site.node_of(urgent) or CLAIM not in annotations_of(site.api.refresh(urgent)), "an outcome"
    )
    assert staying(site) == {"lower", "chosen" if cordoned else "urgent"}


@pytest.mark.parametrize(
    ("priority", "count", "spec"),
    [(1, 2, {}), (5, 4, {}), (9, 2, {"preemptionPolicy": "Never"})],
    ids=["equal priority", "not enough", "policy Never"],
)
def test_nothing_is_evicted(control_plane, site, priority, count, spec):
    site.node(C910, 4)
    running(site, "low", 1)
    running(site, "high", 9)
    name = control_plane.priority_class("polite", priority, **spec) if spec else f"p{priority}"
    site.unschedulable(site.pod({C910: count}, priorityClassName=name), "CardInsufficientMemory")
    let_preemption_finish(site)
    assert staying(site) == {"low", "high"}


def test_nothing_is_evicted_against_a_disruption_budget(site, extender_process):
    site.node(C910, 4)
    for name in "ab":
        running(site, name, 1, labels={"keep": "yes"})
    protect(site, allowed=1, covered=2)
    blocked = metric(extender_process, 'npugate_preemptions_total{outcome="blocked"}')
    submit(site, "needs-both", 9, {C910: 4})
    wait_for(
        lambda: metric(extender_process, 'npugate_preemptions_total{outcome="blocked"}') > blocked,
        "a refusal",
    )
    assert staying(site) == {"a", "b"}


@pytest.mark.parametrize(("allowed", "count"), [(0, 2), (1, 4)])
def test_another_set_goes_when_a_budget_refuses(site, allowed, count):
    site.node(C910, 6)
    for name in "ab":
        running(site, name, 1, labels={"keep": "yes"})
    running(site, "unprotected", 2)
    protect(site, allowed, covered=2)
    running(site, "urgent", 9, {C910: count})
    assert len(staying(site) & {"a", "b"}) == 2 - allowed
    assert "unprotected" not in staying(site)


@pytest.mark.parametrize(
    ("wanted", "left"),
    [(sliced(1024, 50), {"small", "tiny"}), (sliced(60000, 10), {"tiny"}), (sliced(1024, 100), set())],
    ids=["one soft slice", "several victims", "exclusive"],
)
def test_soft_slices_go_as_far_as_needed(site, wanted, left):
    site.node(B3, 1, soft=True)
    for name, memory, cores in ("large", 30000, 50), ("small", 20000, 30), ("tiny", 1024, 10):
        running(site, name, 1, sliced(memory, cores), annotations=SOFT)
    running(site, "urgent", 9, wanted, annotations=SOFT)
    assert staying(site) == left | {"urgent"}


def ending(site):
    return [each for each in site.api.items(site.pods_path) if "deletionTimestamp" in each["metadata"]]


def tried_again(site, extender_process, waiting):
    calls = metric(extender_process, "npugate_filter_duration_seconds_count")
    site.api.patch(site.api.path(waiting), {"metadata": {"labels": {"again": str(calls).partition(".")[0]}}})
    wait_for(lambda: metric(extender_process, "npugate_filter_duration_seconds_count") > calls, "a retry")


def busy_node(site, name, *residents, **options):
    """A node of one device. Each resident is a priority and a container, and is slow to end."""
    site.node(B3, 1, labels={"name": name})
    options |= {"annotations": LINGERS, "schedulerName": "npugate"}
    for number, resident in enumerate(residents):
        running(site, f"{name}-{number}", *resident, nodeSelector={"name": name}, **options)


@pytest.mark.parametrize("npugate_is_first", [False, True])
def test_npugate_and_kube_scheduler_do_not_both_evict_for_one_pod(site, extender_process, npugate_is_first):
    busy_node(site, "device", (1, DEVICE))
    if npugate_is_first:
        site.event(urgent := submit(site, "urgent", 9, DEVICE_AND_CPU), "Preempting")
        # The pod is there before its node, so that the node is never free.
        name = site.node_name()
        site.pod(MOST_CPU, name="cpu-0", annotations=LINGERS, nodeName=name)
        site.add_node(manifests.node(name, B3, 1))
    else:
        busy_node(site, "cpu", (1, MOST_CPU))
        urgent = submit(site, "urgent", 9, DEVICE_AND_CPU)
    wait_for(lambda: ending(site), "a victim")
    for _ in range(3):
        time.sleep(1)
        tried_again(site, extender_process, urgent)
    let_preemption_finish(site)
    [victim] = ending(site)
    site.api.delete(site.api.path(victim), gracePeriodSeconds=0)
    site.served(urgent)
    assert len(staying(site) & {"device-0", "cpu-0"}) == 1


def test_kube_scheduler_evicts_where_the_devices_then_fit_too(site):
    busy_node(site, "held", (1, MOST_CPU), (9, DEVICE))
    busy_node(site, "idle", (2, MOST_CPU))
    submit(site, "urgent", 9, DEVICE_AND_CPU)
    assert [each["metadata"]["name"] for each in wait_for(lambda: ending(site), "a victim")] == ["idle-0"]


def test_a_node_that_lacks_both_cpu_and_a_device_is_won_by_one_preemption_after_the_other(site):
    site.node(B3, 1)
    running(site, "cpu", 1, MOST_CPU, schedulerName="npugate")
    running(site, "device", 2, DEVICE)
    running(site, "urgent", 9, DEVICE_AND_CPU)
    assert staying(site) == {"urgent"}


@pytest.mark.parametrize(
    ("residents", "is_protected"),
    [
        ([(1, MOST_CPU), (9, DEVICE)], False),
        ([(1, MOST_CPU), (1, DEVICE)], False),
        ([(1, DEVICE | MOST_CPU)], True),
    ],
    ids=["no device to win", "two victims", "a budget"],
)
def test_kube_scheduler_evicts_nothing_where_npugate_has_a_better_way(site, residents, is_protected):
    busy_node(site, "other", *residents, labels={"keep": "yes"})
    if is_protected:
        protect(site, 0, 1)
    busy_node(site, "device", (1, DEVICE))
    site.event(submit(site, "urgent", 9, DEVICE_AND_CPU), "Preempting")
    let_preemption_finish(site)
    assert [each["metadata"]["name"] for each in ending(site)] == ["device-0"]


@pytest.mark.parametrize("lacks", ["a device", "quota"])
def test_kube_scheduler_evicts_nothing_for_a_pod_that_could_not_start(site, lacks):
    if lacks == "quota":
        site.quota({f"limits.huawei.com/{B3}-memory": "65536"})
        busy_node(site, "idle", (1, MOST_CPU))
    busy_node(site, "held", (1, MOST_CPU), (9, DEVICE))
    assert may_not_evict(site, submit(site, "urgent", 9, DEVICE_AND_CPU))


def test_kube_scheduler_evicts_nothing_while_a_device_is_coming_free_elsewhere(site):
    busy_node(site, "cpu", (1, MOST_CPU))
    busy_node(site, "device", (1, DEVICE))
    site.api.delete(f"{site.pods_path}/device-0")
    assert may_not_evict(site, submit(site, "urgent", 9, DEVICE_AND_CPU))


def test_a_pod_for_which_nothing_could_be_evicted_is_woken_when_a_device_is_free(site):
    busy_node(site, "held", (1, MOST_CPU), (9, DEVICE))
    urgent = submit(site, "urgent", 9, DEVICE_AND_CPU)
    assert may_not_evict(site, urgent)
    site.api.delete(f"{site.pods_path}/held-1", gracePeriodSeconds=0)
    wait_for(lambda: "npugate.io/attempt" in annotations_of(site.api.refresh(urgent)), "the waking")
    assert [each["metadata"]["name"] for each in wait_for(lambda: ending(site), "a victim")] == ["held-0"]


def may_not_evict(site, waiting):
    """Whether kube-scheduler's first try of a pod nominates no node."""
    wait_for(lambda: site.api.refresh(waiting)["status"].get("conditions"), "kube-scheduler's verdict")
    return "nominatedNodeName" not in site.api.refresh(waiting)["status"]
