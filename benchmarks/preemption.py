"""A search for victims on full nodes, against an uncached filter for the same pod. In process."""

import random
import statistics
import time

from benchmarks import fleet, inprocess
from benchmarks.figures import expect, rounded
from benchmarks.fleet import CARDS, DEVICES
from benchmarks.rig import Rig
from tests.sandbox.oracle import DIES, SOFT, Ask, Host, Shape, place
from webhook.config import load_settings
from webhook.filter.options import Options
from webhook.filter.placing import Candidate
from webhook.filter.ranking import Rankings
from webhook.filter.simulation import Simulation
from webhook.model.demand import PendingPod
from webhook.model.group import alone
from webhook.planning.preemption import plan_preemption
from webhook.state.cache import ClusterCache

_PRIORITIES = (0, 0, 100, 100, 500, 2000)
_PREEMPTOR = 1000
_SLICES = [
    Shape(CARDS, (Ask(1, memory, cores),), SOFT) for memory, cores in ((16384, 25), (20000, 30), (32768, 50))
]
# What fills the nodes, and what the preemptors ask.
_CASES = {
    "whole devices": (
        [Shape(DIES, (Ask(count),)) for count in (2, 2, 4)],
        [Shape(DIES, (Ask(count),)) for count in (2, 4, 8)],
    ),
    "slices": (_SLICES, [_SLICES[2], Shape(CARDS, (Ask(1, 60000, 100),), SOFT), Shape(CARDS, (Ask(4),))]),
}


def run(rig: Rig) -> None:
    settings, nodes = load_settings(None, None), rig.sizes.compared
    for name, (tenants, shapes) in _CASES.items():
        random_, chip = random.Random(0), tenants[0].chip
        hosts = {
            f"node-{n:04}": Host(f"node-{n:04}", chip, DEVICES, chip == CARDS, chip == DIES)
            for n in range(nodes)
        }
        for host in hosts.values():
            fleet.fill(host, tenants, [1] * len(tenants), random_)
        cache = inprocess.cache_of(list(hosts.values()), settings, _PRIORITIES)
        pairs = []
        for shape in shapes:
            pending = inprocess.pod("preemptor", shape, settings, priority=_PREEMPTOR)
            rounds = [_round(cache, pending) for _ in range(1 + rig.sizes.rounds)]
            _check(rounds[0][2], shape, hosts)
            pairs.append([1000 * statistics.median(each[column] for each in rounds[1:]) for column in (0, 1)])
        rig.results.raw.setdefault("preemption_ms", {})[name] = pairs
        refusal, search = max(pairs, key=lambda pair: pair[1] / pair[0])
        detail = (
            f"{rounded(search)} ms against {rounded(refusal)} ms, for the worst of {len(shapes)} requests"
        )
        title = f"Preemption search at {nodes:,} nodes of {name}, to an uncached filter"
        rig.results.add(f"preemption.{name}", title, search / refusal, detail, most=5)


def _round(cache: ClusterCache, pending: PendingPod) -> tuple[float, float, Candidate | None]:
    """A filter that finds no room has to say why for each node, so that is part of its cost."""
    started = time.process_time()
    simulation, group = Simulation(Rankings(cache)), alone(pending, cache.nodes.keys(), passed_filters=True)
    options = Options(simulation, group.members[0])
    expect(options.best() is None, "a full cluster had room")
    for node in cache.nodes:
        options.refusal(node)
    refused = time.process_time()
    plan = next(iter(plan_preemption(simulation, group, time.time())), None)
    return refused - started, time.process_time() - refused, plan


def _check(plan: Candidate | None, shape: Shape, hosts: dict[str, Host]) -> None:
    expect(
        plan and all(pod.priority < _PREEMPTOR for pod in plan.victims), f"a wrong plan for {shape}: {plan}"
    )
    host, victims = hosts[plan.allocation.node], {pod.name for pod in plan.victims}

    def fits_without(names: set[str]) -> bool:
        return bool(place(host.without(names), shape))

    expect(fits_without(victims), f"evicting {victims} makes no room for {shape}")
    expect(not any(fits_without(victims - {name}) for name in victims), f"one of {victims} need not go")
