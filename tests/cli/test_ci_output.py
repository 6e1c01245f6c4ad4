import json
import shlex

import pytest
import yaml

from tests.offline import run
from tests.sandbox.release import ROOT

ODD = ROOT / "examples/refused/odd-count.yaml"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a, 100%.yaml").write_text(ODD.read_text())
    (tmp_path / "module.yaml").write_text((ROOT / "examples/910c-module.yaml").read_text())
    (tmp_path / "broken.yaml").write_text("kind: Pod\nspec: [\n")
    (tmp_path / "values.yaml").write_text("replicas: !Ref Count\n")


def test_sarif_places_each_finding_and_describes_its_rule(folder, capsys):
    status, out, _ = run(capsys, "check", "-o", "sarif", "a, 100%.yaml", "module.yaml", "broken.yaml")
    [sarif] = json.loads(out)["runs"]
    places = [result["locations"][0]["physicalLocation"] for result in sarif["results"]]
    assert [(result["ruleId"], result["level"]) for result in sarif["results"]] == [
        ("odd-count", "error"),
        ("count-rounded", "warning"),
        ("unreadable", "error"),
    ]
    assert (places[0]["artifactLocation"]["uri"], places[0]["region"]["startLine"]) == (
        "a%2C%20100%25.yaml",
        13,
    )
    assert {rule["id"] for rule in sarif["tool"]["driver"]["rules"]} >= {
        each["ruleId"] for each in sarif["results"]
    }
    assert status == 2


def test_github_annotations_are_one_line_each_whatever_the_names(folder, capsys, tmp_path):
    (tmp_path / "a, 100%.yaml").write_text(ODD.read_text().replace("name: main", 'name: "%0A\\n::stop::"'))
    status, out, _ = run(capsys, "check", "-o", "github", "a, 100%.yaml")
    annotation, summary = out.splitlines()
    assert annotation.startswith('::error file=a%2C 100%25.yaml,line=13,title=odd-count::container "%250A\\n')
    assert (status, summary) == (1, "1 object: 0 admitted (0 changed), 1 denied")


@pytest.mark.parametrize(("files", "status"), [(["values.yaml"], 0), (["values.yaml", "a, 100%.yaml"], 1)])
def test_the_pre_commit_hook_passes_over_other_yaml(folder, capsys, files, status):
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert run(capsys, *shlex.split(hook["entry"])[1:], *files)[0] == status
