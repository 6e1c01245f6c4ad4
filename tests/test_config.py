import re
import textwrap

import pytest

from tests.offline import DEFAULTS, settings_from
from webhook.config import load_settings
from webhook.model.errors import InputError

CHIPS = """\
- chipName: 910B4
  commonWord: Ascend910B4
  resourceName: huawei.com/Ascend910B4
  resourceMemoryName: huawei.com/Ascend910B4-memory
  resourceCoreName: huawei.com/Ascend910B4-core
  memoryAllocatable: 32768
  memoryCapacity: 32768
  aiCore: 20
  aiCPU: 7
  runtimeClassName:
  templates:
  - {name: vir10_3c_16g, memory: 16384, aiCore: 10, aiCPU: 3}
  - {name: vir05_1c_8g, memory: 8192, aiCore: 5, aiCPU: 1}
"""
OLD = f"nvidia:\n  resourceCountName: nvidia.com/gpu\nvnpus:\n{CHIPS}"
NEW = f"vnpus:\n  hamiVnpuCore: false\n  configs:\n{textwrap.indent(CHIPS, '  ')}"
CONFIG_MAP = (
    f"apiVersion: v1\nkind: ConfigMap\ndata:\n  device-config.yaml: |-\n{textwrap.indent(NEW, '    ')}"
)


@pytest.mark.parametrize(
    "text",
    [
        OLD,
        NEW,
        CONFIG_MAP,
        f"---\nkind: Service\n---\n{CONFIG_MAP}",
        NEW.replace("\n", "\r\n").encode("utf-16"),
        NEW.replace("32768", '"32768"').encode("utf-8-sig"),
    ],
)
def test_every_form_of_the_device_config_gives_the_same_chip(tmp_path, text):
    chips = settings_from(tmp_path, devices=text).catalogue.chips
    assert chips == {"Ascend910B4": DEFAULTS.catalogue.chips["Ascend910B4"]}


@pytest.mark.parametrize("text", ["", "# nothing\n", "version: 1\nrules:\nnamespaces:\ntrusted:\n", "{}"])
def test_an_empty_policy_is_the_default(tmp_path, text):
    assert settings_from(tmp_path, text) == DEFAULTS


def test_yaml_booleans_are_words_in_a_policy(tmp_path):
    policy = settings_from(
        tmp_path, "rules: {privileged: off}\nnodeSelectors: [{labels: {a: on, b: 1.10, c: }}]"
    ).policy
    assert (policy.rules, policy.node_selectors[0].labels) == (
        {"privileged": "off"},
        {"a": "on", "b": "1.10", "c": ""},
    )


def test_the_policy_narrows_the_catalogue(tmp_path):
    chips = settings_from(tmp_path, "vendors: [ascend]\nmaxDevicesPerNode: {Ascend910B3: 8}").catalogue.chips
    assert ("AMD" in chips, chips["Ascend910B3"].max_per_node, chips["Ascend910C"].max_per_node) == (
        False,
        8,
        16,
    )


@pytest.mark.parametrize(
    ("policy", "devices", "message"),
    [
        ("defaultMod: template", None, "unknown field `defaultMod`; the nearest key is defaultMode"),
        ("namespaces: {a: {rule: {}}}", None, "the nearest key is rules"),
        ("rules: {oddcount: warn}", None, 'no rule "oddcount"; the nearest is odd-count'),
        ("rules: {odd-count: allow}", None, "a rule is deny, warn or off"),
        ("allocateFor: [default-scheduler]", None, "npugate takes its pods already"),
        ("allocateFor: [Volcano]", None, "list a schedulerName such as volcano"),
        ("defaultMode: hamicore", None, "the nearest is hami-core"),
        ("version: 2", None, "this release reads version 1"),
        ("rules: {}\nrules: {}", None, 'line 2: "rules" is set twice'),
        ("rules: {}\n---\nrules: {}", None, "holds 2 documents"),
        ("nodeSelectors: [{labels: {a: b c}}]", None, "is no label"),
        ("nodeSelectors: [{chips: [910C], labels: {}}]", None, "the nearest is Ascend910C"),
        ("rules: [", None, "not valid YAML"),
        (None, "", "has no chips under vnpus or amd"),
        (None, "nvidia: {}", "has no chips"),
        (None, NEW.replace("memoryAllocatable", "memory"), "missing required field `memoryAllocatable`"),
        (None, OLD + CHIPS, "Ascend910B4 is listed twice"),
        (None, NEW.replace("Ascend910B4-core", "Ascend910B4"), "is named twice"),
        (None, "amd: {resourceCountName: memory}", "is no resource name"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, policy, devices, message):
    file = "devices.yaml" if policy is None else "policy.yaml"
    with pytest.raises(InputError, match=f"{file}: .*{re.escape(message)}"):
        settings_from(tmp_path, policy, devices)


def test_a_missing_file_is_an_error(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        load_settings(str(tmp_path / "absent.yaml"))
