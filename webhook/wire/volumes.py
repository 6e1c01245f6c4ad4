"""PersistentVolumes, StorageClasses, and the claims that a pod mounts."""

from typing import Any

from webhook.model.host import Claim, NodeTerm, Requirement
from webhook.wire.hosts import requested, thousandths
from webhook.wire.objects import NOTHING, ClaimSpec, Fields, NodeTerms, Object, Pod, VolumeClaim


class _VolumeAffinity(Fields):
    required: NodeTerms | None = None


class _VolumeSpec(Fields):
    storage_class_name: str | None = None
    node_affinity: _VolumeAffinity | None = None
    capacity: dict[str, Any] | None = None


class _VolumeStatus(Fields):
    phase: str | None = None


class PersistentVolume(Object):
    spec: _VolumeSpec | None = None
    status: _VolumeStatus | None = None

    @property
    def terms(self) -> tuple[NodeTerm, ...] | None:
        """The terms of which a node must match one to reach the volume, or None if every node does."""
        required = self.spec and self.spec.node_affinity and self.spec.node_affinity.required
        return (required.node_selector_terms or ()) if required else None

    @property
    def size(self) -> int:
        return thousandths(((self.spec and self.spec.capacity) or NOTHING).get("storage", 0))

    @property
    def is_available(self) -> bool:
        return self.status is not None and self.status.phase == "Available"

    @property
    def storage_class(self) -> str:
        return (self.spec.storage_class_name or "") if self.spec else ""


class _LabelValues(Fields):
    key: str | None = None
    values: tuple[str, ...] | None = None


class _Topology(Fields):
    match_label_expressions: list[_LabelValues] | None = None


class StorageClass(Object):
    provisioner: str | None = None
    volume_binding_mode: str | None = None
    allowed_topologies: list[_Topology] | None = None

    @property
    def waits_for_pod(self) -> bool:
        return self.volume_binding_mode == "WaitForFirstConsumer"

    @property
    def provisions(self) -> bool:
        return self.provisioner != "kubernetes.io/no-provisioner"

    @property
    def terms(self) -> tuple[NodeTerm, ...] | None:
        """The terms of which a node must match one to be given a new volume, or None if every node can."""
        terms = [
            NodeTerm(
                tuple(Requirement(each.key, "In", each.values) for each in term.match_label_expressions or ())
            )
            for term in self.allowed_topologies or ()
        ]
        return tuple(terms) or None


def claim_like(template: VolumeClaim | None, name: str) -> Claim:
    """A claim that will be made with this name, and with the template's class and size."""
    spec = (template and template.spec) or ClaimSpec()
    size = thousandths(requested(spec.resources).get("storage", 0))
    return Claim(name, True, spec.storage_class_name or "", size)


def read_claims(pod: Pod) -> tuple[Claim, ...]:
    """A pod's claims. An ephemeral one ends with its pod, so a bound pod's has no name to pass on."""
    claims = []
    for volume in pod.spec.volumes or ():
        if volume.persistent_volume_claim:
            claims.append(Claim(volume.persistent_volume_claim.claim_name or ""))
        elif volume.ephemeral:
            name = "" if pod.spec.node_name else f"{pod.name}-{volume.name}"
            claims.append(claim_like(volume.ephemeral.volume_claim_template, name))
    return tuple(claims)
