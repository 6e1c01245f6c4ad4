"""Kubeflow's training jobs."""

from webhook.admission.workloads.adapter import Adapter, PodSets
from webhook.admission.workloads.field import Field
from webhook.admission.workloads.pod_set import Delay, PodSet, from_template


def by_role(specs: Field, scheduler: str = "", workers: int = 1) -> PodSets:
    """The pod sets of a map of roles, each with its template and replicas."""
    for spec in specs.children():
        role = str(spec.path[-1])
        size = spec["replicas"].count(workers if role == "Worker" else 1)
        yield from_template(spec["template"], size=size, scheduler=scheduler, role=role)


def _training_job(job: Field) -> PodSets:
    for key in job["spec"].mapping:
        if key.endswith("ReplicaSpecs"):
            yield from by_role(job["spec"][key])


def _mpi_job(job: Field) -> PodSets:
    """The pod sets in the order of their ranks. The launcher is rank 0 only if it also works."""
    spec = job["spec"]
    is_first, policy = spec["runLauncherAsWorker"].value is True, spec["launcherCreationPolicy"]
    pod_sets = by_role(spec["mpiReplicaSpecs"], workers=0)
    for pod_set in sorted(pod_sets, key=lambda each: (each.role == "Launcher") != is_first):
        if pod_set.role == "Launcher":
            pod_set.has_own_controller = job["apiVersion"].text == "kubeflow.org/v2beta1"
            if policy.text == "WaitForWorkersReady":
                cause = "the MPIJob makes its launcher only once its workers run"
                fix = "use AtStartup, or leave the launcher out of the gang"
                pod_set.later = Delay(policy.path, cause, fix, frozenset(["Worker"]))
        yield pod_set


def _train_job(job: Field) -> PodSets:
    """The trainer nodes of a TrainJob, whose full templates are in another object, its runtime."""
    trainer = job["spec"]["trainer"]
    yield PodSet(
        spec=trainer, containers=[trainer], bare="resourcesPerNode", size=trainer["numNodes"].count(1)
    )


ADAPTERS = {
    **{
        ("kubeflow.org", f"{framework}Job"): Adapter(_training_job, makes_pods_together=True)
        for framework in ("PyTorch", "TF", "XGBoost", "Paddle", "JAX")
    },
    ("kubeflow.org", "MPIJob"): Adapter(
        _mpi_job, resource=("apis/kubeflow.org/v2beta1", "mpijobs"), makes_pods_together=True
    ),
    ("trainer.kubeflow.org", "TrainJob"): Adapter(_train_job),
}
