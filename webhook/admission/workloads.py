"""Finds, by shape alone, the pods that a workload or custom resource would make."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from webhook.model.findings import Path
from webhook.model.text import printable
from webhook.wire.objects import Pod, PodSpec
from webhook.wire.requests import UnreadableField

_VOLCANO_JOBS = "batch.volcano.sh/"
_CONTAINER_LISTS = ("containers", "initContainers")


class PodTemplate(Struct):
    path: Path  # Of the pod spec, or of what holds a bare `resources` block.
    spec: dict[str, Any]
    metadata: Any
    scheduler: str | None
    replicas: int
    bare: bool = False

    @property
    def containers(self) -> list[dict[str, Any]]:
        if self.bare:
            return [{"resources": self.spec["resources"]}]
        return [
            item
            for key in _CONTAINER_LISTS
            if _is_container_list(self.spec.get(key))
            for item in self.spec[key]
        ]

    @property
    def identity(self) -> bytes:
        """Changes with the pods that it makes, but not with a replica count or a finalizer beside them."""
        if len(self.path) > 1 and self.path[-1] == "spec" and not self.bare:
            return msgspec.json.encode([self.spec, self.metadata], order="sorted")
        pod_fields = {key: self.spec.get(key) for key in PodSpec.__struct_encode_fields__}
        return msgspec.json.encode([self.containers, pod_fields], order="sorted")

    def pod(self) -> Pod:
        spec = {"containers": self.containers} if self.bare else self.spec
        try:
            pod = read_pod({"metadata": self.metadata, "spec": spec})
        except UnreadableField as error:
            raise UnreadableField(self.path, error.cause) from None
        pod.spec.scheduler_name = pod.spec.scheduler_name or self.scheduler
        return pod

    def locate(self, path: Path) -> Path:
        """Where a field of the pod stands in the workload."""
        if path[:1] == ("metadata",):
            return (*self.path[:-1], *path)
        return (*self.path, *path[3 if self.bare else 1 :])


def read_pod(manifest: dict[str, Any]) -> Pod:
    """A pod from plain values, which it shares nothing with."""
    metadata, spec = manifest.get("metadata"), manifest.get("spec")
    plain = {
        "metadata": _with_blank_values(metadata, "labels", "annotations"),
        "spec": _with_blank_values(spec, "nodeSelector"),
    }
    try:
        return msgspec.json.decode(msgspec.json.encode(plain), type=Pod)
    except (msgspec.ValidationError, UnicodeError) as error:
        fix = "; put the value in quotes" if "Expected `str" in str(error) else ""
        raise UnreadableField((), printable(f"not a valid pod: {error}{fix}")) from None


def _with_blank_values(section: Any, *maps: str) -> Any:
    """The API server reads a null in a map of strings as the empty string."""
    if not isinstance(section, dict):
        return section
    return section | {
        name: {key: "" if value is None else value for key, value in section[name].items()}
        for name in maps
        if isinstance(section.get(name), dict)
    }


def pod_templates(workload: dict[str, Any]) -> list[PodTemplate]:
    scheduler = "volcano" if str(workload.get("apiVersion")).startswith(_VOLCANO_JOBS) else None
    return list(_search(workload.get("spec"), ("spec",), workload, scheduler, 1))


def _search(
    node: Any, path: Path, parent: Any, scheduler: str | None, replicas: int
) -> Iterator[PodTemplate]:
    if isinstance(node, list):
        for index, item in enumerate(node):
            if item and isinstance(item, dict | list):
                yield from _search(item, (*path, index), None, scheduler, replicas)
    if not isinstance(node, dict):
        return
    # Operators hand these down from the job to its pods.
    if isinstance(node.get("schedulerName"), str):
        scheduler = node["schedulerName"] or scheduler
    counts = [node[key] for key in ("replicas", "parallelism") if isinstance(node.get(key), int)]
    if counts and isinstance(node.get("completions"), int):
        counts.append(node["completions"])
    replicas *= max(min(counts, default=1), 0)
    metadata = parent.get("metadata") if parent and path[-1] == "spec" else None
    is_pod_spec = any(_is_container_list(node.get(key)) for key in _CONTAINER_LISTS)
    if is_pod_spec:
        yield PodTemplate(path, node, metadata, scheduler, replicas)
    elif _is_resources(node.get("resources")):
        yield PodTemplate(path, node, metadata, scheduler, replicas, bare=True)
    for key, child in node.items():
        if child and isinstance(child, dict | list) and not (is_pod_spec and key in _CONTAINER_LISTS):
            yield from _search(child, (*path, key), node, scheduler, replicas)


def _is_container_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _is_resources(value: Any) -> bool:
    return isinstance(value, dict) and any(isinstance(value.get(key), dict) for key in ("limits", "requests"))
