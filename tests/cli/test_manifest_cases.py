import json

import pytest
import yaml

from tests import cases
from tests.offline import run


@pytest.mark.parametrize("case", cases.load("manifests"), ids=lambda case: case["name"])
def test_case(tmp_path, capsys, case):
    for name in "manifest", "policy":
        (tmp_path / name).write_text(yaml.safe_dump(case.get(name, {})))
    status, out, _ = run(
        capsys, "check", "-o", "json", "--config", tmp_path / "policy", tmp_path / "manifest"
    )
    [item] = json.loads(out)["items"]
    findings = item["denials"] + item["warnings"]
    assert (status, item["allowed"]) == (int(not case["allowed"]), case["allowed"])
    assert {finding["rule"] for finding in findings} == set(case.get("finds", []))
    for words in case.get("says", []):
        assert any(words in finding["message"] for finding in findings)
    for words in case.get("patched", []):
        assert words in json.dumps(item["patch"])
    assert "Ascend910A" not in out
    assert not (case.get("clean") and item["patch"])
