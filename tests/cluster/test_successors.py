"""A replaced gang's room waits for its successor. No operator runs here: the tests write what one would."""

import pytest

from tests.cluster.gangs import WHOLE, end, kept, nodes, placed
from tests.sandbox import wait_for
from tests.sandbox.workloads import job_set, leader_worker_set

VALUES = {"scheduler": {"reserveAfter": "1s"}}
LWS, JOB_SET = "leaderworkerset.sigs.k8s.io", "jobset.sigs.k8s.io"


@pytest.fixture(scope="module", autouse=True)
def kube_scheduler(control_plane, release, extender_process):
    control_plane.define_resource("leaderworkerset.x-k8s.io", "LeaderWorkerSet")
    control_plane.define_resource("jobset.x-k8s.io", "JobSet", "v1alpha2")
    return release.start_kube_scheduler(extender_process)


def group(site, kind, revision, container=WHOLE):
    if kind == "JobSet":
        labels = {f"{JOB_SET}/jobset-name": "set", f"{JOB_SET}/restart-attempt": revision}
        annotations = {"npugate.io/gang": "g", "npugate.io/gang-size": "2"}
    else:
        labels = {f"{LWS}/name": "serve", f"{LWS}/group-key": "g", f"{LWS}/template-revision-hash": revision}
        annotations = {f"{LWS}/size": "2"}
    return [site.pod(container, labels=labels, annotations=annotations) for _ in range(2)]


@pytest.fixture(params=["LeaderWorkerSet", "JobSet"])
def replaced(request, site, extender, extender_process):
    """A workload whose gang has just gone, and a pod that has long waited for one of its nodes."""
    nodes(site, extender, None, None)
    owner = site.api.create(job_set(site) if request.param == "JobSet" else leader_worker_set(site, 1))
    old = group(site, request.param, "0")
    placed(site, old)
    site.event(waiter := site.pod(WHOLE), "RoomKept")
    end(site, *old)
    wait_for(lambda: len(kept(site, extender_process, "seat")) == 2, "the old gang's room")
    return owner, waiter


def test_the_successor_goes_before_a_long_waiter(site, replaced):
    owner, waiter = replaced
    placed(site, group(site, owner["kind"], "1"))
    assert site.node_of(waiter) is None


def test_the_room_outlasts_a_successor_that_is_deleted_before_it_is_bound(
    site, replaced, extender, extender_process, kube_scheduler
):
    owner, waiter = replaced
    homes = [each["node"] for each in kept(site, extender_process, "seat")]
    # The test filters in kube-scheduler's place, so that a plan is made and nobody is bound.
    kube_scheduler.pause()
    try:
        first = group(site, owner["kind"], "1")
        wait_for(lambda: extender.filter(first[0], *homes).get("NodeNames"), "the successor's plan")
        assert not kept(site, extender_process, "seat")
        end(site, *first)
        wait_for(lambda: not kept(site, extender_process, "binding"), "the plan to be given up")
        assert len(kept(site, extender_process, "seat")) == 2
    finally:
        kube_scheduler.resume()
    placed(site, group(site, owner["kind"], "2"))
    assert site.node_of(waiter) is None


def test_a_successor_that_has_waited_long_itself_still_goes_first(site, replaced, kube_scheduler):
    owner, waiter = replaced
    kube_scheduler.pause()
    try:
        successor = group(site, owner["kind"], "1")
        site.event(successor[0], "RoomKept")
    finally:
        kube_scheduler.resume()
    placed(site, successor)
    assert site.node_of(waiter) is None


def test_the_room_is_released_once_the_workload_wants_no_such_gang(site, replaced):
    owner, waiter = replaced
    site.api.patch(site.api.path(owner), {"spec": {"replicas": 0, "suspend": True}})
    site.served(waiter)


def test_the_room_is_released_if_the_successor_does_not_fit_it(site, replaced):
    owner, waiter = replaced
    group(site, owner["kind"], "1", WHOLE | {"cpu": 500})
    site.served(waiter)
