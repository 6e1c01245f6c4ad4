"""Manifests for Huawei's scheduler, and aliases."""

import pytest

from tests.offline import admit, rules, settings_from
from tests.sandbox.manifests import pod
from webhook.admission.mindcluster import POLICIES, POLICY
from webhook.model.errors import InputError

EVEN = {2, 4, 6, 8, 10, 12, 14, 16}
TO_8, TO_16 = set(range(1, 9)), set(range(1, 17))
# What a job of one pod, and one of two, may ask for without being refused.
TAKES = {
    "chip1-node2": (TO_8, TO_8),
    "chip1-node8": (TO_8, TO_8),
    "chip1-node16": (TO_16, TO_16),
    "chip1-softShareDev": (set(range(1, 101)),) * 2,
    "chip2-node8": (EVEN | {1}, EVEN),
    "chip2-node16": (EVEN | {1}, EVEN),
    "module-a3-16": (EVEN | {1}, EVEN),
    "chip2-node8-sp": ({1, 2, 4, 6, 8}, {8}),
    "chip2-node16-sp": (EVEN | {1}, {16}),
    "chip4-node4": ({1, 2, 4},) * 2,
    "chip4-node8": (TO_8, TO_8),
    "chip4-node16": (TO_16, TO_16),
    "chip8-node8": (TO_8, TO_8),
    "chip8-node16": (TO_8 | EVEN,) * 2,
    "chip8-node8-sp": (TO_8, {8}),
    "chip8-node8-ra64-sp": (TO_8, {8}),
    "multilevel": (TO_16, TO_16),
}
SUPER_POD = {POLICY: "chip2-node16-sp"}
OWNED = [{"kind": "Job", "name": "j", "uid": "u", "controller": True}]


def job(count, replicas, annotations, name="Ascend910", more=(), **spec):
    tasks = [{"replicas": replicas, "template": pod("p", {name: count})}, *more]
    return {
        "apiVersion": "batch.volcano.sh/v1alpha1",
        "kind": "Job",
        "metadata": {"name": "j", "annotations": annotations},
        "spec": {"tasks": tasks, **spec},
    }


def deployment(count, replicas, annotations, **options):
    template = pod(
        "p", {"Ascend910": count}, annotations=annotations, **{"schedulerName": "volcano"} | options
    )
    spec = {"replicas": replicas, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "d"}, "spec": spec}


def found(manifest, *settings, **request):
    verdict, _ = admit(manifest, *settings, **request)
    assert verdict.patch == []
    return rules(verdict.denials), rules(verdict.warnings)


CLEAN, BAD_COUNT, BAD_BLOCK = ([], []), (["mindcluster-count"], []), (["sp-block"], [])


@pytest.fixture
def aliased(tmp_path):
    return settings_from(tmp_path, "aliases: {huawei.com/Ascend910: Ascend910C, example.com/die: Ascend910C}")


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("pods", [1, 2])
def test_each_policy_takes_its_counts_and_no_others(policy, pods):
    allowed = {count for count in range(1, 110) if admit(job(count, pods, {POLICY: policy}))[0].allowed}
    assert allowed == TAKES[policy][pods - 1]


@pytest.mark.parametrize(
    ("count", "pods", "block", "expected"),
    [
        (16, 4, "64", CLEAN),
        (16, 4, "16", CLEAN),
        (4, 1, "4", CLEAN),
        (4, 1, "16", BAD_BLOCK),
        (16, 1, "32", BAD_BLOCK),
        (16, 4, "8", BAD_BLOCK),
        (16, 3, "32", BAD_BLOCK),
        *((16, 4, text, BAD_BLOCK) for text in ("0", "-16", "32.0", " 32", "", "thirty-two")),
        (16, 49, "784", ([], ["sp-block"])),
        (8, 4, "32", BAD_COUNT),
    ],
)
def test_sp_block(count, pods, block, expected):
    assert found(job(count, pods, SUPER_POD | {"sp-block": block})) == expected


def test_the_messages_give_the_numbers_and_the_fix():
    def message(*arguments):
        return admit(job(*arguments))[0].denials[0].message

    assert message(16, 4, SUPER_POD | {"sp-block": "48"}) == (
        "sp-block is 48, which does not divide the job's 64 dies; use 16, 32 or 64"
    )
    assert message(3, 1, {POLICY: "chip2-node16"}).endswith("; ask for 2 or 4")
    assert message(8, 2, SUPER_POD).endswith("each pod of a job of 2 takes 16; ask for 16")


def test_a_block_is_judged_only_where_it_is_read():
    assert found(job(8, 3, {POLICY: "chip8-node8", "sp-block": "7"})) == CLEAN
    assert found(job(8, 2, {POLICY: "chip8-node8-sp", "sp-block": "4"})) == CLEAN
    assert found(job(1, 1, {POLICY: "chip8-node8-ra64-sp", "sp-block": "8"})) == ([], ["sp-block"])


def test_the_total_is_what_must_start_together():
    block = SUPER_POD | {"sp-block": "32"}
    assert found(job(16, 3, block, minAvailable=2)) == CLEAN
    assert found(job(16, 4, block, minAvailable=3)) == BAD_BLOCK
    assert found(deployment(16, 3, block)) == BAD_BLOCK
    assert found(deployment(16, 3, block | {"huawei.com/schedule_minAvailable": "2"})) == CLEAN


def test_the_policy_wins_over_the_block_and_that_over_the_selector():
    a2 = {"nodeSelector": {"accelerator-type": "module-910b-8"}}
    assert found(deployment(3, 2, {}, **a2)) == CLEAN
    assert found(deployment(3, 2, {"sp-block": "16"}, **a2)) == BAD_COUNT
    assert found(deployment(3, 2, {"sp-block": "16", POLICY: "chip8-node8"}, **a2)) == CLEAN
    assert found(deployment(9, 2, {POLICY: "chip8"}, **a2)) == (
        ["mindcluster-count"],
        ["unknown-schedule-policy"],
    )
    eight = {"nodeSelector": {"accelerator-type": "module-a3-8-super-pod"}}
    assert found(deployment(8, 2, {"sp-block": "8"}, **eight)) == CLEAN


def test_the_workloads_annotation_wins_over_its_pods():
    manifest = deployment(3, 1, {POLICY: "chip2-node16"})
    manifest["metadata"]["annotations"] = {POLICY: "chip8-node8"}
    assert found(manifest) == CLEAN


@pytest.mark.parametrize(
    ("count", "block", "expected"),
    [(1, None, CLEAN), (8, "8", CLEAN), (16, "48", CLEAN), (3, None, BAD_COUNT), (8, "32", BAD_BLOCK)],
)
def test_a_lone_pod_is_judged_only_on_what_holds_for_every_size(count, block, expected):
    annotations = SUPER_POD | ({"sp-block": block} if block else {})
    assert found(pod("p", {"Ascend910": count}, annotations=annotations)) == expected


def test_a_pods_containers_count_together():
    assert found(pod("p", {"npu": 1}, {"npu": 3}, annotations={POLICY: "chip2-node16"})) == CLEAN
    assert found(pod("p", {"npu": 8}, {"npu": 8}, annotations={POLICY: "chip8-node8"})) == BAD_COUNT


def test_a_replica_set_in_a_rollout_is_not_taken_for_a_whole_job():
    growing = deployment(16, 1, SUPER_POD | {"sp-block": "64"}) | {"kind": "ReplicaSet"}
    assert found(growing) == BAD_BLOCK
    growing["metadata"]["ownerReferences"] = OWNED
    assert found(growing) == CLEAN


def test_a_new_size_is_judged_but_an_old_fault_never_blocks_scaling_down():
    assert found(deployment(8, 2, SUPER_POD), old=deployment(8, 1, SUPER_POD)) == BAD_COUNT
    assert found(deployment(3, 0, SUPER_POD), old=deployment(3, 4, SUPER_POD)) == ([], ["mindcluster-count"])
    old = job(16, 3, {"sp-block": "32"})
    assert found(job(16, 5, {"sp-block": "32"}), old=old) == BAD_BLOCK
    assert found(job(16, 3, {"sp-block": "7"}), old=old) == BAD_BLOCK


def test_what_huawei_might_run_is_only_warned_of():
    doubt = [], ["mindcluster-count"]
    a3 = {"nodeSelector": {"accelerator-type": "module-a3-16"}}
    assert found(job(12, 1, {POLICY: "chip2-node8"})) == doubt
    assert found(deployment(3, 1, {}, schedulerName="default-scheduler", **a3)) == doubt
    made = pod("p", {"Ascend910": 25}, schedulerName="volcano", **a3)
    made["metadata"]["ownerReferences"] = OWNED
    assert found(made) == doubt


def test_pods_with_no_npu_need_an_excuse_on_a3():
    def launcher(name, **options):
        return job(
            16, 2, SUPER_POD, more=[{"name": name, "replicas": 1, "template": pod("p", {}, **options)}]
        )

    assert found(launcher("launcher")) == ([], ["mindcluster-count"])
    assert found(launcher("scheduler")) == CLEAN
    assert found(launcher("launcher", annotations={"huawei.com/skip-ascend-plugin": "enabled"})) == CLEAN


@pytest.mark.parametrize(
    "name", ["Ascend310", "npu-core", "Ascend910-4c", "Ascend310P-4c.3cpu", "Ascend310P"]
)
def test_huaweis_other_names_are_no_mistake(name):
    from_annotation = {"fieldRef": {"fieldPath": f"metadata.annotations['huawei.com/{name}']"}}
    env = {"with": {"env": [{"name": "ASCEND_VISIBLE_DEVICES", "valueFrom": from_annotation}]}}
    assert admit(pod("p", {name: 1} | env, schedulerName="volcano"))[0].warnings == []


@pytest.mark.parametrize("name", ["huawei.com/Ascend910", "example.com/die"])
def test_an_alias_gets_its_chips_counts_and_nothing_else(aliased, name):
    _, stored = admit(pod("p", {name: 1}, nodeName="n"), aliased)
    resources = {"limits": {name: "2"}, "requests": {name: "2"}}
    assert stored["spec"] == pod("p", {"with": {"resources": resources}}, nodeName="n")["spec"]
    assert list(stored["metadata"]["annotations"]) == ["npugate.io/original-request"]
    assert found(pod("p", {name: 3}), aliased) == (["odd-count"], [])
    assert found(pod("p", {name: 18}), aliased) == (["count-too-large"], [])


def test_stated_hardware_wins_over_an_alias(aliased):
    assert found(pod("p", {"Ascend910": 1}, annotations={POLICY: "chip2-node16"}), aliased) == CLEAN
    assert found(job(3, 2, {POLICY: "chip8-node8"}), aliased) == CLEAN
    assert found(job(3, 2, {POLICY: "chip8-nod8"}), aliased) == (["odd-count"], ["unknown-schedule-policy"])


def test_a_pod_whose_workload_may_state_its_hardware_is_left_alone(aliased):
    made = pod("p", {"Ascend910": 1}, schedulerName="volcano")
    made["metadata"]["ownerReferences"] = OWNED
    assert found(made, aliased) == CLEAN
    made["spec"] = pod("p", {"example.com/die": 3}, schedulerName="volcano")["spec"]
    assert found(made, aliased) == CLEAN
    assert admit(job(1, 2, {}), aliased)[0].warnings[0].message.endswith("are not rounded; ask for 2")
    assert found(job(3, 2, {}), aliased) == (["odd-count"], [])


def test_overwrite_env_leaves_a_foreign_npu_its_devices():
    assert found(pod("p", {"Ascend310": 1}, annotations={"hami.io/overwrite-env": "true"})) == CLEAN


@pytest.mark.parametrize(
    ("aliases", "cause"),
    [
        ("{huawei.com/npu: 910C}", "the nearest is Ascend910C"),
        ("{npu: Ascend910C}", "is no resource name"),
        ("{huawei.com/Ascend910B3: Ascend910C}", "is in the catalogue already"),
    ],
)
def test_a_bad_alias_is_named(tmp_path, aliases, cause):
    with pytest.raises(InputError, match=cause):
        settings_from(tmp_path, f"aliases: {aliases}")


@pytest.mark.parametrize("value", [32, ["32"], {"a": 1}])
def test_an_annotation_that_is_not_text_is_named_as_kubectl_would_refuse_it(value):
    for manifest in job(16, 2, {"sp-block": value}), deployment(16, 2, {"sp-block": value}):
        with pytest.raises(InputError, match=r"metadata\.annotations\[sp-block\]: .*put the value in quotes"):
            admit(manifest)


@pytest.mark.parametrize("replicas", ["4", 4.0])
def test_a_count_of_pods_may_be_spelt_another_way(replicas):
    assert found(job(16, replicas, {"sp-block": "64"})) == CLEAN


@pytest.mark.parametrize("typed", ["Ascend-910", "ascend910"])
def test_a_misspelt_family_is_not_steered_to_a_chip(typed):
    assert admit(pod("p", {typed: 2}))[0].warnings[0].fix == "the nearest is huawei.com/Ascend910"


@pytest.mark.parametrize(
    "manifest",
    [
        pod("p", {f"Ascend{number}": 1 for number in range(1001)}),
        job(2, 1, {}, more=[{}] * 1000),
        job(2, 1, {}, others=[{"resources": {}}] * 5001),
    ],
    ids=["names", "tasks", "lookalikes"],
)
def test_the_work_of_a_review_is_bounded(manifest):
    with pytest.raises(InputError, match="1000"):
        admit(manifest)
