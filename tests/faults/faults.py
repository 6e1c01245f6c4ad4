"""The faults. Each returns whether it is known to have struck."""

import contextlib
import functools
import json
import threading
import time
from collections import Counter

from tests.faults import gangs
from tests.faults.reading import DEVICE_CORDON
from tests.faults.reservations import PLAN
from tests.faults.rig import Gate
from tests.sandbox import wait_for
from tests.sandbox.manifests import CHIPS, LOCK, annotations_of, inventory_key, rows_key
from tests.sandbox.plugins import PluginDied, parse_rows, report_ready

DEATH = "the fault run killed the plugin"

_SECONDS = 60
# A frozen view may hold no room at all, and then only another try can strike.
_LONGEST_FREEZE = 10
_STEPS_OF_A_BIND = [("Binding", False), ("lock", True), ("Binding", True), ("lock", False)]
_STEPS_OF_A_GANG = [("member's Binding", False), ("plan", True), ("member's Binding", True)]
# The second is past the 20 s for which a bind waits.
_STALL_SECONDS = [1, 22]


def happens(condition, seconds=_SECONDS):
    """Unlike `wait_for`, returns False in the end. A timeout inside the condition still escapes."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def _holds_up(fault):
    """Marks a fault that can hold the scheduler up for many seconds, which the checker must allow for."""

    @functools.wraps(fault)
    def timed(self, *args):
        with self._checker.clock.stopped():
            return fault(self, *args)

    return timed


class Faults:
    """`more_binds(n)` waits for that many. `late` counts how the API server answered held Bindings."""

    def __init__(self, rig, checker, chance, more_binds, with_gangs):
        self.late = Counter()
        self._rig, self._checker, self._chance, self._more_binds = rig, checker, chance, more_binds
        self._uses = Counter()
        self._steps = _STEPS_OF_A_GANG * with_gangs + _STEPS_OF_A_BIND

    def plan(self, binds):
        """The faults of a round of so many binds, by name, in a seeded order."""
        binds_between = {
            ("extender killed mid-bind", self.kill_extender): 500,
            ("leader paused past its lease", self.pause_leader): 2000,
            ("leader paused mid-bind", self.pause_leader_mid_bind): 1000,
            ("API server killed", self.restart_api_server): 2000,
            ("watches cut", self.cut_watches): 400,
            ("watches expired", self.expire_watches): 400,
            ("watches frozen", self.freeze_watches): 1000,
            ("Binding refused", self.refuse_binding): 200,
            ("Binding timed out after landing", self.lose_answer): 400,
            ("Binding delivered late", self.delay_binding): 100,
            ("plugin died holding the lock", self.kill_plugin): 100,
            ("plugin stalled", self.stall_plugin): 1000,
            ("device failed in mid-bind", self.fail_device): 200,
            ("device cordoned in mid-bind", lambda: self.fail_device(self._cordoned)): 400,
            ("node died in mid-bind", lambda: self.fail_device(self._dead)): 400,
        }
        plan = [fault for fault, gap in binds_between.items() for _ in range(max(1, binds // gap))]
        self._chance.shuffle(plan)
        return plan

    @_holds_up
    def kill_extender(self):
        # Always the first, so that the second lives long enough to show a leak of memory.
        replica = self._rig.replicas[0]
        with self._rig.led_by(replica):
            gate = self._stop_a_bind("kill", replica)
        try:
            if gate.caught.is_set():
                replica.extender.restart()
                self._more_binds(self._chance.choice([0, 5, 15]))
        finally:
            self._open(gate)
        return gate.caught.is_set()

    def pause_leader(self):
        return self._pause(self._rig.leader)

    def pause_leader_mid_bind(self):
        gate = self._stop_a_bind("pause")
        if not gate.caught.is_set():
            self._open(gate)
            return False
        return self._pause(gate.replica, gate)

    @_holds_up
    def restart_api_server(self):
        before = self._rig.plane.apiserver.pid
        after = self._rig.plane.apiserver.restart().pid
        self._rig.finish_deletions()
        return after != before

    def cut_watches(self):
        return self._interrupt(self._rig.leader, self._rig.leader.cut)

    def expire_watches(self):
        replica, as_status = self._chance.choice(self._rig.replicas), self._chance.random() < 0.5
        return self._interrupt(replica, lambda: replica.expire(as_status))

    @_holds_up
    def freeze_watches(self):
        """Struck if the leader went on binding while it could not see."""
        replica = self._rig.leader

        def bindings():
            return sum(count for (_, path), count in replica.requests.copy().items() if "/binding" in path)

        replica.freeze()
        try:
            before = bindings()
            time.sleep(self._chance.uniform(2, 3))  # How stale its view gets, at the least.
            struck = happens(lambda: bindings() > before, _LONGEST_FREEZE)
            if self._chance.random() < 0.5:
                replica.cut()
            return struck
        finally:
            replica.heal()

    def refuse_binding(self):
        status = self._chance.choice([409, 429, 500, 503])
        return self._spring(lambda replica: replica.fail_binding(status)) is not None

    @_holds_up
    def lose_answer(self):
        trap = self._spring(lambda replica: replica.withhold_answer())
        if trap:
            wait_for(trap.is_abandoned, "the extender to give up on its Binding")
            trap.release()
        return bool(trap) and trap.status == 201

    def delay_binding(self):
        delay = self._chance.choice([0, 0, 0.01, 0.5])
        trap = self._spring(lambda replica: replica.delay_binding())
        if trap:
            time.sleep(delay)
            trap.release()
            self._note_late(wait_for(lambda: trap.status, "the late Binding's answer"))
        return bool(trap)

    def kill_plugin(self):
        rig, died, once = self._rig, threading.Event(), threading.Lock()
        fatal_step = self._chance.choice(["allocate", "erased"])

        def die(step, pod, container):
            if step == fatal_step:
                lock = annotations_of(rig.api.get(f"/api/v1/nodes/{pod['spec']['nodeName']}")).get(LOCK, "")
                if lock.endswith(f",{pod['metadata']['name']}") and once.acquire(blocking=False):
                    died.set()
                    raise PluginDied(DEATH)

        harmless, rig.kubelet.on_step = rig.kubelet.on_step, die
        died.wait(_SECONDS)
        rig.kubelet.on_step = harmless
        return died.is_set()

    @_holds_up
    def stall_plugin(self):
        """Struck if the pod that was being bound then waits on its node, unserved."""
        kubelet, seconds = self._rig.kubelet, self._next("stall", _STALL_SECONDS)
        with self._held_binding() as binding:
            if not binding:
                return False
            kubelet.stall(node := binding["target"]["name"])

        def is_unserved(pod):
            return pod["spec"].get("nodeName") == node and "startTime" not in pod["status"]

        try:
            time.sleep(seconds)
            return any(map(is_unserved, self._checker.pods()))
        finally:
            kubelet.resume(node)

    def fail_device(self, how=None):
        """One that a gang's plan counts on, or else the one in the Binding that is held."""
        with contextlib.ExitStack() as outage:
            with self._held_binding() as binding:
                if not binding:
                    return False
                pods = {pod["metadata"]["name"]: pod for pod in self._checker.pods()}
                held = pods.pop(binding["metadata"]["name"], None)
                gang = held and gangs.key_of(held)
                allocations = [
                    json.loads(annotations_of(pod)[PLAN])["allocation"]
                    for pod in pods.values()
                    if gang and gangs.key_of(pod) == gang
                    if PLAN in annotations_of(pod) and "nodeName" not in pod["spec"]
                ]
                devices = [
                    (chip, grant.uuid)
                    for allocation in (allocations if gang else [annotations_of(binding)])
                    for chip in CHIPS
                    for grant in parse_rows(allocation.get(rows_key(chip), ""))[0]
                ]
                if devices:
                    outage.enter_context((how or self._failed)(*devices[0]))
            self._more_binds(15 if devices else 0)
        return bool(devices)

    @contextlib.contextmanager
    def _failed(self, chip, uuid):
        api, key, (node, _, index) = self._rig.api, inventory_key(chip), uuid.rpartition("-")
        path = f"/api/v1/nodes/{node}"
        well = annotations_of(api.get(path))[key]
        ill = [each | {"health": False} if each["id"] == uuid else each for each in json.loads(well)]
        api.patch(path, {"metadata": {"annotations": {key: json.dumps(ill)}}})
        try:
            with self._checker.outage(node, int(index)):
                yield
        finally:
            api.patch(path, {"metadata": {"annotations": {key: well}}})

    @contextlib.contextmanager
    def _cordoned(self, chip, uuid):
        api, (node, _, index) = self._rig.api, uuid.rpartition("-")
        api.patch(f"/api/v1/nodes/{node}", {"metadata": {"annotations": {DEVICE_CORDON: uuid}}})
        try:
            with self._checker.outage(node, int(index)):
                yield
        finally:
            api.patch(f"/api/v1/nodes/{node}", {"metadata": {"annotations": {DEVICE_CORDON: None}}})

    @contextlib.contextmanager
    def _dead(self, chip, uuid):
        node = uuid.rpartition("-")[0]
        report_ready(self._rig.api, node, False)
        try:
            with self._checker.outage(node, *range(self._checker.hosts[node].devices)):
                yield
        finally:
            report_ready(self._rig.api, node, True)

    @contextlib.contextmanager
    def _held_binding(self):
        """A gang's, if there are gangs. None if none came."""
        gate = self._catch(Gate(*self._steps[0]))
        try:
            yield json.loads(gate.body) if gate.caught.is_set() else None
        finally:
            gate.opened.set()

    def _next(self, purpose, choices):
        self._uses[purpose] += 1
        return choices[(self._uses[purpose] - 1) % len(choices)]

    def _stop_a_bind(self, purpose, replica=None):
        return self._catch(Gate(*self._next(purpose, self._steps)), replica)

    def _catch(self, gate, replica=None):
        gate.replica, self._rig.gate = replica, gate
        gate.caught.wait(_SECONDS)
        self._rig.gate = None
        return gate

    def _open(self, gate):
        gate.opened.set()
        if (
            gate.caught.is_set()
            and gate.write.endswith("Binding")
            and not gate.landed
            and gate.passed.wait(_SECONDS)
        ):
            self._note_late(gate.status)

    def _note_late(self, status):
        self.late["landed" if status == 201 else "void"] += 1

    @_holds_up
    def _pause(self, replica, gate=None):
        """Struck if the lease changed hands, and the other replica bound pods, in the meantime."""
        rig, processes = self._rig, (replica.extender, replica.kube_scheduler)
        holder, pid = rig.lease_holder(), replica.kube_scheduler.pid
        for process in processes:
            process.pause()
        try:
            self._more_binds(1)
            wait_for(lambda: rig.leader is not replica, "the other replica to bind a pod", 2 * _SECONDS)
            self._more_binds(self._chance.choice([1, 5, 15]))
            deposed = rig.lease_holder() != holder
        finally:
            for process in processes:
                process.resume()
            if gate:
                self._open(gate)
        if deposed:
            # Until it notices and exits, both replicas bind.
            wait_for(lambda: replica.kube_scheduler.pid != pid, "the old leader to step down")
        return deposed

    def _interrupt(self, replica, strike):
        """Struck if the extender says so."""
        wait_for(lambda: replica.watched, "the extender to watch")
        with replica.extender.log_path.open() as log:
            log.seek(0, 2)
            strike()
            return happens(lambda: "watch interrupted" in log.read())

    def _spring(self, arm):
        """Sets a trap before each replica, and returns the first that catches a Binding."""
        traps = {replica: arm(replica) for replica in self._rig.replicas}
        try:
            first = wait_for(lambda: [each for each in traps if traps[each].caught.is_set()], "a Binding")[0]
        except TimeoutError:
            first = None
        for replica in traps.keys() - {first}:
            replica.heal()
        return traps.get(first)
