"""Devices fail and nodes die, under the real kube-scheduler and controllers."""

import json
import re
import shlex
import subprocess

import pytest

from tests.cluster.gangs import (
    audit,
    bound,
    counted_quota,
    end,
    nodes,
    npugate,
    pod_named,
    pods_of,
    protect,
    said,
)
from tests.offline import C910
from tests.sandbox import manifests, wait_for
from tests.sandbox.kubelet import STAY
from tests.sandbox.plugins import report_health, report_ready
from tests.sandbox.process import isolated_env
from tests.sandbox.release import NPUGATE, ROOT
from tests.sandbox.site import grants, indexes
from tests.sandbox.workloads import job, nodes_of, running, runs, workload

VALUES = {"scheduler": {"replaceFailed": True, "cordonAfter": 2}}
SPARE = {"npugate.io/spare": "true"}
PAIR = {"npugate.io/gang-size": "2", "sp-block": "32"}
MODULE = {C910: 2}


@pytest.fixture(scope="module", autouse=True)
def kube_scheduler(control_plane, release, extender_process):
    control_plane.start_controllers()
    return release.start_kube_scheduler(extender_process)


def spare(site, super_pod):
    return site.node(C910, 16, labels=SPARE | {manifests.SUPER_POD: super_pod})


def fail(site, node, *dies):
    report_health(site.api, node, C910, [f"{node}-{index}" for index in dies], restarted=True)


def told(site, node, reason):
    selector = f"involvedObject.name={node},reason={reason}"
    return [
        each["message"]
        for each in site.api.items("/api/v1/namespaces/default/events", fieldSelector=selector)
    ]


def command(kubeconfig, *words):
    words = [NPUGATE, *words, "--kubeconfig", kubeconfig]
    return subprocess.run(words, capture_output=True, env=isolated_env(), timeout=60, text=True)


def test_a_job_is_whole_again_on_the_spare_of_its_super_pod(site, extender):
    far, near = spare(site, "2"), spare(site, "1")
    nodes(site, extender, 1, 1)
    site.api.create(job(site, "train", 2, **PAIR))
    stays, goes = nodes_of(runs(site, "train", 2))
    lone = site.pod(MODULE)
    site.unschedulable(lone, "NodeIsSpare")
    fail(site, goes, 3)
    wait_for(lambda: near in nodes_of(running(site, "train").values()), "the replacement", 60)
    assert nodes_of(runs(site, "train", 2)) == [stays, near]
    assert said(site, "Replaced") == [
        f"evicted, since its device has failed and its replacement has room on {near}"
    ]
    assert site.served(lone)["spec"]["nodeName"] == goes != far
    assert told(site, goes, "DeviceFailed") == [f"{goes}-3 failed"]


def test_a_free_node_comes_before_a_spare_and_is_kept_over_a_restart(site, extender, extender_process):
    spare(site, "1")
    names = nodes(site, extender, 1, 1, 1)
    spec = {"replicas": 2, "podManagementPolicy": "Parallel"}
    site.api.create(workload(site, "StatefulSet", spec, **PAIR, **{STAY: "Terminating"}))
    stays, goes = nodes_of(pods := runs(site, "w", 2))
    fail(site, goes, 0)
    wait_for(lambda: said(site, "Replaced"), "the eviction", 60)
    extender_process.restart()
    site.unschedulable(site.pod({C910: 16}), "eserved")
    end(site, pods[1])
    assert nodes_of(runs(site, "w", 2)) == [stays, *set(names) - {stays, goes}]


def test_nothing_is_evicted_in_vain(site, extender):
    """Each pod has its own reason to stay."""
    made = {}
    for name in "protected", "last-try", "unreachable", "plugin", "bare", "large":
        [node] = nodes(site, extender, None)
        made[name] = node
        if name == "bare":
            site.pod({C910: 16}, name=name)
        elif name == "last-try":
            site.api.create(workload(site, "Job", {"backoffLimit": 0}, api_version="batch/v1", name=name))
        else:
            container = {C910: 16, "cpu": 150 if name == "large" else 1}
            site.api.create(workload(site, "Deployment", {}, container, name=name))
        runs(site, name, 1)
    protect(site, {"minAvailable": 1}, app="protected")
    small = manifests.node(site.node_name(), C910, 16)
    small["status"]["allocatable"]["cpu"] = "8"
    site.add_node(small)
    before = bound(site)
    report_ready(site.api, made["unreachable"], False)
    for name, node in made.items():
        fail(site, node, *(range(9) if name == "plugin" else [0]))
    wait_for(lambda: len(said(site, "NotReplaced")) == 6, "a reason for each", 60)
    reasons = " ".join(said(site, "NotReplaced"))
    for words in "budget", "Job", "not ready", "plugin may be at fault", "controller", "no room":
        assert words in reasons
    assert bound(site) == before


def test_one_free_node_is_promised_to_only_one_lone_pod(site, extender):
    nodes(site, extender, None, None, None)
    spec = {"replicas": 2, "podManagementPolicy": "Parallel"}
    site.api.create(workload(site, "StatefulSet", spec, **{STAY: "Terminating"}))
    for node in nodes_of(runs(site, "w", 2)):
        fail(site, node, 0)
    assert "no room" in wait_for(lambda: said(site, "NotReplaced"), "the second pod's turn")[0]
    assert len(said(site, "Replaced")) == 1


@pytest.mark.parametrize("obstacle", ["w-0 is not ready", "past its quota", "no room"])
def test_a_pod_stays_if_its_replacement_would_not_come_or_would_lose_its_room(site, extender, obstacle):
    [node] = nodes(site, extender, None)
    site.api.create(workload(site, "StatefulSet", {"replicas": 2}, {C910: 6}))
    first, second = runs(site, "w", 2)
    if obstacle == "no room":
        site.unschedulable(site.pod({C910: 6}), "")
    elif obstacle == "past its quota":
        counted_quota(site, {"pods": "1"})
    else:
        unready = {"conditions": [{"type": "Ready", "status": "False"}]}
        site.api.patch(f"{site.api.path(first)}/status", {"status": unready})
    fail(site, node, indexes(grants(second, C910)[0])[0])
    assert obstacle in site.event(second, "NotReplaced")["message"]
    assert bound(site) == {"w-0", "w-1"}


def test_a_rollout_to_larger_pods_takes_no_spare(site, extender):
    spare(site, "1")
    nodes(site, extender, 1)
    spec, of_two = {"replicas": 2, "podManagementPolicy": "Parallel"}, {"npugate.io/gang-size": "2"}
    site.api.apply(workload(site, "StatefulSet", spec, {C910: 8}, **of_two))
    old = runs(site, "w", 2)[1]
    site.api.apply(workload(site, "StatefulSet", spec, {C910: 10}, **of_two))
    wait_for(lambda: pod_named(site, "w-1")["metadata"]["uid"] != old["metadata"]["uid"], "the new pod")
    site.unschedulable(pod_named(site, "w-1"), "GangWaiting")


def test_explain_tells_of_replicas_that_were_not_made_and_of_a_job_that_failed(control_plane, site, extender):
    nodes(site, extender, 1)
    counted_quota(site, {"pods": "1"})
    elsewhere = workload(site, "Deployment", {"replicas": 1}, MODULE, name="other")
    elsewhere["spec"]["template"]["spec"]["schedulerName"] = "other"
    for made, condition in (
        (workload(site, "Deployment", {"replicas": 3}, MODULE), "ReplicaFailure"),
        (elsewhere, "ReplicaFailure"),
        (workload(site, "Job", {"activeDeadlineSeconds": 0}, MODULE, "batch/v1"), "Failed"),
    ):
        stored = site.api.create(made)
        wait_for(lambda: f"'{condition}'" in str(site.api.refresh(stored)["status"]), condition)  # noqa: B023
    runs(site, "w", 1)
    [deployment], [failed] = (
        npugate(control_plane, site, "explain", name)["items"] for name in ("deploy/w", "job/w")
    )
    assert re.match("It has made only 1 of its 3 replicas: .*exceeded quota", deployment["notes"][0])
    [other] = npugate(control_plane, site, "explain", "deploy/other")["items"]
    assert "name another scheduler" in other["summary"]
    assert re.match("It has made only 0 of its 1 replicas: .*exceeded quota", other["notes"][0])
    assert (failed["outlook"], failed["summary"][:7]) == ("finished", "Failed:")


def test_a_device_that_keeps_failing_stays_out_until_it_is_uncordoned(control_plane, site, extender):
    node = site.node(C910, 2)
    extender.wait_for_node(node, C910)
    for times in 1, 2:
        for dies, reason in ([1], "DeviceFailed"), ([], "DeviceRecovered"):
            fail(site, node, *dies)
            wait_for(lambda: len(told(site, node, reason)) == times, reason)  # noqa: B023
    assert "it failed 2 times within a day" in told(site, node, "DeviceCordoned")[0]
    pod = site.pod(MODULE)
    site.unschedulable(pod, "CardCordoned")
    said = command(control_plane.kubeconfig, "uncordon", node, "0", "1").stdout
    assert said.startswith(f"{node}-0 already uncordoned.\n{node}-1 uncordoned.\n")
    site.served(pod)


@pytest.mark.parametrize(
    ("words", "fault"),
    [(["NODE", "7"], "its indexes are 0, 1"), (["nowhere", "0"], "not found"), (["NODE", ","], "no device")],
)
def test_a_cordon_of_nothing_changes_nothing(control_plane, site, words, fault):
    node = site.node(C910, 2)
    done = command(control_plane.kubeconfig, "cordon", *(node if word == "NODE" else word for word in words))
    assert (done.returncode, fault in done.stderr) == (2, True), done.stderr
    assert "hami.io/device-cordon" not in manifests.annotations_of(site.api.get(f"/api/v1/nodes/{node}"))


def test_the_runbooks_commands_do_what_it_says(control_plane, site, extender):
    """Each block of the page runs on what the page says has happened."""
    for name in "npu-1", "npu-2", "npu-3":
        site.add_node(
            manifests.node(
                name, C910, 16, labels={manifests.SUPER_POD: "1", "rack": "7" if name == "npu-2" else "8"}
            )
        )
        if name == "npu-2":
            extender.wait_for_node(name, C910)
            site.api.create(
                workload(
                    site,
                    "StatefulSet",
                    {"replicas": 2, "podManagementPolicy": "Parallel"},
                    name="train",
                    **PAIR,
                )
            )
            runs(site, "train", 2)
    blocks = iter(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/runbook.md").read_text(), re.DOTALL))

    def follow():
        text = ""
        for line in next(blocks).splitlines():
            program, *words = shlex.split(
                line.replace("NAMESPACE", site.name).replace("POD", on("npu-1")), comments=True
            )
            done = (
                control_plane.kubectl(*words)
                if program == "kubectl"
                else command(control_plane.kubeconfig, *words)
            )
            assert done.returncode == 0 or words[0] == "audit", (line, done.stdout, done.stderr)
            text += done.stdout
        return text

    def on(node):
        return next((name for name, pod in running(site).items() if pod["spec"]["nodeName"] == node), "none")

    def homes():
        return sorted(nodes_of(running(site).values()))

    assert "Ready,Spare" in follow()
    keep = protect(site, {"minAvailable": 2}, app="train")  # So that the page's own step moves the pod.
    fail(site, "npu-1", 3)
    output = follow()
    assert "npu-1-3 has failed under it" in output
    assert "No new pod gets npu-1-2, npu-1-3" in output
    wait_for(lambda: homes() == ["npu-2", "npu-3"], "the replacement")
    site.api.delete(site.api.path(keep))
    fail(site, "npu-1")
    assert "npu-1 has no cordon" in follow()
    report_ready(site.api, "npu-3", False)
    assert "dead-node" in follow()
    # Kubernetes' pod garbage collector does this for a node with that taint, and the sandbox runs none.
    end(site, running(site)[on("npu-3")])
    wait_for(lambda: homes() == ["npu-1", "npu-2"], "the second replacement")
    follow()
    report_ready(site.api, "npu-3", True)
    assert "It would break 1 gang" in follow()
    wait_for(lambda: homes() == ["npu-1", "npu-3"], "the third replacement")
    assert next(blocks, None) is None


def test_explain_takes_any_workload(control_plane, site, extender):
    nodes(site, extender, 1)
    site.api.create(workload(site, "Deployment", {}, {C910: 10}, name="serve"))
    runs(site, "serve", 1)
    site.api.create(job(site, "train", 2, {C910: 4}, **{"npugate.io/gang-size": "2"}))
    held = job(site, "held", container=MODULE)
    held["spec"]["suspend"] = True
    site.api.create(held)
    pods_of(site, 3)
    answers = {
        name: npugate(control_plane, site, "explain", name)["items"]
        for name in ("deploy/serve", "job/train", "jobs.batch/held")
    }
    assert [[each["outlook"] for each in items] for items in answers.values()] == [
        ["bound"],
        ["must wait"],
        ["fits now"],
    ]
    assert answers["job/train"][0]["summary"].endswith("a gang of 1 would start now")
    for name, fault in (
        ("job/absent", "there is no Job"),
        ("jbo/train", "has no kind"),
        ("job/", "not a name"),
    ):
        assert fault in command(control_plane.kubeconfig, "explain", name, "-n", site.name).stderr


def test_explain_needs_no_rights_outside_the_namespace(control_plane, site, extender, tmp_path):
    nodes(site, extender, 1)
    site.served(site.pod({C910: 10}, name="runs"))
    site.api.create(job(site, "train", container={C910: 8}))
    waiter = next(pod for pod in pods_of(site, 2) if "nodeName" not in pod["spec"])
    site.unschedulable(waiter, "")
    kubeconfig = control_plane.write_kubeconfig(control_plane.tenant(site.name))
    (tmp_path / "odd.json").write_text(json.dumps(manifests.pod("odd", {C910: 3}, namespace=site.name)))

    def explained(*words):
        done = command(kubeconfig, "explain", *words, "-n", site.name)
        assert "Your account may not list" in done.stdout, done.stderr
        return done.returncode, done.stdout

    for name in "job/train", waiter["metadata"]["name"]:
        status, text = explained(name)
        assert (status, "must wait: 0/" in text, "6 dies would start now" in text) == (0, True, True), text
    assert "bound: it is on" in explained("runs")[1]
    status, text = explained("-f", tmp_path / "odd.json")
    assert (status, "denied: " in text) == (1, True)


def test_audit_and_explain_say_when_npugate_itself_has_stopped(
    control_plane, site, extender, admission, kube_scheduler
):
    nodes(site, extender, 1)
    wait_for(lambda: not audit(control_plane, site), "a clean audit")
    kube_scheduler.stop()
    site.pod(MODULE, name="waits")
    admission.stop()
    try:
        assert audit(control_plane, site).keys() == {"no-admission", "no-scheduler"}
        [answer] = npugate(control_plane, site, "explain", "waits")["items"]
        assert "nothing is scheduling" in answer["summary"]
    finally:
        admission.start()
        kube_scheduler.start()
