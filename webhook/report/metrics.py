"""The allocation view in Prometheus's text format, under HAMi's names.

Written directly: at thousands of nodes, building prometheus-client's samples would stall scheduling.
"""

from collections import Counter, defaultdict
from typing import Literal

from webhook.model.allocation import quota_charges
from webhook.model.catalogue import MIB, Catalogue
from webhook.model.node import NodeState, failed_under
from webhook.model.text import printable
from webhook.report.view import ContainerView, NodeView, ShareView, container_views, idle_devices, node_view
from webhook.state.cache import ClusterCache
from webhook.state.totals import Totals
from webhook.wire.inventory import has_doubtful_pairs

Lines = defaultdict[str, list[str]]  # By metric name.
# Compact has no series for single devices or containers, and anonymous also names no pod or gang.
# Legacy has them all, under HAMi's old names too.
Detail = Literal["anonymous", "compact", "full", "legacy"]
_BRIEF = "anonymous", "compact"

_OF_DEVICES = {
    "hami_gpu_memory_limit_bytes": "A device's memory",
    "hami_gpu_memory_allocated_bytes": "Memory booked on a device",
    "hami_gpu_core_limit_ratio": "A device's core budget, in percent",
    "hami_gpu_core_allocated_ratio": "Core share booked on a device, in percent",
    "hami_gpu_shared_count": "Slots booked on a device",
    "hami_node_gpu_overview": "Memory booked on a device, in bytes, with its figures as labels",
    "hami_node_gpu_memory_allocated_ratio": "Fraction of a device's memory that is booked",
    "hami_vgpu_memory_allocated_bytes": "Memory that a container holds on a device",
    "hami_vgpu_core_allocated_ratio": "Core share that a container holds on a device, in percent",
    "hami_container_vgpu_allocated": "1 for each device that a container holds",
    "hami_container_vmemory_allocated": "Memory that a container holds on a device, in MiB",
    "hami_container_vcore_allocated": "Core share that a container holds on a device, in percent",
}
_OF_NODES_AND_NAMESPACES = {
    "hami_resource_quota_used": "What a namespace has booked of a resource",
    "hami_resource_quota_limit": "A namespace's quota for a resource",
    "npugate_namespace_memory_bytes": "Memory that a namespace's containers hold on a node",
    "npugate_namespace_cores": "Core share that a namespace's containers hold on a node, in percent",
    "npugate_node_devices": "Devices that their plugin lists",
    "npugate_node_memory_bytes": "The memory of a node's devices",
    "npugate_node_booked_memory_bytes": "Memory booked on a node's devices",
    "npugate_node_cores": "The core budgets of a node's devices, in percent of one device",
    "npugate_node_booked_cores": "Core share booked on a node's devices, in percent of one device",
    "npugate_node_overbooked_devices": "Devices that are booked past their memory",
    "npugate_node_free_modules": "Modules with both dies healthy and idle",
    "npugate_node_usable_modules": "Free modules that a new pod can get now",
    "npugate_node_idle_devices": "Devices that no pod holds: usable, stranded, spare or unavailable",
    "npugate_node_spare_ready": "1 while a spare node is idle and all of it is in service",
    "npugate_node_stranded_dies": "Idle dies that no pod can get, for want of their partner",
    "npugate_node_unhealthy_devices": "Devices that their plugin reports as unhealthy",
    "npugate_node_unreadable": "1 while an unreadable annotation blocks a chip on a node",
    "npugate_node_doubtful_pairs": "1 while a node lists only some of its paired dies",
    "npugate_pod_failed_devices": "Devices that have failed under a pod that holds them",
    "npugate_node_unknown_grants": "Allocations with no core share, as their device or its total is unknown",
}
_LEGACY = (
    "GPUDeviceMemoryLimit",
    "GPUDeviceMemoryAllocated",
    "GPUDeviceCoreLimit",
    "GPUDeviceCoreAllocated",
    "GPUDeviceSharedNum",
    "nodeGPUOverview",
    "nodeGPUMemoryPercentage",
    "vGPUMemoryAllocated",
    "vGPUCoreAllocated",
    "QuotaUsed",
)
_ZONE = 'zone="vGPU"'


def families(detail: Detail) -> dict[str, str]:
    """Each metric's name, with the comment lines that open it."""
    meanings = ({} if detail in _BRIEF else _OF_DEVICES) | _OF_NODES_AND_NAMESPACES
    meanings |= dict.fromkeys(_LEGACY if detail == "legacy" else (), "HAMi's old name, with raw values")
    return {name: f"# HELP {name} {meaning}\n# TYPE {name} gauge\n" for name, meaning in meanings.items()}


def node_series(cache: ClusterCache, node: str, detail: Detail) -> dict[str, str]:
    lines: Lines = defaultdict(list)
    state, catalogue = cache.bound_state(node), cache.settings.catalogue
    view, containers = node_view(state, cache.super_pod_of(node)), container_views(state)
    _add_chips(lines, view, containers)
    _add_idle(lines, state, view)
    for name, inventory in state.info.inventories.items():
        if inventory.chip.paired:
            labels = f"{{node={_quoted(view.name)},chip={_quoted(name)}}}"
            lines["npugate_node_doubtful_pairs"].append(
                f"{labels} {has_doubtful_pairs(state.info, inventory):d}"
            )
    failed: Counter[tuple[str, str]] = Counter()
    for pod, ids in failed_under(state):
        failed[pod.namespace, "" if detail == "anonymous" else pod.name] += len(ids)
    for (namespace, name), count in failed.items():
        labels = f"{{node={_quoted(view.name)},namespace={_quoted(namespace)},pod={_quoted(name)}}}"
        lines["npugate_pod_failed_devices"].append(f"{labels} {count}")
    _add_namespaces(lines, view.name, containers)
    if detail not in _BRIEF:
        _add_devices(lines, view, detail == "legacy")
        for container in containers:
            _add_container(lines, container, catalogue, detail == "legacy")
    return _joined(lines)


def quota_series(cache: ClusterCache, detail: Detail) -> dict[str, str]:
    lines: Lines = defaultdict(list)
    booked, resources = Totals[str](), cache.settings.catalogue.resources
    for reservation in cache.reservations.active.values():
        booked.add(
            reservation.allocation.namespace,
            quota_charges(reservation.allocation.shares, cache.settings.catalogue).items(),
        )
    for namespace in sorted(
        {namespace for namespace, _ in cache.quotas.names()}.union(cache.charged.owners())
    ):
        # A series is for the whole namespace, which a quota with scopes does not limit.
        loosest_first = sorted(cache.quotas.limits(namespace), key=lambda limit: -limit.amount)
        limits = {limit.resource: limit.amount for limit in loosest_first if not limit.scope}
        used = {resource: -amount for resource, amount in booked.of(namespace).items()}
        for (resource, _), amount in cache.charged.of(namespace).items():
            used[resource] = used.get(resource, 0) + amount
        # HAMi has no series for a count, so there is one only under a quota.
        shown = {name for name, amount in used.items() if amount and resources[name][1] != "count"}
        for resource in sorted(limits.keys() | shown):
            space, name = _quoted(namespace), _quoted(resource)
            rest = f'limit="{limits.get(resource, 0)}",{_ZONE}}} {used.get(resource, 0)}'
            lines["hami_resource_quota_used"].append(f"{{namespace={space},quota_name={name},{rest}")
            if resource in limits:
                limit = f"{{namespace={space},quota_name={name},{_ZONE}}} {limits[resource]}"
                lines["hami_resource_quota_limit"].append(limit)
            if detail == "legacy":
                lines["QuotaUsed"].append(f"{{quotanamespace={space},quotaName={name},{rest}")
    return _joined(lines)


def _add_chips(lines: Lines, view: NodeView, containers: list[ContainerView]) -> None:
    node = _quoted(view.name)
    for chip in view.chips:
        devices = [device for device in view.devices if device.chip == chip.chip]
        figures = {
            "npugate_node_devices": len(devices),
            "npugate_node_memory_bytes": MIB * sum(device.memory for device in devices),
            "npugate_node_booked_memory_bytes": MIB * sum(device.allocated_mem for device in devices),
            "npugate_node_cores": sum(device.core_limit or 0 for device in devices),
            "npugate_node_booked_cores": sum(device.allocated_cores or 0 for device in devices),
            "npugate_node_overbooked_devices": sum(
                device.allocated_mem > device.memory for device in devices
            ),
            "npugate_node_free_modules": chip.free_modules,
            "npugate_node_usable_modules": chip.usable_modules,
            "npugate_node_stranded_dies": chip.stranded_dies,
            "npugate_node_unhealthy_devices": chip.unhealthy_devices,
            "npugate_node_unreadable": int(chip.fault is not None),
        }
        labels = f"{{node={node},chip={_quoted(chip.chip)}}}"
        for name, value in figures.items():
            if value is not None:
                lines[name].append(f"{labels} {value}")
    unknown = sum(share.allocated_cores is None for container in containers for share in container.devices)
    if view.chips or unknown:
        lines["npugate_node_unknown_grants"].append(f"{{node={node}}} {unknown}")


def _add_idle(lines: Lines, state: NodeState, view: NodeView) -> None:
    node = _quoted(view.name)
    for chip in view.chips:
        for why, count in idle_devices(state, chip).items():
            labels = f'{{node={node},chip={_quoted(chip.chip)},state="{why}"}}'
            lines["npugate_node_idle_devices"].append(f"{labels} {count}")
    if view.spare and view.chips:
        is_whole = 0 < len(view.devices) == sum(chip.spare_devices for chip in view.chips)
        labels = f"{{node={node},super_pod={_quoted(view.super_pod)}}}"
        lines["npugate_node_spare_ready"].append(f"{labels} {is_whole:d}")


def _add_namespaces(lines: Lines, node: str, containers: list[ContainerView]) -> None:
    held: defaultdict[tuple[str, str], list[ShareView]] = defaultdict(list)
    for container in containers:
        for share in container.devices:
            held[container.namespace, share.type].append(share)
    for (namespace, kind), shares in held.items():
        labels = f"{{node={_quoted(node)},namespace={_quoted(namespace)},device_type={_quoted(kind)}}}"
        memory = MIB * sum(share.allocated_mem for share in shares)
        cores = sum(share.allocated_cores or 0 for share in shares)
        lines["npugate_namespace_memory_bytes"].append(f"{labels} {memory}")
        lines["npugate_namespace_cores"].append(f"{labels} {cores}")


def _add_devices(lines: Lines, view: NodeView, legacy: bool) -> None:
    node = _quoted(view.name)
    for device in view.devices:
        uuid, kind, cores = _quoted(device.id), _quoted(device.type), device.raw_core_limit
        total, booked = device.memory * MIB, device.allocated_mem * MIB
        labels = f'{{node={node},device_uuid={uuid},device_index="{device.index}",device_type={kind},{_ZONE}'
        lines["hami_gpu_memory_limit_bytes"].append(f"{labels}}} {total}")
        lines["hami_gpu_memory_allocated_bytes"].append(f'{labels},device_cores="{cores}"}} {booked}')
        lines["hami_gpu_shared_count"].append(f"{labels}}} {device.allocated_slots}")
        overview = f'{labels},device_cores="{cores}",device_memory_limit="{device.memory}"}} {booked}'
        lines["hami_node_gpu_overview"].append(overview)
        if device.allocated_cores is not None:
            lines["hami_gpu_core_limit_ratio"].append(f"{labels}}} {device.core_limit}")
            lines["hami_gpu_core_allocated_ratio"].append(f"{labels}}} {device.allocated_cores}")
        if total:
            lines["hami_node_gpu_memory_allocated_ratio"].append(f"{labels}}} {booked / total}")
        if not legacy:
            continue
        untyped = f'{{nodeid={node},deviceuuid={uuid},deviceidx="{device.index}",{_ZONE}'
        labels = f"{untyped},devicetype={kind}"
        lines["GPUDeviceMemoryLimit"].append(f"{labels}}} {total}")
        lines["GPUDeviceMemoryAllocated"].append(f'{labels},devicecores="{cores}"}} {booked}')
        lines["GPUDeviceCoreLimit"].append(f"{labels}}} {cores}")
        lines["GPUDeviceCoreAllocated"].append(f"{labels}}} {device.raw_allocated_cores}")
        lines["GPUDeviceSharedNum"].append(f"{labels}}} {device.allocated_slots}")
        lines["nodeGPUOverview"].append(
            f'{labels},devicecores="{cores}",devicememorylimit="{device.memory}"}} {booked}'
        )
        if total:
            lines["nodeGPUMemoryPercentage"].append(f"{untyped}}} {booked / total}")


def _add_container(lines: Lines, container: ContainerView, catalogue: Catalogue, legacy: bool) -> None:
    node, namespace, pod = _quoted(container.node), _quoted(container.namespace), _quoted(container.pod)
    index = f'"{container.container_index}"'
    names = f"namespace={namespace},node={node},pod={pod},container_index={index},{_ZONE}"
    old_names = f"podnamespace={namespace},nodename={node},podname={pod},containeridx={index},{_ZONE}"
    web_ui_names = (
        f"node={node},pod_name={pod},container_name={_quoted(container.container)},namespace_name={namespace},"
        f"container_pod_uuid={_quoted(f'{container.container}:{container.pod_uid}')}"
    )
    for share in container.devices:
        uuid, kind, provider = (
            _quoted(share.id),
            _quoted(share.type),
            catalogue.chips[share.chip].vendor.title,
        )
        hami = f"{{{names},device_uuid={uuid}}}"
        web_ui = f'{{{web_ui_names},provider="{provider}",device_type={kind},device_uuid={uuid}}}'
        lines["hami_vgpu_memory_allocated_bytes"].append(f"{hami} {share.allocated_mem * MIB}")
        lines["hami_container_vgpu_allocated"].append(f"{web_ui} 1")
        lines["hami_container_vmemory_allocated"].append(f"{web_ui} {share.allocated_mem}")
        if share.allocated_cores is not None:
            lines["hami_vgpu_core_allocated_ratio"].append(f"{hami} {share.allocated_cores}")
            lines["hami_container_vcore_allocated"].append(f"{web_ui} {share.allocated_cores}")
        if legacy:
            old = f"{{{old_names},deviceuuid={uuid}}}"
            lines["vGPUMemoryAllocated"].append(f"{old} {share.allocated_mem * MIB}")
            lines["vGPUCoreAllocated"].append(f"{old} {share.raw_allocated_cores}")


def _joined(lines: Lines) -> dict[str, str]:
    return {name: name + f"\n{name}".join(samples) + "\n" for name, samples in lines.items()}


def _quoted(value: str) -> str:
    return '"' + printable(value).replace("\\", "\\\\").replace('"', '\\"') + '"'
