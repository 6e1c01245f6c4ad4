"""A pod's allocation annotations, to and from a Holding."""

import sys
from collections.abc import Mapping
from contextlib import suppress

from webhook.model.catalogue import FULL_CORES, Catalogue, Chip
from webhook.model.device import NodeInfo
from webhook.model.errors import InputError
from webhook.model.holding import Grant, Handover, Holding, uses_of
from webhook.model.policy import Settings
from webhook.wire import keys
from webhook.wire.demands import asked_percent, device_policy, mode_of
from webhook.wire.hosts import read_requests
from webhook.wire.lock import awaits_plugin
from webhook.wire.membership import read_membership
from webhook.wire.objects import Pod
from webhook.wire.quotas import read_traits
from webhook.wire.requests import Container, Request, containers_of, device_requests
from webhook.wire.rows import Cell, read_rows, write_rows
from webhook.wire.times import read_time, read_unix_time

_EXCLUSIVE, _SHARED = "exclusive", "shared"


def holding_from(pod: Pod, node: str, allocation: Mapping[str, str], settings: Settings) -> Holding | None:
    """What these annotations give a pod on a node, whichever scheduler wrote them."""
    chips = [chip for chip in settings.catalogue.chips.values() if chip.keys.allocated in allocation]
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
    grants: list[Grant] = []
    missed: list[Grant] = []
    unreadable = []
    for chip in chips:
        askers = [request for request in requests if request.chip is chip and request.count]
        try:
            written = _grants(read_rows(allocation[chip.keys.allocated]), chip, containers, askers, mode)
        except InputError as error:
            unreadable.append((chip.name, f"{chip.keys.allocated}: {error}"))
            continue
        given = written if chip.vendor.mixes_slices or len(containers) == 1 else _last_wins(written)
        grants += given
        if given is not written:
            missed += [grant for grant, got in zip(written, given, strict=True) if grant != got]
    if _init_has_ended(pod, containers):
        grants = [grant for grant in grants if grant.kind != "init"]
    sharing = allocation.get(keys.SHARING)
    created = read_time(pod.meta.creation_timestamp) or 0.0
    of_host = read_requests(pod, containers, settings.catalogue)
    return Holding(
        uid=pod.uid,
        namespace=sys.intern(pod.namespace),
        name=pod.name,
        node=sys.intern(node),
        containers=tuple([sys.intern(container.name) for container in containers]),
        grants=tuple(grants),
        uses=uses_of(grants),
        bound=bool(pod.spec.node_name),
        mode=sys.intern(mode) if mode else None,
        # A tenant can edit the policy annotation after binding, but not this one.
        mutex=sharing == _EXCLUSIVE if sharing else device_policy(pod.annotations, settings)[1],
        priority=pod.spec.priority or 0,
        created=created,
        grace=pod.spec.termination_grace_period_seconds or 0,
        ends_by=read_time(pod.meta.deletion_timestamp),
        handover=_handover(pod, created) if pod.spec.node_name else None,
        unreadable=tuple(unreadable),
        missed=tuple(missed),
        requests=of_host,
        traits=read_traits(pod, of_host),
        owner=sys.intern(f"{owner.kind}/{owner.name}") if (owner := pod.controller) else "",
        gang=gang,
        bound_at=(gang and pod.spec.node_name and read_unix_time(pod.labels.get(keys.PLANNED_AT))) or 0.0,
    )


def _last_wins(written: list[Grant]) -> list[Grant]:
    last = {grant.device: grant for grant in written}
    return [grant.as_large_as(last[grant.device]) for grant in written]


def _grants(
    rows: list[list[Cell]], chip: Chip, containers: list[Container], askers: list[Request], mode: str | None
) -> list[Grant]:
    filled = [(position, row) for position, row in enumerate(rows) if row]
    if len(filled) == len(askers):
        # Some writers leave out empty rows, so order says more than position.
        owners = [(request.container, asked_percent(request)) for request in askers]
    elif filled and filled[-1][0] < len(containers):
        owners = [(containers[position], FULL_CORES) for position, _ in filled]
    else:
        raise InputError(f"its {len(filled)} rows of devices do not match the pod's containers")
    return [
        Grant(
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


def _handover(pod: Pod, created: float) -> Handover | None:
    if pod.phase != "Pending":
        return None
    served = not awaits_plugin(pod)
    if served and keys.BIND_TIME not in pod.annotations:
        return None
    return Handover(served, read_unix_time(pod.annotations.get(keys.BIND_TIME)) or created)


def allocation_annotations(holding: Holding, node: NodeInfo, catalogue: Catalogue) -> dict[str, str]:
    """The lasting record of a grant."""
    annotations = {keys.SHARING: _EXCLUSIVE if holding.mutex else _SHARED}
    for name in dict.fromkeys(grant.chip for grant in holding.grants):
        types = {device.id: device.type for device in node.inventories[name].devices}
        rows: list[list[Cell]] = [[] for _ in holding.containers]
        for grant in holding.grants:
            if grant.chip == name:
                rows[grant.position].append(
                    Cell(grant.device, types[grant.device], grant.memory, grant.cores)
                )
        annotations[catalogue.chips[name].keys.allocated] = write_rows(rows)
    return annotations


def binding_annotations(holding: Holding, node: NodeInfo, catalogue: Catalogue, now: float) -> dict[str, str]:
    """Everything that the device plugins read."""
    seconds = str(int(now))
    annotations = allocation_annotations(holding, node, catalogue) | {
        keys.ASSIGNED_NODE: node.name,
        keys.ASSIGNED_TIME: seconds,
        keys.BIND_TIME: seconds,
        keys.BIND_PHASE: "allocating",
    }
    if holding.mode:  # A pod that missed admission may not say the mode that it was placed in.
        annotations[keys.MODE] = holding.mode
    for name in dict.fromkeys(grant.chip for grant in holding.grants):
        chip = catalogue.chips[name]
        annotations[chip.keys.to_allocate] = annotations[chip.keys.allocated]
        grants = [grant for grant in holding.grants if grant.chip == name]
        annotations |= chip.vendor.plugin_annotations(chip, grants, holding.mode, seconds)
    return annotations
