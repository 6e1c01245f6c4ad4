import copy

import pytest

from tests.offline import B3, C910, admit, rules, sliced
from tests.sandbox.manifests import MODE, pod, resource
from webhook.model.errors import InputError


def template(*containers, **options):
    made = pod("p", *containers, **options)
    return {"metadata": made["metadata"], "spec": made["spec"]}


def workload(api_version, kind, spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "w"}, "spec": spec}


SHAPES = {
    "spec.template.spec": lambda inner: workload("apps/v1", "Deployment", {"replicas": 3, "template": inner}),
    "spec.jobTemplate.spec.template.spec": lambda inner: workload(
        "batch/v1", "CronJob", {"jobTemplate": {"spec": {"parallelism": 3, "template": inner}}}
    ),
    "spec.pytorchReplicaSpecs.Worker.template.spec": lambda inner: workload(
        "kubeflow.org/v1",
        "PyTorchJob",
        {"pytorchReplicaSpecs": {"Worker": {"replicas": 3, "template": inner}}},
    ),
    "spec.workerGroupSpecs[1].template.spec": lambda inner: workload(
        "ray.io/v1", "RayCluster", {"workerGroupSpecs": [{}, {"replicas": 3, "template": inner}]}
    ),
    "spec.predictor": lambda inner: workload(
        "serving.kserve.io/v1beta1", "InferenceService", {"predictor": inner["spec"] | {"replicas": 3}}
    ),
}


@pytest.mark.parametrize("path", SHAPES)
def test_a_template_gets_its_pods_verdict_wherever_it_nests(path):
    denied, _ = admit(SHAPES[path](template({C910: 3})))
    assert [fault.field for fault in denied.denials] == [
        f"{path}.containers[0].resources.limits[{resource(C910)}]"
    ]
    warned, _ = admit(SHAPES[path](template({C910: 1})))
    assert (rules(warned.warnings), warned.patch, warned.pods[0][1]) == (["count-rounded"], [], 3)


def test_a_templates_own_annotations_and_labels_count():
    deployment = SHAPES["spec.template.spec"]
    verdict, _ = admit(deployment(template({B3: 1}, annotations={MODE: "soft"})))
    assert verdict.denials[0].field == f"spec.template.metadata.annotations[{MODE}]"
    assert admit(deployment(template({C910: 3}, labels={"hami.io/webhook": "ignore"})))[0].allowed


@pytest.mark.parametrize(
    ("api_version", "job_fields", "allowed"),
    [
        ("batch.volcano.sh/v1alpha1", {}, True),
        ("mindxdl.gitee.com/v1", {"schedulerName": "volcano"}, True),
        ("mindxdl.gitee.com/v1", {}, False),
    ],
)
def test_a_job_hands_its_scheduler_down(api_version, job_fields, allowed):
    privileged = template({C910: 2, "with": {"securityContext": {"privileged": True}}})
    job = workload(api_version, "Job", job_fields | {"tasks": [{"template": privileged}]})
    assert admit(job)[0].allowed == allowed


def test_a_bare_resources_block_gets_the_amount_rules():
    def served(container):
        model = {"resources": template(container)["spec"]["containers"][0]["resources"]}
        return admit(
            workload("serving.kserve.io/v1beta1", "InferenceService", {"predictor": {"model": model}})
        )[0]

    assert [fault.field for fault in served({C910: 3}).denials] == [
        f"spec.predictor.model.resources.limits[{resource(C910)}]"
    ]
    assert served({C910: 1}).allowed
    assert served(sliced(16384) | {B3: 2}).allowed


@pytest.mark.parametrize("path", SHAPES)
def test_an_update_is_judged_only_if_it_changes_a_template(path):
    old = SHAPES[path](template({C910: 3}))
    scaled = copy.deepcopy(old)
    scaled["metadata"]["finalizers"] = []
    scaled["spec"].get("predictor", scaled["spec"])["replicas"] = 0
    assert admit(scaled, old=old)[0].allowed
    assert not admit(SHAPES[path](template({C910: 3, "with": {"image": "newer"}})), old=old)[0].allowed


def test_what_only_looks_like_a_pod_passes():
    odd = {
        "containers": [{"name": 7, "resources": "large"}],
        "priority": "high",
        "resources": {"limits": {"cpu": []}},
    }
    assert admit(workload("example.com/v1", "Thing", odd))[0].allowed


def test_an_unreadable_amount_is_named_by_its_place():
    with pytest.raises(InputError, match=r"spec\.template\.spec\.containers\[0\].*\"two\" is not a quantity"):
        admit(SHAPES["spec.template.spec"](template({C910: "two"})))


def test_a_workloads_containers_are_bounded_in_all():
    tasks = [{"template": template(*[{B3: 1}] * 501)}] * 2
    with pytest.raises(InputError, match="more than 1000 containers"):
        admit(workload("example.com/v1", "Job", {"tasks": tasks}))


@pytest.mark.parametrize(("count", "replicas", "added"), [(2, 9, [6]), (2, 1, []), (3, 9, [])])
def test_a_scale_up_is_forecast_for_the_added_replicas(count, replicas, added):
    old = SHAPES["spec.template.spec"](template({C910: count}))
    verdict, _ = admit(old | {"spec": old["spec"] | {"replicas": replicas}}, old=old)
    assert (verdict.allowed, verdict.warnings, [number for _, number in verdict.pods]) == (True, [], added)


def test_a_job_runs_no_more_pods_than_its_completions():
    job = workload("batch/v1", "Job", {"parallelism": 4, "completions": 1, "template": template({C910: 2})})
    assert admit(job)[0].pods[0][1] == 1
