"""Jobs and CronJobs."""

from webhook.admission.workloads.adapter import Adapter, PodSets
from webhook.admission.workloads.field import Field
from webhook.admission.workloads.pod_set import from_template
from webhook.wire import keys


def job_pods(job: Field) -> PodSets:
    spec = job["spec"]
    parallel = spec["parallelism"].count(1)
    size = min(parallel, spec["completions"].count(parallel))
    least = job["metadata"]["annotations"][keys.KUEUE_LEAST_PODS].count(0)
    outer = [job["metadata"]] if job.path else []
    yield from_template(spec["template"], size=size, least=least, job=job.path, outer=outer)


def _cron_job(cron_job: Field) -> PodSets:
    return job_pods(cron_job["spec"]["jobTemplate"])


ADAPTERS = {
    ("batch", "Job"): Adapter(job_pods, makes_pods_together=True),
    ("batch", "CronJob"): Adapter(_cron_job, queued="never"),
}
