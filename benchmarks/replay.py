"""Plays jobs through the product's cache, placement and turns, on a simulated clock."""

import heapq
import math
from collections import Counter, deque

import msgspec

from benchmarks import objects
from benchmarks.figures import expect
from benchmarks.fleet import DEVICES
from benchmarks.rig import PENDING
from benchmarks.workload import Job
from tests.sandbox.oracle import DIES, Ask, Host, Shape
from webhook.filter.members import group_for
from webhook.filter.placing import Candidate, place_group
from webhook.filter.ranking import Rankings
from webhook.filter.simulation import Simulation
from webhook.model.allocation import Allocation
from webhook.model.demand import PendingPod
from webhook.model.group import Group, alone
from webhook.model.policy import Settings
from webhook.model.reservation import Purpose, Reservation
from webhook.planning.long_waiters import LongWaiters
from webhook.scheduler.reservations import Reservations
from webhook.state.cache import ClusterCache
from webhook.wire.objects import Node, Pod
from webhook.wire.times import write_time

SUPER_POD_NODES = 8

_EPOCH = 1_767_225_600  # The product takes a creation time of 0 for none.
_BLOCK_NODES = 2


class Replay:
    """In place of kube-scheduler: whenever something happens, each waiting job is tried, oldest first."""

    def __init__(self, jobs: list[Job], nodes: int, settings: Settings) -> None:
        self.starts: dict[int, int] = {}  # By the job's place in the list.
        self.news: Counter[str] = Counter()
        self._jobs = jobs
        self._cache = cache = ClusterCache(
            msgspec.structs.replace(settings, scheduler_name=objects.SCHEDULER)
        )
        self._rankings = Rankings(cache)
        self._reservations = Reservations(cache)
        self._waiters = LongWaiters(self._rankings, self._group_of)
        self._waiting: dict[int, PendingPod] = {}  # Each job's first pod.
        self._endings: list[tuple[int, int, list[Allocation]]] = []  # A heap, by time and job.
        for number in range(nodes):
            node = objects.node(Host(f"node-{number:04}", DIES, DEVICES, paired=True))
            node["metadata"]["labels"][objects.SUPER_POD] = str(number // SUPER_POD_NODES)
            cache.observe_node(msgspec.convert(node, Node))
        self._busy: dict[str, set[str]] = {node: set() for node in cache.nodes}  # Dies, by our own count.

    def run(self, seconds: int) -> "Replay":
        arrivals, now = deque(enumerate(self._jobs)), 0
        while now < seconds:
            self._cache.reservations.advance(_EPOCH + now)
            while self._endings and self._endings[0][0] <= now:
                self._end(heapq.heappop(self._endings)[2])
            while arrivals and arrivals[0][1].arrives <= now:
                self._submit(*arrivals.popleft())
            # As in the extender, room that has come free goes to a long waiter before any pod can take it.
            gave_up = self._review(now)
            if self._start_what_fits(now) or gave_up:
                self._review(now)
            now = min(self._next_alarm(now), arrivals[0][1].arrives if arrivals else seconds)
        return self

    def _next_alarm(self, now: int) -> float:
        delay = self._cache.settings.reserve_after
        times = [self._jobs[number].arrives + delay for number in self._waiting]
        times += [waiter.until - _EPOCH for waiter in self._waiters.chosen.values()]
        times += [ending[0] for ending in self._endings[:1]]
        return min((time for time in times if time > now), default=math.inf)

    def _review(self, now: int) -> bool:
        news = [what for what, _ in self._reservations.review_waiters(self._waiters, _EPOCH + now)]
        self.news.update(news)
        return "given up" in news

    def _submit(self, number: int, job: Job) -> None:
        name, shape = f"job-{number:05}", Shape(DIES, (Ask(job.dies),))
        annotations = objects.gang(name, job.pods, _BLOCK_NODES) if job.pods > 1 else {}
        for rank in range(job.pods):
            pod = objects.pod(f"{name}-{rank}", shape, PENDING, annotations)
            pod["metadata"] |= {
                "uid": f"{name}-{rank}",
                "creationTimestamp": write_time(_EPOCH + job.arrives),
            }
            self._cache.observe_pod(msgspec.convert(pod, Pod))
        self._waiting[number] = self._cache.waiting[f"{name}-0"]

    def _group_of(self, pod: PendingPod) -> Group:
        cache, nodes = self._cache, self._cache.nodes_for(pod)
        if pod.gang is None:
            return alone(pod, nodes)
        return group_for(cache.gangs.get(pod.gang.key), pod, cache, lambda _: nodes)

    def _start_what_fits(self, now: int) -> bool:
        """True if a job with a reservation has started."""
        refused, was_reserved = set(), False
        for number, pod in list(self._waiting.items()):
            job, is_reserved = self._jobs[number], pod.uid in self._cache.reservations.idle
            # A younger job sees no more room than an older one of its size did.
            if ((job.pods, job.dies) in refused and not is_reserved) or not self._has_idle_dies_for(job):
                continue
            group = self._group_of(pod)
            if candidates := place_group(Simulation(self._rankings).as_seen_by(group), group):
                self._start(number, candidates, now)
                was_reserved |= is_reserved
            else:
                refused.add((job.pods, job.dies))
        return was_reserved

    def _has_idle_dies_for(self, job: Job) -> bool:
        """It spares most of the searches that would fail."""
        return sum(len(busy) + job.dies <= DEVICES for busy in self._busy.values()) >= job.pods

    def _start(self, number: int, candidates: list[Candidate], now: int) -> None:
        job, allocations = self._jobs[number], [each.allocation for each in candidates]
        expect(len(allocations) == job.pods, f"{len(allocations)} pods of {job} were placed")
        for allocation in allocations:
            dies, busy = {use.device for use in allocation.uses}, self._busy[allocation.node]
            expect(len(dies - busy) == job.dies, f"a pod of {job} was given {dies}")
            busy |= dies
            self._cache.reservations.put(allocation.uid, Reservation(allocation, Purpose.BINDING, math.inf))
            self._cache.assume_bound(allocation.uid, 0, _EPOCH + now)
        self.starts[number] = now
        del self._waiting[number]
        heapq.heappush(self._endings, (now + job.runs, number, allocations))

    def _end(self, allocations: list[Allocation]) -> None:
        for allocation in allocations:
            self._busy[allocation.node] -= {use.device for use in allocation.uses}
            self._cache.forget_pod(allocation.uid)
