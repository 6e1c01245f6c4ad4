"""The binder, the queue, the preemptor and the informers. One file, so that they share one API server."""

import gc
import json
import time

import msgspec
import pytest

from tests.cluster.clocked import LOCK_TIMEOUT, Clocked
from tests.offline import B3
from tests.sandbox import manifests
from tests.sandbox.manifests import LOCK, annotations_of, inventory_key, membership, rows_key
from tests.sandbox.site import Site
from webhook.filter.placing import place_group
from webhook.model.group import alone
from webhook.scheduler import preemption
from webhook.scheduler.bind import Binder
from webhook.scheduler.gang import planner
from webhook.scheduler.lock import NodeLocks
from webhook.wire.keys import ATTEMPT, FENCED_LOCK, PREEMPTING
from webhook.wire.objects import Pod
from webhook.wire.times import read_time, write_time

ONE = {B3: 1}


class Scene(Site):
    """A site whose changes the informers has seen by the time that each call returns."""

    def __init__(self, plane, rig):
        super().__init__(plane, admit=False)
        self.rig = rig

    def npus(self, count):
        name = self.node(B3, count)
        self.rig.until(lambda: name in self.rig.cache.nodes)
        return name

    def waiter(self, container=ONE, priority=1, **options):
        options = {"schedulerName": "npugate", "priorityClassName": f"p{priority}"} | options
        return self.rig.see(self.pod(container, **options))

    def reserved(self, node, **options):
        pod = self.waiter(**options)
        assert self.rig.filter(pod, node) == [node]
        return pod

    def refused(self, node, **options):
        pod = self.waiter(**options)
        assert not self.rig.filter(pod, node)
        return pod

    def unserved(self, node):
        """No kubelet runs here, so a pod that is bound waits for its plugin until it is served."""
        pod = self.reserved(node)
        assert self.rig.run(self.rig.binding(pod, node)) == ""
        return self.rig.see(self.api.refresh(pod))

    def serve(self, pod):
        self.rig.see(self.api.patch(f"{self.api.path(pod)}/status", {"status": {"phase": "Running"}}))

    def unseen_occupant(self, node, index=0, grace=30, priority=1):
        rows = {rows_key(B3): f"{node}-{index},{B3},65536,0:;"}
        return self.foreign_pod(
            node, rows, ONE, terminationGracePeriodSeconds=grace, priorityClassName=f"p{priority}"
        )

    def occupant(self, node, index=0, **options):
        return self.rig.see(self.unseen_occupant(node, index, **options))

    def end(self, pod):
        self.api.delete(self.api.path(pod), gracePeriodSeconds=0)
        self.rig.until(lambda: uid(pod) not in self.rig.cache.pod_versions)

    def marks(self):
        return {uid(pod): annotations_of(pod).get(ATTEMPT) for pod in self.api.items(self.pods_path)}

    def woken(self):
        """The pods that one sweep of the queue writes to."""
        before = self.marks()
        self.rig.run(self.rig.scheduler.queue.sweep())
        return {pod for pod, mark in self.marks().items() if mark != before[pod]}

    def preempt(self, pod, node):
        """Returns the pods that are terminating afterwards."""
        group = alone(self.rig.cache.waiting[uid(pod)], {node}, passed_filters=True)
        self.rig.run(self.rig.scheduler.preemptor.preempt(group))
        pods = self.api.items(self.pods_path)
        return {uid(each) for each in pods if "deletionTimestamp" in each["metadata"]}

    def nomination(self, pod):
        return json.loads(annotations_of(self.api.refresh(pod)).get(PREEMPTING, "null"))


def uid(pod):
    return pod["metadata"]["uid"]


@pytest.fixture(scope="module", autouse=True)
def priorities(control_plane):
    for value in 1, 2, 5, 9:
        control_plane.priority_class(f"p{value}", value)


@pytest.fixture(scope="module")
def shared_rig(control_plane, shared_proxy):
    with Clocked(control_plane.write_kubeconfig(control_plane.api, shared_proxy.url)) as rig:
        yield rig


@pytest.fixture
def rig(shared_rig, proxy):
    shared_rig.now = int(time.time())
    shared_rig.restart()
    return shared_rig


@pytest.fixture
def scene(control_plane, rig):
    with Scene(control_plane, rig) as scene:
        yield scene


class TestBinder:
    def test_a_reservation_lasts_30_seconds_and_a_later_bind_fits_again(self, rig, scene):
        node = scene.npus(1)
        slow, rival = scene.reserved(node), scene.refused(node)
        rig.move(29)
        assert not rig.filter(rival, node)
        rig.move(1)
        assert rig.filter(rival, node)
        assert "no longer fits" in rig.run(rig.binding(slow, node))
        assert (scene.node_of(slow), scene.lock(node)) == (None, None)

    def test_a_bind_that_waits_20_seconds_gives_up_and_frees_its_room(self, rig, scene):
        node = scene.npus(2)
        scene.unserved(node)
        pod, rival = scene.reserved(node), scene.refused(node)
        binding = rig.binding(pod, node)
        rig.move(12)
        assert not binding.done()
        rig.move(8)
        assert binding.done()
        assert "has not yet served the previous pod" in binding.result()
        assert rig.filter(rival, node)

    @pytest.mark.parametrize("set_for_gangs", [True, False])
    def test_a_bind_waits_while_its_line_moves_if_kube_scheduler_does(self, rig, scene, set_for_gangs):
        node = scene.npus(3)
        first, second, third = scene.unserved(node), scene.reserved(node), scene.reserved(node)
        ahead, behind = (rig.binding(pod, node, set_for_gangs) for pod in (second, third))
        rig.move(11)
        scene.serve(first)
        assert rig.run(ahead) == ""
        rig.move(11)
        scene.serve(second)
        assert ("timed out" in rig.run(behind)) != set_for_gangs
        assert scene.node_of(third) == (node if set_for_gangs else None)

    def test_a_pod_that_is_never_served_holds_its_node_up_until_the_lock_times_out(self, rig, scene):
        node = scene.npus(2)
        scene.unserved(node)
        rig.move(LOCK_TIMEOUT - 21)
        pod = scene.reserved(node)
        early = rig.binding(pod, node)
        rig.move(20)
        assert "has not yet served" in rig.run(early)
        rig.move(1)
        assert rig.run(rig.binding(pod, node)) == ""
        assert scene.lock(node) == f"{write_time(rig.now)},{scene.name},{pod['metadata']['name']}"

    @pytest.mark.parametrize(("is_ours", "seconds"), [(True, 10), (False, LOCK_TIMEOUT)])
    def test_a_stale_lock_is_cleared_only_with_its_binding_voided(self, rig, scene, is_ours, seconds):
        node, holder = scene.npus(1), scene.waiter()
        lock = f"{write_time(rig.now)},{scene.name},{holder['metadata']['name']}"
        scene.annotate_node(node, {LOCK: lock, FENCED_LOCK: lock if is_ours else None})
        locks = NodeLocks(rig.informers, LOCK_TIMEOUT)
        rig.move(seconds - 1)
        rig.run(locks.clear_if_spent(node, grace=10))
        assert (scene.lock(node), scene.api.refresh(holder)) == (lock, holder)
        rig.move(1)
        rig.run(locks.clear_if_spent(node, grace=10))
        assert scene.lock(node) is None
        assert (
            scene.api.refresh(holder)["metadata"]["resourceVersion"] != holder["metadata"]["resourceVersion"]
        )

    def test_a_node_counts_as_stalled_from_10_seconds_until_the_lock_times_out(self, rig, scene):
        node, binder = scene.npus(1), Binder(rig.informers, NodeLocks(rig.informers, LOCK_TIMEOUT), None)
        scene.unserved(node)
        for seconds, stalled in (10, False), (1, True), (LOCK_TIMEOUT - 12, True), (1, False):
            rig.move(seconds)
            assert (node in binder.stalled_nodes()) == stalled

    def test_no_member_is_bound_if_a_seat_was_taken_before_the_watch_told_of_it(self, rig, scene, proxy):
        node = scene.npus(2)
        members = [scene.waiter(annotations=membership("g", 2, rank)) for rank in range(2)]
        assert rig.call(lambda: [rig.filter(member, node) for member in members]) == [[node], [node]]
        proxy.freeze()
        scene.unseen_occupant(node)
        binds = [rig.binding(member, node) for member in members]
        errors = [rig.run(bind) for bind in binds]
        assert [scene.api.refresh(member)["spec"].get("nodeName") for member in members] == [None, None]
        assert all("plan was given up" in error and "no longer fits" in error for error in errors)


class TestQueue:
    def test_only_a_pod_that_now_fits_is_woken_and_only_once(self, scene):
        node = scene.npus(3)
        occupants = [scene.occupant(node, index) for index in range(3)]
        small, _ = scene.refused(node), scene.refused(node, container={B3: 3})
        assert not scene.woken()
        scene.end(occupants[0])
        assert scene.woken() == {uid(small)}
        scene.end(occupants[1])
        assert not scene.woken()

    def test_a_reservation_that_runs_out_wakes_the_pod_behind_it(self, rig, scene):
        node = scene.npus(1)
        scene.reserved(node)
        behind = scene.refused(node)
        rig.move(29)
        assert not scene.woken()
        rig.move(1)
        assert scene.woken() == {uid(behind)}

    def test_a_sweep_wakes_16_by_priority_and_then_by_age(self, rig, scene):
        node = scene.npus(1)
        occupant = scene.occupant(node)
        pods = [scene.waiter(priority=1) for _ in range(17)] + [scene.waiter(priority=5)]
        # The API server's times are whole seconds, so the offers give the ages.
        for pod, age in zip(pods, [*range(1, 18), 0], strict=True):
            pod["metadata"]["creationTimestamp"] = write_time(rig.now - age)
            assert not rig.filter(pod, node)
        scene.end(occupant)
        assert scene.woken() == set(map(uid, pods[2:]))
        assert scene.woken() == set(map(uid, pods[:2]))

    @pytest.mark.parametrize("size", [1, 2], ids=["a pod", "a gang"])
    def test_freed_room_goes_by_priority_whoever_is_tried_first(self, rig, scene, size):
        node = scene.npus(2)
        occupants = [scene.occupant(node, index) for index in range(2)]
        gang = {"annotations": membership("g", 2, 0)} if size == 2 else {"container": {B3: 2}}
        low, middle = scene.refused(node), scene.refused(node, priority=2)
        high = [scene.refused(node, priority=5, **gang) for _ in range(size)]
        for occupant in occupants:
            scene.end(occupant)
        answers = rig.call(lambda: [rig.filter(pod, node) for pod in (low, middle, *high)])
        assert answers == [[], [], *[[node]] * size]

    @pytest.mark.parametrize("size", [1, 2], ids=["a pod", "a gang"])
    def test_a_new_node_goes_by_priority_too(self, rig, scene, size):
        scene.occupant(full := scene.npus(1))
        gang = {"annotations": membership("g", 2, 0)} if size == 2 else {"container": {B3: 2}}
        low, high = scene.refused(full), [scene.refused(full, priority=5, **gang) for _ in range(size)]
        new = scene.npus(2)
        scene.woken()  # A sweep finds no room on the nodes that they were offered.
        answers = rig.call(lambda: [rig.filter(pod, full, new) for pod in (low, *high)])
        assert answers == [[], *[[new]] * size]

    def test_a_plan_waits_longer_for_a_member_that_is_behind_a_backlog(self, rig, scene):
        node, permits = scene.npus(2), rig.scheduler.gangs.permits
        first, _ = [scene.waiter(annotations=membership("g", 2, rank)) for rank in range(2)]
        assert rig.call(lambda: rig.filter(first, node))
        rig.cache.waiting |= dict.fromkeys(map(str, range(1000)), rig.cache.waiting[uid(first)])
        for seconds, stands in (30, True), (10, False):
            rig.move(seconds)
            permits.sweep()
            assert bool(permits.of_pod) == stands

    def test_a_pod_that_does_not_come_for_its_room_has_it_kept_only_once(self, rig, scene):
        node = scene.npus(1)
        occupant = scene.occupant(node)
        low, _ = scene.refused(node), scene.refused(node, priority=5)
        scene.end(occupant)
        assert not rig.filter(low, node)
        rig.move(61)
        assert rig.filter(low, node)

    def test_no_room_is_reserved_for_a_higher_priority_once_reservations_are_off(self, rig, scene):
        rig.cache.settings = msgspec.structs.replace(rig.cache.settings, reserve_after=0)
        node = scene.npus(1)
        occupant = scene.occupant(node)
        low, _ = scene.refused(node), scene.refused(node, priority=5)
        scene.end(occupant)
        assert rig.filter(low, node)

    def test_a_raised_quota_wakes_though_no_node_changed(self, rig, scene):
        node, memory = scene.npus(1), f"huawei.com/{B3}-memory"

        def limit(amount):
            scene.quota({f"limits.{memory}": str(amount)})
            rig.until(lambda: [each.amount for each in rig.cache.quotas.limits(scene.name)] == [amount])

        limit(1)
        pod = scene.refused(node)
        assert not scene.woken()
        limit(65536)
        assert scene.woken() == {uid(pod)}

    def test_with_no_pod_group_crd_a_member_is_woken_after_15_seconds_to_go_alone(self, rig, scene):
        node = scene.npus(1)
        pod = scene.refused(node, labels={"scheduling.x-k8s.io/pod-group": "job"})
        rig.move(read_time(pod["metadata"]["creationTimestamp"]) + 14 - rig.now)
        assert not scene.woken()
        rig.move(1)
        assert scene.woken() == {uid(pod)}
        assert rig.filter(pod, node)

    def test_a_new_process_wakes_its_own_waiting_pods(self, rig, scene):
        foreign, ours = scene.waiter(schedulerName="another"), scene.waiter()
        queue = rig.scheduler.queue
        rig.start(queue.run())
        rig.move(1)
        rig.until(lambda: all(entry.woken for entry in queue.refused.values()))
        marks = scene.marks()
        assert marks[uid(ours)]
        assert not marks[uid(foreign)]

    def test_a_pod_that_kube_scheduler_does_not_retry_for_a_new_node_is_woken(self, rig, scene):
        pod, _ = scene.waiter(), scene.waiter({B3: 2})
        scene.npus(1)
        assert scene.woken() == set()
        rig.move(4)
        assert scene.woken() == {uid(pod)}

    def test_64_waiting_members_share_one_plan_and_are_not_woken_in_vain(self, rig, scene, monkeypatch):
        node, plans = scene.npus(8), []
        members = [scene.waiter(annotations=membership("g", 64, rank)) for rank in range(64)]
        monkeypatch.setattr(planner, "place_group", lambda *given: plans.append(given) or place_group(*given))
        for endings in range(3):
            assert not any(rig.filter(pod, node) for pod in members)
            assert len(plans) == 1 + endings
            scene.end(scene.occupant(node))
            assert scene.woken() == set()


class TestPreemptor:
    @pytest.mark.parametrize(("grace", "held"), [(30, 90), (86400, 3660)])
    def test_a_nomination_outlives_a_restart_and_runs_out_after_the_grace(self, rig, scene, grace, held):
        node = scene.npus(1)
        victim, pod = scene.occupant(node, grace=grace), scene.waiter(priority=5)
        assert scene.preempt(pod, node) == {uid(victim)}
        scene.end(victim)
        rig.restart()
        rig.move(held - 1)
        equal = scene.refused(node, priority=5)
        rig.move(1)
        assert rig.filter(equal, node)

    def test_a_nomination_yields_to_a_higher_priority(self, scene):
        node = scene.npus(1)
        victim = scene.occupant(node)
        scene.preempt(scene.waiter(priority=5), node)
        scene.end(victim)
        scene.refused(node, priority=5)
        scene.reserved(node, priority=9)

    def test_no_second_set_is_chosen_while_a_victim_lingers(self, rig, scene):
        node = scene.npus(2)
        lowest, _ = scene.occupant(node, 0), scene.occupant(node, 1, priority=2)
        pod = scene.waiter(priority=5)
        assert scene.preempt(pod, node) == {uid(lowest)}
        rig.see(scene.api.refresh(lowest))
        rig.move(3600)
        assert scene.preempt(pod, node) == {uid(lowest)}

    @pytest.mark.parametrize(("overdue", "evicts"), [(59, False), (60, True)])
    def test_a_terminating_pod_is_waited_for_until_it_is_a_minute_overdue(self, rig, scene, overdue, evicts):
        node = scene.npus(2)
        leaving, other = scene.occupant(node, 0), scene.occupant(node, 1)
        scene.api.delete(scene.api.path(leaving))
        ends_by = read_time(rig.see(scene.api.refresh(leaving))["metadata"]["deletionTimestamp"])
        pod = scene.waiter(priority=5)
        rig.move(ends_by + overdue - rig.now)
        assert (uid(other) in scene.preempt(pod, node)) == evicts
        assert scene.nomination(pod)["victims"] == [uid(other if evicts else leaving)]

    def test_nobody_is_evicted_on_the_word_of_a_watch_that_is_behind(self, scene, proxy):
        node = scene.npus(2)
        scene.occupant(node, 0)
        higher, pod = scene.occupant(node, 1, priority=9), scene.waiter(priority=5)
        proxy.freeze()
        scene.api.delete(scene.api.path(higher), gracePeriodSeconds=0)
        assert not scene.preempt(pod, node)
        assert scene.nomination(pod) is None

    def test_an_inventory_that_shrinks_during_the_plan_evicts_nobody(self, rig, scene, monkeypatch):
        node, key = scene.npus(2), inventory_key(B3)
        scene.occupant(node, 0, priority=9)
        scene.occupant(node, 1)
        pod = scene.waiter(priority=5)

        async def shrink(*_):
            scene.annotate_node(node, {key: annotations_of(manifests.node(node, B3, 1))[key]})
            await rig.informers.until(lambda: len(rig.cache.nodes[node].inventories[B3].devices) == 1)
            return frozenset()

        monkeypatch.setattr(preemption, "refused", shrink)
        assert not scene.preempt(pod, node)
        assert scene.nomination(pod) is None

    def test_a_fault_with_one_pod_does_not_end_the_worker(self, rig, scene, monkeypatch):
        node = scene.npus(1)
        victim, faulty, sound = scene.occupant(node), scene.waiter(priority=9), scene.waiter(priority=5)
        plan = preemption.plan_preemption

        def failing(simulation, group, *rest):
            return {}[group.key] if group.key == uid(faulty) else plan(simulation, group, *rest)

        monkeypatch.setattr(preemption, "plan_preemption", failing)
        for pod in faulty, sound:
            rig.scheduler.preemptor.consider(alone(rig.cache.waiting[uid(pod)], {node}, passed_filters=True))
        rig.start(rig.scheduler.preemptor.run())
        rig.until(lambda: rig.cache.bound[uid(victim)].ends_by)

    def test_no_fourth_set_is_evicted_for_a_pod_that_does_not_start(self, rig, scene):
        node, pod = scene.npus(1), scene.waiter(priority=5)
        for evicts in True, True, True, False:
            victim = scene.occupant(node)
            assert scene.preempt(pod, node) == ({uid(victim)} if evicts else set())
            scene.end(victim)
            rig.move(100)


class TestInformers:
    def test_a_silent_watch_is_stale_after_12_seconds_and_then_replaced(self, rig, scene, proxy):
        scene.npus(1)
        assert rig.call(lambda: rig.informers.current)
        proxy.silence()
        missed = scene.node(B3, 1)
        rig.move(12)
        assert not rig.call(lambda: rig.informers.current)
        rig.move(4)
        rig.until(lambda: missed in rig.cache.nodes and rig.informers.current)

    def test_catching_up_asks_the_api_server_when_the_watch_does_not_echo(self, rig, scene, proxy):
        node = scene.npus(2)
        gone = scene.occupant(node, 0)
        proxy.freeze()
        scene.api.delete(scene.api.path(gone), gracePeriodSeconds=0)
        new = scene.unseen_occupant(node, 1)
        catching_up = rig.start(
            rig.informers.catch_up(int(new["metadata"]["resourceVersion"]), node, scene.name)
        )
        assert set(rig.cache.allocations(node)) == {uid(gone)}
        rig.move(1)
        rig.run(catching_up)
        assert set(rig.cache.allocations(node)) == {uid(new)}

    def test_a_state_that_the_watch_has_passed_brings_no_pod_back(self, rig, scene):
        pod = scene.occupant(scene.npus(1))
        scene.end(pod)
        rig.informers.adopt(msgspec.convert(pod, Pod))
        assert uid(pod) not in rig.cache.bound

    def test_garbage_is_collected_as_usual_once_the_cluster_is_read(self, rig):
        rig.move(1)
        assert gc.get_threshold()[0] <= 2000  # Python's own is 700 or 2,000, by version.
