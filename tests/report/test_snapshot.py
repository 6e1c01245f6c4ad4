import json
import subprocess

import pytest
import yaml

from tests.offline import B3, SOFT, Cluster, run, sliced
from tests.sandbox.manifests import LOCK, node
from tests.sandbox.process import isolated_env
from tests.sandbox.release import NPUGATE

SECRET = "hunter2"


@pytest.fixture
def saved(tmp_path):
    manifest = node("n", B3, 2, soft=True)
    manifest["metadata"]["annotations"] |= {
        "cloud.example/token": SECRET,
        LOCK: "2026-01-01T00:00:00Z,rival,theirs",
    }
    cluster = Cluster(manifest)
    leaky = {"env": [{"name": "TOKEN", "value": SECRET}], "args": [SECRET], "image": SECRET}
    annotations = SOFT | {"kubectl.kubernetes.io/last-applied-configuration": SECRET}
    cluster.add(
        sliced(100, 10) | {"with": leaky}, name="mine", annotations=annotations, labels={"key": SECRET}
    )
    cluster.add({B3: 1}, name="theirs", namespace="rival")
    cluster.put(cluster.pod({}, name=SECRET))
    cluster.quota({f"limits.huawei.com/{B3}-core": 50})
    return cluster.save(tmp_path / "kubectl.json")


def top(capsys, path):
    status, out, _ = run(capsys, "top", "--snapshot", path, "-o", "json")
    assert status == 0
    return json.loads(out)


def test_a_snapshot_has_what_the_reports_need_and_no_secret(saved, capsys):
    _, text, _ = run(capsys, "snapshot", "--snapshot", saved)
    assert SECRET not in text
    assert json.loads(text)["npugateSnapshot"] == 1
    (slim := saved.with_name("slim.json")).write_text(text)
    assert top(capsys, slim) == top(capsys, saved)
    assert len(top(capsys, slim)["containers"]) == 2


def test_one_namespaces_snapshot_hides_the_others_but_counts_them(saved, capsys):
    _, text, _ = run(capsys, "snapshot", "--snapshot", saved, "-n", "default")
    assert "rival" not in text
    (slim := saved.with_name("slim.json")).write_text(text)
    assert [device["allocated_mem"] for device in top(capsys, slim)["nodes"][0]["devices"]] == [100, 65536]


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: yaml.dump(json.loads(text)).replace("\n", "\r\n").encode(),
    ],
    ids=["UTF-16", "BOM", "YAML"],
)
def test_a_snapshot_as_people_save_it(saved, capsys, resave):
    (other := saved.with_name("other")).write_bytes(resave(saved.read_text()))
    assert top(capsys, other) == top(capsys, saved)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ('{"items": [{"kind": "No', "not a snapshot"),
        ("error: You must be logged in", "missing required field `items`"),
        ('{"items": [{"kind": "Pod", "spec": 3}]}', "items[0] cannot be read"),
        ('{"items": [{"kind": "Pod", "spec": {}}]}', "has pods but no nodes"),
        ('{"items": [], "npugateSnapshot": 2}', "upgrade npugate"),
        ('{"items": [' + "[" * 100_000, "nested more than"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_snapshot_is_one_line(tmp_path, capsys, content, cause):
    (path := tmp_path / "broken.json").write_text(content)
    status, out, err = run(capsys, "top", "--snapshot", path)
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert err.startswith(f"npugate: {path}: ")
    assert cause in err


def test_an_endless_snapshot_is_refused_in_one_line():
    command = ["sh", "-c", 'ulimit -v 2000000; exec "$0" top --snapshot /dev/zero', NPUGATE]
    done = subprocess.run(command, capture_output=True, text=True, env=isolated_env(), timeout=120)
    assert (done.returncode, done.stderr.count("\n"), done.stderr[:8]) == (2, 1, "npugate:")
