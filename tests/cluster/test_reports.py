"""The metrics, the API and the command line against a real API server."""

import json
import os
import pty
import re
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests import cases
from tests.offline import B3, C910, sliced
from tests.sandbox import free_port, wait_for
from tests.sandbox.manifests import containers_of
from tests.sandbox.process import isolated_env
from tests.sandbox.release import NPUGATE

WITH_SHARES = [case for case in cases.load("fit") if any("share" in step for step in case["steps"])]
SHARE_SERIES = ("hami_vgpu_core_allocated_ratio", "hami_container_vcore_allocated")


@pytest.fixture(scope="module")
def kubeconfig(control_plane):
    return control_plane.write_kubeconfig(control_plane.api)


def listed(status, path, **query):
    return status.get(path, **query)["items"]


def npugate(*words, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": isolated_env()} | options
    return subprocess.run([NPUGATE, *map(str, words)], text=True, timeout=120, **options)


@pytest.mark.parametrize("case", WITH_SHARES, ids=lambda case: case["name"])
def test_a_share_is_the_same_in_the_metrics_the_api_and_the_cli(
    raw_site, extender, extender_process, kubeconfig, case
):
    node, status, expected = raw_site.node_name(), extender_process.status, {}
    raw_site.add_node(cases.fit_node(case, node))
    for number, step in enumerate(case["steps"]):
        if "refused" not in step:
            pod = raw_site.add_pod(cases.fit_pod(case, step, f"p{number}", node))
            extender.place(pod, node)
            if "share" in step:
                grants = sum(each.get("count", 1) for each in step["containers"])
                expected[f"p{number}"] = [step["share"]] * grants

    def from_containers(containers):
        assert all(
            each["allocated_cores"] == sum(one["allocated_cores"] for one in each["devices"])
            for each in containers
        )
        return {
            name: [
                one["allocated_cores"]
                for each in containers
                if each["pod"] == name
                for one in each["devices"]
            ]
            for name in expected
        }

    wait_for(lambda: "npugate_reporting 1.0" in status.request("GET", "/metrics").text, "the metrics lease")
    families = {
        each.name: each for each in text_string_to_metric_families(status.request("GET", "/metrics").text)
    }
    for metric in SHARE_SERIES:
        samples = [each for each in families[metric].samples if each.labels["node"] == node]
        names = [(each.labels.get("pod") or each.labels["pod_name"], each.value) for each in samples]
        assert {name: [value for pod, value in names if pod == name] for name in expected} == expected
    served = listed(status, "/v1/containers", node=node)
    printed = json.loads(npugate("top", node, "--kubeconfig", kubeconfig, "-o", "json").stdout)
    assert from_containers(served) == expected
    assert (printed["containers"], printed["nodes"]) == (served, listed(status, "/v1/nodes", node=node))


def test_the_api_filters_and_pages(raw_site, extender, extender_process):
    status, nodes = extender_process.status, [raw_site.node(B3, 2), raw_site.node(B3, 2)]
    pods = [raw_site.pod(sliced(16384), sliced(16384), name=f"p{number}") for number in range(4)]
    for number, pod in enumerate(pods):
        extender.place(pod, nodes[number % 2])
    everything, paged, token = listed(status, "/v1/containers", namespace=raw_site.name), [], ""
    while token is not None:
        page = status.get("/v1/containers", namespace=raw_site.name, limit=3, **{"continue": token})
        paged += page["items"]
        token = page.get("continue")
    assert (paged, len(paged)) == (everything, sum(len(containers_of(pod)) for pod in pods))
    assert len(listed(status, "/v1/containers", namespace=raw_site.name, pod="p1", container="c1")) == 1
    assert len(listed(status, "/v1/containers", device_id=f"{nodes[0]}-0")) == 4
    assert listed(status, "/v1/nodes", node=nodes[0], chip=C910) == []
    for query, cause in ("limit=0", "from 1 to 5000"), ("namespce=a", "no parameter"):
        answer = status.request("GET", f"/v1/containers?{query}")
        assert (answer.status, cause in answer.text) == (400, True)


def test_a_snapshot_and_kubectls_own_list_say_what_the_cluster_does(
    control_plane, raw_site, extender, kubeconfig, tmp_path
):
    node = raw_site.node(C910, 2)
    secret = {"env": [{"name": "TOKEN", "value": "hunter2"}]}
    extender.place(raw_site.pod({C910: 2, "with": secret}, name="first", schedulerName="npugate"), node)
    raw_site.pod({C910: 2}, name="second", schedulerName="npugate")
    (tmp_path / "ours").write_text(npugate("snapshot", "--kubeconfig", kubeconfig).stdout)
    (tmp_path / "kubectls").write_text(control_plane.kubectl("get", "nodes,pods", "-A", "-o", "json").stdout)
    assert "hunter2" not in (tmp_path / "ours").read_text()
    sources = [
        ("--kubeconfig", kubeconfig),
        ("--snapshot", tmp_path / "ours"),
        ("--snapshot", tmp_path / "kubectls"),
    ]
    live, *saved = (npugate("explain", "second", "-n", raw_site.name, *source).stdout for source in sources)
    # Only a live cluster shows that this file starts no kube-scheduler.
    [answer] = {re.sub(r"\. But nothing is scheduling.*", "", live), *saved}
    assert f"It fits once {raw_site.name}/first ends." in answer


@pytest.mark.parametrize(("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_a_terminal_gets_progress_and_colour(raw_site, kubeconfig, env, coloured):
    raw_site.node(C910, 2)
    reader, terminal = pty.openpty()
    try:
        environment = isolated_env(TERM="xterm", KUBECONFIG=str(kubeconfig), **{"NO_COLOR": ""} | env)
        assert npugate("top", stdout=terminal, stderr=terminal, env=environment).returncode == 0
        screen = os.read(reader, 65536).decode()
    finally:
        os.close(reader)
        os.close(terminal)
    assert ("reading pods" in screen, "\x1b[" in screen) == (True, coloured)


def test_a_report_says_when_it_falls_back_to_the_defaults(release, kubeconfig):
    assert npugate("top", "--kubeconfig", kubeconfig).stderr == ""
    elsewhere = npugate("top", "--kubeconfig", kubeconfig, "--installed-in", "elsewhere")
    assert "using the default settings, since the ConfigMap elsewhere/npugate is absent" in elsewhere.stderr


def test_a_cluster_that_cannot_be_read_is_one_line(control_plane, kubeconfig, tmp_path):
    (tmp_path / "junk").write_text("clusters: [")
    causes = {
        "Connection refused": [
            control_plane.write_kubeconfig(control_plane.api, f"https://127.0.0.1:{free_port()}")
        ],
        'cannot list resource "nodes"': [control_plane.write_kubeconfig(control_plane.tenant("default"))],
        "no such file": [tmp_path / "absent"],
        "cannot use the kubeconfig": [tmp_path / "junk"],
        "elsewhere": [kubeconfig, "--context", "elsewhere"],
    }
    for cause, flags in causes.items():
        result = npugate("audit", "--kubeconfig", *flags)
        assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 1), (
            result.stderr
        )
        assert cause in result.stderr


def test_the_reports_take_their_settings_from_the_deployment(raw_site, release, kubeconfig, tmp_path):
    raw_site.node("AMD", 1)
    stock = raw_site.pod({"amd.com/gpu": 1}, name="stock")
    raw_site.api.patch(raw_site.api.path(stock), {"metadata": {"labels": None}})

    def accused(*flags):
        return "stock" in npugate("audit", "-n", raw_site.name, *flags).stdout

    assert accused("--kubeconfig", kubeconfig)
    release.upgrade({})
    try:
        (tmp_path / "saved").write_text(
            npugate("snapshot", "--kubeconfig", kubeconfig, "-n", raw_site.name).stdout
        )
        assert not accused("--kubeconfig", kubeconfig)
        assert not accused("--snapshot", tmp_path / "saved")
        assert accused("--kubeconfig", kubeconfig, "--installed-in", "elsewhere")
    finally:
        release.upgrade({"amd": {"enabled": True}})
