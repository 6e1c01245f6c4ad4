"""Files that a release wrote must still open. Never edit them or write them again.

Each folder is named for its release's commit. snapshot.json is that release's `npugate snapshot` of a
sandbox, and top.json its `top -o json` of the snapshot. policy.yaml is what its chart rendered with every
key set. The later snapshot has a bound gang, a PodGroup, a budget and a waiter's `npugate.io/plan`.
"""

import json
from pathlib import Path

import pytest

from tests.offline import run
from tests.sandbox.manifests import MODE, pod

FIRST, WITH_GANGS = (Path(__file__).with_name(commit) for commit in ("cb87283", "44106d2"))
POLICY = ("--config", FIRST / "policy.yaml")
CLUSTER = ("--snapshot", FIRST / "snapshot.json", *POLICY)

B3, MEMORY = "Ascend910B3", "Ascend910B3-memory"
SLICE = {B3: 1, MEMORY: 10000}
PRIVILEGED = {B3: 1, "with": {"securityContext": {"privileged": True}}}


def without_new_keys(now, then):
    if isinstance(then, dict):
        return {key: without_new_keys(now[key], then[key]) for key in then}
    if isinstance(then, list):
        return [without_new_keys(*pair) for pair in zip(now, then, strict=True)]
    return now


@pytest.fixture
def check(capsys, tmp_path):
    def checked(manifest, *options):
        (tmp_path / "pod.json").write_text(json.dumps(manifest))
        _, out, err = run(capsys, "check", "-o", "json", *options, tmp_path / "pod.json")
        assert not err
        return json.loads(out)["items"][0]

    return checked


@pytest.mark.parametrize("command", ["top", "snapshot"])
def test_the_snapshot_gives_what_it_gave_then(capsys, command):
    status, out, err = run(capsys, command, "-o", "json", *CLUSTER)
    assert (status, err) == (0, "")
    then = json.loads((FIRST / f"{command}.json").read_text())
    assert (without_new_keys(json.loads(out), then) if command == "top" else json.loads(out)) == then


@pytest.mark.parametrize("command", ["top", "snapshot"])
def test_the_snapshot_with_gangs_gives_what_it_gave_then(capsys, command):
    status, out, err = run(capsys, command, "-o", "json", "--snapshot", WITH_GANGS / "snapshot.json")
    assert (status, err) == (0, "")
    then = json.loads((WITH_GANGS / f"{command}.json").read_text())
    assert (without_new_keys(json.loads(out), then) if command == "top" else json.loads(out)) == then


def test_a_waiters_record_still_holds(capsys):
    out = run(capsys, "explain", "large", "-A", "--snapshot", WITH_GANGS / "snapshot.json")[1]
    assert "is reserved for it until" in out


def test_no_binding_looks_damaged(capsys):
    findings = json.loads(run(capsys, "audit", "-o", "json", *CLUSTER)[1])["items"]
    assert [(each["check"], each["node"]) for each in findings] == [
        ("partial-inventory", "a3")
    ]  # It is small.


def test_the_nomination_still_holds(capsys):
    assert "It is preempting default/module on a3." in run(capsys, "explain", "urgent", *CLUSTER)[1]


def test_the_quota_still_counts_the_bound_slice(check):
    assert "quota" in check(pod("p", SLICE, namespace="research"), *CLUSTER)["forecast"]
    smaller = pod("p", SLICE | {MEMORY: 6144}, namespace="research")
    assert check(smaller, *CLUSTER)["forecast"].startswith("fits now")


@pytest.mark.parametrize(
    ("manifest", "denials", "warnings"),
    [
        (pod("p", PRIVILEGED), [], ["privileged"]),
        (pod("p", PRIVILEGED, namespace="research"), ["privileged"], []),
        (pod("p", SLICE), [], []),
        (pod("p", {B3: 9}), ["count-too-large"], []),
        (pod("p", {B3: 1}, annotations={MODE: "partner"}), [], []),
    ],
    ids=["warn", "namespace", "off", "maxDevicesPerNode", "extraModes"],
)
def test_the_policy_gives_the_same_verdicts(check, manifest, denials, warnings):
    result = check(manifest, *POLICY)
    assert [finding["rule"] for finding in result["denials"]] == denials
    assert [finding["rule"] for finding in result["warnings"]] == warnings


def test_the_policy_gives_the_same_mode_and_selectors(check):
    patch = json.dumps(check(pod("p", SLICE, namespace="research"), *POLICY)["patch"])
    assert '"hami-core"' in patch
    assert "hami-vnpu-core" in patch
    elsewhere = check(pod("p", SLICE, annotations={MODE: "hami-core"}), *POLICY)
    assert elsewhere["allowed"]
    assert "hami-vnpu-core" not in json.dumps(elsewhere["patch"])
