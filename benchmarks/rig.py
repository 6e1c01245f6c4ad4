"""One run's sizes, results and control plane, and the objects in it."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from benchmarks import objects
from benchmarks.figures import Results
from tests.sandbox import ControlPlane
from tests.sandbox.oracle import Host, Resident

RESIDENTS, PENDING = "residents", "pending"

_WRITERS = 6


@dataclass(frozen=True)
class Sizes:
    nodes: tuple[int, int, int, int]  # The third is where the two sides are compared most closely.
    calls: int  # To our filter, at each size.
    peer_calls: int  # To HAMi's, which is too slow for as many. At the other sizes it gets one a shape.
    binds: int
    reviews: int  # In each round.
    rounds: int
    decisions: int
    seeds: int
    super_pod: int  # Nodes, as are the next three.
    gang: int
    block: int
    waiting_gang: int
    waiting_gangs: int
    gang_calls: int  # To our filter, in each round with and without the waiting gangs.
    backlog: int  # Waiting pods.
    backlog_seconds: int  # For which new pods are timed behind them.
    endings: int
    ending_gap: float  # Seconds. A pod that ends before its plugin has served it holds up the next bind.
    weeks: int  # Simulated, each from its own seed.
    days: float  # In each.
    checked_pods: int  # In one file.
    writes: int  # Of each kind, to each API server.
    queued: int  # Workloads that wait in Kueue.

    @property
    def compared(self) -> int:
        return self.nodes[2]


FULL = Sizes(
    (100, 500, 1000, 5000),
    330,
    110,
    binds=400,
    reviews=1600,
    rounds=7,
    decisions=200,
    seeds=20,
    super_pod=48,
    gang=64,
    block=4,
    waiting_gang=16,
    waiting_gangs=20,
    gang_calls=66,
    backlog=2000,
    backlog_seconds=75,
    endings=12,
    ending_gap=0.5,
    weeks=3,
    days=7,
    checked_pods=10_000,
    writes=2000,
    queued=500,
)
SMALL = Sizes(
    (3, 6, 12, 24),
    11,
    11,
    binds=8,
    reviews=40,
    rounds=2,
    decisions=25,
    seeds=2,
    super_pod=4,
    gang=2,
    block=2,
    waiting_gang=2,
    waiting_gangs=2,
    gang_calls=11,
    backlog=5,
    backlog_seconds=0,
    endings=2,
    ending_gap=0.2,
    weeks=1,
    days=0.5,
    checked_pods=50,
    writes=50,
    queued=5,
)


class Rig(contextlib.ExitStack):
    def __init__(
        self,
        sizes: Sizes,
        hami: Path | None,
        kueue: Path | None = None,
        volcano: Path | None = None,
        trace: Path | None = None,
    ) -> None:
        super().__init__()
        self.sizes = sizes
        self.hami, self.kueue, self.volcano = hami, kueue, volcano
        self.trace = trace  # The folder with its lists.
        self.sides = ("npugate", "HAMi") if hami else ("npugate",)
        self.results = Results()

    @functools.cached_property
    def plane(self) -> ControlPlane:
        # The control plane shares our cores, so it collects less often. HAMi keeps Go's default.
        with mock.patch.dict(os.environ, GOGC="400"):
            plane = self.enter_context(ControlPlane())
        for namespace in (RESIDENTS, PENDING):
            plane.namespace(namespace)
        return plane

    def each(self, write: Callable, items: Iterable) -> list:
        pool = ThreadPoolExecutor(_WRITERS)
        try:
            return list(pool.map(write, items))
        finally:
            pool.shutdown(cancel_futures=True)

    def add_host(self, host: Host) -> None:
        self.plane.api.create(objects.node(host))
        for resident in host.residents:
            self.add_resident(host, resident)

    def add_resident(self, host: Host, resident: Resident) -> None:
        """It gets no status, which would be a second write for each of 40,000 pods."""
        self.plane.api.create(objects.bound_pod(host, resident, RESIDENTS))

    def delete_pods(self, namespace: str, name: str = "") -> None:
        """One pod, or all of a namespace's."""
        path = f"/api/v1/namespaces/{namespace}/pods/{name}".rstrip("/")
        self.plane.api.delete(path, gracePeriodSeconds=0)

    @contextlib.contextmanager
    def hosting(self, hosts: list[Host]) -> Iterator[None]:
        """A small cluster for a while."""
        self.each(self.add_host, hosts)
        yield
        for namespace in (RESIDENTS, PENDING):
            self.delete_pods(namespace)
        self.plane.api.delete("/api/v1/nodes")


def let_watches_settle() -> None:
    """Neither side says how far its watch has got."""
    time.sleep(0.25)
