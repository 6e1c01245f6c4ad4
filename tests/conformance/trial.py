"""One playing of a case, on the real plugins or the simulated ones, and the record that is compared."""

import contextlib
import copy
import difflib
import functools
import json
import re

from tests.conformance import budget
from tests.conformance.nodes import Hardware, SimulatedNode
from tests.conformance.real_nodes import AmdNode, AscendNode
from tests.sandbox import manifests, wait_for
from tests.sandbox.manifests import AMD, annotations_of, resources, rows_key
from tests.sandbox.plugins import CU_PICKS, PHASE
from tests.sandbox.site import Site

# Paths for the plugins' own libraries, which the simulated plugins leave out.
_NOT_SIMULATED = ("NPU_GLOBAL_SHM_PATH", "NPU_LOCAL_SHM_PATH", "LD_AUDIT")


def on_both(case):
    """After a case has passed on a real plugin, plays it on the simulated one and compares the records."""

    @functools.wraps(case)
    def test(trial, **fixtures):
        case(trial, **fixtures)
        if trial.real:
            with Trial(trial.plane, trial.kubelet, real=False, extender=trial.extender) as twin:
                try:
                    case(twin, **fixtures)
                except Exception as error:
                    error.add_note("The case passed on the real plugin, and failed on the simulated one.")
                    raise
                assert trial.record, "the case recorded nothing"
                difference = "\n".join(_difference(trial.record, twin.record))
                assert not difference, f"the plugins differ:\n{difference}"

    return test


def _difference(*records):
    real, simulated = (json.dumps(record, indent=1, sort_keys=True).splitlines() for record in records)
    return difflib.unified_diff(real, simulated, "real", "simulated", lineterm="")


class Trial:
    """Has one node, which `start` adds. Use it in a `with` block."""

    def __init__(self, plane, kubelet, real, extender=None):
        self.plane, self.api, self.kubelet = plane, plane.api, kubelet
        self.real, self.extender = real, extender
        self.record = []
        self._submitted = {}
        self._exits = contextlib.ExitStack()

    def __enter__(self):
        self.site = self._exits.enter_context(Site(self.plane))
        return self

    def __exit__(self, *_):
        self._exits.close()

    def start(self, chip, devices, device_config=None, **options):
        hardware = Hardware(chip, devices, **options)
        if self.real:
            kind = AmdNode if chip == AMD else functools.partial(AscendNode, device_config=device_config)
            self.node = self._exits.enter_context(kind(self.plane, self.site, hardware))
            self.kubelet.links[self.node.name] = self.node.link
        else:
            self.node = SimulatedNode(self.site, hardware)
        self.chip = chip
        if self.extender:
            self.extender.wait_for_node(self.node.name, chip)
            if chip != AMD:
                labels = lambda: self.api.get(self.node.path)["metadata"]["labels"]  # noqa: E731
                wait_for(lambda: "hami-vnpu-core" in labels(), "the node's mode to be labelled")
        self.note_node()
        return self.node

    def submit(self, name, *containers, **options):
        """Creates a pod, described as for manifests.pod."""
        return self.add(manifests.pod(name, *containers, **options))

    def add(self, manifest):
        pod = self.site.add_pod(copy.deepcopy(manifest))
        self._submitted[pod["metadata"]["uid"]] = manifest
        return pod

    def run(self, name, *containers, **options):
        """Creates a pod that must start, and returns the Share of each container that has devices."""
        return self.shares(self.started(self.submit(name, *containers, **options)))

    def offer(self, name, *containers, **options):
        """Creates a pod, and returns whether it started. One that the extender refuses is deleted."""
        pod = self.submit(name, *containers, **options)
        wait_for(
            lambda: self.site.node_of(pod) or self.events("FilteringFailed", pod), f"a verdict on {name}"
        )
        if self.site.node_of(pod):
            return bool(self.started(pod))
        self.api.delete(self.api.path(pod), gracePeriodSeconds=0)
        self.record.append({"refused": name})
        return False

    def started(self, pod):
        """Waits until a pod is served, then records it and judges the node."""
        pod = self.site.served(pod)
        self.note_pod(pod)
        self.judge(newest=pod)
        return pod

    def events(self, reason, pod=None):
        selector = f"reason={reason}" + (f",involvedObject.uid={pod['metadata']['uid']}" if pod else "")
        return self.api.items(f"/api/v1/namespaces/{self.site.name}/events", fieldSelector=selector)

    def envs(self, pod):
        """What the plugin set in each container, with devices under their aliases."""
        return {
            container: self._plain(
                {name: value for name, value in given.env.items() if name not in _NOT_SIMULATED}
            )
            for container, given in self.kubelet.given.get(pod["metadata"]["uid"], {}).items()
        }

    def shares(self, pod):
        return [budget.share_of(self.chip, env) for env in self.envs(pod).values()]

    def judge(self, newest=None):
        tenants = []
        for pod in self.api.items(self.site.pods_path):
            uid, status = pod["metadata"]["uid"], pod["status"]
            if "startTime" in status and status["phase"] in ("Pending", "Running"):
                starting = status["phase"] == "Pending" or bool(newest and newest["metadata"]["uid"] == uid)
                tenants.append(budget.Tenant(self._submitted.get(uid, pod), self.envs(pod), starting))
        flaws = budget.flaws(self.chip, tenants)
        assert not flaws, "; ".join(flaws)

    def note_pod(self, pod):
        pod = self.api.refresh(pod)
        written = (PHASE, CU_PICKS, rows_key(self.chip, "to-allocate"))
        annotations = {key: annotations_of(pod).get(key) for key in written}
        if annotations[CU_PICKS]:
            annotations[CU_PICKS] = json.loads(annotations[CU_PICKS])
        entry = {"pod": pod["metadata"]["name"], "phase": pod["status"]["phase"], "env": self.envs(pod)}
        self.record.append(
            entry | self._plain(annotations) | {"locked": bool(self.site.lock(self.node.name))}
        )

    def note_node(self):
        node = self.api.get(self.node.path)
        # The handshake holds a time, so only its form is kept. The locks are the scheduler's.
        annotations = {
            key: re.sub(r"\d", "0", value)
            for key, value in annotations_of(node).items()
            if not key.endswith("lock")
        }
        annotations[manifests.inventory_key(self.chip)] = self._plain(self.node.inventory())
        self.record.append(annotations | {"slots": node["status"]["allocatable"][resources(self.chip)[0]]})

    def _plain(self, value):
        aliases = self.node.aliases()
        names = "|".join(map(re.escape, sorted(aliases, key=len, reverse=True)))
        return json.loads(re.sub(names, lambda found: aliases[found[0]], json.dumps(value)))
