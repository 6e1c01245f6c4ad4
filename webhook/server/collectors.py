"""npugate's own metrics that are read from its state at each scrape."""

from collections.abc import Callable, Iterator
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from webhook.kube.mirror import Mirror
from webhook.model.booking import Purpose
from webhook.model.text import printable
from webhook.report.gangs import GANG_STATES, gang_state, kept_views
from webhook.report.rivals import rival_grants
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
        self._started = scheduler().mirror.now()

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
        yield GaugeMetricFamily(
            "npugate_rival_grants",
            "Pods that another scheduler gave devices in the last hour, while this replica ran",
            len(rival_grants(ledger, self._started, now)),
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
        yield from _gang_metrics(scheduler) if self._reporting() else ()
        tally = scheduler.timekeeper.tally
        turns = CounterMetricFamily(
            "npugate_turns", "Times that room was kept for a long waiter", labels=["outcome"]
        )
        for outcome in ("began", "given up"):
            turns.add_metric([outcome.replace(" ", "_")], tally[outcome])
        yield turns
        yield CounterMetricFamily(
            "npugate_gangs_left_partial", "Gangs that missed their deadline", tally["partial"]
        )


def _gang_metrics(scheduler: Scheduler) -> Iterator[Metric]:
    ledger, now = scheduler.ledger, scheduler.mirror.now()
    gangs = [gang for gang in ledger.gangs.all() if gang.is_ours]
    states = GaugeMetricFamily("npugate_gangs", "Gangs, by their state", labels=["state"])
    for state in GANG_STATES:
        states.add_metric([state], sum(gang_state(gang) == state for gang in gangs))
    yield states
    waits = GaugeMetricFamily(
        "npugate_gang_wait_seconds",
        "How long a gang has waited for its missing members to be bound",
        labels=["namespace", "gang"],
    )
    # Two gangs can have one name, as when a Job is made again.
    since = {
        (gang.namespace, printable(gang.name)): min(pod.created for pod in gang.waiting)
        for gang in gangs
        if gang.waiting and gang_state(gang) != "bound"
    }
    for labels, created in since.items():
        waits.add_metric(labels, max(now - created, 0))
    yield waits
    kept = GaugeMetricFamily(
        "npugate_kept_devices", "Devices on which room is kept, by what for", labels=["purpose"]
    )
    views = kept_views(ledger)
    for purpose in get_args(Purpose):
        kept.add_metric([purpose], sum(len(view.device_ids) for view in views if view.purpose == purpose))
    yield kept
