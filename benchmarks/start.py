"""A start on the largest cluster: the time until the extender is ready, and its first scrape."""

import os
import re
import statistics
import time

from benchmarks import fleet, servers
from benchmarks.figures import expect, rounded
from benchmarks.filtering import scrape
from benchmarks.rig import Rig
from tests.sandbox import wait_for
from tests.sandbox.release import NAMESPACE
from webhook.kube.informers import SUCCEEDED_MEMBERS, UNFINISHED
from webhook.kube.watch import PAGE_SIZE

_LISTS = (("nodes", {}), ("pods", {"fieldSelector": UNFINISHED}), ("pods", SUCCEEDED_MEMBERS))
_NEXT_PAGE = re.compile(rb'"continue":"([^"]+)"')
_STARTS = 3
_LATER_SCRAPES = 3


def run(rig: Rig, nodes: int) -> None:
    starts = [_start(rig) for _ in range(min(_STARTS, rig.sizes.rounds))]
    ready, sent, cpu, api_cpu = (statistics.median(each) for each in zip(*starts, strict=True))
    detail = (
        f"{rounded(ready)} s, where sending the lists takes {rounded(sent)} s; "
        f"of CPU, the extender took {rounded(cpu)} s and the API server {rounded(api_cpu)} s"
    )
    title = f"Start to ready at {nodes:,} nodes, to its CPU floor"
    # The extender has one thread, and shares the cores with the API server.
    floor = max(cpu, (cpu + api_cpu) / len(os.sched_getaffinity(0)))
    rig.results.add("start", title, ready / floor, detail, most=1.3)
    rig.results.raw["start"] = {"seconds": starts}
    _compare_scrapes(rig, nodes)


def _start(rig: Rig) -> tuple[float, float, float, float]:
    started = time.perf_counter()
    rig.each(lambda each: _fetch(rig, *each), _LISTS)
    sent, before = time.perf_counter() - started, servers.cpu_seconds(rig.plane.apiserver)
    with servers.extender(rig, "npugate") as server:
        api_cpu = servers.cpu_seconds(rig.plane.apiserver) - before
        return server.seconds_to_ready, sent, servers.cpu_seconds(server.process), api_cpu


def _fetch(rig: Rig, plural: str, query: dict) -> None:
    """Page by page, reading nothing but the way to the next."""
    query = query | {"limit": PAGE_SIZE}
    while True:
        page = rig.plane.api.request("GET", f"/api/v1/{plural}", query=query)
        expect(page.ok, f"the list of {plural} failed")
        if not (found := _NEXT_PAGE.search(page.content, endpos=1000)):
            return
        query["continue"] = found[1].decode()


def _compare_scrapes(rig: Rig, nodes: int) -> None:
    rig.plane.namespace(NAMESPACE)
    # As the chart runs it: the allocations are exported once the replica holds the lease.
    with servers.extender(rig, "npugate", flags=["--metrics-lease=bench"]) as server:
        ready = time.perf_counter()
        first = wait_for(lambda: _seconds_if_whole(server), "the allocations")
        after = time.perf_counter() - ready - first
        later = statistics.median(scrape(server)[0] for _ in range(_LATER_SCRAPES))
        full = server.status.request("GET", "/metrics").content
    devices = full.count(b"\nhami_gpu_memory_limit_bytes{")
    expect(devices == fleet.DEVICES * nodes, f"/metrics has {devices} devices")
    with servers.extender(rig, "npugate", flags=["--compact-metrics"]) as server:
        compact = server.status.request("GET", "/metrics").content
    listed = compact.count(b"\nnpugate_node_devices{")
    expect(listed == nodes, f"the compact /metrics has {listed} nodes")
    detail = (
        f"{rounded(first)} s against {rounded(later)} s; the series came {rounded(after)} s after readiness"
    )
    rig.results.add("scrape.first", "The first whole scrape, to a later one", first / later, detail, most=1.5)
    detail = f"{rounded(len(compact) / 1e6)} MB against {rounded(len(full) / 1e6)} MB"
    title = "A scrape's size with --compact-metrics, to the default"
    rig.results.add("scrape.compact", title, len(compact) / len(full), detail, most=0.05)


def _seconds_if_whole(server: servers.Server) -> float | None:
    seconds, beginning = scrape(server)
    return seconds if b"\nnpugate_reporting 1.0" in beginning else None
