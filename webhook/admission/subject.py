"""A pod under review, and the job that it runs in, read once for all the rules."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from msgspec import Struct

from webhook.admission import mindcluster
from webhook.admission.workloads import (
    MOST_CONTAINERS,
    Field,
    PodSet,
    Workload,
    check_is_text,
    too_many_containers,
)
from webhook.model.catalogue import MIB, TEMPLATE, Dimension
from webhook.model.container import peak
from webhook.model.errors import InputError
from webhook.model.findings import Path
from webhook.model.membership import Membership
from webhook.model.policy import Settings
from webhook.model.quantity import Amount
from webhook.wire import keys
from webhook.wire.demands import mode_of
from webhook.wire.hosts import is_extended, requested
from webhook.wire.kueue import is_gated_by_kueue
from webhook.wire.membership import is_member, read_membership
from webhook.wire.objects import NOTHING, Pod
from webhook.wire.requests import (
    Container,
    Request,
    UnreadableField,
    containers_of,
    device_requests,
    looks_like_npu,
)

ADOPTED_SCHEDULERS = (None, "", "default-scheduler", "hami-scheduler")
_VOLCANO_GROUP = "scheduling.k8s.io/group-name"


class Change(Struct):
    """An amount that mutation set."""

    request: Request
    dimension: Dimension
    before: Amount | None
    after: int

    @property
    def written(self) -> str:
        """The amount before the change, in one spelling, since the API server respells what users write."""
        for suffix, unit in (("Gi", 1024 * MIB), ("Mi", MIB)):
            if self.before and self.before % unit == 0:
                return f"{int(self.before) // unit}{suffix}"
        return str(self.before)


class Subject:
    def __init__(self, pod: Pod, namespace: str, settings: Settings, pod_set: PodSet | None = None) -> None:
        if len(pod.spec.containers or ()) + len(pod.spec.init_containers or ()) > MOST_CONTAINERS:
            raise too_many_containers()
        self.pod = pod
        self.namespace = namespace
        self.settings = settings
        self.pod_set = pod_set  # Where it stands in a workload.
        # Only its amounts are known. The rest, its mode too, is up to its operator.
        self.is_bare = bool(pod_set and pod_set.bare)
        self.annotations = annotations = dict(pod.annotations or ())  # As written, whatever mutation does.
        self.containers = containers_of(pod)
        self.requests = device_requests(self.containers, settings.catalogue)
        self.npus = [request for request in self.requests if request.chip.vendor.modes]
        self.foreign = self._foreign_names()
        self.aliased = device_requests(self.containers, settings.aliases) if self.foreign else []
        # Kueue charges it for what it names, and refuses it for a resource that its queue does not cover.
        self.is_queued = keys.KUEUE_QUEUE in pod.labels or is_gated_by_kueue(pod)
        self.states_hardware = self.tries_to_state_hardware = False
        scheduler = pod.spec.scheduler_name
        # A pod that names another scheduler is that scheduler's to place.
        self.ours = scheduler in ADOPTED_SCHEDULERS or scheduler == settings.scheduler_name
        self.allocated_here = bool(self.requests) and (self.ours or scheduler in settings.policy.allocate_for)
        self.schedules_gangs = self.ours and not settings.admission_only
        self.in_gang = self.schedules_gangs and is_member(pod) and self._has_only_our_devices()
        self.is_judged = bool(
            self.requests or self.foreign or self.in_gang or annotations.keys() & keys.FOR_GANGS[:3]
        )
        self.mode = self.written_mode = mode_of(annotations, self.npus)
        # What mutation did, and could not do.
        self.changes: dict[tuple[int, Dimension], list[Change]] = {}  # By the request's identity.
        self.conflicting_selectors: dict[str, str] = {}

    @property
    def template_requests(self) -> list[Request]:
        return self.npus if self.mode in (TEMPLATE, None) and not self.is_bare else []

    @property
    def is_plain(self) -> bool:
        """Whether the pod is in no gang, sets no block, and asks nothing of Huawei's scheduler."""
        return not (self.in_gang or self.foreign or keys.SP_BLOCK in self.annotations)

    @property
    def is_made_by_controller(self) -> bool:
        return self.pod.controller is not None or _VOLCANO_GROUP in self.annotations

    def changes_to(self, request: Request, dimension: Dimension) -> Sequence[Change]:
        return self.changes.get((id(request), dimension), ())

    def note(self, change: Change) -> None:
        self.changes.setdefault((id(change.request), change.dimension), []).append(change)

    def workload_may_state_hardware(self, request: Request) -> bool:
        """Whether Huawei's scheduler may read the hardware from a workload, which this review cannot see."""
        return (
            self.pod.spec.scheduler_name == "volcano"
            and request.chip.count_resource in mindcluster.SCHEDULED_FAMILIES
        )

    def locate(self, path: Path) -> Path:
        return self.pod_set.locate(path) if self.pod_set else path

    def membership(self) -> Membership | None:
        if self.in_gang:
            with suppress(InputError):  # A rule reports that.
                return read_membership(self.pod)
        return None

    def _has_only_our_devices(self) -> bool:
        """False for a pod with only other accelerators, which may need the scheduler that it names."""
        names = [name for container in self.containers for name in requested(container.spec.resources)]
        others = any(is_extended(name) and "rdma" not in name for name in names)
        return bool(self.requests) or not (others or self.pod.spec.resource_claims)

    def _foreign_names(self) -> list[tuple[Container, str]]:
        """The device resources that are not in the catalogue."""
        known, aliases = self.settings.catalogue.resources, self.settings.aliases.resources
        found = []
        for container in self.containers:
            if resources := container.spec.resources:
                for name in (resources.limits or {}) | (resources.requests or {}):
                    if "/" in name and name not in known and (name in aliases or self._is_suspect(name)):
                        found.append((container, name))
                        if len(found) > MOST_CONTAINERS:
                            raise UnreadableField(
                                container.path, f"names over {MOST_CONTAINERS} resources; remove some"
                            )
        return found

    def _is_suspect(self, name: str) -> bool:
        # Stock plugins have names of their own, so those are suspect only beside one of ours.
        return looks_like_npu(name) or name.startswith(self._counted_resources)

    @cached_property
    def _counted_resources(self) -> tuple[str, ...]:
        return tuple({request.chip.count_resource for request in self.requests})


class Job:
    """The pods that run together. A lone pod has no workload, and does not show its job's size."""

    def __init__(
        self, subjects: list[Subject], workload: Workload | None = None, pod_sets: list[PodSet] | None = None
    ) -> None:
        self.subjects = subjects  # Those with devices.
        self.workload = workload
        self.pod_sets = pod_sets or []
        # The metadata above its pods that does not reach them.
        self.outer = subjects[0].pod_set.outer if subjects and subjects[0].pod_set else []
        self.huawei_annotations: dict[str, Field] = {}
        self.statement: mindcluster.Statement | None = None
        families: set[str] = set()
        for subject in subjects:
            if subject.foreign:
                families.update(_families(subject))
        if families:
            self._read_statement(families)
        for subject in subjects:
            if (
                subject.aliased
                and subject.pod.spec.scheduler_name == "volcano"
                and subject.is_made_by_controller
            ):
                # Its workload was judged, and may state hardware that takes this count.
                subject.aliased = [
                    request
                    for request in subject.aliased
                    if request.count == 1 and not subject.workload_may_state_hardware(request)
                ]

    def gangs(self) -> list[list[tuple[Subject, Membership]]]:
        by_name: dict[str, list[tuple[Subject, Membership]]] = {}
        for subject in self.subjects:
            if subject.in_gang and (gang := subject.membership()):
                by_name.setdefault(gang.key, []).append((subject, gang))
        return list(by_name.values())

    def tasks(self) -> list[mindcluster.Task]:
        return [
            task for subject in self.subjects for name in _families(subject) for task in _task(subject, name)
        ]

    def _read_statement(self, families: set[str]) -> None:
        selectors = []
        for subject in reversed(self.subjects):
            for key in mindcluster.JOB_ANNOTATIONS.intersection(subject.annotations):
                path = subject.locate(("metadata", "annotations", key))
                self.huawei_annotations[key] = Field(subject.annotations[key], path)
            if value := (subject.pod.spec.node_selector or NOTHING).get(mindcluster.SELECTOR):
                selectors.append(Field(value, subject.locate(("spec", "nodeSelector", mindcluster.SELECTOR))))
        for holder in reversed(self.outer):
            for key in mindcluster.JOB_ANNOTATIONS:
                if key in holder["annotations"].mapping:
                    self.huawei_annotations[key] = holder["annotations"][key]
                    check_is_text(self.huawei_annotations[key])
        statement = mindcluster.read_statement(self.huawei_annotations, selectors, families, self._sure_of())
        self.statement = statement if statement and self.tasks() else None
        for subject in self.subjects:
            subject.states_hardware = statement is not None
            subject.tries_to_state_hardware = mindcluster.POLICY in self.huawei_annotations
            if statement:
                subject.aliased = []

    def _sure_of(self) -> list[str]:
        first = self.subjects[0]
        if first.is_made_by_controller:
            return [mindcluster.POLICY]  # Its workload's annotations would overrule the other two.
        # Operators may choose a scheduler for their pods, but nothing does for Kubernetes' own kinds.
        built_in = self.workload is None or self.workload.kind[0] in ("", "apps", "batch")
        if built_in and first.pod.spec.scheduler_name in ADOPTED_SCHEDULERS:
            return [mindcluster.POLICY, keys.SP_BLOCK]
        return [mindcluster.POLICY, keys.SP_BLOCK, mindcluster.SELECTOR]


def _families(subject: Subject) -> list[str]:
    aliases = subject.settings.aliases.resources
    names = (name for _, name in subject.foreign if looks_like_npu(name))
    return [name for name in dict.fromkeys(names) if name in mindcluster.FAMILIES or name in aliases]


def _task(subject: Subject, name: str) -> list[mindcluster.Task]:
    askers = [container for container, each in subject.foreign if each == name and container.amount(name)]
    if not askers:
        return []
    count = peak((container.kind, container.amount(name)) for container in askers)
    pod_set, first = subject.pod_set, askers[0]
    path = subject.locate((*first.path, "resources", "limits", name))
    named = len(askers) == 1 and not subject.is_bare
    return [
        mindcluster.Task(name, count, pod_set.size if pod_set else 1, path, first.name if named else None)
    ]
