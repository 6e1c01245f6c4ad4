"""The policy and the device config, from chart values to verdicts of the real API server."""

import pytest
import yaml

from tests.sandbox import manifests, wait_for
from tests.sandbox.manifests import MODE, annotations_of
from tests.sandbox.release import CHART

pytestmark = pytest.mark.usefixtures("admission")


def device_config():
    config = yaml.safe_load((CHART / "files/device-config.yaml").read_text())
    for chip in config["vnpus"]["configs"]:
        chip |= {"overwriteEnv": True, "runtimeClassName": "ascend"}
    return yaml.safe_dump(config)


NAMESPACES = {
    "soft": {"defaultMode": "hami-core"},
    "unset": {"defaultMode": "none"},
    "lenient": {"rules": {"privileged": "warn"}},
    "silent": {"rules": {"privileged": "off"}},
}
VALUES = {"policy": {"namespaces": NAMESPACES}, "deviceConfig": {"text": device_config()}}
PRIVILEGED = {"Ascend910B3": 1, "with": {"securityContext": {"privileged": True}}}


@pytest.fixture(scope="module")
def submit(control_plane):
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "ascend"}}
    control_plane.api.create(runtime | {"handler": "ascend"})
    for name in NAMESPACES:
        control_plane.namespace(name)
    return lambda *containers, **options: control_plane.api.submit(
        manifests.pod("p", *containers, **options), dry_run=True
    )


def blanked(pod):
    """How many times each container has its visible devices blanked."""
    blank = {"name": "ASCEND_VISIBLE_DEVICES"}
    return [container.get("env", []).count(blank) for container in manifests.containers_of(pod)]


@pytest.mark.parametrize(
    ("namespace", "mode", "memory"),
    [("default", "template", "16384"), ("soft", "hami-core", "5001"), ("unset", None, "16384")],
)
def test_the_default_mode_depends_on_the_namespace(submit, namespace, mode, memory):
    pod = submit({"Ascend910B3": 1, "Ascend910B3-memory": 5001}, namespace=namespace).checked()
    assert annotations_of(pod).get(MODE) == mode
    assert pod["spec"]["containers"][0]["resources"]["limits"]["huawei.com/Ascend910B3-memory"] == memory


@pytest.mark.parametrize(
    ("namespace", "admitted", "warned"),
    [("default", False, False), ("lenient", True, True), ("silent", True, False)],
)
def test_a_rule_denies_warns_or_is_off_by_namespace(submit, namespace, admitted, warned):
    answer = submit(PRIVILEGED, namespace=namespace)
    assert answer.ok == admitted, answer.message
    assert sum("privileged" in warning for warning in answer.warnings) == warned


def test_the_runtime_class_comes_from_the_device_config(submit):
    assert submit({"Ascend910B3": 1}).checked()["spec"]["runtimeClassName"] == "ascend"
    assert "runtimeClassName" not in submit({}).checked()["spec"]


def test_overwrite_env_blanks_only_containers_with_no_npu(submit):
    assert blanked(submit({"Ascend910B3": 1}, {"Ascend310P": 1}, {}).checked()) == [0, 0, 1]
    assert blanked(submit({}).checked()) == [1]


def test_overwrite_env_can_be_overridden_by_pod_and_by_container(submit):
    off = {"hami.io/overwrite-env": "false"}
    assert blanked(submit({}, {}, annotations=off).checked()) == [0, 0]
    but_one = off | {"hami.io/overwrite-env-containers": '{"c1": "true"}'}
    assert blanked(submit({}, {}, annotations=but_one).checked()) == [0, 1]


def test_amd_is_left_to_its_stock_plugin_unless_enabled(submit):
    assert submit({"amd.com/gpu": 1}).checked()["spec"]["schedulerName"] == "default-scheduler"


def test_a_changed_policy_takes_effect_with_no_restart(control_plane, release, submit):
    control_plane.namespace("late")
    assert not submit(PRIVILEGED, namespace="late").ok
    release.upgrade(VALUES | {"policy": {"namespaces": NAMESPACES | {"late": NAMESPACES["lenient"]}}})
    wait_for(lambda: submit(PRIVILEGED, namespace="late").ok, "the new policy")
