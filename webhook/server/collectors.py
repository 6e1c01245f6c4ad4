"""npugate's own metrics that are read from its state at each scrape."""

from collections.abc import Callable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from webhook.kube.mirror import Mirror
from webhook.scheduler.verbs import Scheduler


class WatchCollector(Collector):
    def __init__(self, mirror: Callable[[], Mirror]) -> None:
        self._mirror = mirror

    def collect(self) -> Iterator[Metric]:
        lag = GaugeMetricFamily(
            "npugate_watch_lag_seconds",
            "Time since a watch last heard from the API server",
            labels=["resource"],
        )
        for watch in self._mirror().watches:
            lag.add_metric([watch.plural], watch.lag)
        yield lag


class SchedulerCollector(Collector):
    def __init__(self, scheduler: Callable[[], Scheduler], reporting: Callable[[], bool]) -> None:
        self._scheduler = scheduler
        self._reporting = reporting

    def collect(self) -> Iterator[Metric]:
        scheduler, now = self._scheduler(), self._scheduler().mirror.now()
        ledger, tally = scheduler.ledger, scheduler.preemptor.tally
        yield GaugeMetricFamily(
            "npugate_reporting", "1 on the replica that exports allocations", self._reporting()
        )
        yield GaugeMetricFamily(
            "npugate_reservations",
            "Pods between filter and bind",
            len(ledger.bookings.active) - len(ledger.bookings.kept),
        )
        yield GaugeMetricFamily(
            "npugate_waiting_pods", "Pods refused for want of room", len(scheduler.queue.refused)
        )
        locks = GaugeMetricFamily(
            "npugate_node_lock_age_seconds", "How long a node has been locked", labels=["node"]
        )
        for node, lock in ledger.locks.items():
            locks.add_metric([node], lock.age(now))
        yield locks
        preemptions = CounterMetricFamily(
            "npugate_preemptions", "Preemptions, by how they went", labels=["outcome"]
        )
        for outcome in ("started", "blocked", "failed"):
            preemptions.add_metric([outcome], tally[outcome])
        yield preemptions
        yield CounterMetricFamily(
            "npugate_preemption_victims", "Pods evicted to make room", tally["evictions"]
        )
