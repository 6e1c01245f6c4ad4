"""Gangs under the real LeaderWorkerSet, JobSet and MPI operators, with no Kueue."""

import pytest

from tests.cluster.gangs import WHOLE, kept, nodes
from tests.conformance.peers import given_operators, peer
from tests.sandbox import wait_for
from tests.sandbox.operators import start_operators
from tests.sandbox.workloads import (
    job_set,
    leader_worker_set,
    mpi_job,
    nodes_of,
    replicated_job,
    running,
    runs,
)

VALUES = {"scheduler": {"reserveAfter": "1s"}}
NAMED = {"npugate.io/gang": "all"}


@pytest.fixture(scope="module")
def operators(request):
    programs = given_operators("LWS", "JOBSET", "MPI_OPERATOR") or peer("LWS")
    return start_operators(request.getfixturevalue("control_plane"), programs)


def backlog(site, count):
    pods = [site.pod(WHOLE, name=f"waiter-{number}") for number in range(count)]
    site.event(pods[0], "RoomKept")


def new_image(site, manifest, dry_run=False):
    stored = site.api.refresh(manifest)
    stored["spec"]["leaderWorkerTemplate"]["workerTemplate"]["spec"]["containers"][0]["image"] = "next"
    del stored["status"]
    answer = site.api.request(
        "PATCH", site.api.path(stored), {"spec": stored["spec"]}, {"dryRun": "All"} if dry_run else None
    )
    answer.checked()
    return " ".join(answer.warnings)


def updated(site):
    return sum(pod["spec"]["containers"][0]["image"] == "next" for pod in running(site, "serve").values())


def rolling(unavailable, surge):
    return {
        "type": "RollingUpdate",
        "rollingUpdateConfiguration": {"maxUnavailable": unavailable, "maxSurge": surge},
    }


@pytest.mark.parametrize("startup", ["LeaderCreated", "LeaderReady"])
def test_a_rollout_on_a_full_cluster_keeps_its_nodes_from_a_backlog(site, extender, startup):
    peer("LWS")
    nodes(site, extender, *[None] * 4)
    service = site.api.create(leader_worker_set(site, 2, startupPolicy=startup))
    runs(site, "serve", 4)
    backlog(site, 4)
    assert "fits now" in new_image(site, service, dry_run=True)
    new_image(site, service)
    wait_for(lambda: updated(site) == 4, "the rollout to complete")
    assert not running(site, "waiter")


@pytest.mark.parametrize(
    ("unavailable", "surge", "spare", "completes"),
    [(0, 1, 0, False), (1, 1, 1, False), (2, 1, 0, False), (0, 1, 2, True), (2, 2, 0, True)],
)
def test_the_forecast_tells_whether_a_surge_completes(site, extender, unavailable, surge, spare, completes):
    peer("LWS")
    nodes(site, extender, *[None] * (4 + spare))
    service = site.api.create(leader_worker_set(site, 2, rolloutStrategy=rolling(unavailable, surge)))
    runs(site, "serve", 4)
    assert ("fits now" if completes else "will stall") in new_image(site, service, dry_run=True)
    new_image(site, service)
    if completes:
        wait_for(lambda: updated(site) == 4, "the rollout to complete")
    else:
        with pytest.raises(TimeoutError):
            wait_for(lambda: updated(site), "a new pod", 5)


def test_a_group_that_is_scaled_away_keeps_no_room(site, extender, extender_process):
    peer("LWS")
    nodes(site, extender, *[None] * 4)
    service = site.api.create(leader_worker_set(site, 2))
    runs(site, "serve", 4)
    backlog(site, 2)
    site.api.patch(site.api.path(service), {"spec": {"replicas": 1}})
    runs(site, "waiter", 2)
    assert not kept(site, extender_process, "seat")


def test_another_vendors_leader_worker_set_is_left_alone(site):
    peer("LWS")
    site.api.create(leader_worker_set(site, 1, container={"aws.amazon.com/neuron": 1}))
    pods = wait_for(lambda: len(found := site.api.items(site.pods_path)) == 2 and found, "its pods")
    assert {pod["spec"]["schedulerName"] for pod in pods} == {"default-scheduler"}


@pytest.mark.parametrize(
    "gang", [NAMED | {"npugate.io/gang-size": "4"}, {"npugate.io/gang-size": "2"}], ids=["one", "two"]
)
def test_a_job_set_that_restarts_keeps_its_nodes(site, extender, gang):
    peer("JOBSET")
    nodes(site, extender, *[None] * 4)
    jobs = [replicated_job(site, name, 2, annotations=gang) for name in "ab"]
    answer = site.api.submit(job_set(site, *jobs, failurePolicy={"maxRestarts": 3}))
    assert (answer.ok, answer.warnings) == (True, [])
    first = runs(site, "set", 4)
    backlog(site, 4)
    site.api.patch(f"{site.api.path(first[0])}/status", {"status": {"phase": "Failed"}})

    def restarted():
        attempts = [
            pod["metadata"]["labels"]["jobset.sigs.k8s.io/restart-attempt"]
            for pod in running(site, "set").values()
        ]
        return attempts == ["1"] * 4

    wait_for(restarted, "the restart")


@pytest.mark.parametrize("case", ["exclusive", "dependsOn", "InOrder", "launcher"])
def test_a_gang_that_would_deadlock_is_refused_and_would_have(site, extender, release, case):
    peer("MPI_OPERATOR" if case == "launcher" else "JOBSET")
    nodes(site, extender, *[None] * 4)
    gang = NAMED | {"npugate.io/gang-size": "4"}
    jobs = [replicated_job(site, name, 2, annotations=gang) for name in "ab"]
    manifest = job_set(site, *jobs)
    if case == "exclusive":
        manifest["metadata"]["annotations"] = {
            "alpha.jobset.sigs.k8s.io/exclusive-topology": "kubernetes.io/hostname"
        }
    elif case == "dependsOn":
        jobs[1]["dependsOn"] = [{"name": "a", "status": "Ready"}]
    elif case == "InOrder":
        manifest["spec"]["startupPolicy"] = {"startupPolicyOrder": "InOrder"}
    else:
        manifest = mpi_job(site, 3, annotations=gang, launcherCreationPolicy="WaitForWorkersReady")
    assert "gang-deadlock" in site.api.submit(manifest).message
    manifest["metadata"]["labels"] = {"hami.io/webhook": "ignore"}
    site.api.create(manifest)
    with pytest.raises(TimeoutError):
        wait_for(lambda: running(site), "a pod to run", 4)
    assert 0 < len(site.api.items(site.pods_path)) < 4


def test_a_launcher_that_works_is_rank_0_of_its_block(site, extender):
    peer("MPI_OPERATOR")
    names = nodes(site, extender, 1, 1, 2, 2)
    gang = NAMED | {"npugate.io/gang-size": "4", "sp-block": "32"}
    site.api.create(mpi_job(site, 3, WHOLE, gang, runLauncherAsWorker=True))
    homes = [names.index(node) // 2 for node in nodes_of(runs(site, "mpi", 4))]
    assert homes in ([0, 0, 1, 1], [1, 1, 0, 0])
