"""Pods that want devices, to the model."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TypeVar

from webhook.model.catalogue import HAMI_CORE, Chip
from webhook.model.container import Ask
from webhook.model.demand import ChipDemand, Demand, DeviceFilter, PendingPod, Preference, Weights
from webhook.model.device import FULL_CORES
from webhook.model.errors import InputError
from webhook.model.policy import Settings
from webhook.wire import keys
from webhook.wire.hosts import read_needs
from webhook.wire.kueue import read_workload_ref
from webhook.wire.membership import read_membership
from webhook.wire.objects import Pod
from webhook.wire.preferences import comma_list, read_device_policy, read_node_policy, read_weights
from webhook.wire.quotas import read_scopes, read_usage
from webhook.wire.requests import Request, UnreadableField, containers_of, device_requests
from webhook.wire.times import read_time, read_unix_time
from webhook.wire.volumes import read_claims

T = TypeVar("T")

# Fit's work on each node grows with the square of this.
_MOST_ASKS = 64

_default_policy = cache(read_device_policy)


def read_pending_pod(pod: Pod, settings: Settings) -> PendingPod | None:
    """What a pod wants, even one that missed admission, or None if it has no device and no gang."""
    containers = containers_of(pod)
    annotations = pod.annotations
    requests = device_requests(containers, settings.catalogue)
    mode = mode_of(annotations, requests)
    asks: dict[str, list[Ask]] = {}
    for request in requests:
        if request.count:
            asks.setdefault(request.chip.name, []).append(_ask(request, mode))
    scheduler = pod.spec.scheduler_name or ""
    gang = None if asks and scheduler in settings.policy.allocate_for else read_membership(pod)
    if not asks and gang is None:
        return None
    if sum(map(len, asks.values())) > _MOST_ASKS:
        raise InputError(f"more than {_MOST_ASKS} containers ask for devices; split the pod")
    chips = [settings.catalogue.chips[name] for name in sorted(asks)]
    order, mutex = device_policy(annotations, settings)
    node_policy = _read_or(read_node_policy, annotations.get(keys.NODE_POLICY), settings.node_policy)
    demand = Demand(
        tuple(
            [ChipDemand(chip, tuple(asks[chip.name]), _device_filter(chip, annotations)) for chip in chips]
        ),
        mode,
        mutex,
        Preference(node_policy, order, _read_or(read_weights, annotations.get(keys.WEIGHTS), Weights())),
    )
    host = read_needs(pod, containers, settings.catalogue)
    return PendingPod(
        pod.uid,
        pod.namespace,
        pod.name,
        demand,
        containers=tuple([container.name for container in containers]),
        priority=pod.spec.priority or 0,
        may_preempt=pod.spec.preemption_policy != "Never" and scheduler not in settings.policy.allocate_for,
        host=host,
        created=max(
            read_time(pod.meta.creation_timestamp) or 0.0,
            read_unix_time(annotations.get(keys.UNGATED_AT)) or 0.0,
        ),
        scheduler=scheduler,
        gang=gang,
        workload=read_workload_ref(pod),
        scopes=read_scopes(pod, host.requests),
        claims=read_claims(pod),
        usage=read_usage(pod) if gang else (),
    )


def device_policy(annotations: Mapping[str, str], settings: Settings) -> tuple[tuple[str, ...], bool]:
    default = _default_policy(settings.device_policy)
    return _read_or(read_device_policy, annotations.get(keys.DEVICE_POLICY), default)


def asked_percent(request: Request) -> int:
    return int(request.cores or 0) or request.chip.vendor.unstated_percent


def mode_of(annotations: Mapping[str, str], requests: Sequence[Request]) -> str | None:
    """The pod's own mode, else the one that its cores imply. Admission fills in a default."""
    sliced = [request for request in requests if request.chip.vendor.modes]
    implied = HAMI_CORE if any((request.cores or 0) > 0 for request in sliced) else None
    return (annotations.get(keys.MODE) or implied) if sliced else None


def _ask(request: Request, mode: str | None) -> Ask:
    chip = request.chip
    for dimension, amount in request.amounts():
        if amount < 0 or not isinstance(amount, int):
            raise UnreadableField(request.path(dimension), f"{amount} must be whole and not negative")
    if (request.cores or 0) > FULL_CORES:
        raise UnreadableField(request.path("cores"), f"{request.cores} is above 100; cores are a percentage")
    memory = chip.mebibytes(request.memory or 0)
    if memory:
        memory = chip.vendor.given_memory(chip, memory, mode)
    container = request.container
    return Ask(
        container.position,
        chip.vendor.booked_as(container.kind),
        int(request.count or 0),
        memory,
        asked_percent(request),
        chip.vendor.carving(chip, memory, mode),
    )


def _device_filter(chip: Chip, annotations: Mapping[str, str]) -> DeviceFilter | None:
    lists = [
        comma_list(annotations[key]) if key and key in annotations else []
        for key in (chip.keys.use_uuid, chip.keys.avoid_uuid, chip.keys.use_type, chip.keys.avoid_type)
    ]
    if not any(lists):
        return None
    use_types, avoid_types = (tuple(word.lower() for word in words) for words in lists[2:])
    return DeviceFilter(frozenset(lists[0]), frozenset(lists[1]), use_types, avoid_types)


def _read_or(read: Callable[[str], T], text: str | None, default: T) -> T:
    """Reads a preference, or gives the default for a malformed one that got past admission."""
    try:
        return read(text) if text else default
    except InputError:
        return default
