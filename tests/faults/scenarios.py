"""Hard cases that chance would seldom make, played over and over on nodes of their own."""

import contextlib
import itertools
import random
import threading
import time
from collections import Counter

from tests.faults import gangs
from tests.faults.controlled import JOB, MISSPELT, ORDERED, PARALLEL, ControlledGang, Design, manifests_of
from tests.faults.reading import is_live, is_served, is_settled, uid_of
from tests.faults.rig import B4, CAPPED, COUNTED, POOL, RESERVE_FOR, SINGLE
from tests.faults.timing import GANG_TIMEOUT
from tests.sandbox import ApiError
from tests.sandbox.client import NO_ANSWER
from tests.sandbox.plugins import pod_path, report_ready

_NODE, _DEVICE = {B4: 2}, {B4: 1}
# It fills the pool "serving", and its budget lets three of its pods go.
_DEPLOYMENT = Design("Deployment", 4, _NODE, min_available=1)
_BUDGET = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/serving"
_PATIENCE_SECONDS = 20  # Past the 10 s for which a Job waits before it retries a pod.
_HOPELESS_SECONDS = 4  # Long enough for an eviction or a reservation.


class _Stopped(Exception):
    """The round is over."""


class Scenarios:
    """`played` counts, by name, those that got to their end where a fault could excuse nothing."""

    def __init__(self, rig, checker, seed, crashes):
        self._api, self._kubelet, self._checker, self._crashes = rig.api, rig.kubelet, checker, crashes
        self._serial = itertools.count(1)
        self._stopped = threading.Event()
        high, confined = {"priority": "high"}, {"priority": "middle", "claim": "three-nodes"}
        over_the_deployment = {
            "OrderedReady gang preempts": (self._runs, Design(ORDERED, 3, _NODE, **high)),
            "Job preempts": (self._runs, Design(JOB, 3, _DEVICE, **high)),
            "volume reaches too few nodes": (
                self._waits,
                Design(ORDERED, 2, _NODE, claim="one-node", **high),
            ),
            "quota allows one pod": (self._waits, Design(ORDERED, 2, _NODE, namespace=SINGLE, **high)),
            "partial gang, tight budget": (
                self._loses_a_node,
                Design(PARALLEL, 3, _NODE, min_available=1, **confined),
            ),
            "partial gang, loose budget": (
                self._loses_a_node,
                Design(PARALLEL, 3, _NODE, min_available=0, **confined),
            ),
        }
        on_a_quiet_node = {
            "claim is misspelt": (self._waits, Design(PARALLEL, 2, _DEVICE, claim=MISSPELT, **high)),
            "first member never starts": (self._never_starts, Design(ORDERED, 3, _DEVICE, starts=False)),
            "gang passes its requests quota": (self._waits, Design(ORDERED, 3, _DEVICE, namespace=CAPPED)),
            "gang passes its limits quota": (self._waits, Design(JOB, 3, _DEVICE, namespace=COUNTED)),
            "retry after a rank succeeded": (self._retries, Design(JOB, 4, _DEVICE)),
        }
        beside_a_spare = {"lost member takes a spare": (self._takes_a_spare, Design(PARALLEL, 2, _NODE))}
        pools = {"quiet": on_a_quiet_node, "mended": beside_a_spare} | (
            {"serving": over_the_deployment} if rig.preemption else {}
        )
        self.played = Counter({name: 0 for scenarios in pools.values() for name in scenarios})
        self._orders = {
            pool: random.Random(f"{seed} {pool}").sample(list(scenarios.items()), len(scenarios))
            for pool, scenarios in pools.items()
        }
        for manifest in manifests_of("serving", "serving", _DEPLOYMENT, {}):
            self._api.create(manifest)

    @contextlib.contextmanager
    def running(self):
        self._stopped.clear()
        threads = [threading.Thread(target=self._play_all, args=[pool]) for pool in self._orders]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._stopped.set()
            for thread in threads:
                thread.join()

    def _play_all(self, pool):
        order = self._orders[pool]
        try:
            while True:
                name, (act, design) = scenario = min(order, key=lambda each: bool(self.played[each[0]]))
                self.played[name] += self._play(pool, act, design)
                order.remove(scenario)
                order.append(scenario)
        except _Stopped:
            pass
        except Exception as error:
            self._crashes.append(error)

    def _play(self, pool, act, design):
        self._until(lambda: self._is_clear(pool))
        gang = ControlledGang(self._api, f"{pool}-gang-{next(self._serial)}", pool, design, {})
        began = time.time()
        try:
            _insist(gang.make_missing)
            is_played = self._until(lambda: self._pods(gang)) and act(gang)
            self._await_verdict(gang)
            # A fault excuses much of what can go wrong, but never what is done for a gang that cannot run.
            return is_played and (act == self._waits or not self._checker.clock.struck_since(began))
        finally:
            _insist(gang.delete)

    def _runs(self, gang):
        return self._until(lambda: sum(map(is_served, self._pods(gang))) == gang.design.size)

    def _waits(self, gang):
        return self._pause(_HOPELESS_SECONDS)

    def _never_starts(self, gang):
        return self._until(lambda: any(map(is_served, self._pods(gang)))) and self._pause(RESERVE_FOR)

    def _loses_a_node(self, gang):
        """Cordons a member's node and deletes the member, whose replacement then has no room."""
        if not self._runs(gang):
            return False
        pod = self._pods(gang)[0]
        path = f"/api/v1/nodes/{pod['spec']['nodeName']}"
        try:
            _insist(lambda: self._api.patch(path, {"spec": {"unschedulable": True}}))
            self._pause(1)  # For the schedulers to hear of it.
            _insist(lambda: self._api.delete(pod_path(pod)))
            self._pause(GANG_TIMEOUT + 3)
            self._await_verdict(gang)
            _insist(gang.delete)
            self._until(lambda: not self._pods(gang))
        finally:
            _insist(lambda: self._api.patch(path, {"spec": {"unschedulable": None}}))
        return True

    def _takes_a_spare(self, gang):
        """Lets a member's node die, and deletes the member as an operator then would."""
        if not self._runs(gang):
            return False
        lost = self._pods(gang)[0]
        try:
            _insist(lambda: report_ready(self._api, lost["spec"]["nodeName"], False))
            self._pause(1)  # For the schedulers to hear of it.
            _insist(lambda: self._api.delete(pod_path(lost), gracePeriodSeconds=0))
            is_whole = self._until(lambda: uid_of(lost) not in map(uid_of, self._pods(gang))) and self._runs(
                gang
            )
            _insist(gang.delete)
            self._until(lambda: not self._pods(gang))
        finally:
            _insist(lambda: report_ready(self._api, lost["spec"]["nodeName"], True))
        return is_whole and self._pause(GANG_TIMEOUT + 3)  # For the lost member's reservation to end.

    def _retries(self, gang):
        """Lets rank 0 succeed and deletes its pod, and then deletes that of rank 1."""
        if not self._runs(gang):
            return False
        first, second, *_ = sorted(self._pods(gang), key=gangs.rank_of)
        self._kubelet.finish(first)
        for pod in (first, second):
            _insist(lambda pod=pod: self._api.delete(pod_path(pod)))

        def retry():
            names = {pod["metadata"]["name"] for pod in self._pods(gang) if gangs.rank_of(pod) == 1}
            return names - {second["metadata"]["name"]}

        if not self._until(retry):
            return False
        self._until(lambda: self._checker.is_whole(gang.key))
        return True

    def _await_verdict(self, gang):
        while self._checker.is_timing(gang.key):
            self._pause(0.2)
        self._until(lambda: all(map(is_settled, self._pods(gang))))

    def _pods(self, gang):
        return [pod for pod in self._checker.pods() if gangs.key_of(pod) == gang.key and is_live(pod)]

    def _is_clear(self, pool):
        """Whether the last gang has gone from a pool, and the Deployment has its room and budget back."""
        pods = [pod for pod in self._checker.pods() if pod["metadata"].get("labels", {}).get(POOL) == pool]
        pods = [pod for pod in pods if is_live(pod)]
        if not all(is_served(pod) and not gangs.key_of(pod) for pod in pods):
            return False
        budget = pods and _insist(lambda: self._api.get(_BUDGET))
        return not budget or budget["status"]["currentHealthy"] == _DEPLOYMENT.size

    def _pause(self, seconds):
        if self._stopped.wait(seconds):
            raise _Stopped
        return True

    def _until(self, condition, seconds=_PATIENCE_SECONDS):
        """Returns whether the condition came to hold in time."""
        deadline = time.monotonic() + seconds
        while self._pause(0.1) and not condition():
            if time.monotonic() > deadline:
                return False
        return True


def _insist(write, seconds=120):
    """Repeats a write until the API server is back."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return write()
        except (ApiError, *NO_ANSWER) as error:
            if "denied the request" in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.2)
