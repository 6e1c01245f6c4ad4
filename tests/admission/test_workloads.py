import copy

import pytest

from tests.offline import B3, C910, admit, rules, sliced
from tests.sandbox.manifests import MODE, pod, resource
from webhook.admission.workloads.kinds import ADAPTERS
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
        "serving.kserve.io/v1beta1", "InferenceService", {"predictor": inner["spec"] | {"minReplicas": 3}}
    ),
}


@pytest.mark.parametrize("path", SHAPES)
def test_a_template_gets_its_pods_verdict_wherever_it_nests(path):
    denied, _ = admit(SHAPES[path](template({C910: 3})))
    assert [fault.field for fault in denied.denials] == [
        f"{path}.containers[0].resources.limits[{resource(C910)}]"
    ]
    warned, _ = admit(SHAPES[path](template({C910: 1})))
    assert (rules(warned.warnings), warned.patch, warned.pods[0].count) == (["count-rounded"], [], 3)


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
        return admit(workload("example.com/v1", "Service", {"predictor": {"model": model}}))[0]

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
    scaled["spec"].get("predictor", scaled["spec"]).update(replicas=0, minReplicas=0)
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
    assert (verdict.allowed, verdict.warnings, [batch.count for batch in verdict.pods]) == (True, [], added)


def test_a_job_runs_no_more_pods_than_its_completions():
    job = workload("batch/v1", "Job", {"parallelism": 4, "completions": 1, "template": template({C910: 2})})
    assert admit(job)[0].pods[0].count == 1


WHOLE = template({C910: 16})
HALF = template({C910: 8})
RAY = {
    "headGroupSpec": {"template": HALF},
    "workerGroupSpecs": [
        {"replicas": 2, "numOfHosts": 4, "template": WHOLE},
        {"minReplicas": 3, "template": WHOLE},
        {"replicas": 9, "maxReplicas": 5, "template": WHOLE},
        {"replicas": 9, "suspend": True, "template": WHOLE},
    ],
}
LWS = "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"
ROLES = {"Launcher": {"template": HALF}, "Worker": {"template": WHOLE}}


@pytest.mark.parametrize(
    ("api_version", "kind", "spec", "counts"),
    [
        ("apps/v1", "StatefulSet", {"template": WHOLE}, [1]),
        ("batch/v1", "Job", {"completions": 5, "template": WHOLE}, [1]),
        (*LWS, {"replicas": 2, "leaderWorkerTemplate": {"size": 4, "workerTemplate": WHOLE}}, [8]),
        (
            *LWS,
            {
                "replicas": 2,
                "leaderWorkerTemplate": {"size": 4, "leaderTemplate": HALF, "workerTemplate": WHOLE},
            },
            [2, 6],
        ),
        ("ray.io/v1", "RayCluster", RAY, [1, 8, 3, 5, 0]),
        ("ray.io/v1", "RayJob", {"rayClusterSpec": RAY, "submitterPodTemplate": HALF}, [1, 8, 3, 5, 0, 1]),
        ("ray.io/v1", "RayService", {"rayClusterConfig": RAY}, [1, 8, 3, 5, 0]),
        ("kubeflow.org/v1", "TFJob", {"tfReplicaSpecs": ROLES}, [1, 1]),
        ("kubeflow.org/v2beta1", "MPIJob", {"mpiReplicaSpecs": ROLES}, [0, 1]),
        (
            "jobset.x-k8s.io/v1alpha2",
            "JobSet",
            {
                "replicatedJobs": [
                    {"replicas": 2, "template": {"spec": {"parallelism": 3, "template": WHOLE}}}
                ]
            },
            [6],
        ),
        (
            "batch.volcano.sh/v1alpha1",
            "Job",
            {"schedulerName": "npugate", "tasks": [{"replicas": 3, "template": WHOLE}, {"template": HALF}]},
            [3, 0],
        ),
        (
            "serving.kserve.io/v1beta1",
            "InferenceService",
            {
                "predictor": {
                    "minReplicas": 2,
                    "huggingface": HALF["spec"]["containers"][0],
                    "workerSpec": WHOLE["spec"] | {"pipelineParallelSize": 4},
                }
            },
            [2, 6],
        ),
        (
            "serving.kserve.io/v1alpha1",
            "LLMInferenceService",
            {
                "replicas": 2,
                "parallelism": {"pipeline": 3},
                "template": HALF["spec"],
                "worker": WHOLE["spec"],
            },
            [2, 4],
        ),
    ],
)
def test_each_kind_is_counted_as_its_controller_would(api_version, kind, spec, counts):
    verdict, _ = admit(workload(api_version, kind, spec))
    assert (verdict.warnings, [batch.count for batch in verdict.pods]) == ([], counts)


def test_a_train_jobs_resources_are_judged_where_they_stand():
    trainer = {"numNodes": 2, "resourcesPerNode": {"limits": {resource(C910): 3}}}
    [fault] = admit(workload("trainer.kubeflow.org/v1alpha1", "TrainJob", {"trainer": trainer}))[0].denials
    assert fault.field == f"spec.trainer.resourcesPerNode.limits[{resource(C910)}]"


def test_a_components_annotation_wins_over_its_services():
    predictor = {"annotations": {MODE: "soft"}, "model": HALF["spec"]["containers"][0]}
    service = workload("serving.kserve.io/v1beta1", "InferenceService", {"predictor": predictor})
    service["metadata"]["annotations"] = {MODE: "template"}
    assert [fault.field for fault in admit(service)[0].denials] == [f"spec.predictor.annotations[{MODE}]"]


@pytest.mark.parametrize("junk", [None, 7, "text", [], [7], [{}], {"a": None}, {"template": 7}, True])
def test_a_known_kind_of_any_shape_is_no_error(junk):
    keys = (
        "template tasks replicaSpecs replicatedJobs leaderWorkerTemplate workerGroupSpecs predictor trainer"
    )
    for group, kind in ADAPTERS.keys() - {("", "Pod")}:
        for spec in junk, dict.fromkeys([*keys.split(), "replicas", "tfReplicaSpecs", "jobTemplate"], junk):
            assert admit(workload(f"{group}/v1", kind, spec))[0].allowed


def test_identical_templates_are_counted_together_on_an_update():
    def job(*replicas):
        return workload(
            "example.com/v1", "Job", {"tasks": [{"replicas": n, "template": WHOLE} for n in replicas]}
        )

    assert admit(job(7, 1), old=job(7, 1))[0].pods == []
    assert [batch.count for batch in admit(job(7, 3), old=job(7, 1))[0].pods] == [2]
