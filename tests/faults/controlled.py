"""Gangs whose pods are made by kube-controller-manager, and the Deployment that some of them displace."""

import time
from typing import NamedTuple

from tests.faults import gangs
from tests.faults.rig import POOL
from tests.sandbox import manifests
from tests.sandbox.kubelet import STAY

JOB, PARALLEL, ORDERED = "Job", "Parallel", "OrderedReady"
MISSPELT = "no-such-claim"
COLLECTIONS = (
    "/apis/batch/v1/namespaces/{}/jobs",
    "/apis/apps/v1/namespaces/{}/statefulsets",
    "/apis/apps/v1/namespaces/{}/deployments",
)


class Design(NamedTuple):
    """A workload. `kind` is a Deployment, an Indexed Job, or the podManagementPolicy of a StatefulSet."""

    kind: str
    size: int
    container: dict
    block: int | None = None
    namespace: str = "default"
    priority: str | None = None
    claim: str | None = None
    min_available: int | None = None  # Of its PodDisruptionBudget, if it has one.
    starts: bool = True


def manifests_of(name, pool, design, annotations):
    """The workload's PodDisruptionBudget, if any, and then the workload."""
    labels, metadata = {"app": name, POOL: pool}, {"name": name, "namespace": design.namespace}
    pod = manifests.pod(name, design.container, nodeSelector={POOL: pool}, priorityClassName=design.priority)[
        "spec"
    ]
    if design.claim:
        pod["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": design.claim}}]
    annotations = annotations | ({} if design.starts else {STAY: "Pending"})
    template = {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod}
    selector = {"selector": {"matchLabels": labels}}
    version, kind, spec = "apps/v1", design.kind, {"replicas": design.size} | selector
    if kind == JOB:
        pod["restartPolicy"] = "Never"
        version, spec = "batch/v1", {"completions": design.size, "parallelism": design.size}
        spec |= {"completionMode": "Indexed", "backoffLimitPerIndex": 100}
    elif kind in (PARALLEL, ORDERED):
        kind, spec = "StatefulSet", spec | {"podManagementPolicy": kind}
    made = [
        {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec | {"template": template}}
    ]
    if design.min_available is not None:
        budget = {"metadata": metadata, "spec": selector | {"minAvailable": design.min_available}}
        made.insert(0, {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"} | budget)
    return made


class ControlledGang:
    """Makes and deletes the Job or StatefulSet of one gang. After an error, either call can be repeated."""

    def __init__(self, api, name, pool, design, annotations):
        self.key, self.design = f"{design.namespace}/{name}", design
        self.whole_at = time.monotonic()  # Or else when it was made.
        self.is_seen = self.is_over = False
        annotations = annotations | {gangs.SIZE: str(design.size)}
        annotations |= {gangs.BLOCK: str(design.block)} if design.block else {}
        self._api, self._manifests = api, manifests_of(name, pool, design, annotations)
        self._unmade = list(self._manifests)

    def make_missing(self):
        """Makes the objects that are not made yet, and returns whether there were any."""
        had_any = bool(self._unmade)
        while self._unmade:
            if (answer := self._api.submit(self._unmade[0])).status != 409:
                answer.checked()
            del self._unmade[0]
        return had_any

    def delete(self):
        """Deletes the workload and its budget, and leaves the pods to the garbage collector."""
        for manifest in reversed(self._manifests):
            self._api.delete(self._api.path(manifest), propagationPolicy="Background")
