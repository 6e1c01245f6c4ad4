"""Pods bound a second by the real kube-scheduler, with the simulated kubelet and device plugin."""

import contextlib
import math

from benchmarks import kube_scheduler, objects, servers
from benchmarks.figures import expect, rounded
from benchmarks.fleet import SMALL_SHAPES
from benchmarks.rig import APPLICANTS, Rig
from tests.sandbox import Kubelet
from tests.sandbox.oracle import Host

_BARE = "bare"
# The last few pods only measure kube-scheduler's backoff.
_COUNTED_SHARE = 0.9
_MOST_SECONDS = 40


def run(rig: Rig, hosts: list[Host]) -> None:
    with kube_scheduler.ApplicantsKubelet(rig.plane) as kubelet:
        rates = {side: _rate(rig, side, hosts, kubelet) for side in (_BARE, *rig.sides)}
    rig.results.raw["binds_per_second"] = rates
    for side, name, least in (("HAMi", "HAMi", 3), (_BARE, "a bare kube-scheduler", None)):
        if side in rates:
            title = f"Pods bound a second at {len(hosts):,} nodes, to {name}"
            detail = f"{rounded(rates['npugate'])} against {rounded(rates[side])}"
            rig.results.add(f"binds.{side}", title, rates["npugate"] / rates[side], detail, least=least)


def _rate(rig: Rig, side: str, hosts: list[Host], kubelet: Kubelet) -> float:
    """The backlog is there before kube-scheduler starts, so the rig's own writes do not count."""
    api = rig.plane.api
    shapes = {f"{side.lower()}-{n:04}": SMALL_SHAPES[n % len(SMALL_SHAPES)] for n in range(rig.sizes.binds)}
    pods = [objects.pod(name, shape, APPLICANTS) for name, shape in shapes.items()]
    for pod in pods if side == _BARE else ():
        pod["spec"]["containers"][0]["resources"] = {}
    for pod in pods:
        api.create(pod)
    with contextlib.ExitStack() as stack:
        extender = None if side == _BARE else stack.enter_context(servers.extender(rig, side))
        stack.enter_context(kube_scheduler.running(rig, extender))
        times = kube_scheduler.bind_times(rig, math.ceil(_COUNTED_SHARE * len(pods)), _MOST_SECONDS)
    expect(len(times) > 1, f"{side} bound {len(times)} pods")
    bound = kube_scheduler.served_pods(rig)
    if extender:
        kube_scheduler.check_grants(side, bound, shapes, hosts, kubelet)
    rig.delete_pods(APPLICANTS)
    return (len(times) - 1) / (times[-1] - times[0])
