"""How long a pod waits when kube-scheduler has a backlog to try again, and how soon freed room is taken."""

import contextlib
import itertools
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks import kube_scheduler, objects, servers
from benchmarks.figures import expect, rounded
from benchmarks.fleet import CARDS, DEVICES
from benchmarks.rig import PENDING, RESIDENTS, Rig
from tests.sandbox.oracle import DIES, Ask, Host, Shape

_WAITER = Shape(DIES, (Ask(DEVICES),))  # No node is empty.
_NEWCOMER = Shape(CARDS, (Ask(1),))
_MOST_SECONDS = 180
_REPORT_SECONDS = 30  # Each device plugin writes to its node this often.
_STOCK = {"podInitialBackoffSeconds": 1, "podMaxBackoffSeconds": 10}
_BURSTS = 3
_STOCK_TRIES = 3  # Each may take a whole round of the queue.


def run(rig: Rig, hosts: list[Host]) -> None:
    with kube_scheduler.ApplicantsKubelet(rig.plane), _plugins_reporting(rig, hosts):
        ours = _measure(rig, hosts, {}, rig.sizes.endings)
        stock = _measure(rig, hosts, _STOCK, min(rig.sizes.endings, _STOCK_TRIES))
        # The sides take turns, since a shared machine's speed drifts.
        rounds = [
            [_first_round(rig, hosts, has_extender) for has_extender in (True, False)]
            for _ in range(min(rig.sizes.rounds, _BURSTS))
        ]
    rig.results.raw["backlog"] = {"chart": ours, "stock": stock, "rounds": rounds}
    usual, add = statistics.median(ours["usual"] + stock["usual"]), rig.results.add
    for key, waits, title, most in (
        (
            "chart",
            ours["behind"],
            f"Worst wait behind a burst of {rig.sizes.backlog:,} pods, to the usual",
            5,
        ),
        ("stock", stock["behind"], "The same, with kube-scheduler's own back-off", None),
    ):
        detail = f"{_ms(max(waits))} against {_ms(usual)}; median {_ms(statistics.median(waits))}"
        add(f"backlog.{key}", title, max(waits) / usual, detail, most=most)
    title = "The burst's first round, to a bare kube-scheduler's"
    detail = "; ".join(f"{rounded(first)} s against {rounded(bare)} s" for first, bare in rounds)
    add("backlog.round", title, statistics.median(first / bare for first, bare in rounds), detail, most=1.5)
    taken, its = statistics.fmean(ours["taken"]), statistics.fmean(stock["taken"])
    title = "Time to take freed room, with kube-scheduler's own back-off to ours"
    add("backlog.taken", title, its / taken, f"{_ms(its)} against {_ms(taken)}")


def _ms(seconds: float) -> str:
    return f"{rounded(1000 * seconds)} ms"


def _measure(rig: Rig, hosts: list[Host], overrides: dict, tries: int) -> dict[str, list[float]]:
    with servers.extender(rig, "npugate") as server, kube_scheduler.running(rig, server, **overrides):
        trial = _Trial(rig, hosts)
        trial.newcomer()  # kube-scheduler has started once this one is bound.
        seconds = {"usual": [trial.newcomer() for _ in range(rig.sizes.endings)]}
        trial.burst()
        # With the chart's back-off, the tries go on until the first ones have run out.
        until = time.monotonic() + (0 if overrides else rig.sizes.backlog_seconds)
        seconds["behind"] = [trial.newcomer() for _ in range(tries)]
        while time.monotonic() < until:
            seconds["behind"].append(trial.newcomer())
        seconds["taken"] = [trial.free_a_node() for _ in range(tries)]
    rig.delete_pods(PENDING)
    trial.restore()
    return seconds


def _first_round(rig: Rig, hosts: list[Host], has_extender: bool) -> float:
    """With no extender, the burst is refused for its -memory, which no node lists."""
    with (
        servers.extender(rig, "npugate") if has_extender else contextlib.nullcontext() as server,
        kube_scheduler.running(rig, server),
    ):
        trial = _Trial(rig, hosts, has_devices=has_extender)
        trial.newcomer()
        seconds = trial.burst()
    rig.delete_pods(PENDING)
    return seconds


class _Trial:
    def __init__(self, rig: Rig, hosts: list[Host], has_devices: bool = True) -> None:
        self._rig, self._api, self._has_devices = rig, rig.plane.api, has_devices
        self._serial = itertools.count()
        self._previous: dict | None = None
        self._hosts = [host for host in hosts if host.chip == DIES and not host.unhealthy]
        self._emptied: list[Host] = []

    def newcomer(self) -> float:
        """The previous one ends, and a pod that fits is made at once."""
        pod = objects.pod(f"newcomer-{next(self._serial)}", _NEWCOMER, PENDING)
        if not self._has_devices:
            pod["spec"]["containers"][0]["resources"] = {}
        previous, self._previous = self._previous, pod

        def end_and_create() -> float:
            if previous:
                self._rig.delete_pods(PENDING, previous["metadata"]["name"])
            started = time.perf_counter()
            self._api.create(pod)
            return started

        return self._until_bound(end_and_create, f"metadata.name={pod['metadata']['name']},spec.nodeName!=")

    def burst(self) -> float:
        """The seconds from the first pod's creation until a newcomer behind them all is bound."""
        started, count = time.perf_counter(), self._rig.sizes.backlog
        self._rig.each(
            self._api.create, [objects.pod(f"waiter-{n:04}", _WAITER, PENDING) for n in range(count)]
        )
        self.newcomer()
        return time.perf_counter() - started

    def free_a_node(self) -> float:
        host = self._hosts[len(self._emptied)]
        self._emptied.append(host)
        for resident in host.residents[1:]:
            self._rig.delete_pods(RESIDENTS, resident.name)

        def end_the_last() -> float:
            started = time.perf_counter()
            self._rig.delete_pods(RESIDENTS, host.residents[0].name)
            return started

        return self._until_bound(end_the_last, f"spec.nodeName={host.name}")

    def restore(self) -> None:
        for host in self._emptied:
            for resident in host.residents:
                self._rig.add_resident(host, resident)

    def _until_bound(self, begin: Callable[[], float], selector: str) -> float:
        time.sleep(self._rig.sizes.ending_gap)
        version = self._api.get(kube_scheduler.PODS, limit=1)["metadata"]["resourceVersion"]
        started = begin()
        query = {"fieldSelector": selector, "resourceVersion": version, "timeoutSeconds": _MOST_SECONDS}
        with contextlib.closing(self._api.watch(kube_scheduler.PODS, **query)) as events:
            expect(next(events, {}).get("type") == "ADDED", f"no pod was bound with {selector}")
        return time.perf_counter() - started


@contextlib.contextmanager
def _plugins_reporting(rig: Rig, hosts: list[Host]) -> Iterator[None]:
    """Each report makes kube-scheduler try the backlog again, as an ending does."""
    stopped = threading.Event()

    def report() -> None:
        for host in itertools.cycle(hosts):
            if stopped.wait(_REPORT_SECONDS / len(hosts)):
                return
            handshake = {f"hami.io/node-handshake-{host.chip}": time.strftime("Reported_%Y.%m.%d %H:%M:%S")}
            rig.plane.api.patch(f"/api/v1/nodes/{host.name}", {"metadata": {"annotations": handshake}})

    with ThreadPoolExecutor(1) as pool:
        reporting = pool.submit(report)
        try:
            yield
        finally:
            stopped.set()
        reporting.result()
