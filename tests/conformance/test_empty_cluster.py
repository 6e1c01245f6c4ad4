"""From an empty cluster to a running pod, by docs/plugins.md, with the real Ascend plugin and its chart."""

import pytest

from tests.conformance.kubelet import GrpcKubelet
from tests.conformance.page import ReadersRelease, steps
from tests.conformance.peers import peer
from tests.conformance.pod_runner import PodRunner
from tests.conformance.trial import Trial
from tests.sandbox import ControlPlane, manifests, wait_for

SYSTEM = "/api/v1/namespaces/kube-system"


@pytest.mark.timeout(600)
def test_the_page_leads_to_a_pod_with_a_whole_module_in_a_super_pod():
    source, _ = map(peer, ("ASCEND_SOURCE", "ASCEND_PLUGIN"))
    label, plugin, install, super_pod = steps("Ascend", "plugins")
    with ControlPlane() as plane:
        api, kubelet = plane.api, plane.enter(GrpcKubelet(plane))
        plane.start_controllers()
        reader, trial = ReadersRelease(plane), plane.enter(Trial(plane, kubelet, real=True))
        reader.follow(plugin.replace("PLUGIN", str(source)))
        config = api.get(f"{SYSTEM}/configmaps/hami-scheduler-device")["data"]["device-config.yaml"]
        node = trial.start("Ascend910C", 16, config)
        api.patch(node.path, {"metadata": {"labels": {"ascend": None}}})
        reader.follow(label.replace("NODE", node.name))
        daemons = "/apis/apps/v1/namespaces/kube-system/daemonsets/hami-ascend-device-plugin"
        wait_for(lambda: api.get(daemons)["status"]["desiredNumberScheduled"] == 1, "the plugin's pod")

        starters = {"admission": reader.start_admission_pod, "scheduler": reader.start_scheduler_pod}
        plane.enter(PodRunner(api, starters))
        reader.follow(install)
        reader.follow(super_pod.replace("NODE", node.name))
        reader.wait_for_webhooks()
        pod = trial.started(
            trial.submit("one", {"Ascend910C": 1}, annotations=manifests.membership("g", 1, 0, 2))
        )
        assert (pod["spec"]["runtimeClassName"], sorted(trial.shares(pod)[0].devices)) == ("ascend", [0, 1])
