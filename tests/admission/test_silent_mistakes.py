"""The warnings about what is written but never read, and their silence about other people's keys."""

import pytest

from tests.offline import B3, DEFAULTS, admit, sliced
from tests.sandbox.manifests import MODE, pod, resource
from webhook.admission.review import review_manifest


def fixes(manifest):
    verdict = review_manifest(manifest, "default", DEFAULTS)
    assert verdict.allowed
    return [(warning.rule, warning.fix) for warning in verdict.warnings]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("huawei.com/vNPU-Mode", MODE),
        ("huawei.com/vnpu-mod", MODE),
        ("vnpu-mode", MODE),
        ("hami.io/npu-scheduler-policy", "hami.io/gpu-scheduler-policy"),
        ("huawei.com/schedule-policy", "huawei.com/schedule_policy"),
        ("sp_block", "sp-block"),
        ("hami.io/no-use-Ascend910C-uuid", f"hami.io/no-use-{B3}-uuid"),
    ],
)
def test_a_misspelt_annotation_is_given_its_spelling(typed, meant):
    [(rule, fix)] = fixes(pod("p", {B3: 1}, annotations={typed: "x"}))
    assert (rule, fix.split()[-1]) == ("unknown-annotation", meant)


@pytest.mark.parametrize(
    "key",
    [
        "nvidia.com/use-gputype",
        "nvidia.com/vgpu-mode",
        "hami.io/use-mlu-uuid",
        "huawei.com/recover_policy_path",
        "huawei.com/scheduler.softShareDev.policy",
        "ra-block",
        "tp-block",
        "mode",
        "npugate.io/attempt",
    ],
)
def test_other_peoples_keys_are_not_ours_to_judge(key):
    assert fixes(pod("p", {B3: 1}, annotations={key: "x"}, labels={key: "x"})) == []


def test_a_pod_with_no_device_hears_nothing():
    assert fixes(pod("p", {}, annotations={"vnpu-mode": "x"}, labels={MODE: "template"})) == []


def test_an_annotation_is_misplaced_only_if_the_pods_lack_it():
    def cron_job(on_pods):
        job = {
            "metadata": {"annotations": {MODE: "template"}},
            "spec": {"template": pod("p", {B3: 1}, annotations=on_pods)},
        }
        return {"apiVersion": "batch/v1", "kind": "CronJob", "spec": {"jobTemplate": job}}

    home = "spec.jobTemplate.spec.template.metadata.annotations"
    assert fixes(cron_job({})) == [("misplaced-annotation", f"move it to {home}")]
    assert fixes(cron_job({MODE: "template"})) == []


def test_the_opt_out_is_a_label():
    opted = pod("p", {B3: 1}, annotations={"hami.io/webhook": "ignore"})
    assert fixes(opted) == [("misplaced-annotation", "make it a label")]


ONE = {resource(B3): 1}


@pytest.mark.parametrize(
    "manifest",
    [
        pod("p", {}, resources={"limits": ONE}),
        pod("p", {"with": {"limits": ONE}}),
        pod("p", {"with": {"resources": ONE}}),
        pod("p", {"with": {"resources": {"limit": ONE}}}),
    ],
)
def test_devices_outside_a_containers_limits(manifest):
    assert fixes(manifest) == [("misplaced-resources", "move it to spec.containers[0].resources.limits")]


@pytest.mark.parametrize(
    ("container", "warned"),
    [(sliced(0, 20), True), (sliced(4096, 20), False), ({B3: 1, f"{B3}-core": 100}, False)],
)
def test_cores_with_no_memory(container, warned):
    assert (
        "cores-without-memory" in [each.rule for each in admit(pod("p", container))[0].warnings]
    ) == warned


@pytest.mark.parametrize(
    ("key", "enforced"),
    [
        ("limits.huawei.com/Ascend910", "requests.huawei.com/Ascend910"),
        ("amd.com/gpu", "requests.amd.com/gpu"),
        (f"huawei.com/{B3}-memory", f"limits.huawei.com/{B3}-memory"),
        ("requests.huawei.com/Ascend910c", "requests.huawei.com/Ascend910C"),
        (f"requests.huawei.com/{B3}", None),
        (f"limits.huawei.com/{B3}-core", None),
        ("limits.nvidia.com/gpu", None),
    ],
)
def test_a_quota_key_that_nothing_enforces(key, enforced):
    def quota(*keys):
        return {"apiVersion": "v1", "kind": "ResourceQuota", "spec": {"hard": dict.fromkeys(keys, 8)}}

    assert fixes(quota(key)) == ([("unenforced-quota", f"write {enforced}")] if enforced else [])
    assert fixes(quota(key, enforced or key)) == []
