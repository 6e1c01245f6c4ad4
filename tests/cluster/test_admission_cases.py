"""Pods and workloads, sent to a real API server that calls the shipped webhook configurations."""

import copy
import json
import subprocess

import pytest
import yaml
from kubernetes.utils import parse_quantity

from tests import cases
from tests.sandbox import manifests
from tests.sandbox.manifests import MODE, annotations_of, containers_of
from tests.sandbox.release import NPUGATE, ROOT
from tests.sandbox.site import OPT_OUT

pytestmark = pytest.mark.usefixtures("admission")

CASES = cases.load("admission")
EXAMPLES = sorted((ROOT / "examples").glob("*.yaml"))
REFUSALS = {
    "cores-in-template-mode": "hami-core",
    "odd-count": "huawei.com/Ascend910C",
    "paired-slice": "superPod",
    "privileged-job": "privileged",
    "too-much-memory": "32768",
}
WORKLOADS = ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job", "CronJob", "TrainingJob"]


def amounts(resources):
    return {manifests.resource(name): parse_quantity(value) for name, value in resources.items()}


def outcome(pod):
    return {
        "limits": [amounts(each["resources"].get("limits", {})) for each in containers_of(pod)],
        "mode": annotations_of(pod).get(MODE),
        "selector": pod["spec"].get("nodeSelector"),
        "scheduler": pod["spec"].get("schedulerName", "default-scheduler"),
    }


def assert_denied(answer, *fragments):
    assert 400 <= answer.status < 500, answer.message
    verdict = answer.message.partition("denied the request")[2]
    assert verdict, answer.message
    for fragment in fragments:
        assert fragment in verdict


def check(*args, stdin=None):
    return subprocess.run([NPUGATE, "check", *args], input=stdin, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(api, case):
    answer = api.submit(cases.admission_pod(case), dry_run=True)
    for fragment in case.get("warns", []):
        assert fragment in "\n".join(answer.warnings)
    if "denied" in case:
        assert_denied(answer, *case["denied"])
        return
    pod = answer.checked()
    found = outcome(pod)
    expected = {key: case[key] for key in found if key in case}
    if "limits" in case:
        expected["limits"] = [amounts(each) for each in case["limits"]]
    assert {key: found[key] for key in expected} == expected
    assert [amounts(each["resources"].get("requests", {})) for each in containers_of(pod)] == found["limits"]
    assert not annotations_of(pod).keys() & case.get("gone", [])


def test_check_mutates_as_the_api_server_does(api):
    pods = [cases.admission_pod(case, f"case-{n}") for n, case in enumerate(CASES) if "denied" not in case]
    result = check("-o", "yaml", "-", stdin=yaml.safe_dump_all(pods))
    assert result.returncode == 0, result.stderr
    for pod, offline in zip(pods, yaml.safe_load_all(result.stdout), strict=True):
        online = api.submit(pod, dry_run=True).checked()
        assert outcome(offline) == outcome(online), pod
        assert annotations_of(offline).keys() == annotations_of(online).keys(), pod


def test_a_stored_pod_can_be_submitted_again_unchanged(api, site):
    first = site.pod({"Ascend910C": 1}, {"Ascend910B3": 1, "Ascend910B3-memory": "15Gi"})
    again = first | {
        "metadata": {"name": "again", "namespace": site.name, "annotations": annotations_of(first)}
    }
    second = api.submit(again, dry_run=True).checked()
    assert (second["spec"], annotations_of(second)) == (first["spec"], annotations_of(first))
    assert "npugate.io/original-request" in annotations_of(first)


def test_a_request_with_no_limit_becomes_the_limit(api):
    pod = manifests.pod(
        "requests-only", {"with": {"resources": {"requests": {"huawei.com/Ascend910C": "1"}}}}
    )
    resources = api.submit(pod, dry_run=True).checked()["spec"]["containers"][0]["resources"]
    assert resources["limits"] == resources["requests"]
    assert resources["limits"]["huawei.com/Ascend910C"] == "2"


def test_a_namespace_can_opt_out(control_plane):
    pod = manifests.pod("odd", {"Ascend910C": 3}, namespace=control_plane.namespace("opted-out", OPT_OUT))
    stored = control_plane.api.submit(pod, dry_run=True).checked()
    assert outcome(stored) == outcome(pod)


def test_kubectl_shows_the_rounding_and_stores_nothing(control_plane):
    result = control_plane.kubectl(
        "apply", "--dry-run=server", "-o=json", "-f", ROOT / "examples/910c-module.yaml"
    )
    assert result.returncode == 0, result.stderr
    assert outcome(json.loads(result.stdout)) == {
        "limits": [amounts({"Ascend910C": 2, "Ascend910C-memory": 65536})],
        "mode": "template",
        "selector": {"ascend": "on"},
        "scheduler": "npugate",
    }
    assert any(line.startswith("Warning:") and "Ascend910C" in line for line in result.stderr.splitlines())
    assert control_plane.api.items("/api/v1/namespaces/default/pods") == []


def test_the_examples_are_admitted(control_plane):
    result = control_plane.kubectl("apply", "--dry-run=server", "-f", ROOT / "examples")
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("created (server dry run)") == len(EXAMPLES)
    assert check(*EXAMPLES).returncode == 0


@pytest.mark.parametrize("path", sorted((ROOT / "examples/refused").iterdir()), ids=lambda path: path.stem)
def test_the_refused_examples_are_refused(api, path):
    assert_denied(api.submit(yaml.safe_load(path.read_text()), dry_run=True), REFUSALS[path.stem])
    offline = check(path)
    assert offline.returncode == 1
    assert REFUSALS[path.stem] in offline.stdout


@pytest.fixture(scope="module")
def custom_resource(control_plane):
    control_plane.define_resource("example.com", "TrainingJob")


def workload(kind, namespace, count):
    policy = "Never" if kind.endswith("Job") else "Always"
    pod = manifests.pod("", {"Ascend910C": count}, restartPolicy=policy)
    template = {"metadata": {"labels": {"app": "a"}}, "spec": pod["spec"]}
    version, spec = {
        "Job": ("batch/v1", {"template": template}),
        "CronJob": ("batch/v1", {"schedule": "@daily", "jobTemplate": {"spec": {"template": template}}}),
        "TrainingJob": ("example.com/v1", {"roles": [{"workers": {"template": template}}]}),
    }.get(kind, ("apps/v1", {"selector": {"matchLabels": {"app": "a"}}, "template": template}))
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": {"name": "w", "namespace": namespace},
        "spec": spec,
    }


@pytest.mark.usefixtures("custom_resource")
@pytest.mark.parametrize("kind", WORKLOADS)
def test_a_workload_gets_its_pods_verdict_and_no_patch(api, site, kind):
    assert_denied(api.submit(workload(kind, site.name, 3)), "huawei.com/Ascend910C", "3")
    answer = api.submit(workload(kind, site.name, 1))
    stored = json.dumps(answer.checked()["spec"])
    assert '{"limits": {"huawei.com/Ascend910C": "1"}}' in stored
    assert "nodeSelector" not in stored
    assert any("Ascend910C" in warning for warning in answer.warnings)


@pytest.mark.usefixtures("custom_resource")
def test_a_bare_resources_block_gets_the_amount_rules(api, site):
    spec = {"predictor": {"model": {"resources": {"limits": {"huawei.com/Ascend910C": 3}}}}}
    assert_denied(api.submit(workload("TrainingJob", site.name, 2) | {"spec": spec}), "huawei.com/Ascend910C")


def test_an_update_is_judged_only_if_it_changes_a_template(api, site):
    odd = workload("Deployment", site.name, 3)
    odd["metadata"]["labels"] = OPT_OUT
    path = api.path(api.create(odd))
    api.patch(path, {"metadata": {"labels": None}})
    assert api.patch(path, {"spec": {"replicas": 0}})["spec"]["replicas"] == 0
    changed = copy.deepcopy(odd["spec"])
    changed["template"]["spec"]["containers"][0]["resources"]["limits"]["huawei.com/Ascend910C"] = 5
    assert_denied(api.request("PATCH", path, {"spec": changed}), "huawei.com/Ascend910C", "5")
