"""A cluster at one moment, as the reports need it, and its file format."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from webhook.model.errors import InputError
from webhook.model.policy import SOFT_NODE, Settings
from webhook.model.text import printable, shortened
from webhook.state.cache import ClusterCache
from webhook.wire import keys
from webhook.wire.disruption import DisruptionBudget, blocks_a_drain
from webhook.wire.documents import decode_text, read_documents
from webhook.wire.hosts import read_requests
from webhook.wire.jobs import INDEX_FAILURES, Job
from webhook.wire.kueue import API_VERSION, POD_KEYS, QUEUE_KINDS, Workload
from webhook.wire.limits import TooDeep
from webhook.wire.lock import read_lock
from webhook.wire.membership import GANG_KEYS, is_member
from webhook.wire.objects import (
    ContainerSpec,
    DeviceClass,
    Metadata,
    Node,
    Object,
    Pod,
    PodGroup,
    PriorityClass,
    ResourceQuota,
    VolumeClaim,
)
from webhook.wire.requests import containers_of, device_requests
from webhook.wire.times import read_time, write_time
from webhook.wire.volumes import PersistentVolume, StorageClass

FORMAT = 1

_KEPT_ANNOTATIONS = (
    "hami.io/",
    "huawei.com/",
    "amd.com/",
    "npugate.io/",
    SOFT_NODE,
    keys.PREDICATE_TIME,
    keys.SAFE_TO_EVICT,
    INDEX_FAILURES,
    *GANG_KEYS,
    *POD_KEYS,
)
_HOW = "make one with npugate snapshot, or kubectl get nodes,pods -A -o json"


class Snapshot(Struct):
    taken: float
    nodes: list[Node] = []
    pods: list[Pod] = []
    quotas: list[ResourceQuota] = []
    namespaces: list[Object] = []
    priority_classes: list[PriorityClass] = []
    pod_groups: list[PodGroup] = []
    budgets: list[DisruptionBudget] = []
    jobs: list[Job] = []
    claims: list[VolumeClaim] = []
    volumes: list[PersistentVolume] = []
    storage_classes: list[StorageClass] = []
    device_classes: list[DeviceClass] = []
    workloads: list[Workload] = []
    queues: dict[str, list[Any]] = {}  # Kueue's other objects, by kind. A kind that was not read is absent.
    # Whether these were read, so that none means none.
    has_budgets: bool = False
    has_jobs: bool = False
    has_volumes: bool = False
    # By node, in thousandths, what the pods that are left out ask for. None: not known.
    other_requests: dict[str, dict[str, int]] | None = {}
    installed: dict[str, str] = {}  # The files of npugate's ConfigMap.

    def cache(self, settings: Settings) -> ClusterCache:
        cache = ClusterCache(settings)
        cache.reservations.advance(self.taken)
        for node in self.nodes:
            cache.observe_node(node)
        for group in self.pod_groups:
            cache.gangs.observe_pod_group(group.key, group.size)
        for device_class in self.device_classes:
            cache.device_classes.observe(device_class)
        for pod in self.pods:
            cache.observe_pod(pod)
        jobs = {job.uid: job for job in self.jobs}
        for gang in cache.gangs.all() if jobs else ():
            for uid in gang.jobs.keys() & jobs.keys():
                cache.gangs.observe_job(gang.key, uid, jobs[uid].done)
        listed: list[list[Any]] = [self.claims, self.volumes, self.storage_classes]
        for store, items in zip(cache.volumes.stores, listed, strict=True):
            store.is_known = self.has_volumes
            for item in items:
                store.observe(item)
        for kind, items in self.queues.items():
            cache.queues.stores[kind].is_known = True
            for item in items:
                cache.queues.stores[kind].observe(item)
        for workload in self.workloads:
            cache.workloads.observe(workload)
        for quota in self.quotas:
            cache.quotas.observe(quota)
        for name, requests in (self.other_requests or {}).items():
            cache.requested.add(name, requests.items())
        if self.other_requests is None:
            cache.unknown = ["taints and other pods' CPU and memory, which this snapshot lacks"]
        return cache

    def _sum_up(self, pod: Pod, settings: Settings) -> None:
        """Keeps only the CPU and memory of a pod that no report names."""
        if pod.spec.node_name and not pod.finished and self.other_requests is not None:
            sums = self.other_requests.setdefault(pod.spec.node_name, {})
            for name, amount in read_requests(pod, containers_of(pod), settings.catalogue):
                if "," not in name:  # Those with a comma spell out the pod's labels.
                    sums[name] = sums.get(name, 0) + amount

    def keep_pods(self, pods: Iterable[Pod], settings: Settings, also: str | None = None) -> None:
        """Adds the pods that a report may name, and sums the others up. Nodes and budgets must be in."""
        holders, budgets = self._lock_holders(), self.budgets_by_namespace()
        for pod in pods:
            named = pod.name == also or (pod.namespace, pod.name) in holders
            if named or _is_reported_on(pod, settings) or blocks_a_drain(pod, budgets.get(pod.namespace, ())):
                self.pods.append(pod)
            else:
                self._sum_up(pod, settings)

    def keep_jobs(self, jobs: Iterable[Job]) -> None:
        """Adds the Jobs that control one of the pods."""
        controllers = {owner.uid for pod in self.pods if (owner := pod.controller)}
        self.jobs += [job for job in jobs if job.uid in controllers]

    def budgets_by_namespace(self) -> dict[str, list[DisruptionBudget]]:
        budgets: dict[str, list[DisruptionBudget]] = {}
        for budget in self.budgets:
            budgets.setdefault(budget.namespace, []).append(budget)
        return budgets

    def _lock_holders(self) -> set[tuple[str, str]]:
        return {(lock.namespace, lock.pod) for node in self.nodes if (lock := read_lock(node))}

    def resolve_priority(self, pod: Pod) -> None:
        """Gives a new pod the priority of its class, as the API server does."""
        name = pod.spec.priority_class_name
        for known in self.priority_classes if pod.spec.priority is None else ():
            if known.name == name or (not name and known.global_default):
                pod.spec.priority = known.value
                pod.spec.preemption_policy = pod.spec.preemption_policy or known.preemption_policy


# Each kind's API version, its type, and its place in a Snapshot.
_KINDS: dict[str, tuple[str, type[Object], str]] = {
    "Node": ("v1", Node, "nodes"),
    "Pod": ("v1", Pod, "pods"),
    "ResourceQuota": ("v1", ResourceQuota, "quotas"),
    "Namespace": ("v1", Object, "namespaces"),
    "PriorityClass": ("scheduling.k8s.io/v1", PriorityClass, "priority_classes"),
    "PodGroup": ("scheduling.x-k8s.io/v1alpha1", PodGroup, "pod_groups"),
    "PodDisruptionBudget": ("policy/v1", DisruptionBudget, "budgets"),
    "Job": ("batch/v1", Job, "jobs"),
    "PersistentVolumeClaim": ("v1", VolumeClaim, "claims"),
    "PersistentVolume": ("v1", PersistentVolume, "volumes"),
    "StorageClass": ("storage.k8s.io/v1", StorageClass, "storage_classes"),
    "DeviceClass": ("resource.k8s.io/v1", DeviceClass, "device_classes"),
    "Workload": (API_VERSION, Workload, "workloads"),
}


class _Kind(Struct):
    kind: str = ""


class _File(Struct, rename="camel"):
    items: list[Raw]
    kind: str = "List"
    npugate_snapshot: int = 0  # kubectl's lists have none.
    other_requests: dict[str, dict[str, int]] | None = None
    installed: dict[str, str] = {}
    has_budgets: bool = False
    has_jobs: bool = False
    has_volumes: bool = False
    taken_at: str | None = None


def is_device_pod(pod: Pod, settings: Settings) -> bool:
    if any(keys.is_allocation(key, settings.catalogue) for key in pod.annotations):
        return True
    with suppress(InputError):
        return bool(device_requests(containers_of(pod), settings.catalogue))
    return True


def _is_reported_on(pod: Pod, settings: Settings) -> bool:
    if pod.finished:
        return pod.phase == "Succeeded" and keys.PLANNED_AT in pod.labels
    return is_device_pod(pod, settings) or is_member(pod)


def read_snapshot(data: bytes, now: float) -> Snapshot:
    """Reads a snapshot file. kubectl's lists do not say when they were made, so they count as `now`."""
    try:
        file = msgspec.json.decode(_as_json(data), type=_File)
    except RecursionError:
        raise TooDeep() from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(printable(f"not a snapshot: {shortened(str(error), 120)}; {_HOW}")) from None
    if file.npugate_snapshot > FORMAT:
        raise InputError(
            f"a snapshot in format {file.npugate_snapshot}, newer than this release; upgrade npugate"
        )
    snapshot = Snapshot(
        read_time(file.taken_at) or now, other_requests=file.other_requests if file.npugate_snapshot else {}
    )
    snapshot.installed = file.installed
    for index, raw in enumerate(file.items):
        try:
            kind = msgspec.json.decode(raw, type=_Kind).kind or file.kind.removesuffix("List")
            if kind in _KINDS:
                getattr(snapshot, _KINDS[kind][2]).append(msgspec.json.decode(raw, type=_KINDS[kind][1]))
            elif kind in QUEUE_KINDS:
                snapshot.queues.setdefault(kind, []).append(
                    msgspec.json.decode(raw, type=QUEUE_KINDS[kind][1])
                )
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise InputError(
                printable(f"items[{index}] cannot be read: {shortened(str(error), 120)}; {_HOW}")
            ) from None
    snapshot.has_budgets = file.has_budgets or bool(snapshot.budgets)
    snapshot.has_jobs = file.has_jobs or bool(snapshot.jobs)
    snapshot.has_volumes = file.has_volumes or bool(snapshot.claims and snapshot.volumes)
    if snapshot.pods and not snapshot.nodes:
        raise InputError(f"has pods but no nodes; {_HOW}")
    return snapshot


def _as_json(data: bytes) -> bytes:
    text = decode_text(data).lstrip()
    if text.startswith(("{", "[")):
        return text.encode()
    documents = [document.value for document in read_documents(data)]
    if not documents:
        raise InputError(f"is empty; {_HOW}")
    return msgspec.json.encode(documents[0] if len(documents) == 1 else {"items": documents})


def write_snapshot(snapshot: Snapshot, vendors_keys: Collection[str] = ()) -> bytes:
    """The file, with only what the reports read: no environment, command line or other annotation."""
    kept = (*_KEPT_ANNOTATIONS, *vendors_keys)
    selected = {key for budget in snapshot.budgets for key in budget.label_keys}
    lists = [(kind, version, getattr(snapshot, field)) for kind, (version, _, field) in _KINDS.items()]
    lists += [(kind, API_VERSION, listed) for kind, listed in snapshot.queues.items()]
    items = [
        {"apiVersion": version, "kind": kind, **msgspec.to_builtins(_without_secrets(item, kept, selected))}
        for kind, version, listed in lists
        for item in listed
    ]
    file: dict[str, object] = {"apiVersion": "v1", "kind": "List"}
    file |= {"npugateSnapshot": FORMAT, "takenAt": write_time(snapshot.taken)}
    if snapshot.other_requests is not None:
        file |= {"otherRequests": snapshot.other_requests, "installed": snapshot.installed}
    were_read = {
        "hasBudgets": snapshot.has_budgets,
        "hasJobs": snapshot.has_jobs,
        "hasVolumes": snapshot.has_volumes,
    }
    file |= {key: True for key in were_read if were_read[key]}
    return msgspec.json.format(msgspec.json.encode(file | {"items": items}), indent=1) + b"\n"


def _without_secrets(item: Object, kept: tuple[str, ...], selected: set[str]) -> Object:
    """The object with only the labels and annotations that a report or a disruption budget reads."""
    labels = (
        item.labels
        if isinstance(item, Node)
        else _starting_with(item.labels, ("hami.io/", "npugate.io/", *GANG_KEYS, *POD_KEYS))
        | {key: value for key, value in item.labels.items() if key in selected}
    )
    annotations = _starting_with(item.annotations, kept)
    metadata: Metadata = replace(item.meta, labels=dict(labels) or None, annotations=annotations or None)
    if isinstance(item, Workload):
        return replace(item, metadata=metadata, spec=replace(item.spec, pod_sets=()))
    if not isinstance(item, Pod):
        return replace(item, metadata=metadata)
    init, apps = (
        _without_env(containers) for containers in (item.spec.init_containers, item.spec.containers)
    )
    spec = replace(item.spec, init_containers=init, containers=apps)
    return replace(item, metadata=metadata, spec=spec)


def _without_env(containers: list[ContainerSpec] | None) -> list[ContainerSpec] | None:
    return [replace(container, env=None) for container in containers] if containers else None


def _starting_with(values: Mapping[str, Any], prefixes: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key.startswith(prefixes)}
