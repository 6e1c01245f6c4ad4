"""Gangs that lose a process, a plugin or a die in mid-bind, and gangs under an older configuration."""

import pytest

from tests.cluster.gangs import WHOLE, audit, bound, end, gang, kept, member, nodes, placed
from tests.offline import C910
from tests.sandbox import wait_for
from tests.sandbox.manifests import annotations_of, inventory_key, node
from webhook.wire.keys import MISSING_MEMBERS

VALUES = {"scheduler": {"gangTimeout": "8s"}}


@pytest.fixture(scope="module", autouse=True)
def kube_scheduler(release, extender_process):
    return release.start_kube_scheduler(extender_process)


def held_in_mid_bind(site, size=2):
    """A gang with one member bound, and the other's node, where a foreign lock holds the bind up."""
    names = sorted(each["metadata"]["name"] for each in site.api.items("/api/v1/nodes"))
    blocker = site.pod({}, name="blocker", schedulerName="nobody")
    site.set_lock(names[1], "blocker")
    pods = gang(site, "g", size)
    wait_for(lambda: len(bound(site)) == size - 1, "all but one member to be bound")
    return pods, names[1], blocker


def test_a_killed_extender_keeps_the_rest_of_the_plan_from_single_pods(site, extender, extender_process):
    nodes(site, extender, None, None)
    pods, _, blocker = held_in_mid_bind(site)
    extender_process.kill()
    single = site.pod(WHOLE, name="single")
    end(site, blocker)
    extender_process.start()
    placed(site, pods)
    assert site.node_of(single) is None


def test_a_member_whose_die_fails_goes_elsewhere(site, extender):
    nodes(site, extender, None, None, None)
    pods, held, blocker = held_in_mid_bind(site)
    key = inventory_key(C910)
    site.annotate_node(held, {key: annotations_of(node(held, C910, 16, unhealthy=[5]))[key]})
    end(site, blocker)
    assert held not in placed(site, pods)


def test_a_member_whose_plugin_stalls_goes_elsewhere(site, extender, kubelet):
    stalled, *_ = sorted(nodes(site, extender, None, None))
    kubelet.stall(stalled)
    stuck = site.pod({C910: 2}, nodeSelector={"kubernetes.io/hostname": stalled})
    wait_for(lambda: site.node_of(stuck), "a pod that is never served")
    assert stalled not in placed(site, gang(site, "g", 2, {C910: 8}))
    kubelet.resume(stalled)


def test_a_gang_that_cannot_be_completed_is_reported_and_nothing_is_evicted(
    control_plane, site, extender, extender_process
):
    nodes(site, extender, None, None)
    pods, held, blocker = held_in_mid_bind(site)
    key = inventory_key(C910)
    site.annotate_node(held, {key: annotations_of(node(held, C910, 16, unhealthy=[5]))[key]})
    end(site, blocker)
    [left] = [pod for pod in pods if pod["metadata"]["name"] not in bound(site)]
    assert "has only 1 of 2 members bound" in site.event(left, "GangPartial")["message"]
    wait_for(lambda: list(audit(control_plane, site)) == ["partial-gang"], "audit to report it")
    site.served(site.pod({C910: 2}, name="single"))
    assert len(bound(site)) == 2


def test_a_seat_is_kept_only_for_a_while(site, extender, extender_process):
    nodes(site, extender, None, None)
    pods = gang(site, "g", 2)
    placed(site, pods)
    end(site, pods[0])
    wait_for(lambda: kept(site, extender_process, "seat"), "a seat")
    site.served(site.pod(WHOLE))


def test_a_lost_members_room_outlives_a_restart(site, extender, extender_process):
    nodes(site, extender, None, None)
    pods = gang(site, "g", 2)
    placed(site, pods)
    end(site, pods[0])
    wait_for(lambda: MISSING_MEMBERS in annotations_of(site.api.refresh(pods[1])), "the record")
    extender_process.restart()
    assert [each["gang"] for each in kept(site, extender_process, "seat")] == ["g"]


def test_with_leave_a_partial_gang_is_evicted(site, extender, release, extender_process, kube_scheduler):
    kube_scheduler.stop()
    release.upgrade({"scheduler": {"gangTimeout": "1s", "evictPartialGangs": True}})
    evicting = release.start_extender()
    scheduler = release.start_kube_scheduler(evicting, leaderElection={"leaderElect": False})
    try:
        _, lost = nodes(site, extender, None, None)
        pods = gang(site, "g", 2)
        rank = placed(site, pods).index(lost)
        site.api.delete(f"/api/v1/nodes/{lost}")
        end(site, pods[rank])
        member(site, "g", 2, rank, name="again")
        wait_for(lambda: not bound(site), "the survivor to be evicted")
    finally:
        scheduler.kill()
        evicting.kill()


def test_the_released_configuration_schedules_lone_pods_and_tells_a_gang(
    site, extender, release, extender_process
):
    managed = [
        {"name": f"huawei.com/{C910}{suffix}", "ignoredByScheduler": True} for suffix in ("", "-memory")
    ]
    entry = {
        "filterVerb": "filter",
        "bindVerb": "bind",
        "nodeCacheCapable": True,
        "httpTimeout": "30s",
        "managedResources": managed,
    }
    old = {
        "extenders": [entry],
        "profiles": [{"schedulerName": "npugate"}],
        "leaderElection": {"leaderElect": False},
    }
    release.start_kube_scheduler(extender_process, **old)
    nodes(site, extender, None, None, None)
    site.served(site.pod(WHOLE))
    first = member(site, "g", 2, 0)
    assert "not configured for gangs" in site.event(first, "GangConfigOutdated")["message"]
    placed(site, [first, member(site, "g", 2, 1)])
