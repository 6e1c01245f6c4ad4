"""What is free, by chip and SuperPod, and who waits for it."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec import Struct

from webhook.filter.fit import could_ever_fit
from webhook.filter.quota import QuotaLeft
from webhook.filter.simulation import Simulation
from webhook.model.container import peak
from webhook.model.demand import Demand, PendingPod
from webhook.model.node import NodeInfo
from webhook.report.gangs import gang_state
from webhook.report.view import chip_view, idle_devices
from webhook.state.cache import ClusterCache
from webhook.wire.times import write_time


class Total(Struct, kw_only=True):
    chip: str
    super_pod: str | None  # None for the whole cluster, and empty for the nodes that are in none.
    nodes: int
    free_nodes: int
    devices: int
    used: int
    usable: int
    reserved: int  # Of the usable ones.
    stranded: int
    spare: int
    unavailable: int


class Waiter(Struct, omit_defaults=True, kw_only=True):
    """A lone pod that waits, or a gang that is not bound."""

    namespace: str
    pod: str | None = None
    gang: str | None = None
    state: str
    devices: dict[str, int]  # What its waiting pods ask for, by chip.
    priority: int
    since: str | None = None


def totals(cache: ClusterCache, nodes: Iterable[str]) -> list[Total]:
    """For each chip, the figures of all these nodes, and then those of each SuperPod."""
    sums: defaultdict[tuple[str, str | None], Counter[str]] = defaultdict(Counter)
    for node in nodes:
        state = cache.bound_state(node)
        for chip, loads in state.loads.items():
            idle = idle_devices(state, chip_view(state, chip))
            unreserved = chip_view(cache.state(node) or state, chip).usable_devices
            figures = idle | {"nodes": 1, "devices": len(loads), "used": len(loads) - sum(idle.values())}
            figures |= {"free_nodes": 0 < len(loads) == unreserved, "reserved": idle["usable"] - unreserved}
            for super_pod in None, cache.super_pod_of(node):
                sums[chip, super_pod].update({name: int(figure) for name, figure in figures.items()})
    in_super_pods = {chip for chip, super_pod in sums if super_pod}
    return [
        Total(chip=chip, super_pod=super_pod, **sums[chip, super_pod])
        for chip, super_pod in sorted(sums, key=lambda key: (key[0], _in_order(key[1])))
        if super_pod is None or chip in in_super_pods
    ]


def _in_order(super_pod: str | None) -> tuple[bool, bool, int, str]:
    return super_pod is not None, not super_pod, len(super_pod or ""), super_pod or ""


def waiters(cache: ClusterCache) -> list[Waiter]:
    """In the order in which they get room: by priority, and then by age. Those behind a gate come last."""
    gangs = [gang for gang in cache.gangs.all() if gang.is_ours and gang_state(gang) != "bound"]
    members = {pod.uid for gang in gangs for pod in gang.waiting}
    found = [
        Waiter(
            namespace=gang.namespace,
            gang=gang.name,
            state=gang_state(gang),
            devices=_devices(gang.waiting),
            priority=min([pod.priority for pod in gang.waiting] or [pod.priority for pod in gang.bound]),
            since=write_time(min(pod.created for pod in gang.waiting)) if gang.waiting else None,
        )
        for gang in gangs
    ]
    found += [
        Waiter(
            namespace=pod.namespace,
            pod=pod.name,
            state="gated" if pod.host.is_gated else "waiting",
            devices=_devices([pod]),
            priority=pod.priority,
            since=write_time(pod.created),
        )
        for pod in cache.waiting.values()
        if pod.demand.chips and pod.uid not in members
    ]
    return sorted(
        found,
        key=lambda each: (each.state == "gated", -each.priority, each.state != "partial", each.since or ""),
    )


def _devices(pods: Iterable[PendingPod]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for wanted in (wanted for pod in pods for wanted in pod.demand.chips):
        counts[wanted.chip.name] += peak((ask.kind, ask.count) for ask in wanted.asks)
    return dict(counts)


def waiting_for_room(simulation: Simulation) -> dict[str, float]:
    """By chip, the devices' worth that waiting pods would get from more nodes like the cluster's own."""
    cache = simulation.cache
    builds = {node.build: node for node in cache.nodes.values()}.values()
    wanted = {chip: 0.0 for node in builds for chip in node.inventories}
    members = {
        pod.uid for gang in cache.gangs.all() if gang_state(gang) == "incomplete" for pod in gang.waiting
    }
    alike: dict[object, list[PendingPod]] = {}
    for pod in cache.waiting.values():
        if not (pod.host.is_gated or pod.uid in members):
            alike.setdefault((pod.demand, pod.namespace, pod.scopes), []).append(pod)
    for pod, *others in alike.values():
        home = next((node for node in builds if could_ever_fit(node, pod.demand)), None)
        if home and not QuotaLeft(simulation, pod).refuses_anywhere(pod.demand):
            for chip, worth in _worth(pod.demand, home).items():
                wanted[chip] += worth * (1 + len(others))
    return wanted


def _worth(demand: Demand, node: NodeInfo) -> dict[str, float]:
    """The devices that a demand takes on a node, with a slice counted by its memory."""
    worth = {}
    for wanted in demand.chips:
        whole = max((device.memory for device in node.inventories[wanted.chip.name].devices), default=0) or 1
        worth[wanted.chip.name] = (
            peak((ask.kind, ask.count * (ask.memory or whole)) for ask in wanted.asks) / whole
        )
    return worth
