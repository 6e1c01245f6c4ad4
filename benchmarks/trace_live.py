"""The trace on a real control plane: a part through kube-scheduler, and its shapes through the filters."""

import contextlib
import random
import statistics

from benchmarks import kube_scheduler, objects, servers, trace
from benchmarks.figures import expect, rounded
from benchmarks.rig import RESIDENTS, Rig
from benchmarks.trace import CHIP, Placed, Product, Request
from tests.sandbox.plugins import pod_path

_EVERY_NTH_NODE = 20
_FULL = 0.7
_PEER_CALLS = 33


def run(rig: Rig) -> None:
    if rig.trace is None:
        return
    nodes, requests = trace.read_nodes(rig.trace), trace.read_requests(rig.trace, "default")
    _pack_a_part(rig, nodes[::_EVERY_NTH_NODE], requests)
    _time_the_filters(rig, nodes[: rig.sizes.compared], requests)


class _Scheduled(trace.Cluster):
    """Each device pod is made, and kube-scheduler binds it or refuses it, before the next."""

    def __init__(self, nodes: list[dict], rig: Rig) -> None:
        super().__init__(nodes)
        self._rig, self._api = rig, rig.plane.api

    def place(self, name: str, request: Request, roomy: list[str]) -> Placed | None:
        pod = trace.pod_of(name, request)
        if not request.devices:
            if node := self.emptiest(request, roomy):
                self._api.create(pod | {"spec": pod["spec"] | {"nodeName": node}})
            return node and (node, [])
        version = self._api.create(pod)["metadata"]["resourceVersion"]
        query = {"fieldSelector": f"metadata.name={name}", "resourceVersion": version, "timeoutSeconds": 55}
        with contextlib.closing(self._api.watch(kube_scheduler.PODS, **query)) as events:
            for pod in (event["object"] for event in events):
                if pod["status"]["phase"] == "Running":
                    return pod["spec"]["nodeName"], list(objects.granted_rows(pod, CHIP)[0])
                if any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", ())):
                    self._api.delete(pod_path(pod))
                    return None
        expect(False, f"{name} was neither started nor refused")
        return None


@contextlib.contextmanager
def _hosting(rig: Rig, nodes: list[dict]):
    rig.each(rig.plane.api.create, map(objects.with_handshakes, nodes))
    with rig.hosting([]):
        yield


def _pack_a_part(rig: Rig, nodes: list[dict], requests: list[Request]) -> None:
    total = trace.devices_of(nodes)
    arrivals = list(trace.arrivals(requests, trace.ASKED * total, random.Random(1)))

    def share(cluster: trace.Cluster) -> float:
        for number, request in enumerate(arrivals):
            cluster.offer(f"pod-{number}", request)
        return 100 * cluster.allocated / total

    replayed, part = share(Product(nodes)), f"{len(nodes)} of the trace's nodes"
    for side in rig.sides:
        with (
            _hosting(rig, nodes),
            kube_scheduler.ApplicantsKubelet(rig.plane),
            servers.extender(rig, side) as server,
            kube_scheduler.running(rig, server),
        ):
            real = share(_Scheduled(nodes, rig))
        detail = f"{real:.2f} with {len(arrivals)} pods; the replay gives {replayed:.2f}"
        rig.results.add(
            f"trace.part.{side}", f"Allocated on {part} by kube-scheduler and {side}", real, detail, "%"
        )
        expect(side != "npugate" or real == replayed, "the real scheduler and the replay differ")


def _time_the_filters(rig: Rig, nodes: list[dict], requests: list[Request]) -> None:
    """After each call the pod is made as the replay bound it, so the cluster goes on filling."""
    api, replay, total = rig.plane.api, Product(nodes), trace.devices_of(nodes)
    arrivals = (
        (f"pod-{n}", each) for n, each in enumerate(trace.arrivals(requests, 9 * total, random.Random(1)))
    )

    def create_bound(name: str) -> None:
        request, node, _ = replay.homes[name]
        pod = trace.pod_of(name, request)
        pod["metadata"] |= {"namespace": RESIDENTS}
        pod["metadata"]["annotations"] |= replay.grants.get(name, {})
        if request.devices:
            pod["metadata"]["annotations"]["hami.io/vgpu-node"] = node
        api.create(pod | {"spec": pod["spec"] | {"nodeName": node}})

    def median(server: servers.Server, calls: int) -> float:
        seconds = []
        while len(seconds) < calls:
            name, request = next(arrivals)
            if request.devices:
                pod = api.create(trace.pod_of(name, request))
                server.filter(pod, replay.roomy(request))
                seconds.append(server.took)
                api.delete(pod_path(pod))
            if replay.offer(name, request):
                create_bound(name)
        return 1000 * statistics.median(seconds[calls // 2 :] if server.side == "npugate" else seconds)

    while replay.allocated < _FULL * total:
        replay.offer(*next(arrivals))
    with _hosting(rig, nodes):
        rig.each(create_bound, list(replay.homes))
        medians = {}
        calls = {"npugate": 2 * rig.sizes.calls, "HAMi": _PEER_CALLS, "empty": rig.sizes.peer_calls}
        for side in (*rig.sides, "empty"):
            with servers.extender(rig, side) as server:
                medians[side] = median(server, calls[side])
    title, ours = f"Median filter at {len(nodes):,} nodes with the trace's shapes", medians["npugate"]
    floor = f"an empty handler takes {rounded(medians['empty'])} ms"
    rig.results.add("trace.filter", title, ours, floor, unit="ms")
    if rig.hami:
        detail = f"{rounded(medians['HAMi'])} ms against {rounded(ours)} ms"
        rig.results.add(
            "trace.filter.HAMi", "The same, HAMi's to ours", medians["HAMi"] / ours, detail, least=100
        )
