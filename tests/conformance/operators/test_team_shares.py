"""The recipe in examples/kueue, under the real Kueue, on two SuperPods."""

import time
from collections import Counter
from types import SimpleNamespace

import pytest
import yaml

from tests.conformance.peers import peer
from tests.offline import B3, C910
from tests.sandbox import manifests, wait_for
from tests.sandbox.operators import start_operators
from tests.sandbox.release import NAMESPACE, ROOT
from tests.sandbox.site import grants
from tests.sandbox.workloads import DIES, KUEUE, condition, job, running, runs, workloads
from webhook.model.quantity import parse_quantity

VALUES = {"kueue": {"enabled": True}, "scheduler": {"preemption": True}}
RECIPE = ROOT / "examples/kueue"
MEMORY = "npugate.io/Ascend910B3-memory"
ELECTION = {
    "leaderElect": True,
    "resourceName": "npugate-scheduler",
    "resourceNamespace": NAMESPACE,
    "leaseDuration": "5s",
    "renewDeadline": "4s",
    "retryPeriod": "500ms",
}


@pytest.fixture(scope="module")
def operators(request):
    programs, config = {"KUEUE": peer("KUEUE")}, yaml.safe_load((RECIPE / "kueue-config.yaml").read_text())
    return start_operators(request.getfixturevalue("control_plane"), programs, config)


@pytest.fixture(scope="module")
def replicas(release, control_plane, kubelet):
    for number in range(8):
        labels = {manifests.SUPER_POD: str(1 + number % 2)}
        control_plane.api.create(manifests.node(f"a3-{number}", C910, 16, labels=labels))
    control_plane.api.create(manifests.node("a2", B3, 8))
    extenders = [release.start_extender() for _ in range(2)]
    return {each: release.start_kube_scheduler(each, leaderElection=ELECTION) for each in extenders}


@pytest.fixture(scope="module")
def teams(replicas, control_plane):
    api, applied = control_plane.api, control_plane.kubectl("apply", "-f", RECIPE / "teams.yaml")
    assert applied.returncode == 0, applied.stderr
    wait_for(
        lambda: all(condition(each, "Active") for each in api.items(f"/apis/{KUEUE}/localqueues")),
        "the queues",
    )
    return [
        SimpleNamespace(api=api, name=name, node_label="", pods_path=f"/api/v1/namespaces/{name}/pods")
        for name in ("vision", "speech", "search")
    ]


def submit(team, name, pods=1, container=None, node=None, **annotations):
    """A job with no queue's name, which Kueue puts in the team's default one."""
    manifest = job(team, name, pods, container or {C910: 16}, **annotations)
    manifest["spec"]["template"]["spec"]["nodeSelector"] = {"kubernetes.io/hostname": node} if node else {}
    return team.api.create(manifest)


def held(team, chip):
    """The devices and the MiB that a team's running pods hold."""
    rows = [
        row
        for pod in running(team).values()
        if manifests.rows_key(chip) in manifests.annotations_of(pod)
        for row in grants(pod, chip)
    ]
    return sum(map(len, rows)), sum(share.memory for row in rows for share in row)


def charged(team):
    usage = Counter()
    for stored in workloads(team):
        for each in stored.get("status", {}).get("admission", {}).get("podSetAssignments", ()):
            usage.update(
                {name: int(parse_quantity(amount)) for name, amount in each["resourceUsage"].items()}
            )
    return usage


def test_every_job_within_its_share_starts_though_the_leader_is_killed(control_plane, teams, replicas):
    vision, speech, search = teams
    for number in range(8):
        submit(search, f"borrow{number}", node=f"a3-{number}")
        runs(search, f"borrow{number}", 1)
        time.sleep(1)  # Kueue stops the newest first, so it frees a node of each SuperPod in turn.
    assert control_plane.kubectl("apply", "-f", RECIPE / "job.yaml").returncode == 0
    runs(speech, "train", 2)

    lease = control_plane.api.get(
        f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/npugate-scheduler"
    )
    [leader] = [each for each in replicas if lease["spec"]["holderIdentity"].startswith(f"{each.hostname}_")]
    submit(vision, "large", 2, **{"sp-block": "32"})
    for number in range(16):
        submit(vision, f"small{number}", container={C910: 1})
    wait_for(lambda: any(condition(each, "QuotaReserved") for each in workloads(vision)), "the first reclaim")
    leader.kill()
    replicas[leader].kill()

    pods = runs(vision, "large", 2) + runs(speech, "train", 2)
    runs(vision, "small", 16)
    homes = [int(pod["spec"]["nodeName"].removeprefix("a3-")) % 2 for pod in pods]
    assert homes[::2] == homes[1::2]
    wait_for(lambda: [held(team, C910)[0] for team in teams] == [64, 32, 32], "each team to hold its share")
    assert all(held(team, C910)[0] <= charged(team)[DIES] for team in teams)
    assert not any(each["status"].get("failed") for each in control_plane.api.items("/apis/batch/v1/jobs"))


def test_slices_are_charged_by_their_share_and_no_memory_is_a_whole_device(teams):
    vision = teams[0]
    submit(vision, "slice", 2, {B3: 1, f"{B3}-memory": 10000})
    submit(vision, "whole", 1, {B3: 2})
    vision.api.create(manifests.pod("pair", {B3: 1}, {B3: 1, f"{B3}-memory": 1}, namespace=vision.name))
    runs(vision, "slice", 2)
    runs(vision, "whole", 1)
    runs(vision, "pair", 1)
    # Kueue multiplies a pod's sums, so the pod of two containers is charged twice what it holds.
    assert (held(vision, B3)[1], charged(vision)[MEMORY]) == (163840 + 81920, 163840 + 2 * 81920)
