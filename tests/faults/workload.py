"""Pods of many shapes that come and go, and keep each pool of nodes nearly full."""

import contextlib
import itertools
import random
import threading
import time

from tests.faults.reading import annotation, has_ended
from tests.faults.rig import B3, METERED, PRIORITIES, C
from tests.sandbox import ApiError, manifests
from tests.sandbox.client import NO_ANSWER
from tests.sandbox.kubelet import STAY
from tests.sandbox.manifests import MODE, POLICY
from tests.sandbox.plugins import pod_path

_POOL = "faults.npugate.io/pool"
_MOST_UNBOUND = 3
_PATIENCE_SECONDS = 4
# Pods end above the first fullness, or above the second to make way for one that was refused.
_FULL, _FULL_ENOUGH = 0.82, 0.7


def _template(memory, kind="app"):
    return {B3: 1, f"{B3}-memory": memory, "kind": kind}


def _soft(memory, cores, kind="app"):
    return _template(memory, kind) | {f"{B3}-core": cores}


def _gpu(memory, percent, count=1):
    return {"amd.com/gpu": count, "amd.com/gpumem": memory, "amd.com/gpucores": percent}


# Each pool's shapes: a weight, then the containers. The AMD plugin serves only one container of a pod.
_SHAPES = {
    "paired": [
        (4, {C: 1}),
        (4, {C: 2}),
        (2, {C: 4}),
        (1, {C: 2}, {C: 2}),
        (1, {C: 2, "kind": "init"}, {C: 2}),
    ],
    "hard": [
        (8, _template(10000)),
        (4, _template(32768)),
        (2, {B3: 1}),
        (1, {B3: 2}),
        (1, _template(32768, "init"), _template(16384)),
        (1, _template(16384, "sidecar"), {}, _template(16384)),
        (1, _template(16384), _template(32768)),
    ],
    "soft": [
        (6, _soft(4096, 10)),
        (4, _soft(16384, 30)),
        (3, _soft(30000, 50)),
        (2, _soft(8192, 0)),
        (1, _soft(8192, 100)),
        (1, _soft(8192, 20) | {B3: 2}),
        (1, _soft(8192, 50), _soft(8192, 50)),
        (1, _soft(4096, 10, "sidecar"), _soft(32768, 60, "init"), _soft(8192, 20)),
    ],
    "amd": [
        (6, _gpu(8192, 10)),
        (4, _gpu(16384, 25)),
        (2, _gpu(20000, 50)),
        (1, {"amd.com/gpu": 1}),
        (1, _gpu(8192, 20, count=2)),
    ],
}


def _refusal(pod):
    conditions = pod["status"].get("conditions", [])
    return next((each["message"] for each in conditions if each.get("reason") == "Unschedulable"), None)


class Pool:
    """Steers by the checker's copy of the pods, which spares the API server another watch."""

    def __init__(self, name, rig, checker, seed):
        self.name = name
        self._api, self._kubelet, self._checker = rig.api, rig.kubelet, checker
        self._hosts = [host for host in checker.hosts.values() if host.name.startswith(name)]
        self._arrivals, self._departures = (random.Random(f"{seed} {name} {use}") for use in "ad")
        self._serial = itertools.count(1)
        self._created, self._unseen, self._ending = {}, set(), set()
        self._made_way = 0.0

    def step(self, may_end):
        """Returns whether it did anything."""
        now = time.monotonic()
        pods = [
            pod for pod in self._checker.pods() if pod["metadata"].get("labels", {}).get(_POOL) == self.name
        ]
        names = {pod["metadata"]["name"] for pod in pods}
        self._unseen = {
            name for name in self._unseen - names if now < self._created[name] + _PATIENCE_SECONDS
        }
        self._ending &= names
        waiting = [pod for pod in pods if "nodeName" not in pod["spec"]]
        refused = list(filter(_refusal, waiting))
        for pod in pods:
            name = pod["metadata"]["name"]
            overdue = now > self._created[name] + _PATIENCE_SECONDS
            if name not in self._ending and (has_ended(pod) or (overdue and pod in refused)):
                self._delete(pod)
                return True
        if may_end and not self._ending:
            fullness = self._checker.fullness(self._hosts)
            by_quota = any("ResourceQuota" in _refusal(pod) for pod in refused)
            must_make_way = refused and now > self._made_way + 0.1 and (by_quota or fullness > _FULL_ENOUGH)
            if (fullness > _FULL or must_make_way) and self.end_one(METERED if by_quota else None):
                self._made_way = now
                return True
        if len(waiting) + len(self._unseen) < _MOST_UNBOUND:
            self.add_one()
            return True
        return False

    def add_one(self):
        chance, shapes = self._arrivals, _SHAPES[self.name]
        ((_, *containers),) = chance.choices(shapes, [shape[0] for shape in shapes])
        (priority,) = chance.choices([None, *PRIORITIES], [88, 8, 4])
        (policy,) = chance.choices(["spread", "binpack", "mutex"], [10, 10, 1])
        annotations = {POLICY: policy} | ({MODE: "hami-core"} if self.name == "soft" else {})
        annotations["hami.io/node-scheduler-policy"] = chance.choice(["binpack", "spread", "spread"])
        if any(container.get("kind") == "init" for container in containers):
            annotations[STAY] = "Init"
        name = f"{self.name}-{next(self._serial)}"
        self._created[name] = time.monotonic()
        self._unseen.add(name)
        namespace = METERED if chance.random() < 0.1 else "default"
        options = {"annotations": annotations, "labels": {_POOL: self.name}, "priorityClassName": priority}
        self._api.create(manifests.pod(name, *containers, namespace=namespace, **options))

    def end_one(self, namespace=None):
        """Moves a served pod on to its next stage."""
        served = [
            pod
            for pod in self._checker.pods()
            if pod["spec"].get("nodeName", "").startswith(self.name)
            and "startTime" in pod["status"]
            and namespace in (None, pod["metadata"]["namespace"])
            and not has_ended(pod)
        ]
        if not served:
            return False
        pod, fate = self._departures.choice(served), self._departures.random()
        if pod["status"]["phase"] == "Pending" and annotation(pod, STAY):
            self._kubelet.start(pod)
        elif fate < 0.1:
            self._kubelet.finish(pod)
        else:
            self._delete(pod, **({} if fate < 0.2 else {"gracePeriodSeconds": 0}))
        return True

    def _delete(self, pod, **options):
        # Not if it has just been bound: a pod that vanishes during Allocate confuses the plugins themselves.
        unchanged = {"resourceVersion": pod["metadata"]["resourceVersion"]}
        if self._api.request("DELETE", pod_path(pod), options | {"preconditions": unchanged}).ok:
            self._ending.add(pod["metadata"]["name"])


class Workload:
    def __init__(self, rig, checker, seed):
        self.pools = [Pool(name, rig, checker, seed) for name in _SHAPES]
        self.crashes = []
        self._crowded = False

    @contextlib.contextmanager
    def crowded(self):
        """No pod makes way, so one of higher priority gets in only by an eviction."""
        self._crowded = True
        try:
            yield
        finally:
            self._crowded = False

    @contextlib.contextmanager
    def running(self):
        stopped = threading.Event()
        threads = [threading.Thread(target=self._churn, args=[pool, stopped]) for pool in self.pools]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stopped.set()
            for thread in threads:
                thread.join()

    def _churn(self, pool, stopped):
        while not stopped.is_set():
            try:
                if not pool.step(may_end=not self._crowded):
                    stopped.wait(0.05)
            except (ApiError, *NO_ANSWER) as error:
                if "denied the request" in str(error):
                    self.crashes.append(error)
                stopped.wait(0.2)
            except Exception as error:
                self.crashes.append(error)
                return
