"""npugate's admission check and amounts under the real Kueue."""

import json
import time

import pytest

from tests.cluster.gangs import WHOLE, end, kept, nodes, npugate, said
from tests.conformance.peers import given_operators, peer
from tests.offline import B3, C910
from tests.sandbox import manifests, wait_for
from tests.sandbox.operators import VARIABLES, start_operators
from tests.sandbox.site import Site
from tests.sandbox.workloads import (
    DIES,
    KUEUE,
    add_queue,
    check_of,
    condition,
    job,
    job_set,
    leader_worker_set,
    mpi_job,
    nodes_of,
    queued,
    replicated_job,
    running,
    runs,
    workload,
    workload_of,
    workloads,
)

VALUES = {"kueue": {"enabled": True}, "scheduler": {"preemption": True, "reserveAfter": "12s"}}
BLOCK = {"sp-block": "32"}


@pytest.fixture(scope="module")
def operators(request):
    peer("KUEUE")
    return start_operators(request.getfixturevalue("control_plane"), given_operators(*VARIABLES))


def open_queue(site, quotas, **options):
    queue = add_queue(site, quotas if isinstance(quotas, dict) else {DIES: quotas}, **options)
    wait_for(lambda: condition(site.api.refresh(queue), "Active"), "the queue to be active")
    return queue


def charged(site):
    status = site.api.get(f"/apis/{KUEUE}/clusterqueues/{site.name}")["status"]
    return {each["name"]: each["total"] for each in status["flavorsReservation"][0]["resources"]}


def backs_off(site, name):
    """Waits until a job has given its quota back, and returns its Workload."""

    def has_none():
        stored = workload_of(site, name)
        return condition(stored, "Evicted") and "admission" not in stored["status"] and stored

    return wait_for(has_none, f"{name} to give its quota back")


def remove(site, manifest):
    site.api.delete(site.api.path(manifest), propagationPolicy="Background")


def test_a_quota_of_8_dies_holds_8(site, extender):
    nodes(site, extender, None)
    open_queue(site, 8)
    for number in range(8):
        answer = site.api.submit(queued(job(site, f"j{number}", container={C910: 1})))
        assert any("1 became 2" in warning for warning in answer.warnings)
    runs(site, "j", 4)
    wait_for(lambda: len(workloads(site)) == 8 and charged(site) == {DIES: "8"}, "Kueue's count")
    assert sum(bool(condition(each, "QuotaReserved")) for each in workloads(site)) == 4


@pytest.mark.parametrize("flags", [[], ["--server-side"]], ids=["client-side", "server-side"])
def test_the_same_file_applies_again_while_its_job_runs(control_plane, site, extender, flags):
    extender.wait_for_node(site.node(B3, 1), B3)
    memory = f"huawei.com/{B3}-memory"
    open_queue(site, {f"huawei.com/{B3}": 1, memory: 16384})
    text = json.dumps(queued(job(site, "j", container={B3: 1, f"{B3}-memory": "10Gi"})))
    for _ in range(2):
        applied = control_plane.kubectl("apply", *flags, "-f=-", stdin=text)
        assert applied.returncode == 0, applied.stderr
        runs(site, "j", 1)
    wait_for(lambda: charged(site)[memory] == "16384", "Kueue's count")


def test_a_queue_that_covers_only_the_count_admits_pods_and_deployments(site, extender):
    nodes(site, extender, None)
    open_queue(site, 16)
    site.api.create(queued(workload(site, "Deployment", {"replicas": 2}, {C910: 1})))
    site.add_pod(queued(manifests.pod("w-bare", {C910: 1})))
    runs(site, "w-", 3)
    wait_for(lambda: charged(site) == {DIES: "6"}, "Kueue's count")


def test_a_job_that_cannot_start_lets_the_next_run_and_later_gets_its_turn(site, extender, extender_process):
    names = nodes(site, extender, None, None)
    small = [
        site.served(site.pod({C910: 2}, nodeSelector={"kubernetes.io/hostname": name})) for name in names
    ]
    open_queue(site, 28)
    site.api.create(queued(job(site, "large")))
    assert "must wait" in check_of(backs_off(site, "large"))["message"]
    behind = site.api.create(queued(job(site, "behind", container={C910: 14})))
    runs(site, "behind", 1)
    assert check_of(workload_of(site, "large"))["retryCount"] == 1
    remove(site, behind)
    [room] = wait_for(lambda: kept(site, extender_process, "turn"), "its turn")
    for number in range(2):
        site.api.create(queued(job(site, f"passer{number}", container={C910: 4})))
    assert room["node"] not in nodes_of(runs(site, "passer", 2))
    end(site, small[names.index(room["node"])])
    runs(site, "large", 1)


def test_no_pod_is_made_until_the_whole_job_fits_and_then_it_is_woken(site, extender):
    nodes(site, extender, 1, 1, 2)
    first = site.served(site.pod({C910: 2}, nodeSelector={manifests.SUPER_POD: "1"}))
    open_queue(site, 64)
    site.api.create(queued(job(site, "j", 2, **BLOCK)))
    assert "needs 2 nodes in one SuperPod" in check_of(backs_off(site, "j"))["message"]
    assert len(site.api.items(site.pods_path)) == 1
    end(site, first)
    pods = runs(site, "j", 2)
    assert [pod["metadata"]["annotations"]["npugate.io/workload-gang"] for pod in pods] == ["2", "2"]
    assert check_of(workload_of(site, "j"))["retryCount"] == 1


def test_a_job_that_can_never_fit_is_rejected_and_one_with_no_device_passes(site, extender):
    nodes(site, extender, 1, 2)
    open_queue(site, {DIES: 64, "cpu": 1})
    site.api.create(queued(job(site, "never", 2, **BLOCK)))
    site.api.create(queued(job(site, "plain", container={"cpu": 1})))
    wait_for(lambda: workload_of(site, "never")["spec"]["active"] is False, "the rejection")
    why = wait_for(lambda: condition(workload_of(site, "never"), "Evicted"), "its reason")["message"]
    assert "needs 2 nodes in one SuperPod; the best has 1" in why
    wait_for(lambda: condition(workload_of(site, "plain"), "Admitted"), "the plain job")


@pytest.mark.parametrize("written", [{}, {"npugate.io/gang-size": "4"} | BLOCK], ids=["implied", "written"])
def test_a_job_is_admitted_in_part(site, extender, written):
    nodes(site, extender, 1, 1, 1, 1)
    open_queue(site, 48)
    manifest = queued(job(site, "j", 4, **written))
    manifest["metadata"]["annotations"] = {
        "kueue.x-k8s.io/job-min-parallelism": "2",
        "kueue.x-k8s.io/job-completions-equal-parallelism": "true",
    }
    site.api.create(manifest)
    runs(site, "j", 3)


@pytest.mark.parametrize("policy", ["Parallel", "OrderedReady"])
def test_a_stateful_set_is_judged_with_the_blocks_of_its_gated_pods(control_plane, site, extender, policy):
    nodes(site, extender, 1, 1, 2)
    first = site.served(site.pod({C910: 2}, nodeSelector={manifests.SUPER_POD: "1"}))
    open_queue(site, 64)
    site.api.create(
        queued(workload(site, "StatefulSet", {"replicas": 2, "podManagementPolicy": policy}, **BLOCK))
    )
    backs_off(site, "w")
    [told] = npugate(control_plane, site, "explain", "w-0")["items"]
    assert "Kueue's gate holds it in the queue main" in told["summary"]
    assert "needs 2 nodes in one SuperPod" in told["summary"]
    end(site, first)
    runs(site, "w-", 2)


def test_one_more_borrower_goes_if_kueues_reclaim_frees_the_wrong_nodes(control_plane, site, extender):
    names = nodes(site, extender, 1, 2, 1, 2)
    with Site(control_plane) as borrower:
        open_queue(site, 64, cohort=site.name)
        open_queue(borrower, 0, cohort=site.name)
        for number, name in enumerate(names):
            manifest = queued(job(borrower, f"b{number}"))
            manifest["spec"]["template"]["spec"]["nodeSelector"] = {"kubernetes.io/hostname": name}
            borrower.api.create(manifest)
            runs(borrower, f"b{number}", 1)
            time.sleep(1)  # Kueue stops the newest first, and its times are in seconds.
        site.api.create(queued(job(site, "owed", 2, **BLOCK)))
        runs(site, "owed", 2)
        [requeued] = [each for each in said(borrower, "Stopped") if "within its share" in each]
        assert f"{site.name}/job-owed" in requeued
        runs(borrower, "b", 2)
        jobs = borrower.api.items(f"/apis/batch/v1/namespaces/{borrower.name}/jobs")
        assert not any(each["status"].get("failed") for each in jobs)


def test_a_queued_pod_is_never_evicted_behind_kueues_back(control_plane, site, extender):
    nodes(site, extender, None)
    open_queue(site, {DIES: 16, "cpu": 150})
    site.api.create(queued(job(site, "j", container=WHOLE | {"cpu": 150})))
    before = runs(site, "j", 1)
    urgent = control_plane.priority_class("urgent", 9)
    site.unschedulable(site.pod(WHOLE, priorityClassName=urgent), "CardInsufficientMemory")
    site.unschedulable(site.pod(WHOLE | {"cpu": 100}, priorityClassName=urgent), "Insufficient cpu")
    time.sleep(2)
    assert list(running(site)) == [before[0]["metadata"]["name"]]


def test_the_dry_run_knows_the_queue(site, extender):
    nodes(site, extender, None, None)
    open_queue(site, 16)

    def says(words, pods=1, queue="main"):
        manifest = queued(job(site, "trial", pods), queue)
        wait_for(lambda: words in " ".join(site.api.submit(manifest, dry_run=True).warnings), words)

    says("fits now: 1 of 1")
    says('never fits: its LocalQueue "mian" does not exist', queue="mian")
    says(f"is too small: it needs 32 of {DIES}, and can have at most 16", pods=2)
    site.api.create(queued(job(site, "j")))
    says(f"is full: it needs 16 of {DIES}, and 0 are free")


def test_each_group_of_a_leader_worker_set_is_charged_and_checked(site, extender):
    peer("LWS")
    nodes(site, extender, None)
    open_queue(site, 8)
    site.api.create(queued(leader_worker_set(site, 3, container={C910: 1}, startupPolicy="LeaderReady")))
    runs(site, "serve", 4)
    wait_for(lambda: charged(site) == {DIES: "8"}, "Kueue's count")


def test_a_job_sets_later_jobs_keep_their_room(site, extender, extender_process, kubelet):
    peer("JOBSET")
    nodes(site, extender, None, None)
    open_queue(site, 32)
    after = [{"name": "fetch", "status": "Complete"}]
    jobs = replicated_job(site, "fetch", 1, {}), replicated_job(site, "train", 1, replicas=2, dependsOn=after)
    site.api.create(queued(job_set(site, *jobs)))
    [fetch] = runs(site, "set-fetch", 1)
    site.unschedulable(site.pod({C910: 2}), "room is reserved until")
    assert len(kept(site, extender_process, "queued")) == 2
    kubelet.finish(fetch)
    pods = runs(site, "set-train", 2)
    assert {pod["metadata"]["annotations"]["npugate.io/workload-gang"] for pod in pods} == {"2/train"}


@pytest.mark.parametrize(("policy", "gang"), [("AtStartup", "3"), ("WaitForWorkersReady", "2/worker")])
def test_an_mpi_job_is_a_gang_of_the_pods_that_are_made_together(site, extender, policy, gang):
    peer("MPI_OPERATOR")
    nodes(site, extender, None, None)
    open_queue(site, 32)
    site.api.create(queued(mpi_job(site, 2, launcherCreationPolicy=policy)))
    assert runs(site, "mpi", 3)[-1]["metadata"]["annotations"]["npugate.io/workload-gang"] == gang
