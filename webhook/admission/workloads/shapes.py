"""Finds, by shape alone, the pods that an unknown kind would make."""

from collections.abc import Container, Iterator

from webhook.admission.workloads.field import Field
from webhook.admission.workloads.pod_set import PodSet, from_spec
from webhook.model.findings import Path

_CONTAINER_LISTS = ("containers", "initContainers")


def search(
    node: Field, parent: Field, taken: Container[Path], scheduler: str = "", replicas: int = 1
) -> Iterator[PodSet]:
    """Finds what looks like a pod spec under a field, except at the paths that are `taken`."""
    if node.path in taken:
        return
    values, is_pod_spec = node.mapping, False
    # Operators hand these down from the job to its pods.
    if "schedulerName" in values:
        scheduler = node["schedulerName"].text or scheduler
    counts = [node[key].count(1) for key in ("replicas", "parallelism") if key in values]
    if counts:
        replicas *= min(*counts, node["completions"].count(counts[0]))
    if "containers" in values or "initContainers" in values or isinstance(values.get("resources"), dict):
        metadata = [parent["metadata"]] if node.path[-1] == "spec" else []
        found = from_spec(node, metadata=metadata, scheduler=scheduler, size=replicas)
        is_pod_spec = bool(found.containers or found.init_containers)
        if not is_pod_spec:
            found.containers, found.bare = [node], "resources"
        yield found
    for child in node.children():
        if not (is_pod_spec and child.path[-1] in (*_CONTAINER_LISTS, "resources")):
            yield from search(child, node, taken, scheduler, replicas)
