"""What each known kind's controller makes of it: how many pods, with which annotations and scheduler."""

from collections.abc import Callable, Iterator

from webhook.admission.workloads.field import Field
from webhook.admission.workloads.pod_set import PodSet, from_spec, from_template
from webhook.wire.membership import LWS_GROUP, LWS_SIZE

PodSets = Iterator[PodSet]

_VOLCANO = "volcano"
_KSERVE_MODELS = (
    *("model", "sklearn", "xgboost", "tensorflow", "pytorch", "triton"),
    *("onnx", "huggingface", "pmml", "lightgbm", "paddle", "art"),
)


def _pod(pod: Field) -> PodSets:
    yield from_template(pod)


def _replicated(workload: Field) -> PodSets:
    """The pods of a workload with a template and replicas. A DaemonSet counts as one replica."""
    yield from_template(workload["spec"]["template"], size=workload["spec"]["replicas"].count(1))


def _job(job: Field) -> PodSets:
    spec = job["spec"]
    parallel = spec["parallelism"].count(1)
    size = min(parallel, spec["completions"].count(parallel))
    yield from_template(
        spec["template"], size=size, job=job.path, outer=[job["metadata"]] if job.path else []
    )


def _cron_job(cron_job: Field) -> PodSets:
    return _job(cron_job["spec"]["jobTemplate"])


def _job_set(job_set: Field) -> PodSets:
    for entry in job_set["spec"]["replicatedJobs"].objects():
        for pod_set in _job(entry["template"]):
            pod_set.copies = entry["replicas"].count(1)
            yield pod_set


def _volcano_job(job: Field) -> PodSets:
    scheduler = job["spec"]["schedulerName"].text or _VOLCANO
    for task in job["spec"]["tasks"].objects():
        size = task["replicas"].count(0)
        yield from_template(task["template"], size=size, scheduler=scheduler, role=task["name"].text)


def _roles(specs: Field, scheduler: str = "", workers: int = 1) -> PodSets:
    for spec in specs.children():
        role = str(spec.path[-1])
        size = spec["replicas"].count(workers if role == "Worker" else 1)
        yield from_template(spec["template"], size=size, scheduler=scheduler, role=role)


def _ascend_job(job: Field) -> PodSets:
    """The pods of an AscendJob, which get the job's scheduler only if no template names one."""
    specs = job["spec"]["replicaSpecs"]
    named = any(spec["template"]["spec"]["schedulerName"].text for spec in specs.children())
    return _roles(specs, "" if named else job["spec"]["schedulerName"].text or _VOLCANO)


def _kubeflow_job(job: Field) -> PodSets:
    for key in job["spec"].mapping:
        if key.endswith("ReplicaSpecs"):
            yield from _roles(job["spec"][key], workers=0 if key == "mpiReplicaSpecs" else 1)


def _train_job(job: Field) -> PodSets:
    """The trainer nodes of a TrainJob, whose full templates are in another object, its runtime."""
    trainer = job["spec"]["trainer"]
    yield PodSet(
        spec=trainer, containers=[trainer], bare="resourcesPerNode", size=trainer["numNodes"].count(1)
    )


def _leader_and_workers(leader: PodSet, workers: PodSet, size: int, copies: int) -> PodSets:
    has_leader = bool(leader.containers)
    workers.size = max(size - has_leader, 0)
    for pod_set in (leader, workers) if has_leader else (workers,):
        pod_set.copies = copies
        # What its controller adds to each pod.
        added = {"labels": {LWS_GROUP: "group"}, "annotations": {LWS_SIZE: str(size)}}
        pod_set.metadata = [Field(added, pod_set.metadata[0].path), *pod_set.metadata]
        yield pod_set


def _leader_worker_set(workload: Field) -> PodSets:
    group = workload["spec"]["leaderWorkerTemplate"]
    leader, workers = from_template(group["leaderTemplate"]), from_template(group["workerTemplate"])
    return _leader_and_workers(leader, workers, group["size"].count(1), workload["spec"]["replicas"].count(1))


def _ray(workload: Field) -> PodSets:
    spec = workload["spec"]
    for cluster in spec, spec["rayClusterSpec"], spec["rayClusterConfig"]:
        yield from_template(cluster["headGroupSpec"]["template"])
        for group in cluster["workerGroupSpecs"].objects():
            replicas = max(group["replicas"].count(0), group["minReplicas"].count(0))
            replicas = (
                0 if group["suspend"].value is True else min(replicas, group["maxReplicas"].count(replicas))
            )
            yield from_template(group["template"], size=replicas * group["numOfHosts"].count(1))


def _inference_service(service: Field) -> PodSets:
    """The pods of an InferenceService: each component is a pod spec, and its model one more container."""
    for name in "predictor", "transformer", "explainer":
        component = service["spec"][name]
        # Scaled to zero, it still needs one pod to answer.
        replicas = max(component["minReplicas"].count(1), 1)
        metadata = [service["metadata"], component]
        pod_set = from_spec(component, metadata=metadata, size=replicas, job=component.path)
        pod_set.containers[:0] = [
            Field({**component[key].mapping, "name": "kserve-container"}, component[key].path)
            for key in _KSERVE_MODELS
            if isinstance(component[key].value, dict)
        ]
        yield pod_set
        workers = component["workerSpec"]
        others = max(workers["pipelineParallelSize"].count(2) - 1, 1)
        yield from_spec(workers, metadata=metadata, size=others, copies=replicas, job=workers.path)


def _llm_inference_service(service: Field) -> PodSets:
    for part in service["spec"], service["spec"]["prefill"]:
        main, workers = (
            from_spec(part[key], metadata=[part], job=part.path) for key in ("template", "worker")
        )
        replicas, split = part["replicas"].count(1), part["parallelism"]
        if not workers.containers:
            main.size = replicas
            yield main
            continue
        by_data = split["data"].count(0) // (split["dataLocal"].count(1) or 1)
        yield from _leader_and_workers(main, workers, by_data or split["pipeline"].count(1), replicas)


VOLCANO_JOB, ASCEND_JOB = ("batch.volcano.sh", "Job"), ("mindxdl.gitee.com", "AscendJob")

READERS: dict[tuple[str, str], Callable[[Field], PodSets]] = {
    ("", "Pod"): _pod,
    ("", "ReplicationController"): _replicated,
    **{("apps", kind): _replicated for kind in ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")},
    ("batch", "Job"): _job,
    ("batch", "CronJob"): _cron_job,
    VOLCANO_JOB: _volcano_job,
    ASCEND_JOB: _ascend_job,
    **{
        ("kubeflow.org", f"{framework}Job"): _kubeflow_job
        for framework in ("PyTorch", "TF", "XGBoost", "Paddle", "JAX", "MPI")
    },
    ("trainer.kubeflow.org", "TrainJob"): _train_job,
    ("jobset.x-k8s.io", "JobSet"): _job_set,
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): _leader_worker_set,
    **{("ray.io", kind): _ray for kind in ("RayCluster", "RayJob", "RayService")},
    ("serving.kserve.io", "InferenceService"): _inference_service,
    ("serving.kserve.io", "LLMInferenceService"): _llm_inference_service,
}
