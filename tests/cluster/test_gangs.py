"""Gangs under a real kube-scheduler, configured by the chart."""

import json
import time

import pytest

from tests.cluster.gangs import (
    SUPER_POD,
    WHOLE,
    bound,
    end,
    gang,
    kept,
    member,
    nodes,
    placed,
    pods_of,
    volumes_on,
)
from tests.offline import C910
from tests.sandbox import manifests, wait_for
from tests.sandbox.kubelet import STAY
from tests.sandbox.manifests import annotations_of
from tests.sandbox.site import SITE_LABEL
from tests.sandbox.workloads import workload
from webhook.wire.times import read_time

LWS = "leaderworkerset.sigs.k8s.io"
POD_GROUP = "scheduling.x-k8s.io/pod-group"
SIZE = "npugate.io/gang-size"


@pytest.fixture(scope="module", autouse=True)
def kube_scheduler(control_plane, release, extender_process):
    control_plane.start_controllers()
    return release.start_kube_scheduler(extender_process)


def near(role, kind="podAffinity", key="kubernetes.io/hostname"):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"role": role}}}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def test_two_jobs_take_turns_instead_of_two_nodes_each(site, extender):
    nodes(site, extender, *[None] * 4)
    pods = [member(site, name, 3, rank) for rank in range(3) for name in "ab"]
    first, second = pods[0::2], pods[1::2]
    assert len(set(placed(site, first))) == 3
    site.unschedulable(second[2], "gang b needs 3 nodes; the cluster has 1")
    assert bound(site) == {"a-0", "a-1", "a-2"}
    end(site, *first)
    assert len(set(placed(site, second))) == 3


def test_an_incomplete_or_impossible_gang_holds_nothing(site, extender):
    nodes(site, extender, None, None)
    site.unschedulable([member(site, "short", 3, rank) for rank in range(2)][1], "has 2 of its 3 members")
    site.unschedulable(gang(site, "huge", 3)[2], "needs 3 nodes; the cluster has 2")
    placed(site, [site.pod(WHOLE, name=name) for name in "xy"])
    assert bound(site) == {"x", "y"}


def test_members_past_the_size_go_one_by_one(site, extender):
    nodes(site, extender, *[None] * 3)
    pods = [member(site, "g", 2, rank) for rank in range(4)]
    wait_for(lambda: len(bound(site)) == 3, "three to be bound")
    [last] = [pod for pod in pods if pod["metadata"]["name"] not in bound(site)]
    site.unschedulable(last, "needs 1 node")


def test_a_launcher_with_no_device_waits_for_its_workers(site, extender):
    [node] = nodes(site, extender, None)
    launcher = member(site, "mpi", 3, 0, {"cpu": 1})
    workers = [member(site, "mpi", 3, rank) for rank in (1, 2)]
    assert launcher["spec"]["schedulerName"] == "npugate"
    site.unschedulable(workers[1], "needs 2 nodes")
    assert bound(site) == set()
    [other] = nodes(site, extender, None)
    assert set(placed(site, [launcher, *workers])) == {node, other}


def test_a_quota_for_part_of_a_gang_binds_none_of_it(site, extender):
    nodes(site, extender, None, None)
    site.quota({f"limits.huawei.com/{C910}-memory": str(24 * 65536)})
    wait_for(
        lambda: (
            "quota"
            in str(site.api.submit(workload(site, "Deployment", {"replicas": 2}), dry_run=True).warnings)
        ),
        "the quota",
    )
    pods = gang(site, "g", 2)
    site.unschedulable(pods[1], "quota is short")
    assert bound(site) == set()
    site.quota({f"limits.huawei.com/{C910}-memory": str(32 * 65536)})
    placed(site, pods)


def test_members_that_share_a_node_must_fit_its_cpu_together(site, extender):
    [node] = nodes(site, extender, None)
    pods = gang(site, "g", 2, {C910: 2, "cpu": 100})
    site.unschedulable(pods[1], "cpu is short")
    assert bound(site) == set()
    [other] = nodes(site, extender, None)
    assert set(placed(site, pods)) == {node, other}


def test_cpu_that_is_taken_after_the_plan_leaves_none_bound(site, extender, proxy):
    first, _ = nodes(site, extender, None, None)
    pods = [member(site, "g", 2, 0, WHOLE | {"cpu": 100})]
    site.unschedulable(pods[0], "has 1 of its 2")
    proxy.freeze()  # The extender plans without seeing this pod, which kube-scheduler does see.
    hog = site.foreign_pod(first, {}, {"cpu": 150})
    site.unschedulable(
        site.pod(
            {"cpu": 100},
            nodeSelector={"kubernetes.io/hostname": first},
            schedulerName="npugate",
            name="probe",
        ),
        "Insufficient cpu",
    )
    pods.append(member(site, "g", 2, 1, WHOLE | {"cpu": 101}))
    site.unschedulable(pods[1], "GangWaiting")
    assert bound(site) == {hog["metadata"]["name"]}
    proxy.heal()
    end(site, {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "probe", "namespace": site.name}}, hog)
    placed(site, pods)


def test_a_plan_is_repaired_when_kube_scheduler_takes_a_node_back(site, extender):
    names = nodes(site, extender, "1", "1", "1")
    for name, rack in zip(names, "aab", strict=True):
        site.api.patch(f"/api/v1/nodes/{name}", {"metadata": {"labels": {"rack": rack}}})
    apart = {"labels": {"role": "w"}, "affinity": near("w", "podAntiAffinity", "rack")}
    assert names[2] in placed(site, gang(site, "g", 2, {C910: 2}, **apart))


def test_a_gang_that_kube_scheduler_can_never_seat_gives_its_room_back(site, extender):
    nodes(site, extender, "1", "1")
    apart = {"labels": {"role": "w"}, "affinity": near("w", "podAntiAffinity", SUPER_POD)}
    pods = gang(site, "g", 2, **apart)
    lone = [site.pod(WHOLE, name=name) for name in "xy"]
    placed(site, lone)
    assert [site.node_of(pod) for pod in pods] == [None, None]


@pytest.mark.parametrize("tied", [0, 1])
def test_a_member_with_a_local_volume_is_placed_first(site, extender, tied):
    names = nodes(site, extender, None, None)
    volumes = volumes_on(site, min(names))
    pods = [member(site, "g", 2, rank, volumes=volumes * (rank == tied)) for rank in range(2)]
    assert placed(site, pods)[tied] == min(names)


def test_a_worker_that_must_be_near_its_unbound_leader_is_named_and_holds_nothing(site, extender):
    nodes(site, extender, None)
    worker = member(site, "g", 2, 1, {C910: 2}, affinity=near("leader"))
    site.unschedulable(worker, "pod affinity")
    leader = member(site, "g", 2, 0, {C910: 2}, labels={"role": "leader"})
    site.unschedulable(leader, "kube-scheduler has found no node for g-1")
    site.served(site.pod(WHOLE))


def test_a_gated_member_does_not_count_until_its_gate_is_lifted(site, extender):
    nodes(site, extender, None, None)
    gated = member(site, "g", 2, 0, schedulingGates=[{"name": "example.com/queue"}])
    other = member(site, "g", 2, 1)
    site.unschedulable(other, "has 1 of its 2")
    site.api.patch(site.api.path(gated), {"spec": {"schedulingGates": None}})
    placed(site, [gated, other])
    assert "affinity" not in site.api.refresh(gated)["spec"]


def test_blocks_go_by_best_fit_and_a_replacement_returns_to_its_own(site, extender, extender_process):
    names = nodes(site, extender, *"11122233", None)
    home = dict(zip(names, "11122233-", strict=True))
    pods = gang(site, "g", 4, block=32)
    where = placed(site, pods)
    assert [home[node] for node in where] == list("3311")
    filler = [site.pod(WHOLE) for _ in range(5)]
    placed(site, filler)
    single = site.pod(WHOLE, name="single")
    site.unschedulable(single, "CardInsufficientMemory")
    end(site, pods[1])
    assert wait_for(lambda: kept(site, extender_process, "seat"), "a seat")[0]["node"] == where[1]
    assert placed(site, [member(site, "g", 4, 1, block=32, name="again")]) == [where[1]]
    assert (site.node_of(single), kept(site, extender_process, "seat")) == (None, [])


def test_a_block_waits_for_one_super_pod(site, extender):
    nodes(site, extender, "1", "2", None, None)
    pods = gang(site, "g", 2, block=32)
    site.unschedulable(pods[1], "needs 2 nodes in one SuperPod; the best has 1")
    assert "the best has 1" in site.event(pods[1], "FilteringFailed")["message"]
    [third] = nodes(site, extender, "2")
    assert third in placed(site, pods)


def test_an_indexed_job_ends_with_fewer_pods_than_its_gang(site, extender, kubelet):
    nodes(site, extender, None, None)
    spec = {"completions": 3, "parallelism": 2, "completionMode": "Indexed"}
    job = site.api.create(workload(site, "Job", spec, api_version="batch/v1", **{SIZE: "2"}))
    first = pods_of(site, 2)
    placed(site, first)
    for pod in first:
        kubelet.finish(site.api.refresh(pod))
    placed(site, pods_of(site, 3))
    site.api.delete(site.api.path(job))


def test_a_stateful_set_that_makes_one_pod_at_a_time_has_room_kept_for_the_rest(
    site, extender, extender_process, kubelet
):
    nodes(site, extender, None)
    made = site.api.create(workload(site, "StatefulSet", {"replicas": 2}, **{SIZE: "2", STAY: "Pending"}))
    [first] = pods_of(site, 1)
    site.unschedulable(first, "needs 2 nodes; the cluster has 1")
    nodes(site, extender, None)
    first = site.served(first)
    site.unschedulable(site.pod(WHOLE, name="rival"), "CardInsufficientMemory")
    kubelet.start(first)
    pods_of(site, 3)
    wait_for(lambda: bound(site) == {"w-0", "w-1"}, "the second member")
    site.api.delete(site.api.path(made))


def lws_pod(site, index, container=WHOLE):
    labels = {
        f"{LWS}/name": "llm",
        f"{LWS}/group-key": site.name,
        f"{LWS}/group-index": "0",
        f"{LWS}/worker-index": str(index),
    }
    return site.pod(container, name=f"llm-0-{index}", labels=labels, annotations={f"{LWS}/size": "3"})


def test_a_leader_worker_set_is_a_gang_with_nothing_more_written(site, extender):
    nodes(site, extender, None)
    pods = [lws_pod(site, 0, {}), lws_pod(site, 1), lws_pod(site, 2)]
    site.unschedulable(pods[2], "gang llm-0 needs 2 nodes")
    assert bound(site) == set()
    nodes(site, extender, None)
    placed(site, pods)


@pytest.fixture(scope="module")
def leader_worker_sets(control_plane):
    control_plane.define_resource("leaderworkerset.x-k8s.io", "LeaderWorkerSet")


def leader_first(site, container=WHOLE, **annotations):
    template = manifests.pod("", container, nodeSelector={SITE_LABEL: site.name})
    spec = {"startupPolicy": "LeaderReady", "leaderWorkerTemplate": {"size": 3, "workerTemplate": template}}
    metadata = {"name": "llm", "namespace": site.name, "annotations": annotations}
    kind = {"apiVersion": "leaderworkerset.x-k8s.io/v1", "kind": "LeaderWorkerSet"}
    site.api.create(kind | {"metadata": metadata, "spec": spec})


def test_the_leader_of_a_set_with_no_npu_does_not_wait(leader_worker_sets, site, extender):
    [node] = nodes(site, extender, None)
    leader_first(site, {"cpu": 1})
    assert placed(site, [lws_pod(site, 0, {})]) == [node]


def test_a_leader_goes_to_a_domain_that_holds_its_workers(leader_worker_sets, site, extender):
    names = nodes(site, extender, "1", "2", "2", "3")
    for name in names[1:3]:  # kube-scheduler would rather choose an idle node.
        site.foreign_pod(name, {}, {"cpu": 100})
    leader_first(site, **{f"{LWS}/exclusive-topology": SUPER_POD})
    assert placed(site, [lws_pod(site, 0, {})])[0] in names[1:3]


def test_a_leader_that_must_be_ready_first_has_room_kept_for_its_workers(
    leader_worker_sets, site, extender, extender_process
):
    names = nodes(site, extender, None, None)
    leader_first(site)
    leader = site.served(lws_pod(site, 0, {}))
    assert {seat["node"] for seat in kept(site, extender_process, "seat")} == set(names)
    # A leader may take far longer to be ready than a lost member takes to be replaced.
    site.api.patch(
        f"{site.api.path(leader)}/status", {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    )
    wait_for(
        lambda: read_time(kept(site, extender_process, "seat")[0]["until"]) > time.time() + 600, "more time"
    )
    placed(site, [lws_pod(site, 1)])
    placed(site, [lws_pod(site, 2)])
    assert kept(site, extender_process, "seat") == []


def test_a_pod_group_whose_crd_comes_later(control_plane, site, extender):
    nodes(site, extender, None)
    pods = [site.pod(WHOLE, labels={POD_GROUP: "train"}) for _ in range(2)]
    site.unschedulable(pods[0], "waits for its PodGroup")
    control_plane.define_resource("scheduling.x-k8s.io", "PodGroup", "v1alpha1")
    metadata = {"name": "train", "namespace": site.name}
    site.api.create(
        {
            "apiVersion": "scheduling.x-k8s.io/v1alpha1",
            "kind": "PodGroup",
            "metadata": metadata,
            "spec": {"minMember": 2},
        }
    )
    nodes(site, extender, None)
    placed(site, pods)


def test_only_trusted_accounts_write_a_plan(control_plane, site):
    plan = {"npugate.io/plan": json.dumps({"node": "n", "victims": [], "until": 2**32, "allocation": {}})}
    pod = site.pod(WHOLE, annotations=plan)
    assert "npugate.io/plan" not in annotations_of(pod)
    answer = control_plane.tenant(site.name).request(
        "PATCH", site.api.path(pod), {"metadata": {"annotations": plan}}
    )
    assert "only the scheduler" in answer.message


def test_a_dry_run_speaks_of_the_gang(site, extender):
    nodes(site, extender, "1", "2")
    job = workload(site, "Job", {"parallelism": 2}, api_version="batch/v1", **{SIZE: "2", "sp-block": "32"})
    said = (
        "never fits: 0 of 2 replicas fit; even on an empty cluster, "
        "its gang needs 2 nodes in one SuperPod; the best has 1"
    )
    wait_for(lambda: site.api.submit(job, dry_run=True).warnings == [said], "the forecast")
    job["spec"]["parallelism"] = 1
    assert "set it to 1, or run 2 pods" in site.api.submit(job, dry_run=True).message
