"""The recording rules, under Prometheus's own promtool."""

import json
import os
import shutil
import subprocess

import pytest
import yaml

from tests.sandbox.release import NPUGATE, ROOT


def held(namespace, chip, node, values, instance="a"):
    labels = f'namespace="{namespace}",device_type="{chip}",node="{node}",instance="{instance}"'
    return {"series": f"npugate_namespace_cores{{{labels}}}", "values": values}


def check(tmp_path, series, hours, *names):
    promtool = shutil.which("promtool", path=f"{NPUGATE.parent}{os.pathsep}{os.environ['PATH']}")
    if not promtool:
        pytest.skip("NOT TESTED, promtool is not on PATH")
    checks = [
        {
            "expr": name,
            "eval_time": "59m",
            "exp_samples": [
                {"labels": f"{name}{{{labels}}}", "value": each} for labels, each in hours.items()
            ],
        }
        for name in names
    ]
    tests = [{"interval": "1m", "input_series": series, "promql_expr_test": checks}]
    rules = [str(ROOT / "deploy/monitoring/usage.yaml")]
    (tmp_path / "test.yaml").write_text(yaml.dump({"rule_files": rules, "tests": tests}))
    command = [promtool, "test", "rules", tmp_path / "test.yaml"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stdout + result.stderr


def test_device_hours_count_a_slice_by_its_share_and_a_handover_once(tmp_path):
    series = [
        held("train", "Ascend910C", "0", "100x59"),
        held("train", "Ascend910C", "1", "100x59"),
        held("train", "Ascend910C", "1", "100x9 stale", instance="b"),
        held("lab", "Ascend910B3", "2", "25x29 stale"),
    ]
    hours = {'namespace="train",chip="Ascend910C"': 2, 'namespace="lab",chip="Ascend910B3"': 0.125}
    check(tmp_path, series, hours, *(f"namespace_chip:npugate_device_hours:{each}" for each in ("1h", "1d")))


def test_idle_and_waiting_device_hours(tmp_path):
    series = [
        {"series": 'npugate_node_idle_devices{node="0",chip="C",state="stranded"}', "values": "1x59"},
        {"series": 'npugate_node_idle_devices{node="1",chip="C",state="stranded"}', "values": "2x59"},
        {
            "series": 'npugate_node_idle_devices{node="1",chip="C",state="unavailable"}',
            "values": "16x29 stale",
        },
        {"series": 'npugate_waiting_devices{chip="C",instance="a"}', "values": "64x59"},
        {"series": 'npugate_waiting_devices{chip="C",instance="b"}', "values": "64x9 stale"},
    ]
    hours = {
        f'chip="C",state="{state}"': each
        for state, each in {"stranded": 3, "unavailable": 8, "waiting": 64}.items()
    }
    check(tmp_path, series, hours, "chip_state:npugate_device_hours:1d")


def test_every_panel_has_a_description():
    panels = json.loads((ROOT / "deploy/monitoring/dashboard.json").read_text())["panels"]
    assert [each["title"] for each in panels if not each.get("description")] == []
