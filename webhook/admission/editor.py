"""Changes a decoded pod and writes the JSON Patch that does the same to the original."""

from typing import Any

from webhook.wire.objects import EnvVar, Metadata, Pod
from webhook.wire.requests import Member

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

    def set_limit(self, member: Member, resource: str, value: object) -> None:
        resources = member.container.resources
        assert resources is not None
        resources.limits = self._set(
            f"{_pointer(member)}/resources/limits", resources.limits, resource, value
        )

    def set_request(self, member: Member, resource: str, value: object) -> None:
        resources = member.container.resources
        assert resources is not None
        path = f"{_pointer(member)}/resources/requests"
        resources.requests = self._set(path, resources.requests, resource, value)

    def blank_env(self, member: Member, name: str) -> None:
        """The last entry of a name is the one that counts."""
        container, path = member.container, f"{_pointer(member)}/env"
        blank = {"name": name, "value": ""}
        if not container.env:
            container.env = [EnvVar(name)]
            self._add(path, [blank])
            return
        last = max((index for index, entry in enumerate(container.env) if entry.name == name), default=None)
        if last is None:
            container.env.append(EnvVar(name))
            self._add(f"{path}/-", blank)
        elif container.env[last].value or container.env[last].value_from:
            container.env[last] = EnvVar(name)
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


def _pointer(member: Member) -> str:
    return "/" + "/".join(map(str, member.path))


def _escaped(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")
