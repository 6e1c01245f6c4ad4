"""Pods that a workload makes alike."""

from typing import Any

import msgspec
from msgspec import Struct

from webhook.admission.workloads.field import Field
from webhook.model.findings import Path
from webhook.model.text import printable
from webhook.wire.keys import GANG, GANG_SIZE, KUEUE_POD_SET, WORKLOAD_GANG
from webhook.wire.membership import POD_GROUP, may_be_member
from webhook.wire.objects import Pod, PodSpec
from webhook.wire.requests import UnreadableField


class Delay(Struct, frozen=True):
    """Why a controller makes some pods only once others are bound, and the setting that does it."""

    path: Path
    cause: str
    fix: str
    roles: frozenset[str] = frozenset()  # Of the pod sets that go first.
    is_foreseen: bool = False  # The scheduler reads the workload, and reserves room for the later pods.
    within: str = ""  # The node label by which the later pods follow the first.


class PodSet(Struct, kw_only=True):
    spec: Field  # The pod spec, or what holds a bare block of resources.
    containers: list[Field]
    init_containers: list[Field] = []
    # What holds the annotations and labels that reach the pods. A later one wins.
    metadata: list[Field] = []
    # What holds those that do not.
    outer: list[Field] = []
    scheduler: str = ""  # Handed down to a pod that names none.
    role: str = ""
    job: Path = ()  # Sets with the same one run together.
    size: int = 1  # Its pods in one job.
    copies: int = 1  # How many such jobs there are.
    bare: str = ""  # The key of the resources, where the rest of the pod is up to its operator.
    least: int = 0  # The fewest pods that Kueue may start it with, if it may lower its size.
    claim_templates: list[Field] = []  # From which each pod gets volumes that its spec does not list.
    has_own_controller: bool = False  # So it shares a gang with other sets only by name.
    later: Delay | None = None  # Set if it is made after other sets.
    one_by_one: Delay | None = None  # Set if its other pods are made after its first.

    @property
    def path(self) -> Path:
        return self.spec.path

    @property
    def count(self) -> int:
        return self.size * self.copies

    @property
    def annotations(self) -> dict[str, Any]:
        return self._merged("annotations")

    @property
    def identity(self) -> bytes:
        """Bytes that change with the pods that it makes, but not with a replica count or a finalizer."""
        spec = self._pod_spec()
        if len(self.path) == 1 or self.path[-1] != "spec":
            spec = {key: spec.get(key) for key in PodSpec.__struct_encode_fields__}
        return msgspec.json.encode([spec, self.annotations, self._merged("labels")], order="sorted")

    @property
    def names_gang(self) -> bool:
        """Whether its pods' gang has a name, under which other pods can join it."""
        annotations = self.annotations
        has_pod_group = POD_GROUP in self._merged("labels") or self._has_native_group
        return GANG in annotations or WORKLOAD_GANG in annotations or has_pod_group

    @property
    def is_admitted(self) -> bool:
        """Whether Kueue has admitted its workload, and has written into its template."""
        return KUEUE_POD_SET in self._merged("labels")

    @property
    def states_gang(self) -> bool:
        return may_be_member(self._merged("labels"), self.annotations) or self._has_native_group

    @property
    def _has_native_group(self) -> bool:
        return bool(self.spec["schedulingGroup"].mapping)

    def add_metadata(self, added: dict[str, dict[str, str]]) -> None:
        """Gives its pods the labels and annotations that a controller will add."""
        self.metadata = [Field(added, (self.metadata or [self.spec])[0].path), *self.metadata]

    def joins_gang(self, beside_devices: bool) -> bool:
        """Whether its pods are in a gang that has npugate's annotations, or a member with a device."""
        annotations = self.annotations
        written = GANG_SIZE in annotations or GANG in annotations
        return written or (beside_devices and self.states_gang)

    def resource_names(self) -> list[str]:
        blocks = (each[self.bare or "resources"] for each in (*self.containers, *self.init_containers))
        return [name for block in blocks for key in ("limits", "requests") for name in block[key].mapping]

    def pod(self) -> Pod:
        metadata = {"annotations": self.annotations, "labels": self._merged("labels")}
        try:
            pod = read_pod({"metadata": metadata, "spec": self._pod_spec()})
        except UnreadableField as error:
            raise UnreadableField(self.locate(error.path), error.cause) from None
        pod.spec.scheduler_name = pod.spec.scheduler_name or self.scheduler or None
        return pod

    def locate(self, path: Path) -> Path:
        """Where a field of the pod stands in the workload."""
        match path:
            case ("metadata", str(section), *rest):
                holders = [each for each in self.metadata if rest and rest[0] in each[section].mapping]
                return (*(holders or self.metadata or [self.spec])[-1].path, section, *rest)
            case ("spec", "containers", int(index), "resources", *rest) if self.bare:
                return (*self.containers[index].path, self.bare, *rest)
            case ("spec", "containers", int(index), *rest):
                return (*self.containers[index].path, *rest)
        return (*self.path, *path[1:])

    def _merged(self, section: str) -> dict[str, Any]:
        return {key: value for holder in self.metadata for key, value in holder[section].mapping.items()}

    def _pod_spec(self) -> dict[str, Any]:
        if self.bare:
            return {"containers": [{"resources": self.spec[self.bare].value}]}
        spec = {**self.spec.mapping, "containers": [container.value for container in self.containers]}
        if own := {each["metadata"]["name"].text: each.value for each in self.claim_templates}:
            volumes = [each.value for each in self.spec["volumes"].objects() if each["name"].text not in own]
            volumes += [{"name": name, "ephemeral": {"volumeClaimTemplate": own[name]}} for name in own]
            return spec | {"volumes": volumes}
        return spec


def from_spec(spec: Field, **fields: Any) -> PodSet:
    apps, inits = spec["containers"].objects(), spec["initContainers"].objects()
    return PodSet(spec=spec, containers=apps, init_containers=inits, **fields)


def from_template(template: Field, **fields: Any) -> PodSet:
    return from_spec(template["spec"], metadata=[template["metadata"]], **fields)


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
        for section in "labels", "annotations":
            for key in Field(plain)["metadata"][section].mapping:
                check_is_text(Field(plain)["metadata"][section][key])
        fix = "; put the value in quotes" if "Expected `str" in str(error) else ""
        raise UnreadableField((), printable(f"not a valid pod: {error}{fix}")) from None


def check_is_text(field: Field) -> None:
    if not isinstance(field.value, str | None):
        raise UnreadableField(field.path, "it must be text; put the value in quotes")


def _with_blank_values(section: Any, *maps: str) -> Any:
    """The section with each null in these maps made an empty string, as the API server does."""
    if not isinstance(section, dict):
        return section
    return section | {
        name: {key: "" if value is None else value for key, value in section[name].items()}
        for name in maps
        if isinstance(section.get(name), dict)
    }
