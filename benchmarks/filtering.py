"""Times one extender's filter over HTTP, while pods come and go through the API server."""

import collections
import contextlib
import http.client
import random
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks import objects
from benchmarks.figures import expect, summary
from benchmarks.fleet import SHAPES
from benchmarks.rig import PENDING, RESIDENTS, Rig
from benchmarks.servers import Server
from tests.sandbox.oracle import Host, Quirk, Shape, place

# Long enough for the API server to finish with the churn, which shares our cores.
_PAUSE_SECONDS = 0.01
_AWAY_AT_ONCE = 5
_GZIP = 31  # As zlib names the format.


class Trial:
    """Each side gets the same pods and the same churn, and leaves the cluster as it found it."""

    def __init__(self, rig: Rig, server: Server, hosts: list[Host], kept_nodes: int = 0) -> None:
        """Room may be kept for other pods on as many as `kept_nodes`."""
        self._rig, self._server = rig, server
        self._kept_nodes = kept_nodes
        self._hosts = {host.name: host for host in hosts}
        self._names = list(self._hosts)
        self._quirks = tuple(Quirk) if server.side == "HAMi" else ()
        self._random = random.Random(len(hosts))
        self._serial = 0
        self._churned: set[str] = set()
        self._roomy = {
            shape: {host.name for host in hosts if place(host, shape, self._quirks)} for shape in SHAPES
        }

    def cold(self) -> dict[str, float]:
        """Each shape's first call since the server started. Then checks its answers on the still cluster."""
        seconds = []
        for shape in SHAPES:
            with self._pod(shape) as pod:
                chosen = self._server.filter(pod, self._names)
                seconds.append(self._server.took)
                self._check(shape, pod, chosen)
                self._server.filter(pod, [])  # Drops its booking at once, where the watch might lag.
        return summary(seconds)

    def warm(self, calls: int, between: Callable[[], None] = lambda: None) -> dict[str, float]:
        """Before each call one pod ends, one starts, and the previous applicant is deleted."""
        rig, away, seconds = self._rig, collections.deque(), []
        residents = [(host, resident) for host in self._hosts.values() for resident in host.residents]
        for call in range(calls):
            leaver = residents.pop(self._random.randrange(len(residents)))
            away.append(leaver)
            self._churned.add(leaver[1].name)
            rig.delete_pods(RESIDENTS, leaver[1].name)
            if len(away) > _AWAY_AT_ONCE or not residents:
                residents.append(away.popleft())
                rig.add_resident(*residents[-1])
            shape = SHAPES[call % len(SHAPES)]
            with self._pod(shape) as pod:
                chosen = self._server.filter(pod, self._names)
                seconds.append(self._server.took)
            self._check_roughly(shape, chosen)
            between()
        for leaver in away:
            rig.add_resident(*leaver)
        return summary(seconds)

    @contextlib.contextmanager
    def _pod(self, shape: Shape) -> Iterator[dict]:
        self._serial += 1
        pod = self._rig.plane.api.create(objects.pod(f"applicant-{self._serial}", shape, PENDING))
        time.sleep(_PAUSE_SECONDS)
        yield pod
        self._rig.delete_pods(PENDING, pod["metadata"]["name"])

    def _check(self, shape: Shape, pod: dict, chosen: str | None) -> None:
        side = self._server.side
        roomy = self._roomy[shape]
        expect(chosen in roomy if roomy else not chosen, f"{side} chose {chosen} for {shape}")
        wrong = self._server.filter(pod, [name for name in self._names if name not in roomy])
        expect(not wrong, f"{side} found room on {wrong} for {shape}")
        if others := sorted(roomy - {chosen}):
            other = others[len(others) // 2]
            expect(self._server.filter(pod, [other]), f"{side} found no room on {other} for {shape}")

    def _check_roughly(self, shape: Shape, chosen: str | None) -> None:
        """A watch may lag, so the pods that came or went cannot be held against an answer."""
        if chosen:
            fits = place(self._hosts[chosen].without(self._churned), shape, self._quirks)
            expect(fits, f"{self._server.side} chose {chosen} for {shape}")
        else:
            roomy = len(self._roomy[shape])
            # The previous applicant may still count on one node.
            expect(
                roomy <= 1 + self._kept_nodes,
                f"{self._server.side} refused {shape}, which {roomy} nodes have room for",
            )


def scrape(server: Server) -> tuple[float, bytes]:
    """The seconds that /metrics takes, compressed as for Prometheus, and how its text begins."""
    connection = http.client.HTTPConnection("127.0.0.1", server.status_port, timeout=120)
    with contextlib.closing(connection):
        started = time.perf_counter()
        connection.request("GET", "/metrics", headers={"Accept-Encoding": "gzip"})
        answer = connection.getresponse()
        expect(answer.status == 200, f"/metrics answered {answer.status}")
        packed = answer.read()
        seconds = time.perf_counter() - started
    return seconds, zlib.decompressobj(_GZIP).decompress(packed, 2**16)


@contextlib.contextmanager
def scraping(server: Server) -> Iterator[None]:
    """Scrapes /metrics without a break."""
    stopped = threading.Event()

    def go_on() -> None:
        while not stopped.is_set():
            scrape(server)

    with ThreadPoolExecutor(1) as pool:
        scrapes = pool.submit(go_on)
        try:
            yield
        finally:
            stopped.set()
        scrapes.result()
