"""Replays the experiment of "Beware of Fragmentation" (Weng et al., USENIX ATC 2023) on Alibaba's trace."""

import csv
import random
import statistics
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import msgspec

from benchmarks import objects
from benchmarks.figures import expect
from benchmarks.rig import PENDING, Rig
from tests.sandbox import manifests
from webhook.config import load_settings
from webhook.filter.placing import place_group
from webhook.filter.ranking import Rankings
from webhook.filter.simulation import Simulation
from webhook.model.demand import LEAST_WASTE
from webhook.model.group import alone
from webhook.state.cache import ClusterCache
from webhook.wire.allocation import allocation_annotations
from webhook.wire.demands import read_pending_pod
from webhook.wire.objects import Node, Pod

CHIP, MEMORY = "Ascend910B3", 65536
NODES = "openb_node_list_gpu_node.csv"
POLICIES = (LEAST_WASTE, "best fit", "binpack")
ASKED = 1.3
_LOAD, _TURNOVER = 0.95, 2
# By list, the share to reach. The score's weights were chosen on the first three. The others must beat FGD.
TARGETS = {
    "default": 95.6,
    "gpushare100": 87.2,
    "multigpu50": 97.2,
    "cpu100": 95.35,
    "gpushare60": 91.4,
    "multigpu30": 96.46,
}

Placed = tuple[str, list[int]]  # A node, and the indexes of its devices.


class Request(NamedTuple):
    cpu: int  # Thousandths.
    memory: int  # MiB.
    devices: int
    percent: int

    @property
    def share(self) -> float:
        return self.devices * self.percent / 100


def read_nodes(trace: Path) -> list[dict]:
    """Each GPU becomes a soft 910B3 with a slot for each percent."""
    nodes = []
    for row in _rows(trace, NODES):
        labels = {"hami-vnpu-core": "true"}
        node = manifests.node(
            row["sn"], CHIP, int(row["gpu"]), soft=True, network=False, slots=100, labels=labels
        )
        node["status"]["allocatable"] |= {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi"}
        nodes.append(node)
    return nodes


def read_requests(trace: Path, name: str) -> list[Request]:
    return [
        Request(
            int(row["cpu_milli"]), int(row["memory_mib"]), int(row["num_gpu"]), int(row["gpu_milli"]) // 10
        )
        for row in _rows(trace, f"openb_pod_list_{name}.csv")
    ]


def _rows(trace: Path, name: str) -> list[dict[str, str]]:
    return list(csv.DictReader((trace / name).read_text(encoding="utf-8-sig").splitlines()))


def devices_of(nodes: list[dict]) -> int:
    return sum(int(node["status"]["allocatable"][manifests.resource(CHIP)]) // 100 for node in nodes)


def arrivals(requests: list[Request], total: float, chance: random.Random) -> Iterator[Request]:
    """The list in a random order, and then random pods of it, until they ask for so many devices."""
    left, asked = chance.sample(requests, len(requests)), 0.0
    while asked < total:
        yield (request := left.pop() if left else chance.choice(requests))
        asked += request.share


def pod_of(name: str, request: Request) -> dict:
    """As admission leaves it."""
    limits = {"cpu": f"{request.cpu}m", "memory": f"{request.memory}Mi"}
    if request.devices:
        memory = MEMORY * request.percent // 100
        limits |= {CHIP: request.devices, f"{CHIP}-memory": memory, f"{CHIP}-core": request.percent}
    annotations = {manifests.MODE: "hami-core"} if request.devices else {}
    pod = manifests.pod(
        name, limits, namespace=PENDING, annotations=annotations, schedulerName=objects.SCHEDULER
    )
    pod["spec"]["containers"][0]["resources"]["requests"] = pod["spec"]["containers"][0]["resources"][
        "limits"
    ]
    return pod


class Cluster:
    """Counts what is free, and checks each answer by that. It places as the paper's best fit does."""

    def __init__(self, nodes: list[dict]) -> None:
        self.allocated, self.homes = 0.0, dict[str, tuple[Request, str, list[int]]]()
        self._all, self._free, self._left = {}, {}, {}
        for node in nodes:
            name, offered = node["metadata"]["name"], node["status"]["allocatable"]
            self._all[name] = int(offered["cpu"].removesuffix("m")), int(offered["memory"].removesuffix("Mi"))
            self._free[name], self._left[name] = list(self._all[name]), [100] * devices_of([node])
        self._most_cpu = max(cpu for cpu, _ in self._all.values())

    def roomy(self, request: Request) -> list[str]:
        """The nodes that kube-scheduler's own filters would pass."""
        return [
            node for node, free in self._free.items() if free[0] >= request.cpu and free[1] >= request.memory
        ]

    def offer(self, name: str, request: Request) -> bool:
        """Binds a pod if it fits."""
        if (placed := self.place(name, request, self.roomy(request))) is None:
            return False
        expect(len(set(placed[1])) == request.devices, f"{request} was given {placed}")
        self.homes[name] = request, *placed
        self._count(name, 1)
        return True

    def end(self, name: str) -> None:
        if name in self.homes:
            self._count(name, -1)
            del self.homes[name]

    def place(self, name: str, request: Request, roomy: list[str]) -> Placed | None:
        """The node with the least CPU and devices left, and on it the fullest devices."""
        for node in sorted(
            roomy, key=lambda each: self._free[each][0] / self._most_cpu + sum(self._left[each]) / 800
        ):
            fitting = sorted(
                (left, index) for index, left in enumerate(self._left[node]) if left >= request.percent
            )
            if len(fitting) >= request.devices:
                return node, [index for _, index in fitting[: request.devices]]
        return None

    def emptiest(self, request: Request, roomy: list[str]) -> str | None:
        """Where the default scheduler's LeastAllocated puts a pod with no device."""

        def score(node: str) -> float:
            (cpu, memory), (all_cpu, all_memory) = self._free[node], self._all[node]
            return (cpu - request.cpu) / all_cpu + (memory - request.memory) / all_memory

        return max(roomy, key=score, default=None)

    def _count(self, name: str, sign: int) -> None:
        request, node, indexes = self.homes[name]
        self._free[node][0] -= sign * request.cpu
        self._free[node][1] -= sign * request.memory
        self.allocated += sign * request.share
        for index in indexes:
            self._left[node][index] -= sign * request.percent
        expect(min(*self._left[node], *self._free[node]) >= 0, f"{node} is overbooked")


class Product(Cluster):
    """Device pods go through the product's own cache and placement."""

    def __init__(self, nodes: list[dict], policy: str = LEAST_WASTE) -> None:
        super().__init__(nodes)
        settings = msgspec.structs.replace(load_settings(), node_policy=policy, device_policy=policy)
        self._cache = ClusterCache(settings)
        self._rankings = Rankings(self._cache)
        self.grants: dict[str, dict[str, str]] = {}
        for node in nodes:
            self._cache.observe_node(msgspec.convert(node, Node))

    def place(self, name: str, request: Request, roomy: list[str]) -> Placed | None:
        cache, pod, indexes = self._cache, msgspec.convert(pod_of(name, request), Pod), []
        pod.meta.uid = name
        if pending := read_pending_pod(pod, cache.settings):
            found = place_group(Simulation(self._rankings), alone(pending, frozenset(roomy), True))
            if not found:
                return None
            allocation = found[0].allocation
            node, indexes = allocation.node, [int(use.device.rpartition("-")[2]) for use in allocation.uses]
            self.grants[name] = allocation_annotations(
                allocation, cache.nodes[node], cache.settings.catalogue
            )
            pod.meta.annotations |= self.grants[name]
        elif not (node := self.emptiest(request, roomy)):
            return None
        pod.spec.node_name = node
        cache.observe_pod(pod)
        return node, indexes

    def end(self, name: str) -> None:
        super().end(name)
        self._cache.forget_pod(name)


def _cluster(nodes: list[dict], policy: str) -> Cluster:
    return Cluster(nodes) if policy == "best fit" else Product(nodes, policy)


def fill(trace: Path, name: str, policy: str, seed: int) -> list[float]:
    """The percentage of the devices that is allocated, at each percent of them that has been asked for."""
    nodes = read_nodes(trace)
    cluster, total, asked, curve = _cluster(nodes, policy), devices_of(nodes), 0.0, [0.0]
    for number, request in enumerate(
        arrivals(read_requests(trace, name), ASKED * total, random.Random(seed))
    ):
        cluster.offer(f"pod-{number}", request)
        asked += request.share
        while len(curve) <= min(100 * asked / total, 100 * ASKED):
            curve.append(100 * cluster.allocated / total)
    return curve


def churn(trace: Path, name: str, policy: str, seed: int) -> int:
    """How many device pods are refused, while random pods leave so that those offered ask for 95 %."""
    nodes, chance = read_nodes(trace), random.Random(seed)
    cluster, total = _cluster(nodes, policy), devices_of(nodes)
    offered, asked, refused = [], 0.0, 0
    for number, request in enumerate(list(arrivals(read_requests(trace, name), _TURNOVER * total, chance))):
        while asked + request.share > _LOAD * total:
            leaver, its_request = offered.pop(chance.randrange(len(offered)))
            cluster.end(leaver)
            asked -= its_request.share
        refused += not cluster.offer(f"pod-{number}", request) and request.devices > 0
        offered.append((f"pod-{number}", request))
        asked += request.share
    return refused


def run(rig: Rig) -> None:
    if rig.trace is None:
        return
    seeds, add = range(1, rig.sizes.weeks + 1), rig.results.add
    curves = rig.results.raw["trace"] = {}
    with ProcessPoolExecutor() as pool:

        def start(play, name: str, policy: str) -> list:
            return [pool.submit(play, rig.trace, name, policy, seed) for seed in seeds]

        fills = {name: {each: start(fill, name, each) for each in POLICIES} for name in TARGETS}
        churns = [start(churn, "default", policy) for policy in (LEAST_WASTE, "binpack")]
        for name, policies in fills.items():
            runs = {policy: [each.result() for each in futures] for policy, futures in policies.items()}
            curves[name] = {
                policy: [statistics.fmean(point) for point in zip(*each, strict=True)]
                for policy, each in runs.items()
            }
            ours, best_fit, binpack = (curve[-1] for curve in curves[name].values())
            each = ", ".join(f"{curve[-1]:.2f}" for curve in runs[LEAST_WASTE])
            detail = f"{ours:.2f}, of {each}; best fit {best_fit:.2f}, binpack {binpack:.2f}"
            add(
                f"trace.{name}",
                f"Devices allocated on the list {name}",
                ours,
                detail,
                "%",
                least=TARGETS[name],
            )
        ours, binpack = (statistics.fmean(each.result() for each in futures) for futures in churns)
    detail = f"{ours:.0f} against {binpack:.0f}"
    add(
        "trace.churn", "Refusals while pods come and go, to binpack's", ours / max(binpack, 1), detail, most=1
    )
