"""The few fields of Kubernetes objects that npugate reads. Decoding skips the rest."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from msgspec import Struct, field

from webhook.model.host import NodeTerm, Requirement, Taint, Toleration

NOTHING: Mapping[str, Any] = MappingProxyType({})
NATIVE_POD_GROUP = "native/"  # Starts the key of such a PodGroup, since the two APIs may use one name.


class Fields(Struct, rename="camel", omit_defaults=True, gc=False):
    """Part of an object. Null and absent are the same to Kubernetes, so every field is optional."""


class Owner(Fields):
    api_version: str | None = None
    kind: str | None = None
    name: str | None = None
    uid: str | None = None
    controller: bool | None = None


class Metadata(Fields):
    name: str | None = None
    generate_name: str | None = None
    namespace: str | None = None
    uid: str | None = None
    resource_version: str | None = None
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    owner_references: list[Owner] | None = None


class Object(Fields):
    metadata: Metadata | None = None

    @property
    def meta(self) -> Metadata:
        return self.metadata or Metadata()

    @property
    def name(self) -> str:
        return self.meta.name or ""

    @property
    def namespace(self) -> str:
        return self.meta.namespace or ""

    @property
    def uid(self) -> str:
        return self.meta.uid or f"{self.namespace}/{self.name}"

    @property
    def version(self) -> int:
        """The resourceVersion as a number, which orders two states of objects of one kind."""
        return version_number(self.meta.resource_version)

    @property
    def labels(self) -> Mapping[str, str]:
        return (self.metadata.labels if self.metadata else None) or NOTHING

    @property
    def annotations(self) -> Mapping[str, str]:
        return (self.metadata.annotations if self.metadata else None) or NOTHING

    @property
    def controller(self) -> Owner | None:
        return next((owner for owner in self.meta.owner_references or () if owner.controller), None)

    @property
    def owner(self) -> str:
        """The object's controller as Kind/name, or the empty string."""
        return f"{owner.kind}/{owner.name}" if (owner := self.controller) else ""


def version_number(resource_version: str | None) -> int:
    text = resource_version or ""
    return int(text) if text.isdecimal() and len(text) < 64 else 0


class Resources(Fields):
    limits: dict[str, Any] | None = None
    requests: dict[str, Any] | None = None


class EnvVar(Fields):
    name: Any = None
    value: Any = None
    value_from: Any = None


class SecurityContext(Fields):
    privileged: bool | None = None


class Port(Fields):
    container_port: int | None = None
    host_port: int | None = None
    protocol: str | None = None


class ContainerSpec(Fields):
    name: str | None = None
    resources: Resources | None = None
    restart_policy: str | None = None
    env: list[EnvVar] | None = None
    security_context: SecurityContext | None = None
    ports: list[Port] | None = None


class Selector(Fields):
    match_labels: dict[str, str] | None = None
    match_expressions: list[Requirement] | None = None

    def matches(self, labels: Mapping[str, str]) -> bool:
        return (self.match_labels or {}).items() <= labels.items() and all(
            requirement.holds(labels) for requirement in self.match_expressions or ()
        )


class NodeTerms(Fields):
    node_selector_terms: tuple[NodeTerm, ...] | None = None


class PodTerm(Fields):
    topology_key: str | None = None
    label_selector: Selector | None = None
    namespaces: list[str] | None = None
    namespace_selector: Selector | None = None
    match_label_keys: list[str] | None = None
    mismatch_label_keys: list[str] | None = None


_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class NodeAffinity(Fields):
    required: NodeTerms | None = field(default=None, name=_REQUIRED)
    preferred: list[Fields] | None = field(default=None, name=_PREFERRED)


class WeightedTerm(Fields):
    pod_affinity_term: PodTerm | None = None


class PodAffinity(Fields):
    required: list[PodTerm] | None = field(default=None, name=_REQUIRED)
    preferred: list[WeightedTerm] | None = field(default=None, name=_PREFERRED)


class Affinity(Fields):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Fields):
    when_unsatisfiable: str | None = None


class ClaimSource(Fields):
    claim_name: str | None = None


class ClaimSpec(Fields):
    storage_class_name: str | None = None
    volume_name: str | None = None
    access_modes: list[str] | None = None
    resources: Resources | None = None


class VolumeClaim(Object):
    spec: ClaimSpec | None = None


class EphemeralSource(Fields):
    volume_claim_template: VolumeClaim | None = None


class Volume(Fields):
    name: str | None = None
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: EphemeralSource | None = None


class SchedulingGroup(Fields):
    pod_group_name: str | None = None


class Gate(Fields):
    name: str | None = None


class PodSpec(Fields):
    init_containers: list[ContainerSpec] | None = None
    containers: list[ContainerSpec] | None = None
    node_name: str | None = None
    node_selector: dict[str, str] | None = None
    scheduler_name: str | None = None
    runtime_class_name: str | None = None
    priority: int | None = None
    priority_class_name: str | None = None
    preemption_policy: str | None = None
    termination_grace_period_seconds: int | None = None
    active_deadline_seconds: int | None = None
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] | None = None
    topology_spread_constraints: list[SpreadConstraint] | None = None
    resources: Resources | None = None
    overhead: dict[str, Any] | None = None
    host_network: bool | None = None
    volumes: list[Volume] | None = None
    resource_claims: list[Fields] | None = None
    scheduling_gates: list[Gate] | None = None
    scheduling_group: SchedulingGroup | None = None


class Terminated(Fields):
    exit_code: int | None = None


class ContainerState(Fields):
    terminated: Terminated | None = None


class ContainerStatus(Fields):
    name: str | None = None
    state: ContainerState | None = None
    restart_count: int = 0
    # These differ from its spec while it is being resized.
    resources: Resources | None = None
    allocated_resources: dict[str, Any] | None = None


class PodCondition(Fields):
    type: str | None = None
    status: str | None = None
    last_transition_time: str | None = None
    reason: str | None = None


class PodStatus(Fields):
    phase: str | None = None
    nominated_node_name: str | None = None
    start_time: str | None = None
    init_container_statuses: list[ContainerStatus] | None = None
    container_statuses: list[ContainerStatus] | None = None
    conditions: list[PodCondition] | None = None


class Pod(Object, kw_only=True):
    spec: PodSpec
    status: PodStatus | None = None

    @property
    def phase(self) -> str:
        return (self.status and self.status.phase) or "Pending"

    @property
    def nominated_node(self) -> str | None:
        """Where kube-scheduler's own preemption has evicted for it."""
        return self.status.nominated_node_name if self.status else None

    @property
    def has_started(self) -> bool:
        """Whether the pod runs, and none of its containers has had to be restarted."""
        statuses = (self.status and self.status.container_statuses) or ()
        return self.phase == "Running" and not any(each.restart_count for each in statuses)

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


class NodeSpec(Fields):
    unschedulable: bool | None = None
    taints: list[Taint] | None = None


class NodeCondition(Fields):
    type: str | None = None
    status: str | None = None


class NodeStatus(Fields):
    allocatable: dict[str, Any] | None = None
    conditions: list[NodeCondition] | None = None


class Node(Object):
    spec: NodeSpec | None = None
    status: NodeStatus | None = None


class ScopeRequirement(Fields):
    scope_name: str | None = None
    operator: str | None = None
    values: tuple[str, ...] | None = None


class ScopeSelector(Fields):
    match_expressions: list[ScopeRequirement] | None = None


class QuotaSpec(Fields):
    hard: dict[str, Any] | None = None
    scopes: list[str] | None = None
    scope_selector: ScopeSelector | None = None


class QuotaStatus(Fields):
    used: dict[str, Any] | None = None


class ResourceQuota(Object):
    spec: QuotaSpec | None = None
    status: QuotaStatus | None = None


class _GangPolicy(Fields):
    min_count: int = 0


class _SchedulingPolicy(Fields):
    gang: _GangPolicy | None = None


class PodGroupSpec(Fields):
    min_member: int = 0
    scheduling_policy: _SchedulingPolicy | None = None


class PodGroup(Object):
    """Kubernetes' own PodGroup, which has a scheduling policy, or that of scheduler-plugins."""

    spec: PodGroupSpec | None = None

    @property
    def is_native(self) -> bool:
        return self.spec is not None and self.spec.scheduling_policy is not None

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, NATIVE_POD_GROUP * self.is_native + self.name

    @property
    def size(self) -> int:
        spec = self.spec or PodGroupSpec()
        gang = spec.scheduling_policy and spec.scheduling_policy.gang
        return max(gang.min_count if gang else spec.min_member, 1)


class _DeviceClassSpec(Fields):
    extended_resource_name: str | None = None


class DeviceClass(Object):
    spec: _DeviceClassSpec | None = None


class _Limit(Fields):
    type: str = ""
    default: dict[str, Any] | None = None
    default_request: dict[str, Any] | None = None


class _LimitRangeSpec(Fields):
    limits: tuple[_Limit, ...] = ()


class LimitRange(Object):
    spec: _LimitRangeSpec | None = None

    def fill_in(self, pod: Pod) -> None:
        """Gives a pod's containers the default amounts that they do not name, as the API server would."""
        for limit in self.spec.limits if self.spec else ():
            containers = (*(pod.spec.init_containers or ()), *(pod.spec.containers or ()))
            for container in containers if limit.type == "Container" else ():
                own = container.resources or Resources()
                requests = (limit.default_request or {}) | (own.limits or {}) | (own.requests or {})
                container.resources = Resources((limit.default or {}) | (own.limits or {}), requests)


class PriorityClass(Object):
    value: int = 0
    global_default: bool | None = None
    preemption_policy: str | None = None
