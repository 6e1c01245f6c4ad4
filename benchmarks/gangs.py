"""What gangs cost: binding a large one, and filtering other pods while many wait."""

import contextlib
import dataclasses
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks import kube_scheduler, objects, servers
from benchmarks.figures import expect, rounded, summary
from benchmarks.filtering import Trial
from benchmarks.fleet import DEVICES
from benchmarks.rig import PENDING, RESIDENTS, Rig, let_watches_settle
from tests.sandbox import Kubelet, wait_for
from tests.sandbox.oracle import DIES, Ask, Host, Shape
from webhook.planning.long_waiters import MOST_WAITERS
from webhook.wire.keys import PLAN

_WHOLE_NODE = Shape(DIES, (Ask(DEVICES),))
_WAITING = "waiting"  # A namespace.
_RETRIES = 5  # Of waiting members, between two timed calls.
_MOST_SECONDS = 120


def run(rig: Rig, hosts: list[Host]) -> None:
    dies = [host for host in hosts if host.chip == DIES]
    homes = {host.name: str(place // rig.sizes.super_pod) for place, host in enumerate(dies)}
    rig.each(lambda name: _label(rig, name, homes[name]), homes)
    # Room is reserved at once, so that its upkeep is part of what the waiting gangs cost.
    with servers.extender(rig, "npugate", flags=["--reserve-after=1s"]) as server:
        _compare_filters(rig, server, hosts)
    with (
        _vacated(rig, hosts) as vacated,
        kube_scheduler.ApplicantsKubelet(rig.plane) as kubelet,
        servers.extender(rig, "npugate") as server,
        kube_scheduler.running(rig, server),
    ):
        _compare_binds(rig, vacated, homes, kubelet)
    rig.each(lambda name: _label(rig, name, None), homes)


def _label(rig: Rig, node: str, super_pod: str | None) -> None:
    rig.plane.api.patch(f"/api/v1/nodes/{node}", {"metadata": {"labels": {objects.SUPER_POD: super_pod}}})


def _pods(name: str, count: int, namespace: str, annotations: dict[str, str]) -> list[dict]:
    return [objects.pod(f"{name}-{rank:02}", _WHOLE_NODE, namespace, annotations) for rank in range(count)]


def _report(rig: Rig, key: str, title: str, ours: list[float], base: list[float], unit: str) -> None:
    ratios = [one / other for one, other in zip(ours, base, strict=True)]
    detail = (
        f"{rounded(statistics.median(ours))} {unit} against {rounded(statistics.median(base))} {unit}; "
        f"rounds from {rounded(min(ratios))} to {rounded(max(ratios))}"
    )
    rig.results.raw.setdefault("gangs", {})[key] = {"measured": ours, "baseline": base, "unit": unit}
    rig.results.add(f"gangs.{key}", title, statistics.median(ratios), detail, most=1.5)


@contextlib.contextmanager
def _vacated(rig: Rig, hosts: list[Host]) -> Iterator[list[Host]]:
    """Empties half as many nodes again as the gang needs, evenly spread, so that there is a choice."""
    sound = [host for host in hosts if host.chip == DIES and not host.unhealthy]
    count = rig.sizes.gang * 3 // 2
    chosen = {host.name: host for host in (sound[n * len(sound) // count] for n in range(count))}
    away = [(host, resident) for host in chosen.values() for resident in host.residents]
    rig.each(lambda each: rig.delete_pods(RESIDENTS, each[1].name), away)
    yield [dataclasses.replace(host, residents=[]) if host.name in chosen else host for host in hosts]
    rig.each(lambda each: rig.add_resident(*each), away)


def _compare_binds(rig: Rig, hosts: list[Host], homes: dict[str, str], kubelet: Kubelet) -> None:
    size, block = rig.sizes.gang, rig.sizes.block
    seconds = {"lone": [], "gang": [], "blocks": []}
    # In turns, so that a slow spell of the machine falls on all. The first round warms up.
    for number in range(1 + rig.sizes.rounds):
        for kind, times in seconds.items():
            name = f"{kind}-{number}"
            annotations = {} if kind == "lone" else objects.gang(name, size, block * (kind == "blocks"))
            took, nodes = _bind(rig, _pods(name, size, PENDING, annotations), hosts, kubelet)
            times += [took] if number else []
            for first in range(0, size, block) if kind == "blocks" else ():
                used = {homes[node] for node in nodes[first : first + block]}
                expect(len(used) == 1, f"a block of {name} lies in SuperPods {sorted(used)}")
    title = f"Time to bind a gang of {size} x {DEVICES} dies, to the same pods alone"
    _report(rig, "gang", title, seconds["gang"], seconds["lone"], "s")
    _report(rig, "blocks", f"The same in blocks of {block} nodes", seconds["blocks"], seconds["lone"], "s")


def _bind(rig: Rig, pods: list[dict], hosts: list[Host], kubelet: Kubelet) -> tuple[float, list[str]]:
    """The seconds from the first pod's creation to the last Binding, and each pod's node."""
    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(list, kube_scheduler.arrivals(rig, len(pods), _MOST_SECONDS))
        let_watches_settle()
        started = time.perf_counter()
        rig.each(rig.plane.api.create, pods)
        times = watching.result()
    shapes = {pod["metadata"]["name"]: _WHOLE_NODE for pod in pods}
    expect(len(times) == len(pods), f"only {len(times)} of {min(shapes)} and its like were bound")
    bound = kube_scheduler.served_pods(rig)
    kube_scheduler.check_grants("npugate", bound, shapes, hosts, kubelet)
    rig.delete_pods(PENDING)
    nodes = {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in bound}
    return times[-1] - started, [nodes[name] for name in shapes]


def _compare_filters(rig: Rig, server: servers.Server, hosts: list[Host]) -> None:
    sizes = rig.sizes
    rig.plane.namespace(_WAITING)
    trial = Trial(rig, server, hosts, kept_nodes=MOST_WAITERS * sizes.waiting_gang)
    trial.cold()
    quiet, crowded, retries = [], [], []
    for _ in range(sizes.rounds):
        quiet.append(trial.warm(sizes.gang_calls)["median"])
        with _waiting_gangs(rig, server, [host.name for host in hosts], retries) as retry:
            crowded.append(trial.warm(sizes.gang_calls, retry)["median"])
    title = f"Median filter with {sizes.waiting_gangs} gangs waiting, to none"
    _report(rig, "waiting", title, crowded, quiet, "ms")
    rig.results.add(
        "gangs.member", "Median filter of a waiting member", summary(retries)["median"], unit="ms"
    )


@contextlib.contextmanager
def _waiting_gangs(
    rig: Rig, server: servers.Server, nodes: list[str], seconds: list[float]
) -> Iterator[Callable[[], None]]:
    """No node is empty, so none can start. Gives a function that tries a few members again.

    kube-scheduler filters one pod at a time, so its retries come between other pods' calls, never during one.
    """
    api, size = rig.plane.api, rig.sizes.waiting_gang
    names = [f"gang-{number:02}" for number in range(rig.sizes.waiting_gangs)]
    pods = [pod for name in names for pod in _pods(name, size, _WAITING, objects.gang(name, size))]
    members = [api.create(pods[0]), *rig.each(api.create, pods[1:])]  # The oldest is sure of a turn.
    in_turn = itertools.cycle(members)

    def retry(count: int = _RETRIES) -> None:
        for pod in itertools.islice(in_turn, count):
            expect(not server.filter(pod, nodes), "a gang was given a node with no room for it")
            seconds.append(server.took)

    retry(len(members))
    del seconds[-len(members) :]
    wait_for(lambda: PLAN in api.get(api.path(members[0]))["metadata"]["annotations"], "room to be kept")
    yield retry
    rig.delete_pods(_WAITING)
    let_watches_settle()
