"""Reads a workload or custom resource into the sets of pods that it would make."""

from webhook.admission.workloads.field import MOST_CONTAINERS, Field, too_many_containers
from webhook.admission.workloads.pod_set import PodSet, check_is_text, read_pod
from webhook.admission.workloads.workload import (
    Workload,
    adapter_of,
    kind_of,
    read_workload,
)

__all__ = [
    "MOST_CONTAINERS",
    "Field",
    "PodSet",
    "Workload",
    "adapter_of",
    "check_is_text",
    "kind_of",
    "read_pod",
    "read_workload",
    "too_many_containers",
]
