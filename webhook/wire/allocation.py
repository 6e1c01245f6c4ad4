"""A pod's allocation annotations, to and from an Allocation."""

import sys
from collections.abc import Mapping
from contextlib import suppress

from webhook.model.allocation import Allocation, PluginStatus, uses_of
from webhook.model.catalogue import Catalogue, Chip
from webhook.model.container import DeviceShare
from webhook.model.device import FULL_CORES
from webhook.model.errors import InputError
from webhook.model.node import NodeInfo
from webhook.model.policy import Settings
from webhook.wire import keys
from webhook.wire.demands import asked_percent, device_policy, mode_of
from webhook.wire.hosts import read_requests
from webhook.wire.kueue import read_workload_ref
from webhook.wire.lock import awaits_plugin
from webhook.wire.membership import read_membership
from webhook.wire.objects import Pod
from webhook.wire.quotas import read_scopes
from webhook.wire.requests import Container, Request, containers_of, device_requests
from webhook.wire.rows import Cell, read_rows, write_rows
from webhook.wire.times import read_time, read_unix_time

_EXCLUSIVE, _SHARED = "exclusive", "shared"


def allocation_from(pod: Pod, node: str, record: Mapping[str, str], settings: Settings) -> Allocation | None:
    """What these annotations give a pod on a node, whichever scheduler wrote them."""
    chips = [chip for chip in settings.catalogue.chips.values() if chip.keys.allocated in record]
    gang = None
    with suppress(InputError):
        gang = read_membership(pod)
    if not chips and gang is None:
        return None
    containers = containers_of(pod)
    requests: list[Request] = []
    with suppress(InputError):  # The rows say what is held, whatever was asked.
        requests = device_requests(containers, settings.catalogue)
    # The plugin goes by the annotation alone, and a Binding will write it.
    mode = pod.annotations.get(keys.MODE) if pod.spec.node_name else mode_of(pod.annotations, requests)
    shares: list[DeviceShare] = []
    missed: list[DeviceShare] = []
    unreadable = []
    for chip in chips:
        askers = [request for request in requests if request.chip is chip and request.count]
        try:
            written = _shares(read_rows(record[chip.keys.allocated]), chip, containers, askers, mode)
        except InputError as error:
            unreadable.append((chip.name, f"{chip.keys.allocated}: {error}"))
            continue
        given = written if chip.vendor.mixes_slices or len(containers) == 1 else _last_wins(written)
        shares += given
        if given is not written:
            missed += [share for share, got in zip(written, given, strict=True) if share != got]
    if _init_has_ended(pod, containers):
        shares = [share for share in shares if share.kind != "init"]
    sharing = record.get(keys.SHARING)
    created = read_time(pod.meta.creation_timestamp) or 0.0
    of_host = read_requests(pod, containers, settings.catalogue)
    return Allocation(
        uid=pod.uid,
        namespace=sys.intern(pod.namespace),
        name=pod.name,
        node=sys.intern(node),
        containers=tuple([sys.intern(container.name) for container in containers]),
        shares=tuple(shares),
        uses=uses_of(shares),
        bound=bool(pod.spec.node_name),
        mode=sys.intern(mode) if mode else None,
        # A tenant can edit the policy annotation after binding, but not this one.
        mutex=sharing == _EXCLUSIVE if sharing else device_policy(pod.annotations, settings)[1],
        priority=pod.spec.priority or 0,
        created=created,
        grace=pod.spec.termination_grace_period_seconds or 0,
        ends_by=read_time(pod.meta.deletion_timestamp),
        plugin_status=_plugin_status(pod, created) if pod.spec.node_name else None,
        unreadable=tuple(unreadable),
        missed=tuple(missed),
        requests=of_host,
        scopes=read_scopes(pod, of_host),
        owner=sys.intern(pod.owner),
        gang=gang,
        workload=read_workload_ref(pod),
        has_started=gang is not None and pod.has_started,
        ready_at=read_ready_at(pod) if gang and gang.ordered_owner else 0.0,
        allocated_at=(chips and read_unix_time(record.get(keys.ASSIGNED_TIME))) or 0.0,
        foreign=sharing is None,
        bound_at=(gang and pod.spec.node_name and read_unix_time(pod.labels.get(keys.PLANNED_AT))) or 0.0,
    )


def read_ready_at(pod: Pod) -> float:
    conditions = (pod.status and pod.status.conditions) or ()
    ready = next((each for each in conditions if (each.type, each.status) == ("Ready", "True")), None)
    return (read_time(ready.last_transition_time) or 1.0) if ready else 0.0


def _last_wins(written: list[DeviceShare]) -> list[DeviceShare]:
    last = {share.device: share for share in written}
    return [share.as_large_as(last[share.device]) for share in written]


def _shares(
    rows: list[list[Cell]], chip: Chip, containers: list[Container], askers: list[Request], mode: str | None
) -> list[DeviceShare]:
    filled = [(position, row) for position, row in enumerate(rows) if row]
    if len(filled) == len(askers):
        # Some writers leave out empty rows, so order says more than position.
        owners = [(request.container, asked_percent(request)) for request in askers]
    elif filled and filled[-1][0] < len(containers):
        owners = [(containers[position], FULL_CORES) for position, _ in filled]
    else:
        raise InputError(f"its {len(filled)} rows of devices do not match the pod's containers")
    return [
        DeviceShare(
            chip.name,
            sys.intern(cell.device),
            container.position,
            # With rows that cannot be matched, none is taken for an init container's and freed early.
            chip.vendor.booked_as(container.kind) if len(filled) == len(askers) else "app",
            cell.memory,
            cell.cores,
            chip.vendor.counted_percent(cell.cores, percent),
            chip.vendor.carving(chip, cell.memory, mode),
        )
        for (container, percent), (_, row) in zip(owners, filled, strict=True)
        for cell in row
    ]


def _init_has_ended(pod: Pod, containers: list[Container]) -> bool:
    statuses = pod.status and pod.status.init_container_statuses
    if not statuses:
        return False
    succeeded = {
        status.name
        for status in statuses
        if status.state and status.state.terminated and not status.state.terminated.exit_code
    }
    return all(container.name in succeeded for container in containers if container.kind == "init")


def _plugin_status(pod: Pod, created: float) -> PluginStatus | None:
    if pod.phase != "Pending":
        return None
    served = not awaits_plugin(pod)
    if served and keys.BIND_TIME not in pod.annotations:
        return None
    return PluginStatus(served, read_unix_time(pod.annotations.get(keys.BIND_TIME)) or created)


def allocation_annotations(allocation: Allocation, node: NodeInfo, catalogue: Catalogue) -> dict[str, str]:
    """The annotations that record an allocation for as long as its pod lives."""
    annotations = {keys.SHARING: _EXCLUSIVE if allocation.mutex else _SHARED}
    for name in dict.fromkeys(share.chip for share in allocation.shares):
        types = {device.id: device.type for device in node.inventories[name].devices}
        rows: list[list[Cell]] = [[] for _ in allocation.containers]
        for share in allocation.shares:
            if share.chip == name:
                rows[share.position].append(
                    Cell(share.device, types[share.device], share.memory, share.cores)
                )
        annotations[catalogue.chips[name].keys.allocated] = write_rows(rows)
    return annotations


def binding_annotations(
    allocation: Allocation, node: NodeInfo, catalogue: Catalogue, now: float
) -> dict[str, str]:
    """The annotations of a Binding: everything that the device plugins read."""
    seconds = str(int(now))
    annotations = allocation_annotations(allocation, node, catalogue) | {
        keys.ASSIGNED_NODE: node.name,
        keys.ASSIGNED_TIME: seconds,
        keys.BIND_TIME: seconds,
        keys.BIND_PHASE: "allocating",
    }
    if allocation.mode:  # A pod that missed admission may not say the mode that it was placed in.
        annotations[keys.MODE] = allocation.mode
    for name in dict.fromkeys(share.chip for share in allocation.shares):
        chip = catalogue.chips[name]
        annotations[chip.keys.to_allocate] = annotations[chip.keys.allocated]
        shares = [share for share in allocation.shares if share.chip == name]
        annotations |= chip.vendor.plugin_annotations(chip, shares, allocation.mode, seconds)
    return annotations
