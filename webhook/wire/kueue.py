"""Kueue's Workloads and queues, and the marks that it leaves on pods."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import field

from webhook.model.host import Toleration
from webhook.model.membership import WorkloadRef
from webhook.wire import keys
from webhook.wire.hosts import thousandths
from webhook.wire.objects import Fields, Object, Owner, Pod
from webhook.wire.times import read_time

API_GROUP = "kueue.x-k8s.io"
API_VERSION = f"{API_GROUP}/v1beta2"
CHECK, CONTROLLER = "npugate", "npugate.io/fit"
GATES = (keys.KUEUE_GATE, "kueue.x-k8s.io/topology")
_GROUP, _ROLE = "kueue.x-k8s.io/pod-group-name", "kueue.x-k8s.io/role-hash"
_WORKLOAD = "kueue.x-k8s.io/workload"
POD_KEYS = (keys.KUEUE_QUEUE, keys.KUEUE_POD_SET, _GROUP, _ROLE, _WORKLOAD)

# A condition or a check's state. It is kept whole, since a patch must write the whole list back.
Entry = dict[str, Any]
Amounts = dict[tuple[str, str], int]  # By flavor and resource, in thousandths.


def is_gated_by_kueue(pod: Pod) -> bool:
    return any(gate.name == keys.KUEUE_GATE for gate in pod.spec.scheduling_gates or ())


def read_workload_ref(pod: Pod) -> WorkloadRef | None:
    labels, annotations = pod.labels, pod.annotations
    if keys.KUEUE_POD_SET not in labels and not is_gated_by_kueue(pod):
        return None
    names = (annotations.get(key) or labels.get(key) for key in (keys.WORKLOAD, _WORKLOAD, _GROUP))
    return WorkloadRef(
        next(filter(None, names), ""), labels.get(keys.KUEUE_POD_SET, annotations.get(_ROLE, ""))
    )


def time_of(entry: Entry) -> float:
    return read_time(str(entry.get("lastTransitionTime"))) or 0.0


class _Conditions(Fields):
    conditions: tuple[Entry, ...] = ()

    def condition(self, kind: str, status: str = "True") -> Entry:
        """The condition of this type if it has this status, and otherwise an empty one."""
        found = (each for each in self.conditions if (each.get("type"), each.get("status")) == (kind, status))
        return next(found, {})


class PodSet(Fields, kw_only=True):
    name: str = "main"
    count: int = 1
    min_count: int | None = None
    template: Pod


class _PriorityClassRef(Fields):
    kind: str = ""


class _WorkloadSpec(Fields):
    pod_sets: tuple[PodSet, ...] = ()
    queue_name: str = ""
    priority: int = 0
    priority_class_ref: _PriorityClassRef | None = None
    active: bool = True


class Assignment(Fields):
    name: str = "main"
    count: int | None = None
    flavors: dict[str, str] = field(default_factory=dict)
    resource_usage: dict[str, Any] = field(default_factory=dict)


class Admission(Fields):
    cluster_queue: str = ""
    pod_set_assignments: tuple[Assignment, ...] = ()


class _RequeueState(Fields):
    requeue_at: str | None = None


class _WorkloadStatus(_Conditions):
    admission: Admission | None = None
    admission_checks: tuple[Entry, ...] = ()
    requeue_state: _RequeueState | None = None
    reclaimable_pods: tuple[Assignment, ...] = ()


class Workload(Object):
    spec: _WorkloadSpec = field(default_factory=_WorkloadSpec)
    status: _WorkloadStatus = field(default_factory=_WorkloadStatus)

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.name

    @property
    def label(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def job(self) -> Owner:
        """What it was made for. A group of pods has several owners and no controller."""
        return self.controller or next(iter(self.meta.owner_references or ()), Owner())

    @property
    def check(self) -> Entry:
        """The state of npugate's check, which is empty if its queue does not ask for that."""
        return next((each for each in self.status.admission_checks if each.get("name") == CHECK), {})

    @property
    def evicted_at(self) -> float | None:
        """When it was told to stop and give its quota back, if it has been since it last got quota."""
        stopping = [
            each for each in self.status.admission_checks if each.get("state") in ("Retry", "Rejected")
        ]
        entry = self.status.condition("Evicted") or next(iter(stopping), {})
        return time_of(entry) if entry else None

    @property
    def holds_quota(self) -> bool:
        return self.status.admission is not None and self.spec.active and self.evicted_at is None

    @property
    def admitted_at(self) -> float | None:
        """When Kueue let it run, if it may run now."""
        admitted = self.status.condition("Admitted")
        return time_of(admitted) if admitted and self.holds_quota else None

    @property
    def requeue_at(self) -> float | None:
        return read_time(self.status.requeue_state.requeue_at) if self.status.requeue_state else None

    @property
    def pod_priority(self) -> int:
        """The priority of its pods, as far as it says. A WorkloadPriorityClass is on a scale of its own."""
        source = self.spec.priority_class_ref
        return 0 if source and source.kind == "WorkloadPriorityClass" else self.spec.priority

    @property
    def usage(self) -> Amounts:
        """What it is charged now, which is less once some of its pods are done."""
        done = {each.name: each.count or 0 for each in self.status.reclaimable_pods}
        sizes = {each.name: each.count for each in self.spec.pod_sets}
        usage: Amounts = {}
        for each in self.status.admission.pod_set_assignments if self.status.admission else ():
            count = each.count or sizes.get(each.name) or 1
            left = max(min(count, sizes.get(each.name, count) - done.get(each.name, 0)), 0)
            for resource, amount in each.resource_usage.items():
                key = each.flavors.get(resource, ""), resource
                usage[key] = usage.get(key, 0) + thousandths(amount) * left // count
        return usage


class Quota(Fields):
    name: str = ""
    nominal_quota: Any = 0
    borrowing_limit: Any = None
    lending_limit: Any = None
    total: Any = 0  # In a status: how much is reserved.


class _Flavor(Fields):
    name: str = ""
    resources: tuple[Quota, ...] = ()


class _ResourceGroup(Fields):
    flavors: tuple[_Flavor, ...] = ()


class _Preemption(Fields):
    reclaim_within_cohort: str = "Never"


class _Named(Fields):
    name: str = ""


class _Checks(Fields):
    admission_checks: tuple[_Named, ...] = ()


class _QueueSpec(Fields):
    cluster_queue: str = ""  # Of a LocalQueue.
    parent_name: str = ""  # Of a Cohort.
    cohort_name: str = ""
    resource_groups: tuple[_ResourceGroup, ...] = ()
    preemption: _Preemption = field(default_factory=_Preemption)
    admission_checks_strategy: _Checks = field(default_factory=_Checks)


class _QueueStatus(_Conditions):
    flavors_reservation: tuple[_Flavor, ...] = ()


class Queue(Object):
    """A LocalQueue, a ClusterQueue or a Cohort, which share their fields' names."""

    spec: _QueueSpec = field(default_factory=_QueueSpec)
    status: _QueueStatus = field(default_factory=_QueueStatus)

    @property
    def quotas(self) -> dict[tuple[str, str], Quota]:
        """By flavor and resource."""
        return dict(_by_key([flavor for group in self.spec.resource_groups for flavor in group.flavors]))

    @property
    def nominal(self) -> Amounts:
        return {key: thousandths(quota.nominal_quota) for key, quota in self.quotas.items()}

    @property
    def reserved(self) -> Amounts:
        return {key: thousandths(each.total) for key, each in _by_key(self.status.flavors_reservation)}

    @property
    def has_check(self) -> bool:
        return any(each.name == CHECK for each in self.spec.admission_checks_strategy.admission_checks)


def _by_key(flavors: Iterable[_Flavor]) -> Iterator[tuple[tuple[str, str], Quota]]:
    return (((flavor.name, each.name), each) for flavor in flavors for each in flavor.resources)


class _FlavorSpec(Fields):
    node_labels: dict[str, str] = field(default_factory=dict)
    tolerations: tuple[Toleration, ...] = ()
    topology_name: str | None = None


class ResourceFlavor(Object):
    spec: _FlavorSpec = field(default_factory=_FlavorSpec)


class _CheckSpec(Fields):
    controller_name: str = ""


class AdmissionCheck(Object):
    spec: _CheckSpec = field(default_factory=_CheckSpec)
    status: _Conditions = field(default_factory=_Conditions)


# The kinds that say who may run how much, with their plurals and types.
QUEUE_KINDS: dict[str, tuple[str, type[Any]]] = {
    "LocalQueue": ("localqueues", Queue),
    "ClusterQueue": ("clusterqueues", Queue),
    "Cohort": ("cohorts", Queue),
    "ResourceFlavor": ("resourceflavors", ResourceFlavor),
    "AdmissionCheck": ("admissionchecks", AdmissionCheck),
}
