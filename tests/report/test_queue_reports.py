"""What the reports say of a job's queue in Kueue."""

import json
from types import SimpleNamespace

import pytest
import yaml

from tests.offline import B3, C910, Cluster, run
from tests.sandbox.manifests import node
from tests.sandbox.release import ROOT
from tests.sandbox.workloads import DIES, KUEUE, job, leader_worker_set, queued

SITE = SimpleNamespace(name="speech", node_label="")
MEMORY = "npugate.io/Ascend910B3-memory"


@pytest.fixture
def cluster():
    """The recipe's queues, on nodes that have room for all of them."""
    cluster = Cluster(*(node(f"n{number}", C910, 16) for number in range(9)), node("a2", B3, 16))
    for each in yaml.safe_load_all((ROOT / "examples/kueue/teams.yaml").read_text()):
        metadata = each["metadata"]
        cluster.objects[each["kind"], metadata.get("namespace", metadata["name"])] = each
    return cluster


@pytest.fixture
def forecast(cluster, tmp_path, capsys):
    def forecast(manifest, queue="default"):
        path = cluster.save(tmp_path / "cluster.json")
        path.write_text(run(capsys, "snapshot", "--snapshot", path)[1])
        text = json.dumps(queued(manifest, queue)).replace('"sandbox.npugate.io/site": ""', "")
        (tmp_path / "job.json").write_text(text)
        out = run(capsys, "check", "--kueue", "-o", "json", "--snapshot", path, tmp_path / "job.json")[1]
        return json.loads(out)["items"][0]["forecast"]

    return forecast


def uses(cluster, team, dies):
    reserved = [{"name": "ascend-910c", "resources": [{"name": DIES, "total": dies}]}]
    cluster.objects["ClusterQueue", team]["status"] = {"flavorsReservation": reserved}


def quota_of(cluster, team):
    return cluster.objects["ClusterQueue", team]["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]


def test_a_job_may_borrow_all_that_the_cohort_lends(cluster, forecast):
    assert forecast(job(SITE, "j", 8)) == "fits now: 8 of 8 replicas fit, and so does their gang of 8"
    assert forecast(job(SITE, "j", 9)).endswith(
        f"too small: it needs 144 of {DIES}, and can have at most 128"
    )
    quota_of(cluster, "vision")["lendingLimit"] = 0
    assert forecast(job(SITE, "j", 8)).endswith("at most 64")
    quota_of(cluster, "speech")["borrowingLimit"] = 16
    assert forecast(job(SITE, "j", 8)).endswith("at most 48")


def test_a_cohort_with_quota_of_its_own_lends_it(cluster, forecast):
    groups = cluster.objects["ClusterQueue", "speech"]["spec"]["resourceGroups"]
    for name, spec in ("npus", {"parentName": "all"}), ("all", {"resourceGroups": groups}):
        cluster.objects["Cohort", name] = {
            "apiVersion": KUEUE,
            "kind": "Cohort",
            "metadata": {"name": name},
            "spec": spec,
        }
    assert forecast(job(SITE, "j", 9)).startswith("fits now")


def test_a_full_queue_says_whether_the_job_is_owed_its_room(cluster, forecast):
    uses(cluster, "search", 120)
    assert forecast(job(SITE, "j", 2)).endswith(
        "8 are free; that is within its share, so Kueue may stop borrowers for it"
    )
    assert (
        forecast(job(SITE, "j", 3))
        == f'must wait: its ClusterQueue "speech" is full: it needs 48 of {DIES}, and 8 are free'
    )


def test_only_what_kueue_admits_together_must_fit_the_queue(forecast):
    partial = job(SITE, "j", 9)
    partial["metadata"]["annotations"] = {"kueue.x-k8s.io/job-min-parallelism": "2"}
    assert "too small" not in forecast(partial)
    assert "is full" in forecast(leader_worker_set(SITE, 9, size=1))


def test_whole_devices_count_against_the_recipes_memory(forecast):
    assert f"it needs 589824 of {MEMORY}" in forecast(job(SITE, "j", container={B3: 9}))
    assert forecast(job(SITE, "j", 9, {B3: 1, f"{B3}-memory": 10000})).startswith("fits now")


def test_a_queue_that_is_missing_stopped_unchecked_or_topology_aware_is_named(cluster, forecast):
    manifest, queue = job(SITE, "j"), cluster.objects["ClusterQueue", "speech"]
    assert forecast(manifest, "defualt").startswith('never fits: its LocalQueue "defualt" does not exist')
    del queue["spec"]["admissionChecksStrategy"]
    assert "lacks the admission check npugate" in forecast(manifest)
    cluster.objects["ResourceFlavor", "ascend-910c"]["spec"] = {"topologyName": "racks"}
    assert forecast(manifest).endswith("and use sp-block")
    queue["status"] = {"conditions": [{"type": "Active", "status": "False", "message": "is stopped"}]}
    assert forecast(manifest) == "must wait: its queue is not active: is stopped"


def test_no_plan_moves_a_pod_of_kueues(cluster, tmp_path, capsys):
    for number in range(9):
        manifest = cluster.pod({C910: 2}, labels={"kueue.x-k8s.io/podset": "main"})
        manifest["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": "o", "controller": True}]
        cluster.place(manifest, f"n{number}")
    cluster.put(cluster.pod({C910: 16}, name="big", schedulerName="npugate"))
    status, out, _ = run(capsys, "plan", "room", "big", "--snapshot", cluster.save(tmp_path / "cluster.json"))
    assert (status, "it is Kueue's to stop" in out) == (1, True)
