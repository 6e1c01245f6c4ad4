"""What goes wrong beside npugate: a second allocator, a pod with no grant, and a changed plugin config."""

import json
import time
from concurrent.futures import ThreadPoolExecutor, wait

from tests.offline import B3, run
from tests.sandbox import wait_for
from tests.sandbox.manifests import rows_key
from tests.sandbox.release import CHART, NAMESPACE
from tests.sandbox.site import OPT_OUT


def findings(capsys, plane):
    _, out, _ = run(capsys, "audit", "-o", "json", "--kubeconfig", plane.kubeconfig)
    *others, last = [(each["check"], each["pod"], each["message"]) for each in json.loads(out)["items"]]
    assert last[0] == "no-scheduler"  # This file starts no kube-scheduler.
    return others


def has(process, series):
    return f"\n{series}\n" in process.status.request("GET", "/metrics").text


def test_a_grant_made_by_another_since_the_install_is_found(
    capsys, control_plane, site, extender, extender_process
):
    node = site.node(B3, 3)
    for index, (name, when) in enumerate({"adopted": time.time() - 600, "rival": time.time() + 2}.items()):
        granted = {rows_key(B3): f"{node}-{index},{B3},65536,0:;", "hami.io/vgpu-time": str(int(when))}
        site.foreign_pod(node, granted, {B3: 1}, name=name)
    extender.place(site.pod({B3: 1}), node)
    assert [each[:2] for each in findings(capsys, control_plane)] == [("second-allocator", "rival")]
    wait_for(lambda: has(extender_process, "npugate_rival_grants 1.0"), "the metric")


def test_a_pod_bound_with_no_grant_is_not_served_the_next_pods_devices(site, extender, kubelet):
    node = site.node(B3, 2)
    kubelet.stall(node)
    stray, ours = site.pod({B3: 1}, nodeName=node, labels=OPT_OUT), site.pod({B3: 1})
    with ThreadPoolExecutor(1) as pool:
        placing = pool.submit(extender.place, ours, node)
        assert not wait([placing], timeout=2).done
        kubelet.resume(node)
        placing.result()
    site.served(ours)
    assert site.api.refresh(stray)["status"]["phase"] == "Failed"


def test_a_plugin_config_that_has_drifted_is_found(capsys, control_plane, api, release):
    def configure_plugin(text):
        metadata = {"name": "hami-scheduler-device", "namespace": "kube-system"}
        data = {"device-config.yaml": f"nvidia: {{}}\n{text}"}
        api.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})

    copy = (CHART / "files/device-config.yaml").read_text()
    configure_plugin(copy)
    assert findings(capsys, control_plane) == []
    configure_plugin(copy.replace("memory: 2184", "memory: 2000"))
    [(check, _, message)] = findings(capsys, control_plane)
    assert check == "config-drift"
    assert "Ascend910A differs in its templates" in message
    extender = release.start_extender()
    wait_for(lambda: has(extender, "npugate_device_config_drifted 1.0"), "the metric")
    extender.stop()


def test_the_scheduler_is_served_at_kube_schedulers_priority(control_plane, api, release):
    own = api.get("/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas/kube-scheduler")
    level = own["spec"]["priorityLevelConfiguration"]["name"]
    account = control_plane.service_account(NAMESPACE, "npugate-scheduler")
    account.get("/api/v1/nodes")
    served = f'dispatched_requests_total{{flow_schema="npugate-scheduler",priority_level="{level}"}}'
    assert served in api.request("GET", "/metrics").text
