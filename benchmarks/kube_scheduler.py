"""Runs the real kube-scheduler beside an extender, with the simulated kubelet, and follows what it binds."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

import yaml

from benchmarks import objects
from benchmarks.figures import expect
from benchmarks.fleet import CARDS
from benchmarks.rig import PENDING, Rig
from benchmarks.servers import Server
from tests.sandbox import Kubelet, Process, manifests, wait_for
from tests.sandbox.oracle import DIES, Host, Resident, Shape, is_overbooked
from tests.sandbox.release import ROOT

PODS = f"/api/v1/namespaces/{PENDING}/pods"
BOUND = "spec.nodeName!="


class ApplicantsKubelet(Kubelet):
    """Residents have no status, but have had their devices."""

    def _see(self, pod: dict) -> None:
        if pod["metadata"]["namespace"] == PENDING:
            super()._see(pod)


@contextlib.contextmanager
def running(rig: Rig, extender: Server | None, **overrides: object) -> Iterator[Process]:
    config = _configuration(extender)
    if int(rig.plane.version.split(".")[1]) < 34:  # The chart leaves the long back-off out there.
        del config["podInitialBackoffSeconds"], config["podMaxBackoffSeconds"]
    process = rig.plane.start_scheduler(config | overrides)
    try:
        yield process
    finally:
        process.kill()


def arrivals(rig: Rig, wanted: int, most_seconds: int, selector: str = BOUND) -> Iterator[float]:
    """The time at which each applicant comes to match."""
    seen = set()
    events = rig.plane.api.watch(PODS, fieldSelector=selector, timeoutSeconds=most_seconds)
    with contextlib.closing(events):
        for event in events:
            expect(event["type"] != "ERROR", f"the watch failed: {event['object']}")
            if (name := event["object"]["metadata"]["name"]) not in seen:
                seen.add(name)
                yield time.perf_counter()
                if len(seen) == wanted:
                    return


def served_pods(rig: Rig) -> list[dict]:
    """The bound applicants, once the kubelet has seen to them all."""
    api = rig.plane.api
    wait_for(lambda: not api.items(PODS, fieldSelector=f"{BOUND},status.phase=Pending"), "the kubelet")
    return api.items(PODS, fieldSelector=BOUND)


def check_grants(
    side: str, bound: list[dict], shapes: Mapping[str, Shape], hosts: list[Host], kubelet: Kubelet
) -> None:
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


def _configuration(extender: Server | None) -> dict:
    """Each side as its own chart has it, but with no election and no limit on the client's rate."""
    config = _charts_configuration()
    config |= {"clientConnection": {"qps": 5000, "burst": 10000}, "leaderElection": {"leaderElect": False}}
    config["profiles"][0]["schedulerName"] = objects.SCHEDULER
    if extender and extender.side == "npugate":
        for entry in config["extenders"]:
            entry["urlPrefix"] = extender.client.url + urlsplit(entry["urlPrefix"]).path
        return config
    config |= {"profiles": [{"schedulerName": objects.SCHEDULER}], "extenders": []}
    if extender:
        # kube-scheduler then offers only a sample of the nodes, which is less work.
        del config["percentageOfNodesToScore"]
        config["extenders"] = [_hami_entry(extender)]
    return config


def _charts_configuration() -> dict:
    documents = yaml.safe_load_all((ROOT / "deploy/manifests/npugate.yaml").read_text())
    texts = (text for each in documents if each for text in each.get("data", {}).values())
    return yaml.safe_load(next(text for text in texts if "kind: KubeSchedulerConfiguration" in text))


def _hami_entry(extender: Server) -> dict:
    return {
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
