"""Manifests as people write them, on a real API server, and applying a pod's a second time."""

import json

import pytest
import yaml

from tests import cases
from tests.sandbox import wait_for
from tests.sandbox.manifests import MODE, node, pod
from tests.sandbox.release import ROOT

pytestmark = pytest.mark.usefixtures("admission")

ALIAS = "huawei.com/ascend-1980"
VALUES = {"policy": {"aliases": {ALIAS: "Ascend910C"}}}
FORECASTS = ("fits now", "must wait", "never fits")


@pytest.mark.parametrize("case", cases.load("manifests"), ids=lambda case: case["name"])
def test_case(control_plane, case):
    manifest = case["manifest"]
    group, _, version = manifest["apiVersion"].rpartition("/")
    if "." in group:
        control_plane.define_resource(group, manifest["kind"], version)
    if manifest["kind"] == "Deployment":
        manifest["spec"]["selector"] = {"matchLabels": {"app": "a"}}
        manifest["spec"]["template"]["metadata"] = {"labels": {"app": "a"}}
    answer = control_plane.api.submit(manifest, dry_run=True)
    warnings = [warning for warning in answer.warnings if not warning.startswith(FORECASTS)]
    assert answer.ok == case["allowed"], answer.message
    if answer.ok:
        assert bool(warnings) != bool(case.get("clean")), warnings
    for words in case.get("says", []) + ([] if answer.ok else case["finds"]):
        assert words in ("\n".join(warnings) if answer.ok else answer.message)
    if "patched" in case:
        assert answer.json()["spec"]["containers"][0]["resources"]["limits"] == {ALIAS: "2"}


def test_a_name_that_no_node_offers_is_told_which_are(api, site):
    def forecasts(name):
        answer = api.submit(pod("p", {name: 2}), dry_run=True)
        return [warning for warning in answer.warnings if warning.startswith(FORECASTS)]

    huawei = node(site.node_name(), "Ascend910C", 16)
    huawei["metadata"]["annotations"] = {}
    huawei["status"]["allocatable"] = {"huawei.com/Ascend910": "16", "huawei.com/npu": "0"}
    site.add_node(huawei)
    wait_for(lambda: not forecasts("Ascend910"), "the node to be seen")
    for name in ALIAS, "huawei.com/npu":
        assert forecasts(name) == [f"never fits: no node offers {name}; the nodes offer huawei.com/Ascend910"]


ALL_DEVICES = {"env": [{"name": "ASCEND_VISIBLE_DEVICES", "value": "0"}]}
APPLIED = {
    "the README's example": yaml.safe_load((ROOT / "examples/910c-module.yaml").read_text()),
    "its own nodeSelector": pod("p", {"Ascend910B3": 1}, nodeSelector={"zone": "a"}),
    "bytes, rounded": pod("p", {"Ascend910B3": 1, "Ascend910B3-memory": "15Gi", "kind": "init"}, {}),
    "no memory": pod("p", {"Ascend910B3": 1, "Ascend910B3-memory": 0}),
    "only a request": pod("p", {"with": {"resources": {"requests": {"huawei.com/Ascend910C": 1}}}}),
    "an alias": pod("p", {ALIAS: 1}),
    "HAMi's scheduler": pod("p", {"Ascend910C": 2}, schedulerName="hami-scheduler"),
    "a blank mode": pod("p", {"Ascend910C": 2}, annotations={MODE: ""}),
    "overwritten env": pod("p", {"with": ALL_DEVICES}, annotations={"hami.io/overwrite-env": "true"}),
}


@pytest.fixture(params=["--server-side=false", "--server-side"])
def apply(control_plane, site, request):
    kubeconfig = control_plane.write_kubeconfig(control_plane.tenant(site.name))

    def apply(manifest):
        text = json.dumps(manifest | {"metadata": manifest["metadata"] | {"namespace": site.name}})
        return control_plane.kubectl(
            "apply", request.param, "-o=json", "-f=-", stdin=text, kubeconfig=kubeconfig
        )

    return apply


@pytest.mark.parametrize("name", APPLIED)
def test_an_unchanged_manifest_applies_again(apply, name):
    first, second = apply(APPLIED[name]), apply(APPLIED[name])
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    assert json.loads(second.stdout)["spec"] == json.loads(first.stdout)["spec"]


def test_a_real_change_is_still_refused(apply):
    def sliced(memory, **selector):
        return pod("p", {"Ascend910B3": 1, "Ascend910B3-memory": memory}, nodeSelector=selector)

    assert apply(sliced(16000, zone="a", rack="b")).returncode == 0
    for changed in (
        sliced(16001, zone="a", rack="b"),
        sliced(32768, zone="a", rack="b"),
        sliced(16000, zone="a"),
    ):
        assert "is invalid" in apply(changed).stderr
