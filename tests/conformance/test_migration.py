"""From HAMi's real scheduler to npugate and back, by docs/migration.md, with the real Ascend plugin."""

import json

import pytest

from tests.conformance.hami import HamiRelease
from tests.conformance.kubelet import GrpcKubelet
from tests.conformance.page import ReadersRelease, steps
from tests.conformance.peers import peer
from tests.conformance.pod_runner import PodRunner
from tests.conformance.trial import Trial
from tests.sandbox import ControlPlane, manifests, wait_for
from tests.sandbox.manifests import MODE, annotations_of, rows_key
from tests.sandbox.site import SITE_LABEL

B3, DIES = "Ascend910B3", "Ascend910C"
SOFT = {MODE: "hami-core"}
HAMI, NPUGATE = "hami-scheduler", "npugate"


def share(memory, cores=None):
    return {B3: 1, f"{B3}-memory": memory} | ({f"{B3}-core": cores} if cores else {})


class Cluster:
    """HAMi, and three nodes: one of eight modules, one NPU for templates and one for soft slices."""

    def __init__(self, plane, program, chart):
        self.api = plane.api
        self.kubelet = plane.enter(GrpcKubelet(plane))
        plane.start_controllers()
        hami = HamiRelease(plane, program, chart)
        self.reader = ReadersRelease(plane)
        self.trials = [plane.enter(Trial(plane, self.kubelet, real=True)) for _ in range(3)]
        self.modules, self.templates, self.soft = self.trials
        self.modules.start(DIES, 16, hami.device_config)
        self.templates.start(B3, 1, hami.device_config)
        self.soft.start(B3, 1, hami.device_config, soft=True)
        starters = {
            HAMI: hami.start_pod,
            "admission": self.reader.start_admission_pod,
            "scheduler": self.reader.start_scheduler_pod,
        }
        self.runner = plane.enter(PodRunner(plane.api, starters))
        self._seen = {}

    def wait_for_webhook(self, scheduler):
        probe = manifests.pod("probe", {DIES: 2})

        def named():
            answer = self.api.submit(probe, dry_run=True)
            return answer.ok and answer.json()["spec"]["schedulerName"] == scheduler

        wait_for(named, f"new pods to be given to {scheduler}")

    def place(self, scheduler, name, template):
        """One more pod on each node. Trial checks that nothing is given twice."""
        for trial, ask, mode in (
            (self.modules, {DIES: 2}, {}),
            (self.templates, share(template), {}),
            (self.soft, share(20000, 30), SOFT),
        ):
            pod = trial.started(trial.submit(name, ask, annotations=mode))
            assert pod["spec"]["schedulerName"] == scheduler
        self.check_undisturbed()

    def check_refused(self, dies, template, memory):
        """Each of these would fit, if a pod of the other scheduler were not counted."""
        assert not self.modules.offer("too-many", {DIES: dies})
        assert not self.templates.offer("too-many", share(template))
        assert not self.soft.offer("too-many", share(memory, 10), annotations=SOFT)

    def check_undisturbed(self):
        """Every pod that ever started is the same pod still, with the same devices."""
        now = {
            pod["metadata"]["uid"]: (
                pod["status"],
                pod["metadata"].get("deletionTimestamp"),
                annotations_of(pod)[rows_key(trial.chip)],
                trial.envs(pod),
            )
            for trial in self.trials
            for pod in self.api.items(trial.site.pods_path, fieldSelector="spec.nodeName!=")
        }
        assert {uid: now.get(uid) for uid in self._seen} == self._seen
        assert not self.kubelet.failed
        self._seen = now

    def waiting_pod(self, scheduler):
        """The Deployment's pod, once this scheduler has refused it."""

        def refused():
            pods = self.api.items(self.modules.site.pods_path, labelSelector="app=large")
            mine = [pod for pod in pods if pod["spec"]["schedulerName"] == scheduler]
            return next((pod for pod in mine if self.modules.events("FilteringFailed", pod)), None)

        return wait_for(refused, f"{scheduler} to refuse the Deployment's pod")


def whole_node_deployment(site):
    labels = {"app": "large"}
    spec = manifests.pod("large", {DIES: 16}, nodeSelector={SITE_LABEL: site.name})["spec"]
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "large", "namespace": site.name},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": spec},
        },
    }


@pytest.fixture
def cluster():
    program, chart, _ = map(peer, ("HAMI", "HAMI_CHART", "ASCEND_PLUGIN"))
    with ControlPlane() as plane:
        yield Cluster(plane, program, chart)


def test_every_step_of_the_page_has_commands():
    assert [bool(step) for step in steps("To npugate")] == [True] * 4
    assert [bool(step) for step in steps("Back to HAMi")] == [True] * 3


@pytest.mark.timeout(900)
def test_to_npugate_and_back_restarts_no_pod_and_gives_no_device_twice(cluster):
    follow, running = cluster.reader.follow, cluster.runner.running
    cluster.wait_for_webhook(HAMI)
    cluster.place(HAMI, "first", template=16384)
    deployment = whole_node_deployment(cluster.modules.site)
    cluster.api.create(deployment)
    cluster.waiting_pod(HAMI)
    (cluster.reader.folder / "manifests").mkdir()
    (cluster.reader.folder / "manifests/large.json").write_text(json.dumps(deployment))

    check, stop, install, recreate = steps("To npugate")
    follow(check)
    follow(stop)
    assert running() == set()
    follow(install)
    assert running() == {"admission", "scheduler"}
    follow(recreate)
    cluster.waiting_pod(NPUGATE)
    cluster.place(NPUGATE, "second", template=32768)
    cluster.check_refused(dies=14, template=32768, memory=30000)

    uninstall, start, recreate = steps("Back to HAMi")
    follow(uninstall)
    assert running() == set()
    follow(start)
    assert running() == {HAMI}
    follow(recreate)
    waiting = cluster.waiting_pod(HAMI)
    cluster.place(HAMI, "third", template=16384)
    cluster.check_refused(dies=12, template=16384, memory=10000)
    cluster.check_undisturbed()

    # HAMi also frees what npugate gave.
    modules = cluster.modules
    cluster.api.delete(modules.site.pods_path, labelSelector="app!=large")
    assert sorted(modules.shares(modules.started(waiting))[0].devices) == list(range(16))
