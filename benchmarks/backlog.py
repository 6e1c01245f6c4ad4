"""How long a pod waits when kube-scheduler has a backlog to try again, and how soon freed room is taken."""

import contextlib
import itertools
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks import kube_scheduler, objects, servers
from benchmarks.figures import expect, paired_ratio, rounded
from benchmarks.fleet import CARDS, DEVICES
from benchmarks.rig import PENDING, RESIDENTS, Rig
from tests.sandbox.oracle import DIES, Ask, Host, Shape

_WAITER = Shape(DIES, (Ask(DEVICES),))  # No node is empty.
_NEWCOMER = Shape(CARDS, (Ask(1),))
_REPORT_SECONDS = 30  # Each device plugin writes to its node this often.
_STOCK = {"podMaxBackoffSeconds": 10}
_PATIENT = {"podInitialBackoffSeconds": 60}
_MOST_SECONDS = 180


def run(rig: Rig, hosts: list[Host]) -> None:
    sides = rig.results.raw["backlog"] = {}
    with kube_scheduler.ApplicantsKubelet(rig.plane), _plugins_reporting(rig, hosts):
        for side, overrides in ("chart", {}), ("stock", _STOCK), ("patient", _PATIENT):
            sides[side] = _measure(rig, hosts, overrides)
    usual = statistics.median(wait for side in sides.values() for wait in side["usual"])
    for side, age, title, most in (
        ("chart", "standing", f"Worst wait behind {rig.sizes.backlog:,} waiting pods, to the usual", 5),
        ("stock", "standing", "The same, with kube-scheduler's own back-off", None),
        ("chart", "fresh", "Worst wait just after they all came at once, to the usual", 5),
        ("patient", "fresh", "The same, with a first back-off of 60 s", 5),
    ):
        waits = sides[side][age]
        detail = f"{_ms(max(waits))} against {_ms(usual)}; the median is {_ms(statistics.median(waits))}"
        if most and (slow := [wait for wait in waits if wait > most * usual]):
            detail += f"; {len(slow)} of {len(waits)} were slow, for {rounded(sum(slow))} s in all"
        rig.results.add(f"backlog.{side}.{age}", title, max(waits) / usual, detail, most=most)
    ours, stock = sides["chart"]["taken"], sides["stock"]["taken"]
    ratio, margin = paired_ratio(stock, ours)
    detail = f"{_ms(statistics.fmean(stock))} against {_ms(statistics.fmean(ours))}"
    title = "Time to take freed room, with kube-scheduler's own back-off to ours"
    rig.results.add("backlog.taken", title, ratio, detail, least=1, margin=margin)


def _ms(seconds: float) -> str:
    return f"{rounded(1000 * seconds)} ms"


def _measure(rig: Rig, hosts: list[Host], overrides: dict) -> dict[str, list[float]]:
    sizes, api = rig.sizes, rig.plane.api
    with servers.extender(rig, "npugate") as server, kube_scheduler.running(rig, server, **overrides):
        trial = _Trial(rig, hosts)
        trial.newcomer()  # kube-scheduler has started once this one is bound.
        seconds = {"usual": [trial.newcomer() for _ in range(sizes.endings)]}
        rig.each(api.create, [objects.pod(f"waiter-{n:04}", _WAITER, PENDING) for n in range(sizes.backlog)])
        trial.newcomer()  # It has had its first try at all the others once this one is bound.
        began = time.monotonic()
        seconds["fresh"] = [trial.newcomer() for _ in range(sizes.endings if overrides is _PATIENT else 1)]
        if overrides is not _PATIENT:
            # The first newcomer stood behind the whole queue, so its wait is this machine's round.
            while time.monotonic() - began < sizes.settling * seconds["fresh"][0]:
                seconds["fresh"].append(trial.newcomer())
            seconds["standing"] = [trial.newcomer() for _ in range(sizes.endings)]
            seconds["taken"] = [trial.free_a_node() for _ in range(sizes.endings)]
    rig.delete_pods(PENDING)
    trial.restore()
    return seconds


class _Trial:
    def __init__(self, rig: Rig, hosts: list[Host]) -> None:
        self._rig, self._api = rig, rig.plane.api
        self._serial = itertools.count()
        self._previous: dict | None = None
        self._hosts = [host for host in hosts if host.chip == DIES and not host.unhealthy]
        self._emptied: list[Host] = []

    def newcomer(self) -> float:
        """The previous one ends, and a pod that fits is made at once."""
        pod = objects.pod(f"newcomer-{next(self._serial)}", _NEWCOMER, PENDING)
        previous, self._previous = self._previous, pod

        def end_and_create() -> float:
            if previous:
                self._rig.delete_pods(PENDING, previous["metadata"]["name"])
            started = time.perf_counter()
            self._api.create(pod)
            return started

        return self._until_bound(end_and_create, f"metadata.name={pod['metadata']['name']},spec.nodeName!=")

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
