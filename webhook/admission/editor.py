"""Changes a decoded pod and writes the JSON Patch that does the same to the original."""

from typing import Any

from webhook.model.findings import Path
from webhook.wire.objects import EnvVar, Metadata, Pod
from webhook.wire.requests import Container

Operation = dict[str, Any]


class PodEditor:
    def __init__(self, pod: Pod) -> None:
        self._pod = pod
        self.patch: list[Operation] = []

    def set_annotation(self, key: str, value: str) -> None:
        if self._pod.metadata is None:
            self._pod.metadata = Metadata()
            self._add("/metadata", {})
        metadata = self._pod.metadata
        metadata.annotations = self._set("/metadata/annotations", metadata.annotations, key, value)

    def remove_annotation(self, key: str) -> None:
        self._remove("/metadata/annotations", self._pod.meta.annotations, key)

    def remove_label(self, key: str) -> None:
        self._remove("/metadata/labels", self._pod.meta.labels, key)

    def set_selector(self, key: str, value: str) -> None:
        spec = self._pod.spec
        spec.node_selector = self._set("/spec/nodeSelector", spec.node_selector, key, value)

    def set_scheduler(self, name: str) -> None:
        self._pod.spec.scheduler_name = name
        self._add("/spec/schedulerName", name)

    def set_runtime_class(self, name: str) -> None:
        self._pod.spec.runtime_class_name = name
        self._add("/spec/runtimeClassName", name)

    def set_limit(self, container: Container, resource: str, value: object) -> None:
        resources = container.spec.resources
        assert resources is not None
        resources.limits = self._set(
            f"{pointer(container.path)}/resources/limits", resources.limits, resource, value
        )

    def set_request(self, container: Container, resource: str, value: object) -> None:
        resources = container.spec.resources
        assert resources is not None
        path = f"{pointer(container.path)}/resources/requests"
        resources.requests = self._set(path, resources.requests, resource, value)

    def blank_env(self, container: Container, name: str) -> None:
        """Sets a container's variable to the empty string. Of several entries, the last one counts."""
        spec, path = container.spec, f"{pointer(container.path)}/env"
        blank = {"name": name, "value": ""}
        if not spec.env:
            spec.env = [EnvVar(name)]
            self._add(path, [blank])
            return
        last = max((index for index, entry in enumerate(spec.env) if entry.name == name), default=None)
        if last is None:
            spec.env.append(EnvVar(name))
            self._add(f"{path}/-", blank)
        elif spec.env[last].value or spec.env[last].value_from:
            spec.env[last] = EnvVar(name)
            self.patch.append({"op": "replace", "path": f"{path}/{last}", "value": blank})

    def _set(self, path: str, mapping: dict[str, Any] | None, key: str, value: object) -> dict[str, Any]:
        if mapping is None:
            self._add(path, {key: value})
            return {key: value}
        mapping[key] = value
        self._add(f"{path}/{_escaped(key)}", value)
        return mapping

    def _remove(self, path: str, mapping: dict[str, str] | None, key: str) -> None:
        assert mapping is not None
        del mapping[key]
        self.patch.append({"op": "remove", "path": f"{path}/{_escaped(key)}"})

    def _add(self, path: str, value: object) -> None:
        self.patch.append({"op": "add", "path": path, "value": value})


def patched(manifest: dict[str, Any], patch: list[Operation]) -> dict[str, Any]:
    """Applies an editor's patch to a copy, so that containers that share an anchor are patched apart."""
    manifest = manifest.copy()
    for operation in patch:
        _, *steps, last = operation["path"].split("/")
        holder: Any = manifest
        for step in steps:
            key = int(step) if isinstance(holder, list) else step
            holder[key] = holder[key].copy()
            holder = holder[key]
        if isinstance(holder, list):
            index = len(holder) if last == "-" else int(last)
            holder[index : index + 1] = [operation["value"]]
        elif operation["op"] == "remove":
            del holder[_unescaped(last)]
        else:
            holder[_unescaped(last)] = operation["value"]
    return manifest


def pointer(path: Path) -> str:
    return "".join(f"/{_escaped(str(step))}" for step in path)


def _escaped(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")


def _unescaped(step: str) -> str:
    return step.replace("~1", "/").replace("~0", "~")
