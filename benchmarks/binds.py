"""Pods bound a second by the real kube-scheduler, with the simulated kubelet and device plugin."""

import contextlib
import dataclasses
import math
import time

from benchmarks import objects, servers
from benchmarks.figures import expect, rounded
from benchmarks.fleet import CARDS, SMALL_SHAPES
from benchmarks.rig import APPLICANTS, Rig
from tests.sandbox import Kubelet, manifests, wait_for
from tests.sandbox.oracle import DIES, Host, Resident, is_overbooked

_BARE = "bare"
_PODS = f"/api/v1/namespaces/{APPLICANTS}/pods"
_BOUND = "spec.nodeName!="
# The last few pods only measure kube-scheduler's backoff.
_COUNTED_SHARE = 0.9
_MOST_SECONDS = 40


class _ApplicantsKubelet(Kubelet):
    """Residents have no status, but have had their devices."""

    def _see(self, pod: dict) -> None:
        if pod["metadata"]["namespace"] == APPLICANTS:
            super()._see(pod)


def run(rig: Rig, hosts: list[Host]) -> None:
    with _ApplicantsKubelet(rig.plane) as kubelet:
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
        stack.callback(rig.plane.start_scheduler(_configuration(extender)).kill)
        times = _bind_times(rig, math.ceil(_COUNTED_SHARE * len(pods)))
    expect(len(times) > 1, f"{side} bound {len(times)} pods")
    wait_for(lambda: not api.items(_PODS, fieldSelector=f"{_BOUND},status.phase=Pending"), "the kubelet")
    if extender:
        bound = api.items(_PODS, fieldSelector=_BOUND)
        failed = [kubelet.failed[uid] for pod in bound if (uid := pod["metadata"]["uid"]) in kubelet.failed]
        expect(not failed, f"the plugin failed {len(failed)} of {side}'s pods: {failed[:1]}")
        after = {host.name: dataclasses.replace(host, residents=list(host.residents)) for host in hosts}
        for pod in bound:
            name = pod["metadata"]["name"]
            rows = objects.granted_rows(pod, shapes[name].chip)
            expect(len(rows[0]) == shapes[name].asks[0].count, f"{side} gave {name} devices {rows}")
            after[pod["spec"]["nodeName"]].residents.append(Resident(name, shapes[name], rows))
        overbooked = [name for name, host in after.items() if is_overbooked(host)]
        expect(not overbooked, f"{side} overbooked {overbooked}")
    rig.delete_pods(APPLICANTS)
    return (len(times) - 1) / (times[-1] - times[0])


def _bind_times(rig: Rig, wanted: int) -> list[float]:
    times, seen = [], set()
    events = rig.plane.api.watch(_PODS, fieldSelector=_BOUND, timeoutSeconds=_MOST_SECONDS)
    with contextlib.closing(events):
        for event in events:
            expect(event["type"] != "ERROR", f"the watch failed: {event['object']}")
            if (name := event["object"]["metadata"]["name"]) not in seen:
                seen.add(name)
                times.append(time.perf_counter())
                if len(times) == wanted:
                    break
    return times


def _configuration(extender: servers.Server | None) -> dict:
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"qps": 5000, "burst": 10000},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": objects.SCHEDULER}],
        "percentageOfNodesToScore": 100,
    }
    if extender is None:
        return config
    stanza = {
        "urlPrefix": extender.client.url,
        "filterVerb": "filter",
        "bindVerb": "bind",
        "weight": 1,
        "nodeCacheCapable": True,
        "httpTimeout": "30s",
        "managedResources": [
            {"name": name, "ignoredByScheduler": True}
            for chip in (DIES, CARDS)
            for name in manifests.resources(chip)
        ],
    }
    if extender.side == "HAMi":
        # As its chart has it, kube-scheduler offers only a sample of the nodes, which is less work.
        del config["percentageOfNodesToScore"]
    else:
        stanza["prioritizeVerb"] = "prioritize"
    return config | {"extenders": [stanza]}
