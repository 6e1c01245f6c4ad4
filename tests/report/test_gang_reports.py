"""What `check`, `top`, `explain` and `audit` say of gangs."""

import json

import pytest
import yaml

from tests.offline import C910, Cluster, admit, in_gang, in_super_pod, rules, run
from tests.sandbox.manifests import pod
from tests.sandbox.release import ROOT

SIZE = "npugate.io/gang-size"


def example(name):
    return yaml.safe_load((ROOT / f"examples/gangs/{name}.yaml").read_text())


@pytest.fixture
def cluster():
    return Cluster(*(in_super_pod(f"n{number}", home) for number, home in enumerate("1122")))


@pytest.fixture
def npugate(cluster, tmp_path, capsys):
    """Through npugate's own snapshot, which must keep all that says who is in a gang."""

    def npugate(*words):
        path = cluster.save(tmp_path / "cluster.json")
        path.write_text(run(capsys, "snapshot", "--snapshot", path)[1])
        return run(capsys, *words, "--snapshot", path)[1]

    return npugate


@pytest.mark.parametrize("name", ["indexed-job", "leader-worker-set"])
def test_the_examples_are_right_and_their_forecast_speaks_of_super_pods(cluster, npugate, name):
    def checked():
        return json.loads(npugate("check", ROOT / f"examples/gangs/{name}.yaml", "-o", "json"))["items"][0]

    verdict, _ = admit(example(name))
    assert verdict.denials + verdict.warnings == []
    assert checked()["forecast"].startswith("fits now: 4 of 4")
    for node in "n0", "n2":
        cluster.add({C910: 2}, on=[node])
    assert checked()["forecast"].startswith("must wait: 0 of 4")
    assert "needs 2 nodes in one SuperPod; the best has 1 free" in checked()["forecast"]


def test_vllm_on_two_nodes_fits_only_where_both_are_in_one_super_pod(cluster, npugate):
    def checked():
        return json.loads(npugate("check", ROOT / "examples/vllm/two-nodes.yaml", "-o", "json"))["items"][0]

    assert (checked()["denials"], checked()["warnings"]) == ([], [])
    assert checked()["forecast"].startswith("fits now: 2 of 2")
    for node in "n0", "n2":
        cluster.add({C910: 2}, on=[node])
    assert "needs 2 nodes in one SuperPod; the best has 1 free" in checked()["forecast"]


@pytest.mark.parametrize(
    ("annotations", "rule", "words"),
    [
        ({SIZE: "four"}, "malformed-gang", '"four" is not a whole number from 1 to 10000'),
        ({SIZE: "0"}, "malformed-gang", "give the number of pods"),
        ({"npugate.io/rank": "-1"}, "malformed-gang", "give its place in the gang"),
        ({"npugate.io/gang": " "}, "malformed-gang", "no name"),
        ({"sp-block": "48"}, "sp-block", "use 16, 32 or 64"),
        ({"sp-block": "2"}, "sp-block", "it counts dies, and one pod has 16"),
        ({SIZE: "6"}, "gang-too-large", "set it to 4, or run 6 pods"),
    ],
)
def test_a_wrong_gang_is_denied_with_the_fix(annotations, rule, words):
    job = example("indexed-job")
    job["spec"]["template"]["metadata"]["annotations"] |= annotations
    verdict, _ = admit(job)
    assert rules(verdict.denials) == [rule]
    assert words in verdict.denial_message


def template(size, **annotations):
    return pod("", {C910: 16}, annotations={SIZE: str(size)} | annotations)


NAMED = {"npugate.io/gang": "g"}
ROLES = {"Launcher": {"template": template(3)}, "Worker": {"replicas": 2, "template": template(3)}}
JOB = {"spec": {"parallelism": 2, "template": template(4, **NAMED, **{"sp-block": "48"})}}


@pytest.mark.parametrize(
    ("kind", "spec", "fix"),
    [
        ("apps/v1 Deployment", {"replicas": 4, "template": template(4)}, "use the strategy Recreate"),
        ("apps/v1 Deployment", {"replicas": 8, "template": template(4)}, None),
        (
            "apps/v1 Deployment",
            {"replicas": 4, "template": template(4), "strategy": {"type": "Recreate"}},
            None,
        ),
        ("apps/v1 StatefulSet", {"replicas": 3, "template": template(4, **NAMED)}, "to Parallel"),
        ("kubeflow.org/v2beta1 MPIJob", {"mpiReplicaSpecs": ROLES}, "the same npugate.io/gang"),
        (
            "jobset.x-k8s.io/v1alpha2 JobSet",
            {"replicatedJobs": [{"replicas": 2, "template": JOB}]},
            "32 or 64",
        ),
    ],
)
def test_a_workload_that_would_never_complete_its_gang_is_told(kind, spec, fix):
    verdict, _ = admit(dict(zip(("apiVersion", "kind"), kind.split(), strict=True), spec=spec))
    said = [each.message for each in verdict.denials + verdict.warnings]
    assert [message.endswith(fix) for message in said] == ([True] if fix else [])


def test_top_and_explain_show_a_waiting_gang(cluster, npugate):
    for node in "n0", "n2":
        cluster.add({C910: 2}, on=[node])
    for rank in range(2):
        cluster.put(in_gang("train", 2, rank, 16, 32))
    [gang] = json.loads(npugate("top", "-o", "json"))["gangs"]
    assert (gang["name"], gang["state"], gang["waiting"], gang["sp_block"]) == ("train", "waiting", 2, 32)
    assert "train" in npugate("top")
    assert "needs 2 nodes in one SuperPod; the best has 1" in npugate("explain", "train-1")


def test_explain_says_that_a_gang_is_incomplete(cluster, npugate):
    cluster.put(in_gang("train", 3, 0, 16))
    assert "has 1 of its 3 members" in npugate("explain", "train-0")


@pytest.mark.parametrize("name", ["vllm/one-module", "vllm/two-nodes", "gangs/training"])
def test_the_examples_to_copy_are_admitted_with_no_warning_and_fit(capsys, tmp_path, name):
    snapshot = Cluster(*(in_super_pod(f"n{number}", "1") for number in range(4))).save(tmp_path / "four.json")
    out = run(capsys, "check", ROOT / f"examples/{name}.yaml", "--snapshot", snapshot, "-o", "json")[1]
    workload = json.loads(out)["items"][-1]
    assert (workload["allowed"], workload["warnings"], workload["forecast"][:8]) == (True, [], "fits now")
