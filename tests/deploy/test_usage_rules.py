"""The recording rules, under Prometheus's own promtool."""

import os
import shutil
import subprocess

import pytest
import yaml

from tests.sandbox.release import NPUGATE, ROOT


def held(namespace, chip, node, values, instance="a"):
    labels = f'namespace="{namespace}",device_type="{chip}",node="{node}",instance="{instance}"'
    return {"series": f"npugate_namespace_cores{{{labels}}}", "values": values}


def test_device_hours_count_a_slice_by_its_share_and_a_handover_once(tmp_path):
    promtool = shutil.which("promtool", path=f"{NPUGATE.parent}{os.pathsep}{os.environ['PATH']}")
    if not promtool:
        pytest.skip("NOT TESTED, promtool is not on PATH")
    series = [
        held("train", "Ascend910C", "0", "100x59"),
        held("train", "Ascend910C", "1", "100x59"),
        held("train", "Ascend910C", "1", "100x9 stale", instance="b"),
        held("lab", "Ascend910B3", "2", "25x29 stale"),
    ]
    hours = {'namespace="train",chip="Ascend910C"': 2, 'namespace="lab",chip="Ascend910B3"': 0.125}
    checks = [
        {
            "expr": (name := f"namespace_chip:npugate_device_hours:{window}"),
            "eval_time": "59m",
            "exp_samples": [
                {"labels": f"{name}{{{labels}}}", "value": each} for labels, each in hours.items()
            ],
        }
        for window in ("1h", "1d")
    ]
    tests = [{"interval": "1m", "input_series": series, "promql_expr_test": checks}]
    rules = [str(ROOT / "deploy/monitoring/usage.yaml")]
    (tmp_path / "test.yaml").write_text(yaml.dump({"rule_files": rules, "tests": tests}))
    command = [promtool, "test", "rules", tmp_path / "test.yaml"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stdout + result.stderr
