"""Pods bound a second by the real kube-scheduler, and what each one costs the API server and the cores."""

import contextlib
import math
import re
import time
from collections import Counter

from benchmarks import kube_scheduler, objects, servers
from benchmarks.figures import expect, rounded
from benchmarks.fleet import SMALL_SHAPES
from benchmarks.rig import PENDING, Rig
from tests.sandbox import Kubelet
from tests.sandbox.manifests import LOCK
from tests.sandbox.oracle import Host
from tests.sandbox.plugins import PHASE, pod_path

_BARE, _FLOOR = "bare", "floor"
# The last few pods only measure kube-scheduler's backoff.
_COUNTED_SHARE = 0.9
_MOST_SECONDS = 40
_MOST_TURNS = 5
_REQUESTS = re.compile(
    r'^apiserver_request_total\{.*resource="(pods|nodes|events)"'
    r'.*subresource="(\w*)",verb="(GET|LIST|POST|PATCH)".*} (.*)',
    re.MULTILINE,
)


class _PluginAlone(kube_scheduler.ApplicantsKubelet):
    """Makes the requests that the plugin's protocol takes, for pods that need no extender."""

    def _admit(self, pod: dict) -> None:
        node, path = f"/api/v1/nodes/{pod['spec']['nodeName']}", pod_path(pod)
        self._call("PATCH", node, {"metadata": {"annotations": {LOCK: path}}})
        self._call("GET", node)
        self._call("GET", path)
        for target, key, value in (path, PHASE, "allocating"), (path, PHASE, "success"), (node, LOCK, None):
            self._call("PATCH", target, {"metadata": {"annotations": {key: value}}})
        super()._admit(pod)


def run(rig: Rig, hosts: list[Host]) -> None:
    # These two take turns, since a shared machine's speed drifts by more than they differ.
    turns = [
        {side: _measure(rig, side, hosts) for side in (_FLOOR, "npugate")}
        for _ in range(min(rig.sizes.rounds, _MOST_TURNS))
    ]
    turns.sort(key=lambda turn: turn["npugate"]["rate"] / turn[_FLOOR]["rate"])
    sides = turns[len(turns) // 2].copy()
    sides |= {side: _measure(rig, side, hosts) for side in (_BARE, *rig.sides) if side not in sides}
    rates = {side: measured["rate"] for side, measured in sides.items()}
    rig.results.raw |= {"binds_per_second": rates, "binds": sides, "binds_turns": turns}
    where = f"Pods bound a second at {len(hosts):,} nodes"
    for key, title, side, base, least in (
        ("HAMi", f"{where}, to HAMi", "npugate", "HAMi", None),
        ("protocol", f"{where}, to the floor that the plugin's protocol sets", "npugate", _FLOOR, 0.85),
        (_BARE, f"{where}, to a bare kube-scheduler", "npugate", _BARE, None),
        (_FLOOR, "The same, with only the plugin's protocol and no extender", _FLOOR, _BARE, None),
    ):
        if base in rates:
            detail = f"{rounded(rates[side])} against {rounded(rates[base])}"
            rig.results.add(f"binds.{key}", title, rates[side] / rates[base], detail, least=least)
    for side, measured in sides.items():
        for key, title, unit in ("requests", "API requests", ""), ("cpu", "CPU time", "ms"):
            parts = measured[key]
            detail = ", ".join(f"{name} {rounded(each)}" for name, each in parts.items() if each >= 0.01)
            rig.results.add(
                f"binds.{key}.{side}", f"{title} a pod, {side}", sum(parts.values()), detail, unit
            )


def _measure(rig: Rig, side: str, hosts: list[Host]) -> dict:
    with (_PluginAlone if side == _FLOOR else kube_scheduler.ApplicantsKubelet)(rig.plane) as kubelet:
        return _drain(rig, side, hosts, kubelet)


def _drain(rig: Rig, side: str, hosts: list[Host], kubelet: Kubelet) -> dict:
    """The backlog is there before kube-scheduler starts, so the rig's own writes do not count."""
    shapes = {f"{side.lower()}-{n:04}": SMALL_SHAPES[n % len(SMALL_SHAPES)] for n in range(rig.sizes.binds)}
    pods = [objects.pod(name, shape, PENDING) for name, shape in shapes.items()]
    for pod in pods:
        if side not in rig.sides:
            pod["spec"]["containers"][0]["resources"] = {}
    with contextlib.ExitStack() as stack:
        extender = stack.enter_context(servers.extender(rig, side)) if side in rig.sides else None
        for pod in pods:
            rig.plane.api.create(pod)
        requests = _requests(rig)
        scheduler = stack.enter_context(kube_scheduler.running(rig, extender))
        processes = [
            rig.plane.apiserver,
            rig.plane.etcd,
            scheduler,
            *([extender.process] if extender else []),
        ]
        # Nothing holds a bare scheduler back for the plugin, so there a pod counts once it is served.
        done = "status.phase=Running" if side == _FLOOR else kube_scheduler.BOUND
        times, cpu = [], []
        for at in kube_scheduler.arrivals(rig, math.ceil(_COUNTED_SHARE * len(pods)), _MOST_SECONDS, done):
            times.append(at)
            cpu[1:] = [
                {each.name: servers.cpu_seconds(each) for each in processes} | {"rig": time.process_time()}
            ]
        expect(len(times) > 1, f"{side} bound {len(times)} pods")
    bound = kube_scheduler.served_pods(rig)
    requests = _requests(rig) - requests
    if extender:
        kube_scheduler.check_grants(side, bound, shapes, hosts, kubelet)
    rig.delete_pods(PENDING)
    return {
        "rate": (len(times) - 1) / (times[-1] - times[0]),
        "requests": {kind: count / len(bound) for kind, count in sorted(requests.items())},
        "cpu": {name: 1000 * (cpu[-1][name] - first) / (len(times) - 1) for name, first in cpu[0].items()},
    }


def _requests(rig: Rig) -> Counter[str]:
    counts: Counter[str] = Counter()
    for resource, part, verb, count in _REQUESTS.findall(rig.plane.api.request("GET", "/metrics").text):
        counts[f"{verb} {part or resource}"] += int(float(count))
    return counts
