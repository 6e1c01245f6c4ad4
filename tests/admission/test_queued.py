"""What admission does to the workloads that Kueue manages, and to the operators' gangs."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.offline import B3, C910, DEFAULTS, admit, rules
from tests.sandbox.manifests import containers_of, pod, resource
from tests.sandbox.workloads import (
    DIES,
    QUEUE,
    job,
    job_set,
    leader_worker_set,
    mpi_job,
    queued,
    replicated_job,
)

SITE = SimpleNamespace(name="default", node_label="site")
WITH_KUEUE = replace(DEFAULTS, kueue=True)
MEMORY = resource(f"{B3}-memory")
NAMED = {"npugate.io/gang": "all", "npugate.io/gang-size": "4"}


def resources(manifest):
    return [each["resources"] for each in containers_of(manifest["spec"]["template"])]


@pytest.mark.parametrize(
    ("asked", "final"),
    [
        ({C910: 1}, {DIES: "2"}),
        ({B3: 1, MEMORY: "16Gi"}, {resource(B3): "1", MEMORY: "16384"}),
        ({B3: 1, MEMORY: 10000}, {resource(B3): "1", MEMORY: "16384"}),
        ({B3: 2}, {resource(B3): "2"}),
    ],
)
def test_a_queued_template_gets_the_final_amounts_and_nothing_else(asked, final):
    manifest = queued(job(SITE, "j", container=asked))
    _, stored = admit(manifest)
    assert resources(stored) == [{"limits": final}]
    assert admit(stored)[0].patch == []
    assert admit(manifest, old=stored)[1] == stored


def test_memory_that_one_container_names_is_written_for_all():
    manifest = queued(job(SITE, "j"))
    manifest["spec"]["template"] = pod("p", {B3: 4, "kind": "init"}, {B3: 1, MEMORY: 1})
    assert [each["limits"][MEMORY] for each in resources(admit(manifest)[1])] == ["65536", "16384"]


def test_a_template_that_was_stored_unpatched_is_left_so():
    stored = job(SITE, "j", container={C910: 1})
    assert admit(queued(job(SITE, "j", container={C910: 1})), old=stored)[0].patch == []


@pytest.mark.parametrize(
    "manifest",
    [
        job_set(SITE, replicated_job(SITE, "a", 1, {C910: 1})),
        leader_worker_set(SITE, 1, container={C910: 1}),
        mpi_job(SITE, 0, {C910: 1}),
    ],
    ids=lambda each: each["kind"],
)
def test_each_operators_template_is_patched_only_once_it_is_queued(manifest):
    assert admit(manifest)[0].patch == []
    [operation] = admit(queued(manifest))[0].patch
    assert (operation["path"].endswith("/limits/huawei.com~1Ascend910C"), operation["value"]) == (True, "2")


@pytest.mark.parametrize(
    "marks", [{"labels": {QUEUE: "q"}}, {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}]
)
def test_a_queued_pod_gets_no_resource_that_it_did_not_name(marks):
    [container] = containers_of(admit(pod("p", {C910: 1}, **marks))[1])
    assert container["resources"] == {"limits": {DIES: "2"}, "requests": {DIES: "2"}}


def test_kueue_may_start_a_gang_with_fewer_pods():
    before = queued(job(SITE, "j", 4, **{"npugate.io/gang-size": "4"}))
    after = queued(job(SITE, "j", 3, **{"npugate.io/gang-size": "4"}))
    assert rules(admit(after, old=before)[0].denials) == ["gang-too-large"]
    after["spec"]["template"]["metadata"]["labels"]["kueue.x-k8s.io/podset"] = "main"
    assert admit(after, old=before)[0].allowed


def test_a_queued_job_is_judged_as_the_gang_that_it_will_be():
    assert admit(queued(job(SITE, "j", 4, **{"sp-block": "32"})), WITH_KUEUE)[0].warnings == []
    assert rules(admit(queued(job(SITE, "j", 4, **{"sp-block": "48"})), WITH_KUEUE)[0].denials) == [
        "sp-block"
    ]


def two_jobs(annotations, **second):
    return replicated_job(SITE, "a", 2, annotations=annotations), replicated_job(
        SITE, "b", 2, annotations=annotations, **second
    )


AFTER_A = {"dependsOn": [{"name": "a", "status": "Ready"}]}
IN_ORDER = {"startupPolicy": {"startupPolicyOrder": "InOrder"}}
LATE = {"launcherCreationPolicy": "WaitForWorkersReady"}


@pytest.mark.parametrize(
    ("manifest", "fix"),
    [
        (job_set(SITE, *two_jobs(NAMED, **AFTER_A)), "remove dependsOn"),
        (job_set(SITE, *two_jobs(NAMED), **IN_ORDER), "use AnyOrder"),
        (mpi_job(SITE, 3, annotations=NAMED, **LATE), "use AtStartup"),
        (job_set(SITE, *two_jobs(NAMED | {"sp-block": "64"})), None),
        (job_set(SITE, *two_jobs({"npugate.io/gang-size": "2"}, **AFTER_A)), None),
        (queued(job_set(SITE, *two_jobs({}), **IN_ORDER)), None),
        (mpi_job(SITE, 3, annotations=NAMED), None),
        (mpi_job(SITE, 4, annotations=NAMED, **LATE), None),
    ],
)
def test_only_a_gang_that_would_deadlock_is_refused(manifest, fix):
    verdict, _ = admit(manifest, WITH_KUEUE)
    assert (rules(verdict.denials), verdict.warnings) == (["gang-deadlock"] * bool(fix), [])
    assert not fix or fix in verdict.denial_message


@pytest.mark.parametrize(
    ("container", "spec", "is_taken"),
    [
        ({"google.com/tpu": 4}, {}, False),
        ({"habana.ai/gaudi": 8}, {}, False),
        ({}, {"resourceClaims": [{"name": "accelerator"}]}, False),
        ({"cpu": 1, "rdma/hca": 1}, {}, True),
    ],
)
def test_a_member_with_another_vendors_accelerator_keeps_its_scheduler(container, spec, is_taken):
    marks = {
        "labels": {"leaderworkerset.sigs.k8s.io/group-key": "g"},
        "annotations": {"leaderworkerset.sigs.k8s.io/size": "2"},
    }
    assert ("schedulerName" in admit(pod("p", container, **marks, **spec))[1]["spec"]) == is_taken
