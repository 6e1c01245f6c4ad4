"""Room is reserved only for what can use it, and nothing waits beside free room. The controllers are real."""

import time

import pytest

from tests.cluster.gangs import (
    WHOLE,
    audit,
    bound,
    counted_quota,
    end,
    gang,
    kept,
    member,
    nodes,
    npugate,
    placed,
    pod_named,
)
from tests.offline import C910
from tests.sandbox.kubelet import STAY
from tests.sandbox.manifests import annotations_of
from tests.sandbox.process import wait_for
from tests.sandbox.workloads import workload
from webhook.wire.keys import PLAN

VALUES = {"scheduler": {"reserveAfter": "1s", "gangTimeout": "10s"}}
MODULE = {C910: 2}
COUNT = f"huawei.com/{C910}"


@pytest.fixture(scope="module", autouse=True)
def kube_scheduler(control_plane, release, extender_process):
    control_plane.start_controllers()
    return release.start_kube_scheduler(extender_process)


def ordered(site, name, size, **annotations):
    """An OrderedReady gang, and its first pod."""
    annotations["npugate.io/gang-size"] = str(size)
    site.api.create(workload(site, "StatefulSet", {"replicas": size}, name=name, **annotations))
    return pod_named(site, f"{name}-0")


def test_a_gang_whose_claim_is_misspelt_reserves_nothing(control_plane, site, extender, extender_process):
    nodes(site, extender, None, None)
    site.served(site.pod(MODULE))
    typo = gang(site, "g", 2, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "dta"}}])
    # It is younger, so the gang has been considered by the time that it has a reservation.
    time.sleep(1)
    site.served(site.pod(WHOLE))
    site.event(site.pod(WHOLE, name="younger"), "RoomKept")
    assert [each["pod"] for each in kept(site, extender_process, "turn")] == ["younger"]
    summary = npugate(control_plane, site, "explain", typo[0]["metadata"]["name"])["items"][0]["summary"]
    assert 'PersistentVolumeClaim "dta" does not exist' in summary


def test_room_for_later_members_ends_if_the_first_never_starts(control_plane, site, extender):
    nodes(site, extender, None, None, None)
    site.served(ordered(site, "g", 3, **{STAY: "Pending"}))
    shown = npugate(control_plane, site, "top")["kept"]
    assert [(each["gang"], len(each["device_ids"])) for each in shown] == [("g", 16)] * 2
    site.served(site.pod(WHOLE))
    assert "g-0 has not started" in wait_for(lambda: audit(control_plane, site), "a finding")["partial-gang"]


def test_room_for_later_members_ends_if_the_next_is_never_made(control_plane, site, extender, kubelet):
    nodes(site, extender, None, None)
    first = site.served(ordered(site, "g", 2, **{STAY: "Pending"}))
    site.pod({}, name="g-1", schedulerName="nobody")  # It takes the next member's name.
    kubelet.start(first)
    site.served(site.pod(WHOLE))
    assert "makes no next pod" in wait_for(lambda: audit(control_plane, site), "a finding")["partial-gang"]


def test_a_namespace_reserves_at_most_half_of_a_chip_for_several_gangs(site, extender):
    nodes(site, extender, *[None] * 6)
    site.served(ordered(site, "first", 3, **{STAY: "Pending"}))
    site.unschedulable(ordered(site, "second", 3), "its namespace has as much room reserved as it may")


def test_nothing_is_bound_or_reserved_for_a_gang_past_its_quota(site, extender, extender_process):
    nodes(site, extender, None, None, None)
    counted_quota(site, {f"requests.{COUNT}": "16"})
    site.unschedulable(ordered(site, "g", 3), f"quota on requests.{COUNT} has no room")
    assert not kept(site, extender_process, "seat")


def test_a_refused_pod_is_told_that_the_room_is_reserved(control_plane, site, extender, extender_process):
    nodes(site, extender, None)
    site.served(site.pod(MODULE))
    site.event(site.pod(WHOLE), "RoomKept")
    until = kept(site, extender_process, "turn")[0]["until"]
    small = site.pod(MODULE, name="small")
    site.unschedulable(small, f"room is reserved until {until}")
    assert f"reserved for other pods until {until}" in site.event(small, "FilteringFailed")["message"]
    [told] = npugate(control_plane, site, "explain", "small")["items"]
    assert f"reserved for other pods until {until}" in told["summary"]
    assert not any(node["fits_after"] for node in told["nodes"])


def test_gangs_take_turns_under_a_limit_on_the_count(site, extender):
    nodes(site, extender, *[None] * 8)
    site.quota({f"limits.{COUNT}": "64"})
    pods = [member(site, name, 4, rank) for rank in range(4) for name in "ab"]
    first, second = pods[::2], pods[1::2]
    wait_for(lambda: len(bound(site)) == 4, "one gang to be bound")
    if "a-0" not in bound(site):
        first, second = second, first
    placed(site, first)
    site.unschedulable(second[3], "needs 64 in all, and the namespace's quota is short")
    end(site, *first)
    placed(site, second)


def test_a_deadlock_under_a_quota_on_requests_is_foretold_and_found(control_plane, site, extender):
    nodes(site, extender, *[None] * 8)
    counted_quota(site, {f"requests.{COUNT}": "64"})

    def warnings(size):
        spec = {"completions": size, "parallelism": size}
        job = workload(site, "Job", spec, WHOLE, "batch/v1", **{"npugate.io/gang-size": str(size)})
        return " ".join(site.api.submit(job, dry_run=True).warnings)

    wait_for(lambda: f"write limits.{COUNT} in its place" in warnings(4), "the warning")
    assert f"never fits: 0 of 5 replicas fit; its gang needs 80 of requests.{COUNT}" in warnings(5)
    for name, rank in ("a", 0), ("a", 1), ("a", 2), ("b", 0):
        member(site, name, 4, rank)
    found = audit(control_plane, site)["quota-deadlock"]
    assert "the gangs a, b hold" in found
    assert f"write limits.{COUNT}" in found


def test_a_complete_gangs_first_pod_is_told_its_true_reason(site, extender):
    nodes(site, extender, None)
    first = member(site, "g", 3, 0)
    site.unschedulable(first, "has 1 of its 3 members")
    for rank in 1, 2:
        member(site, "g", 3, rank)
    site.unschedulable(first, "needs 3 nodes")


def test_turning_reservations_off_ends_those_that_exist(
    site, extender, release, extender_process, kube_scheduler
):
    nodes(site, extender, None)
    site.served(site.pod(MODULE))
    large = site.pod(WHOLE)
    wait_for(lambda: PLAN in annotations_of(site.api.refresh(large)), "the record")
    kube_scheduler.stop()
    extender_process.stop()
    release.upgrade({"scheduler": {"reserveAfter": "0"}})
    release.start_kube_scheduler(release.start_extender())
    site.served(site.pod(MODULE))
    wait_for(lambda: PLAN not in annotations_of(site.api.refresh(large)), "the record to be erased")
