"""How many pods the real Volcano binds in a second, alone and with npugate choosing their devices."""

import statistics
import sys
import time
from typing import NamedTuple

from benchmarks.figures import expect
from benchmarks.rig import Rig
from tests.sandbox import ControlPlane, Kubelet, Process, Release, free_port
from tests.sandbox.release import ROOT
from tests.sandbox.site import Site, grants, indexes
from tests.sandbox.volcano import start_volcano_controllers, volcano_scheduler

_CHIP, _NODES, _PODS, _GANG = "Ascend910C", 100, 400, 8


class _SetUp(NamedTuple):
    words: str
    has_webhook: bool = True
    has_predicate: bool = True
    least: float | None = None


_SET_UPS = {
    "floor": _SetUp("an empty predicate and no npugate", has_webhook=False),
    "webhook": _SetUp("the webhook", has_predicate=False),
    "predicate": _SetUp("the webhook and the predicate", least=0.7),
}


def run(rig: Rig) -> None:
    if rig.volcano is None:
        return
    its_binds, its_starts = _rates(rig, _SetUp("", has_webhook=False, has_predicate=False))
    for key, set_up in _SET_UPS.items():
        binds, starts = _rates(rig, set_up)
        title = f"Volcano's binds with {set_up.words}, to alone"
        detail = (
            f"{binds:.0f} a second against {its_binds:.0f}; {starts:.0f} are served against {its_starts:.0f}"
        )
        rig.results.add(f"volcano.{key}", title, binds / its_binds, detail, least=set_up.least)


def _rates(rig: Rig, set_up: _SetUp) -> tuple[float, float]:
    """The pods that are bound, and that the kubelets serve, in a second. Each is a median of three bursts."""
    with ControlPlane() as plane, Kubelet(plane):
        start_volcano_controllers(plane, rig.volcano)
        if set_up.has_webhook:
            values = {"scheduler": {"enabled": False}, "policy": {"allocateFor": ["volcano"]}}
            url = Release(plane, values).start_admission().status.url
        else:
            plane.process(
                "empty", [sys.executable, ROOT / "benchmarks/empty.py", port := free_port()]
            ).start()
            url = f"http://127.0.0.1:{port}"
        scheduler, site = (
            volcano_scheduler(plane, rig.volcano, url if set_up.has_predicate else None).start(),
            Site(plane),
        )
        time.sleep(4)  # Volcano reads a node's devices only if the node changes after its first cycle.
        for _ in range(_NODES):
            site.node(_CHIP, 16)
        _burst(site, scheduler, "warm-up", _GANG, False)
        rounds = [
            _burst(site, scheduler, f"round-{number}", _PODS, set_up.has_webhook) for number in range(3)
        ]
    binds, starts = map(statistics.median, zip(*rounds, strict=True))
    return binds, starts


def _burst(site: Site, scheduler: Process, name: str, count: int, pairs: bool) -> tuple[float, float]:
    """Both rates, from when the scheduler is let at pods that are all made. They are then deleted."""
    if count > _GANG:
        scheduler.pause()
    for number in range(count):
        metadata = {"name": f"{name}-{number // _GANG}", "namespace": site.name}
        if number % _GANG == 0:
            kind = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup"}
            site.api.create(kind | {"metadata": metadata, "spec": {"minMember": _GANG, "queue": "default"}})
        group = {"scheduling.k8s.io/group-name": metadata["name"]}
        site.pod({_CHIP: 2, f"{_CHIP}-memory": 65536, "cpu": 8}, annotations=group, schedulerName="volcano")
    bound, served, all_bound = {}, set(), 0.0
    started = time.perf_counter()
    scheduler.resume()
    for event in site.api.watch(site.pods_path, fieldSelector="spec.nodeName!=", timeoutSeconds=300):
        pod = bound[event["object"]["metadata"]["name"]] = event["object"]
        if pod["status"]["phase"] != "Pending":
            served.add(pod["metadata"]["name"])
        all_bound = all_bound or (time.perf_counter() if len(bound) == count else 0)
        if len(served) == count:
            break
    all_served = time.perf_counter()
    expect(len(served) == count, f"{len(served)} of {count} pods were served")
    for pod in bound.values() if pairs else ():
        first, second = indexes(grants(pod, _CHIP)[0])
        expect(first // 2 == second // 2 and pod["status"]["phase"] == "Running", "a pod has no whole module")
    site.api.delete(site.pods_path, gracePeriodSeconds=0)
    site.api.delete(f"/apis/scheduling.volcano.sh/v1beta1/namespaces/{site.name}/podgroups")
    time.sleep(3)  # For Volcano to hear of it.
    return count / (all_bound - started), count / (all_served - started)
