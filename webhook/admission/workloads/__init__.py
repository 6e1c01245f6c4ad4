"""Reads a workload or custom resource into the sets of pods that it would make."""

from webhook.admission.workloads.field import Field
from webhook.admission.workloads.pod_set import PodSet, read_pod
from webhook.admission.workloads.workload import (
    MOST_CONTAINERS,
    Workload,
    kind_of,
    read_workload,
    too_many_containers,
)

__all__ = [
    "MOST_CONTAINERS",
    "Field",
    "PodSet",
    "Workload",
    "kind_of",
    "read_pod",
    "read_workload",
    "too_many_containers",
]
