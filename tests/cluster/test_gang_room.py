"""Making room for large requests under a real kube-scheduler: by waiting, and by preemption."""

import pytest

from tests.cluster.gangs import (
    WHOLE,
    after_preemption,
    bound,
    end,
    gang,
    kept,
    member,
    nodes,
    npugate,
    placed,
    protect,
    volumes_on,
)
from tests.offline import C910
from tests.sandbox import wait_for

VALUES = {"scheduler": {"preemption": True, "reserveAfter": "2s"}}
SMALL = {C910: 4}


@pytest.fixture(scope="module", autouse=True)
def kube_scheduler(control_plane, release, extender_process):
    for value in 1, 9:
        control_plane.priority_class(f"p{value}", value)
    control_plane.start_controllers()
    return release.start_kube_scheduler(extender_process)


@pytest.mark.parametrize("size", [1, 2], ids=["a pod", "a gang"])
@pytest.mark.parametrize("cpu", [1, 150], ids=["devices", "CPU and a volume too"])
def test_small_pods_that_keep_arriving_do_not_starve(control_plane, site, extender, size, cpu):
    names = nodes(site, extender, *[None] * size)
    volumes = volumes_on(site, *names) if cpu > 1 else []
    small = SMALL | {"cpu": 40}
    running = [site.pod(small) for _ in range(4 * size)]
    placed(site, running)
    wanted = WHOLE | {"cpu": cpu}
    large = gang(site, "g", 2, wanted, volumes=volumes) if size == 2 else [site.pod(wanted, volumes=volumes)]
    site.event(large[0], "RoomKept")

    def shown():
        return [len(each["device_ids"]) for each in npugate(control_plane, site, "top")["kept"]]

    wait_for(lambda: shown() == [16] * size, "top to show the room")
    for pod in running:
        site.unschedulable(site.pod(small), "nodes are available")
        end(site, pod)
    placed(site, large)


def test_only_what_is_needed_is_kept_and_a_higher_priority_may_take_it(site, extender, extender_process):
    nodes(site, extender, None)
    running = [site.pod(SMALL) for _ in range(4)]
    placed(site, running)
    large = site.pod({C910: 8})
    site.event(large, "RoomKept")
    assert len(kept(site, extender_process, "turn")[0]["device_ids"]) == 8
    end(site, running[0])
    site.served(site.pod(SMALL, priorityClassName="p1"))
    assert site.node_of(large) is None


def low(site, name, container=WHOLE, **options):
    return site.served(site.pod(container, name=name, priorityClassName="p1", **options))


def test_nothing_is_evicted_for_a_gang_that_can_never_fit(site, extender):
    nodes(site, extender, None, None)
    for name in "xy":
        low(site, name)
    site.unschedulable(gang(site, "g", 3, priorityClassName="p9")[2], "needs 3 nodes")
    assert after_preemption(site) == {"x", "y"}


def test_a_gang_takes_the_cheapest_victims_and_a_victim_gang_goes_whole(site, extender):
    nodes(site, extender, *[None] * 4)
    placed(site, gang(site, "victim", 3, priorityClassName="p1"))
    low(site, "x")
    site.served(site.pod(WHOLE, name="urgent", priorityClassName="p9"))
    assert bound(site) == {"victim-0", "victim-1", "victim-2", "urgent"}
    placed(site, gang(site, "g", 2, priorityClassName="p9"))
    wait_for(lambda: bound(site) == {"urgent", "g-0", "g-1"}, "all of the victim gang to go")


def test_a_budget_on_one_member_protects_its_gang(site, extender):
    nodes(site, extender, None, None)
    placed(
        site,
        [
            member(site, "victim", 2, rank, priorityClassName="p1", labels={"rank": str(rank)})
            for rank in range(2)
        ],
    )
    protect(site, {"minAvailable": 1}, rank="1")
    site.unschedulable(site.pod(WHOLE, priorityClassName="p9"), "CardInsufficientMemory")
    assert after_preemption(site) == {"victim-0", "victim-1"}


def test_kube_schedulers_own_preemption_spares_bystanders_for_a_waiting_member(site, extender):
    nodes(site, extender, None)
    low(site, "bystander", {"cpu": 150}, schedulerName="npugate")
    site.unschedulable(
        member(site, "g", 2, 0, WHOLE | {"cpu": 100}, priorityClassName="p9"), "Insufficient cpu"
    )
    assert after_preemption(site) == {"bystander"}
    site.served(site.pod(WHOLE | {"cpu": 100}, name="lone", priorityClassName="p9"))
    assert bound(site) == {"lone"}


@pytest.mark.parametrize("has_volume", [False, True])
def test_a_gang_preempts_device_pods_that_also_hold_its_cpu(site, extender, has_volume):
    names = nodes(site, extender, None, None)
    volumes = volumes_on(site, *names) if has_volume else []
    for name in "xy":
        low(site, name, WHOLE | {"cpu": 150})
    placed(site, gang(site, "g", 2, WHOLE | {"cpu": 150}, priorityClassName="p9", volumes=volumes))
