"""How a workload replaces its pods when their template changes."""

import math

from msgspec import Struct

from webhook.admission.workloads.field import Field
from webhook.admission.workloads.workload import Workload
from webhook.model.text import whole_number


class Rollout(Struct, frozen=True):
    kind: str
    name: str
    needs_surge: bool  # No old pod may go until a new one runs.
    certain: bool  # It is an update of a workload that has pods.

    def owns(self, owner: str) -> bool:
        """Whether a pod's controller, given as Kind/name, belongs to this workload."""
        if self.kind == "Deployment":
            return owner.rpartition("-")[0] == f"ReplicaSet/{self.name}"
        return owner == f"{self.kind}/{self.name}"


def read_rollout(workload: Workload, before: Workload | None) -> Rollout | None:
    if workload.kind not in (("apps", "Deployment"), ("apps", "StatefulSet"), ("apps", "DaemonSet")):
        return None
    spec, kind = workload.manifest["spec"], workload.kind[1]
    rolls = kind == "Deployment" and spec["strategy"]["type"].text != "Recreate"
    update, replicas = spec["strategy"]["rollingUpdate"], spec["replicas"].count(1)
    # Kubernetes lets one go if both come to 0.
    needs_surge = (
        rolls and _share(update["maxUnavailable"], replicas) < 1 and _share(update["maxSurge"], replicas) > 0
    )
    running = before.manifest["spec"]["replicas"].count(1) if before else 0
    # Pods past the new count may go at once.
    return Rollout(
        kind, workload.manifest["metadata"]["name"].text, needs_surge and running <= replicas, running > 0
    )


def replaced_at_once(workload: Workload) -> int | None:
    """How many new pods a Deployment's rolling update makes before any of them runs."""
    spec = workload.manifest["spec"]
    if workload.kind != ("apps", "Deployment") or spec["strategy"]["type"].text == "Recreate":
        return None
    update, replicas = spec["strategy"]["rollingUpdate"], spec["replicas"].count(1)
    return max(
        math.ceil(_share(update["maxSurge"], replicas)) + int(_share(update["maxUnavailable"], replicas)), 1
    )


def _share(amount: Field, replicas: int) -> float:
    percent = whole_number(amount.text.removesuffix("%")) if amount.value is not None else 25
    return amount.count(0) if percent is None else replicas * percent / 100
