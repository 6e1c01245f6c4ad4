"""The jobs that Volcano schedules: its own, and Huawei's AscendJob."""

from webhook.admission.workloads.adapter import Adapter, PodSets
from webhook.admission.workloads.field import Field
from webhook.admission.workloads.kinds.kubeflow import by_role
from webhook.admission.workloads.pod_set import from_template

VOLCANO, API_GROUP = "volcano", "batch.volcano.sh"


def _volcano_job(job: Field) -> PodSets:
    scheduler = job["spec"]["schedulerName"].text or VOLCANO
    for task in job["spec"]["tasks"].objects():
        size = task["replicas"].count(0)
        yield from_template(task["template"], size=size, scheduler=scheduler, role=task["name"].text)


def _ascend_job(job: Field) -> PodSets:
    """The pods of an AscendJob, which get the job's scheduler only if no template names one."""
    specs = job["spec"]["replicaSpecs"]
    named = any(spec["template"]["spec"]["schedulerName"].text for spec in specs.children())
    return by_role(specs, "" if named else job["spec"]["schedulerName"].text or VOLCANO)


ADAPTERS = {
    (API_GROUP, "Job"): Adapter(_volcano_job, is_one_volcano_group=True),
    ("mindxdl.gitee.com", "AscendJob"): Adapter(_ascend_job, is_one_volcano_group=True),
}
