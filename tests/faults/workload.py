"""Pods and gangs of many shapes that come and go, and keep each pool of nodes nearly full."""

import contextlib
import itertools
import random
import threading
import time

from tests.faults import gangs, shapes
from tests.faults.bare import BareGang
from tests.faults.controlled import JOB, MISSPELT, ORDERED, PARALLEL, ControlledGang, Design
from tests.faults.reading import (
    annotation,
    has_ended,
    is_bound,
    is_live,
    is_served,
    is_settled,
    shape_of,
    uid_of,
)
from tests.faults.rig import CAPPED, COUNTED, METERED, POOL, PRIORITIES
from tests.sandbox import ApiError, manifests
from tests.sandbox.client import NO_ANSWER
from tests.sandbox.kubelet import STAY
from tests.sandbox.manifests import MODE, POLICY
from tests.sandbox.plugins import pod_path

_MOST_UNBOUND = 2
_PATIENCE_SECONDS = 8
_GANG_PATIENCE_SECONDS = 15  # Long enough for a reservation to begin, and to be given up.
_RECENT_SECONDS = 3
_GANG_SHARE = 0.7
_CONTROLLED_SHARE = 0.3  # Of the gangs.
_OTHER_SCHEDULERS_SHARE = 0.3  # Of the lone pods.
# Pods end above the first fullness, or above the second to make way for one that was refused.
_FULL, _FULL_ENOUGH = 0.82, 0.7


def _refusal(pod):
    conditions = pod["status"].get("conditions", [])
    return next((each["message"] for each in conditions if each.get("reason") == "Unschedulable"), None)


def _design(pool, chance, priority):
    """Chooses the Job or StatefulSet of a gang, from the pool's gangs whose members are alike."""
    alike = [choice for choice in shapes.GANGS[pool] if all(each == choice[2] for each in choice[2:])]
    ((_, block, *members),) = chance.choices(alike, [choice[0] for choice in alike])
    (namespace,) = chance.choices(["default", METERED, COUNTED, CAPPED], [80, 4, 8, 8])
    (claim,) = chance.choices([None, pool, MISSPELT], [78, 20, 2]) if namespace == "default" else [None]
    (min_available,) = chance.choices([None, 0, len(members) - 2, len(members) - 1], [14, 2, 2, 2])
    kind, starts = chance.choice([JOB, PARALLEL, ORDERED]), chance.random() > 0.03
    return Design(kind, len(members), members[0], block, namespace, priority, claim, min_available, starts)


class Pool:
    """Steers by the checker's copy of the pods, which spares the API server another watch."""

    def __init__(self, name, rig, checker, seed, with_gangs):
        self.name = name
        self._gang_share = _GANG_SHARE * with_gangs
        self._bare, self._controlled = {}, {}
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
        for key, gang in list(self._bare.items()):
            if self._tend(gang, [pod for pod in pods if gangs.key_of(pod) == key], now):
                return True
        for key, gang in list(self._controlled.items()):
            if self._tend_controlled(gang, [pod for pod in pods if gangs.key_of(pod) == key], now):
                return True
        self._unseen = {
            name for name in self._unseen - names if now < self._created[name] + _PATIENCE_SECONDS
        }
        waiting = [pod for pod in pods if not is_bound(pod)]
        refused = list(filter(_refusal, waiting))
        for pod in itertools.filterfalse(gangs.key_of, pods):
            name = pod["metadata"]["name"]
            overdue = now > self._created[name] + _PATIENCE_SECONDS
            overdue = overdue and not self._checker.is_timing(uid_of(pod))
            if name not in self._ending and (has_ended(pod) or (overdue and pod in refused)):
                self._delete(pod)
                return True
        if may_end and not self._ending:
            fullness = self._checker.fullness(self._hosts)
            by_quota = next(
                (pod["metadata"]["namespace"] for pod in refused if "ResourceQuota" in _refusal(pod)), None
            )
            must_make_way = refused and now > self._made_way + 0.1 and (by_quota or fullness > _FULL_ENOUGH)
            if (fullness > _FULL or must_make_way) and self.end_one(by_quota):
                self._made_way = now
                return True
        unbound = {gangs.key_of(pod) or pod["metadata"]["name"] for pod in waiting}
        unbound |= {key for key, gang in self._bare.items() if gang.unseen}
        # One that a quota or a claim holds up must not keep the pool from filling.
        recent = {key for key, gang in self._controlled.items() if now < gang.whole_at + _RECENT_SECONDS}
        unbound -= self._controlled.keys() - recent
        unbound |= {key for key in recent if not self._controlled[key].is_seen}
        if len(unbound | self._unseen) < _MOST_UNBOUND:
            self.add_one()
            return True
        return False

    def _tend(self, gang, pods, now):
        """Returns whether it did anything. A gang that has begun never gives up waiting for the rest."""
        gang.observe(pods)
        has_begun = any(map(is_bound, pods))
        if not has_begun and now > gang.created + _GANG_PATIENCE_SECONDS and any(map(_refusal, pods)):
            gang.is_over = gang.is_over or not self._checker.is_timing(gang.key)
        if not gang.is_over:
            return gang.make_missing() or any(self._delete(pod) for pod in pods if has_ended(pod))
        if not pods and not gang.unseen:
            del self._bare[gang.key]
        settled = filter(is_settled, pods)
        return any([self._delete(pod, gracePeriodSeconds=0) for pod in settled])  # noqa: C419

    def _tend_controlled(self, gang, pods, now):
        """Returns whether it did anything. A gang that has begun waits twice as long for the rest."""
        gang.is_seen |= bool(pods)
        if self._checker.is_whole(gang.key):
            gang.whole_at = now
            gang.is_over |= not any(map(is_live, pods))
        elif now > gang.whole_at + _GANG_PATIENCE_SECONDS * (1 + any(map(is_bound, pods))):
            gang.is_over |= not self._checker.is_timing(gang.key)
        if not gang.is_over:
            return gang.make_missing() or any(self._delete(pod) for pod in pods if has_ended(pod))
        if not all(map(is_settled, pods)):
            return False
        gang.delete()
        self._ending |= {pod["metadata"]["name"] for pod in pods}
        del self._controlled[gang.key]
        return True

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
            if chance.random() < _CONTROLLED_SHARE:
                gang = ControlledGang(
                    self._api, name, self.name, _design(self.name, chance, priority), annotations
                )
                self._controlled[gang.key] = gang
            else:
                gang = BareGang(self._api, name, block, members, annotations, options, chance)
                self._bare[gang.key] = gang
            gang.make_missing()
            return
        if any(container.get("kind") == "init" for container in containers):
            annotations[STAY] = "Init"
        if priority is None and chance.random() < _OTHER_SCHEDULERS_SHARE:
            options["schedulerName"] = "volcano"
        name = f"{self.name}-{next(self._serial)}"
        self._created[name] = time.monotonic()
        self._unseen.add(name)
        self._api.create(manifests.pod(name, *containers, annotations=annotations, **options))

    def end_one(self, namespace=None):
        """Moves a served pod on to its next stage."""
        pods = self._checker.pods()
        unready = {gangs.key_of(pod) for pod in pods if not is_served(pod)} - {""}
        unready |= {key for key in self._controlled if not self._checker.is_whole(key)}
        served = [
            pod
            for pod in pods
            if pod["spec"].get("nodeName", "").startswith(self.name)
            and is_served(pod)
            and namespace in (None, pod["metadata"]["namespace"])
            and gangs.key_of(pod) not in unready
            and shape_of(pod)[0]
            and (not gangs.key_of(pod) or gangs.key_of(pod) in self._bare.keys() | self._controlled.keys())
        ]
        if not served:
            return False
        pod, fate = self._departures.choice(served), self._departures.random()
        members = [each for each in pods if gangs.key_of(each) == gangs.key_of(pod)]
        if gang := self._controlled.get(gangs.key_of(pod)):
            self._move_on(gang, pod, members, fate)
        elif gang := self._bare.get(gangs.key_of(pod)):
            if fate < 0.1 and not gang.is_over:
                gang.replace(pod)
                self._delete(pod, **({} if fate < 0.05 else {"gracePeriodSeconds": 0}))
            else:
                gang.is_over = True
                self._tend(gang, members, time.monotonic())
        elif pod["status"]["phase"] == "Pending" and annotation(pod, STAY):
            self._kubelet.start(pod)
        elif fate < 0.1:
            self._kubelet.finish(pod)
        else:
            self._delete(pod, **({} if fate < 0.2 else {"gracePeriodSeconds": 0}))
        return True

    def _move_on(self, gang, pod, members, fate):
        """Deletes a member of a controller's gang, lets some or all of a Job's succeed, or ends the gang."""
        if fate < 0.1:
            self._delete(pod)
        elif fate < 0.3 and gang.design.kind == JOB:
            for member in members if fate < 0.2 else [pod]:
                self._kubelet.finish(member)
        else:
            gang.is_over = True
            self._tend_controlled(gang, members, time.monotonic())

    def replace_a_member(self):
        """As at a quiet point, where nothing else tends the gang."""
        for gang in self._bare.values():
            pods = [pod for pod in self._checker.pods() if gangs.key_of(pod) == gang.key]
            if not gang.is_over and sum(map(is_served, pods)) == gang.size:
                gang.replace(pod := self._departures.choice(pods))
                self._api.delete(pod_path(pod), gracePeriodSeconds=0)
                gang.make_missing()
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
