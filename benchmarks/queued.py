"""How long a queued job takes to start under the real Kueue, with npugate's check and with none."""

import statistics
import time

from benchmarks.figures import WrongAnswer
from benchmarks.rig import Rig
from tests.sandbox import ControlPlane, Kubelet, Release, wait_for
from tests.sandbox.operators import start_operators
from tests.sandbox.site import Site
from tests.sandbox.workloads import DIES, add_queue, condition, job, queued, workloads

_NODES, _PODS = 32, 2
_MODULE = {"Ascend910C": 2}


def run(rig: Rig) -> None:
    if rig.kueue is None:
        return
    backlog, rounds = rig.sizes.queued, 3 * rig.sizes.rounds
    with ControlPlane() as plane, Kubelet(plane):
        start_operators(plane, {"KUEUE": rig.kueue})
        release = Release(plane, {"kueue": {"enabled": True}})
        release.start_admission()
        release.start_kube_scheduler(release.start_extender())
        checked = Site(plane)
        plain = Site(plane, nodes_of=checked)
        for _ in range(_NODES):
            checked.node("Ascend910C", 16)
        for site in checked, plain:
            _fill_queue(site, backlog, site is checked)
        times = {checked: list[float](), plain: list[float]()}
        for number in range(rounds + 1):
            for site in (checked, plain) if number % 2 else (plain, checked):
                times[site].append(_time_to_start(site, f"fits-{number}"))
    with_check, without = (statistics.median(times[site][1:]) for site in (checked, plain))
    quartiles = [statistics.quantiles(times[site][1:])[::2] for site in (checked, plain)]
    spread = ", and ".join(f"{1000 * low:.0f} to {1000 * high:.0f} ms" for low, high in quartiles)
    detail = f"{1000 * with_check:.0f} ms against {1000 * without:.0f} ms; quartiles {spread}"
    title = f"A job's start behind {backlog} queued workloads, to that with no check"
    rig.results.add("queued.start", title, with_check / without, detail, most=1.5)


def _fill_queue(site: Site, count: int, is_checked: bool) -> None:
    """A queue with so many jobs that wait for quota, and with enough left over for a small one."""
    queue = add_queue(site, {DIES: 24}, checked=is_checked)
    wait_for(lambda: condition(site.api.refresh(queue), "Active"), "the queue")
    for number in range(count + 1):
        site.api.create(queued(job(site, f"large-{number}")))
    wait_for(lambda: site.api.refresh(queue)["status"]["pendingWorkloads"] == count, "the backlog", 300)
    wait_for(lambda: all(each.get("status", {}).get("conditions") for each in workloads(site)), "Kueue", 300)


def _time_to_start(site: Site, name: str) -> float:
    """Seconds from a job's creation until its last pod is bound. The job is deleted once it runs."""
    selector, bound = {"labelSelector": f"app={name}", "fieldSelector": "spec.nodeName!="}, set[str]()
    version = site.api.get(site.pods_path, **selector)["metadata"]["resourceVersion"]
    started = time.perf_counter()
    manifest = site.api.create(
        queued(job(site, name, _PODS, _MODULE, **{"npugate.io/gang-size": str(_PODS)}))
    )
    for event in site.api.watch(site.pods_path, **selector, resourceVersion=version, timeoutSeconds=50):
        bound.add(event["object"]["metadata"]["name"])
        if len(bound) == _PODS:
            break
    else:
        raise WrongAnswer(f"{name} did not start")
    took = time.perf_counter() - started
    # A pod that ends before its plugin has served it holds up the next bind on its node.
    for pod in site.api.items(site.pods_path, **selector):
        site.served(pod)
    site.api.delete(site.api.path(manifest), propagationPolicy="Background")
    wait_for(lambda: not site.api.items(site.pods_path, labelSelector=f"app={name}"), "its pods to go")
    time.sleep(2)  # Kueue tries the whole backlog again after each job that ends.
    return took
