"""The admission check against Kueue's objects. Kueue does not run here: the tests write what it would."""

import time

import pytest

from tests.cluster.gangs import WHOLE, bound, end, kept, nodes, npugate, placed
from tests.offline import C910
from tests.sandbox import Release, manifests, wait_for
from tests.sandbox.site import Site
from tests.sandbox.workloads import DIES, KUEUE, add_queue, check_of, condition, job, queued, template
from webhook.wire.times import read_time, write_time

VALUES = {
    "kueue": {"enabled": True},
    "scheduler": {"preemption": True, "reserveAfter": "1h", "gangTimeout": "15s"},
}
BLOCK = {"sp-block": "32"}


@pytest.fixture(scope="module")
def release(control_plane):
    for kind in "Workload", "LocalQueue":
        control_plane.define_resource("kueue.x-k8s.io", kind, "v1beta2", has_status=True)
    for kind in "ClusterQueue", "Cohort", "ResourceFlavor", "AdmissionCheck":
        control_plane.define_resource("kueue.x-k8s.io", kind, "v1beta2", "Cluster", has_status=True)
    return Release(control_plane, VALUES)


@pytest.fixture(scope="module", autouse=True)
def kube_scheduler(release, extender_process):
    return release.start_kube_scheduler(extender_process)


@pytest.fixture(autouse=True)
def without_workloads(api):
    yield
    for each in api.items(f"/apis/{KUEUE}/workloads"):
        api.delete(api.path(each))


def entry(kind, age=0):
    return {"type": kind, "status": "True", "lastTransitionTime": write_time(time.time() - age)}


def set_status(site, stored, status):
    return site.api.patch(f"{site.api.path(stored)}/status", {"status": status})


def with_quota(
    site,
    name,
    pods=1,
    container=WHOLE,
    admitted=None,
    age=0,
    flavor="none",
    least=None,
    check="npugate",
    **annotations,
):
    """The Workload of a Job, as it is once Kueue has reserved its quota."""
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": name, "controller": True}
    pod_set = {"name": "main", "count": pods, "template": template(site, container, **annotations)}
    pod_set |= {"minCount": least} if least else {}
    metadata = {"name": name, "namespace": site.name, "ownerReferences": [owner]}
    stored = site.api.create(
        {"apiVersion": KUEUE, "kind": "Workload", "metadata": metadata, "spec": {"podSets": [pod_set]}}
    )
    usage = {DIES: (admitted or pods) * container.get(C910, 0)}
    assignment = {
        "name": "main",
        "count": admitted or pods,
        "flavors": {DIES: flavor},
        "resourceUsage": usage,
    }
    status = {
        "admission": {"clusterQueue": site.name, "podSetAssignments": [assignment]},
        "conditions": [entry("QuotaReserved", age)],
        "admissionChecks": [{"name": check, "state": "Pending", "message": ""}],
    }
    return set_status(site, stored, status)


def answered(site, stored, state, words=""):
    def has_answer():
        check = check_of(site.api.refresh(stored))
        return check["state"] == state and words in check["message"] and check

    return wait_for(has_answer, f"{stored['metadata']['name']} to be {state} with {words!r}")


def start(site, stored, **options):
    """Admits a Workload once it is Ready, and returns a function that makes one of its pods."""
    [update] = answered(site, stored, "Ready")["podSetUpdates"]
    set_status(site, stored, {"conditions": [entry("QuotaReserved"), entry("Admitted")]})
    options |= {"annotations": update["annotations"], "labels": {"kueue.x-k8s.io/podset": "main"}}
    return lambda: site.pod(WHOLE, **options)


def test_the_check_becomes_active(api):
    wait_for(lambda: condition(api.get(f"/apis/{KUEUE}/admissionchecks/npugate"), "Active"), "the check")


def test_the_room_is_kept_for_the_pods_over_a_restart(control_plane, site, extender, extender_process):
    nodes(site, extender, 1, 1)
    make = start(site, with_quota(site, "j", 2, **BLOCK))
    extender_process.restart()
    assert [each["purpose"] for each in npugate(control_plane, site, "top")["kept"]] == ["queued"] * 2
    urgent = control_plane.priority_class("urgent", 9)
    site.unschedulable(site.pod({C910: 2}, priorityClassName=urgent), "room is reserved until")
    first = make()
    site.unschedulable(first, "has 1 of its 2 members")
    placed(site, [first, make()])
    assert not kept(site, extender_process, "queued")


def test_a_workload_with_no_room_gives_its_quota_back_and_is_woken_for_room(site, extender):
    nodes(site, extender, None)
    small = site.served(site.pod({C910: 2}))
    stored = with_quota(site, "j")
    check = answered(site, stored, "Retry", "needs 1 node")
    due = read_time(check["lastTransitionTime"]) + check["requeueAfterSeconds"]
    assert due > time.time() + 20
    set_status(site, stored, {"requeueState": {"requeueAt": write_time(due)}})
    assert answered(site, stored, "Pending")["retryCount"] == 1
    assert condition(site.api.refresh(stored), "Evicted")["reason"] == "AdmissionCheck"
    set_status(site, stored, {"admission": None})
    end(site, small)
    wait_for(lambda: not site.api.refresh(stored)["status"]["requeueState"], "the end of its backoff", 15)


def test_a_long_waiter_keeps_its_quota_and_gets_the_room(site, extender, extender_process):
    nodes(site, extender, None)
    small = site.served(site.pod({C910: 2}))
    stored = with_quota(site, "large", age=3601)
    answered(site, stored, "Pending", "room that frees up is reserved for it")
    answered(site, with_quota(site, "later", container={C910: 2}), "Retry", "reserved for other pods")
    end(site, small)
    site.served(start(site, stored)())


@pytest.mark.parametrize(
    ("pods", "container", "state", "why"),
    [
        (3, WHOLE, "Rejected", "needs 3 nodes; the cluster has 2"),
        (1, {C910: 1}, "Rejected", f"Kueue charges 1 of {DIES} for a container that would hold 2"),
        (1, {C910: 3}, "Rejected", "its pods would be denied"),
        (9, {"nvidia.com/gpu": 8}, "Ready", "no pod with a device"),
    ],
)
def test_what_waiting_cannot_change_is_answered_at_once(site, extender, pods, container, state, why):
    nodes(site, extender, None, None)
    assert "podSetUpdates" not in answered(site, with_quota(site, "j", pods, container), state, why)


def test_a_job_that_could_run_with_another_choice_of_kueues_is_not_rejected(site, extender):
    nodes(site, extender, 1, 2, 2)
    queue = add_queue(site, {DIES: 64}, flavor={"nodeLabels": {manifests.SUPER_POD: "1"}})
    answered(site, with_quota(site, "partial", 4, least=2), "Retry", "that Kueue chose")
    answered(site, with_quota(site, "one", 2, flavor=f"of-{site.name}"), "Rejected", "create it anew")
    [group] = queue["spec"]["resourceGroups"]
    group["flavors"].append(group["flavors"][0] | {"name": "other"})
    site.api.patch(site.api.path(queue), {"spec": {"resourceGroups": [group]}})
    answered(site, with_quota(site, "barrier", container={C910: 2}), "Ready")
    answered(site, with_quota(site, "two", 2, flavor=f"of-{site.name}"), "Retry", "that Kueue chose")


def test_the_defaults_of_a_limit_range_count(site, extender):
    limits = {"limits": [{"type": "Container", "default": {DIES: "1"}}]}
    metadata = {"name": "defaults", "namespace": site.name}
    site.api.create({"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": limits})
    nodes(site, extender, None)
    answered(site, with_quota(site, "j", container={}), "Rejected", f"Kueue charges 1 of {DIES}")


def test_a_job_that_lacks_more_than_room_stays_out_until_it_has_that(site, extender):
    quota = site.quota({"requests.cpu": "1"})
    set_status(site, quota, {"hard": {"requests.cpu": "1"}, "used": {"requests.cpu": "0"}})
    extender.wait_for_node(site.node(C910, 16), C910)
    stored = with_quota(site, "j", container={C910: 2, "cpu": 2})
    check = answered(site, stored, "Retry", "quota on requests.cpu")
    assert check["requeueAfterSeconds"] > 3600
    due = read_time(check["lastTransitionTime"]) + check["requeueAfterSeconds"]
    set_status(site, stored, {"requeueState": {"requeueAt": write_time(due)}})
    answered(site, stored, "Pending")
    set_status(site, stored, {"admission": None})
    # With no room either, it must still return, so that Kueue can reclaim for it.
    site.api.delete("/api/v1/nodes")
    site.api.delete(site.api.path(quota))
    wait_for(lambda: not site.api.refresh(stored)["status"]["requeueState"], "the end of its backoff", 15)


def test_a_job_for_which_kueue_stopped_others_keeps_its_quota_with_no_reservation(site, extender):
    nodes(site, extender, None)
    site.served(site.pod({C910: 2}))
    answered(site, with_quota(site, "first", age=3601), "Pending", "room that frees up is reserved for it")
    victim = with_quota(site, "victim", container={})
    owed = with_quota(site, "owed", check="none yet")
    stopped = entry("Preempted") | {"message": f"Preempted to accommodate {owed['metadata']['uid']}"}
    set_status(site, victim, {"conditions": [stopped]})
    set_status(site, owed, {"admissionChecks": [{"name": "npugate", "state": "Pending", "message": ""}]})
    answered(site, owed, "Pending", "must wait")
    time.sleep(5)  # Past the time for which a long waiter is kept on without a reservation.
    assert check_of(site.api.refresh(owed))["state"] == "Pending"
    assert not condition(site.api.refresh(owed), "Evicted")


def test_a_flavor_keeps_a_workload_on_its_nodes(site, extender, extender_process):
    names = nodes(site, extender, 1, 2)
    add_queue(site, {DIES: 32}, flavor={"nodeLabels": {manifests.SUPER_POD: "2"}})
    answered(site, with_quota(site, "j", flavor=f"of-{site.name}"), "Ready")
    assert [each["node"] for each in kept(site, extender_process, "queued")] == names[1:]


def test_a_gang_that_is_admitted_in_part_starts(site, extender):
    nodes(site, extender, None, None)
    written = {"npugate.io/gang-size": "4"}
    [update] = answered(site, with_quota(site, "j", 4, admitted=2, **written), "Ready")["podSetUpdates"]
    pods = [
        manifests.pod(
            name, WHOLE, annotations=written | update["annotations"], labels={"kueue.x-k8s.io/podset": "main"}
        )
        for name in "ab"
    ]
    for pod in pods:
        pod["metadata"]["ownerReferences"] = [
            {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "j", "controller": True}
        ]
    placed(site, [site.add_pod(pod) for pod in pods])


def test_a_workload_whose_pods_cannot_be_bound_or_made_goes_back(site, extender):
    nodes(site, extender, None, None)
    stored, podless = with_quota(site, "j"), with_quota(site, "podless")
    start(site, stored, nodeSelector={"no": "node"})()
    start(site, podless)
    for each in stored, podless:
        answered(site, each, "Retry", "its pods were not bound in time")


@pytest.mark.parametrize(("share", "goes"), [(16, True), (32, False)], ids=["borrowing", "within its share"])
def test_only_a_borrower_is_requeued_for_a_job_within_its_share(control_plane, site, extender, share, goes):
    nodes(site, extender, None, None)
    with Site(control_plane, nodes_of=site) as other:
        add_queue(site, {DIES: 16}, cohort=site.name)
        add_queue(other, {DIES: share}, cohort=site.name)
        theirs = [with_quota(other, name, flavor=f"of-{site.name}") for name in "xy"]
        pods = [other.served(start(other, each)()) for each in theirs]
        owed = with_quota(site, "owed", flavor=f"of-{site.name}")
        answered(site, owed, *(("Pending", "are ending") if goes else ("Retry", "needs 1 node")))
        states = [check_of(other.api.refresh(each))["state"] for each in theirs]
        assert (sorted(states), len(bound(other))) == (["Ready", "Retry" if goes else "Ready"], 2)
        if goes:
            end(other, pods[states.index("Retry")])
            answered(site, owed, "Ready")


def test_a_gated_pod_says_so_and_waits_only_from_when_it_is_let_through(control_plane, site, extender):
    nodes(site, extender, None)
    site.served(site.pod(WHOLE))
    pod = site.pod(WHOLE, name="gated", schedulingGates=[{"name": "example.com/approval"}])
    [told] = npugate(control_plane, site, "explain", "gated")["items"]
    assert told["summary"].startswith('the scheduling gate "example.com/approval" holds it')
    time.sleep(2)
    site.api.patch(site.api.path(pod), {"spec": {"schedulingGates": None}})
    at = wait_for(
        lambda: manifests.annotations_of(site.api.refresh(pod)).get("npugate.io/ungated-at"), "the time"
    )
    assert int(at) > read_time(pod["metadata"]["creationTimestamp"])


def test_a_queued_job_is_stored_with_its_final_amounts_and_no_other_is(site):
    def stored_limits(manifest):
        return site.api.create(manifest)["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]

    assert stored_limits(queued(job(site, "queued", container={C910: 1}))) == {DIES: "2"}
    assert stored_limits(job(site, "plain", container={C910: 1})) == {DIES: "1"}
