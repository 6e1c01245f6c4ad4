"""Plays the scheduler, the controllers and the kubelet by hand, to plant faults for the checker."""

import contextlib
import itertools
import json
import time

from tests.faults import gangs
from tests.faults.checker import Checker
from tests.faults.controlled import JOB, Design, manifests_of
from tests.faults.reservations import MISSING, PLAN, PREEMPTING
from tests.faults.rig import B3, POOL, PRIORITIES, add_claim, add_quota
from tests.faults.timing import Bounds
from tests.faults.watch import PODS
from tests.sandbox import manifests
from tests.sandbox.manifests import rows_key
from tests.sandbox.site import binding

WHOLE = {B3: 1}
NODES = ("n1", "n2", "n3")
_QUOTAS = {
    "single": {"pods": "1"},
    "capped": {f"requests.huawei.com/{B3}": "2"},
    "counted": {f"limits.huawei.com/{B3}": "1"},
}
_serial = itertools.count(1)


def furnish(plane):
    """Makes three nodes of one device each, a claim that only n1 reaches, and namespaces with quotas."""
    for name in NODES:
        plane.api.create(manifests.node(name, B3, 1, labels={POOL: "n"}))
    add_claim(plane.api, "on-n1", ["n1"])
    for namespace, hard in _QUOTAS.items():
        add_quota(plane, namespace, hard)
    for name, value in PRIORITIES.items():
        plane.priority_class(name, value)


def rows_on(node):
    return {rows_key(B3): f"{node}-0,{B3},65536,0:;"}


class Planter(contextlib.ExitStack):
    """Has a checker, which looks only when `found` is called. Its bounds are 0 unless they are given."""

    def __init__(self, api, **bounds):
        super().__init__()
        self.api = api
        bounds = Bounds(wait=0, soon=0, gang_timeout=0, recovery=0, period=3600)._replace(**bounds)
        self.callback(lambda: self.delete(*api.items(PODS)))
        self.checker = self.enter_context(Checker(api, {}, bounds))

    def found(self):
        """The rules that have been broken, after two looks."""
        self.checker.catch_up()
        for _ in range(2):
            self.checker.review()
        return [finding.rule for finding in self.checker.findings]

    def pod(self, priority=None, node=None, **options):
        pod = self.api.create(
            manifests.pod(f"pod-{next(_serial)}", WHOLE, priorityClassName=priority, **options)
        )
        return self.bind(pod, node) if node else pod

    def workload(self, kind, size, **design):
        """Makes a Job or StatefulSet, and returns a function that makes its pod of a rank."""
        name = f"gang-{next(_serial)}"
        made = manifests_of(name, "n", Design(kind, size, WHOLE, **design), {gangs.SIZE: str(size)})
        *_, owner = map(self.api.create, made)
        template, metadata = owner["spec"]["template"], owner["metadata"]
        reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True}
        index = "batch.kubernetes.io/job-completion-index" if kind == JOB else "apps.kubernetes.io/pod-index"

        def member(rank, node=None):
            own = {
                "name": f"{name}-{rank}-{next(_serial)}",
                "namespace": metadata["namespace"],
                "labels": template["metadata"]["labels"] | {index: str(rank)},
                "ownerReferences": [reference | {"name": name, "uid": metadata["uid"]}],
            }
            manifest = {"apiVersion": "v1", "kind": "Pod", "spec": template["spec"]}
            pod = self.api.create(manifest | {"metadata": template["metadata"] | own})
            return self.bind(pod, node) if node else pod

        return member

    def bind(self, pod, node, phase="Running"):
        self.api.request("POST", f"{self.api.path(pod)}/binding", binding(pod, node, rows_on(node))).checked()
        self.report(pod, phase)
        return pod

    def report(self, pod, phase):
        status = {"phase": phase, "startTime": "2026-01-01T00:00:00Z"}
        self.api.patch(f"{self.api.path(pod)}/status", {"status": status})

    def reserve(self, pod, node, purpose="turn", seconds=600, victims=()):
        record = {"node": node, "until": int(time.time()) + seconds, "purpose": purpose}
        if purpose == "seat":
            written = {MISSING: json.dumps([record])}
        else:
            record |= {"allocation": rows_on(node), "victims": [each["metadata"]["uid"] for each in victims]}
            written = {PREEMPTING if victims else PLAN: json.dumps(record)}
        self.api.patch(self.api.path(pod), {"metadata": {"annotations": written}})

    def preempt(self, pod, victim, node):
        self.reserve(pod, node, "preempting", victims=[victim])
        self.evict(victim)

    def evict(self, pod):
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod["metadata"]["name"]},
        }
        self.api.request("POST", f"{self.api.path(pod)}/eviction", eviction).checked()
        self.delete(pod)

    def delete(self, *pods):
        for pod in pods:
            self.api.delete(self.api.path(pod), gracePeriodSeconds=0)
        self.checker.catch_up()
