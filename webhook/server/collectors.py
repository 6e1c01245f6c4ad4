"""npugate's own metrics that are read from its state at each scrape."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from webhook.kube.informers import Informers
from webhook.model.reservation import Purpose
from webhook.model.text import printable
from webhook.report.gangs import GANG_STATES, gang_state, reservation_views
from webhook.report.rivals import rival_allocations
from webhook.report.totals import waiting_for_room
from webhook.scheduler.extender import Scheduler
from webhook.state.cache import ClusterCache

# Each metric's meaning and labels. The name of a counter ends in _total.
_METRICS = {
    "watch_lag_seconds": ("Time since a watch last heard from the API server", "resource"),
    "reporting": ("1 on the replica that exports allocations",),
    "reservations": ("Pods between filter and bind",),
    "waiting_pods": ("Pods refused for want of room",),
    "rival_grants": ("Pods that another scheduler gave devices in the last hour, while this replica ran",),
    "node_lock_age_seconds": ("How long a node has been locked", "node"),
    "preemptions_total": ("Preemptions, by how they went", "outcome"),
    "preemption_victims_total": ("Pods evicted to make room",),
    "replaced_pods_total": ("Pods evicted for a failed device",),
    "waiting_devices": ("Devices' worth that pods wait for, which more nodes would give them", "chip"),
    "turns_total": ("Times that room was reserved for a long waiter", "outcome"),
    "gangs_left_partial_total": ("Gangs that missed their deadline",),
    "queued_checks_total": ("Answers of the admission check", "outcome"),
    "queued_requeued_total": ("Borrowing workloads that were requeued for one within its share",),
    "gangs": ("Gangs, by their state", "state"),
    "gang_wait_seconds": (
        "How long a gang has waited for its missing members to be bound",
        "namespace",
        "gang",
    ),
    "kept_devices": ("Devices on which room is reserved, by what for", "purpose"),
}


def _metric(name: str, values: float | Mapping[Any, float]) -> Metric:
    """A metric with one value, or with a value for each label or tuple of labels."""
    meaning, *labels = _METRICS[name]
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    metric = kind(f"npugate_{name}", meaning, labels=labels)
    for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        metric.add_metric(key if isinstance(key, tuple) else [key], value)
    return metric


class WatchCollector(Collector):
    def __init__(self, informers: Callable[[], Informers]) -> None:
        self._informers = informers

    def collect(self) -> Iterator[Metric]:
        yield _metric("watch_lag_seconds", {watch.plural: watch.lag for watch in self._informers().watches})


class SchedulerCollector(Collector):
    def __init__(
        self, scheduler: Callable[[], Scheduler], reporting: Callable[[], bool], names_gangs: bool
    ) -> None:
        self._names_gangs = names_gangs
        self._scheduler = scheduler
        self._reporting = reporting
        self._started = scheduler().informers.now()

    def collect(self) -> Iterator[Metric]:
        scheduler, now = self._scheduler(), self._scheduler().informers.now()
        cache, tally, waiters = scheduler.cache, scheduler.preemptor.tally, scheduler.waiters.tally
        yield _metric("reporting", self._reporting())
        yield _metric("reservations", len(cache.reservations.active) - len(cache.reservations.idle))
        yield _metric("waiting_pods", len(scheduler.queue.refused))
        yield _metric("rival_grants", len(rival_allocations(cache, self._started, now)))
        yield _metric("node_lock_age_seconds", {node: lock.age(now) for node, lock in cache.locks.items()})
        yield _metric("preemptions_total", {each: tally[each] for each in ("started", "blocked", "failed")})
        yield _metric("preemption_victims_total", tally["evictions"])
        yield _metric("turns_total", {"began": waiters["began"], "given_up": waiters["given up"]})
        yield _metric("gangs_left_partial_total", scheduler.recovery.tally["partial"])
        answers = {state.lower(): scheduler.check.tally[state] for state in ("Ready", "Retry", "Rejected")}
        yield _metric("queued_checks_total", answers)
        yield _metric("queued_requeued_total", scheduler.check.tally["requeued"])
        yield _metric("replaced_pods_total", scheduler.replacer.evicted)
        if self._reporting():
            yield _metric("waiting_devices", waiting_for_room(scheduler.informers.simulation()))
            yield from _gang_metrics(cache, now, self._names_gangs)


def _gang_metrics(cache: ClusterCache, now: float, names_gangs: bool) -> Iterator[Metric]:
    gangs = [gang for gang in cache.gangs.all() if gang.is_ours]
    yield _metric("gangs", dict.fromkeys(GANG_STATES, 0) | Counter(map(gang_state, gangs)))
    waits: dict[tuple[str, str], float] = {}
    for gang in gangs:
        if gang.waiting and gang_state(gang) != "bound":
            # Two gangs can have one name, as when a Job is made again.
            key = gang.namespace, printable(gang.name) if names_gangs else ""
            waits[key] = max(now - min(pod.created for pod in gang.waiting), waits.get(key, 0))
    yield _metric("gang_wait_seconds", waits)
    devices = Counter(view.purpose for view in reservation_views(cache) for _ in view.device_ids)
    yield _metric("kept_devices", {purpose.value: devices[purpose] for purpose in Purpose})
