"""Pods and gangs of many shapes that come and go, and keep each pool of nodes nearly full."""

import contextlib
import itertools
import random
import threading
import time

from tests.faults import gangs, shapes
from tests.faults.job import Job
from tests.faults.reading import annotation, has_ended, shape_of
from tests.faults.rig import METERED, POOL, PRIORITIES
from tests.sandbox import ApiError, manifests
from tests.sandbox.client import NO_ANSWER
from tests.sandbox.kubelet import STAY
from tests.sandbox.manifests import MODE, POLICY
from tests.sandbox.plugins import pod_path

_MOST_UNBOUND = 2
_PATIENCE_SECONDS = 8
_GANG_PATIENCE_SECONDS = 15  # Long enough for a turn to begin, and to be given up.
_GANG_SHARE = 0.7
# Pods end above the first fullness, or above the second to make way for one that was refused.
_FULL, _FULL_ENOUGH = 0.82, 0.7


def _refusal(pod):
    conditions = pod["status"].get("conditions", [])
    return next((each["message"] for each in conditions if each.get("reason") == "Unschedulable"), None)


def _is_served(pod):
    return "startTime" in pod["status"] and not has_ended(pod)


class Pool:
    """Steers by the checker's copy of the pods, which spares the API server another watch."""

    def __init__(self, name, rig, checker, seed, with_gangs):
        self.name = name
        self._gang_share = _GANG_SHARE * with_gangs
        self._jobs = {}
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
            pod for pod in self._checker.pods() if pod["metadata"].get("labels", {}).get(POOL) == self.name
        ]
        names = {pod["metadata"]["name"] for pod in pods}
        self._ending &= names
        for key, job in list(self._jobs.items()):
            if self._tend(job, [pod for pod in pods if gangs.key_of(pod) == key], now):
                return True
        self._unseen = {
            name for name in self._unseen - names if now < self._created[name] + _PATIENCE_SECONDS
        }
        waiting = [pod for pod in pods if "nodeName" not in pod["spec"]]
        refused = list(filter(_refusal, waiting))
        for pod in itertools.filterfalse(gangs.key_of, pods):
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
        unbound = {gangs.key_of(pod) or pod["metadata"]["name"] for pod in waiting}
        unbound |= {key for key, job in self._jobs.items() if job.unseen}
        if len(unbound | self._unseen) < _MOST_UNBOUND:
            self.add_one()
            return True
        return False

    def _tend(self, job, pods, now):
        """Returns whether it did anything. A gang that has begun never gives up waiting for the rest."""
        job.observe(pods)
        has_begun = any("nodeName" in pod["spec"] for pod in pods)
        if not has_begun and now > job.created + _GANG_PATIENCE_SECONDS and any(map(_refusal, pods)):
            job.is_over = True
        if not job.is_over:
            return job.make_missing() or any(self._delete(pod) for pod in pods if has_ended(pod))
        if not pods and not job.unseen:
            del self._jobs[job.key]
        settled = [pod for pod in pods if "nodeName" not in pod["spec"] or _is_served(pod) or has_ended(pod)]
        return any([self._delete(pod, gracePeriodSeconds=0) for pod in settled])  # noqa: C419

    def add_one(self):
        chance = self._arrivals
        is_gang = chance.random() < self._gang_share
        choices = (shapes.GANGS if is_gang else shapes.PODS)[self.name]
        ((_, *containers),) = chance.choices(choices, [choice[0] for choice in choices])
        (priority,) = chance.choices([None, *PRIORITIES], [88, 8, 4])
        (policy,) = chance.choices(["spread", "binpack", "mutex"], [10, 10, 1])
        annotations = {POLICY: policy} | ({MODE: "hami-core"} if self.name == "soft" else {})
        annotations["hami.io/node-scheduler-policy"] = chance.choice(["binpack", "spread", "spread"])
        namespace = METERED if chance.random() < 0.1 else "default"
        options = {"namespace": namespace, "labels": {POOL: self.name}, "priorityClassName": priority}
        if is_gang:
            block, *members = containers
            name = f"{self.name}-gang-{next(self._serial)}"
            job = Job(self._api, name, block, members, annotations, options, chance)
            self._jobs[job.key] = job
            job.make_missing()
            return
        if any(container.get("kind") == "init" for container in containers):
            annotations[STAY] = "Init"
        name = f"{self.name}-{next(self._serial)}"
        self._created[name] = time.monotonic()
        self._unseen.add(name)
        self._api.create(manifests.pod(name, *containers, annotations=annotations, **options))

    def end_one(self, namespace=None):
        """Moves a served pod on to its next stage."""
        pods = self._checker.pods()
        unready = {gangs.key_of(pod) for pod in pods if not _is_served(pod)} - {""}
        served = [
            pod
            for pod in pods
            if pod["spec"].get("nodeName", "").startswith(self.name)
            and _is_served(pod)
            and namespace in (None, pod["metadata"]["namespace"])
            and gangs.key_of(pod) not in unready
            and shape_of(pod)[0]
        ]
        if not served:
            return False
        pod, fate = self._departures.choice(served), self._departures.random()
        if job := self._jobs.get(gangs.key_of(pod)):
            if fate < 0.1 and not job.is_over:
                job.replace(pod)
                self._delete(pod, **({} if fate < 0.05 else {"gracePeriodSeconds": 0}))
            else:
                job.is_over = True
                self._tend(job, [each for each in pods if gangs.key_of(each) == job.key], time.monotonic())
        elif pod["status"]["phase"] == "Pending" and annotation(pod, STAY):
            self._kubelet.start(pod)
        elif fate < 0.1:
            self._kubelet.finish(pod)
        else:
            self._delete(pod, **({} if fate < 0.2 else {"gracePeriodSeconds": 0}))
        return True

    def replace_a_member(self):
        """As at a quiet point, where nothing else tends the gang."""
        for job in self._jobs.values():
            pods = [pod for pod in self._checker.pods() if gangs.key_of(pod) == job.key]
            if not job.is_over and sum(map(_is_served, pods)) == job.size:
                job.replace(pod := self._departures.choice(pods))
                self._api.delete(pod_path(pod), gracePeriodSeconds=0)
                job.make_missing()
                return

    def _delete(self, pod, **options):
        """Returns whether it asked."""
        if pod["metadata"]["name"] in self._ending:
            return False
        # Not if it has just been bound: a pod that vanishes during Allocate confuses the plugins themselves.
        unchanged = {"resourceVersion": pod["metadata"]["resourceVersion"]}
        if self._api.request("DELETE", pod_path(pod), options | {"preconditions": unchanged}).ok:
            self._ending.add(pod["metadata"]["name"])
        return True


class Workload:
    def __init__(self, rig, checker, seed, with_gangs):
        self.pools = [Pool(name, rig, checker, seed, with_gangs) for name in shapes.PODS]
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
