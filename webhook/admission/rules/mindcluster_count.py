from webhook.admission.mindcluster import Counts, HuaweiJob, Task, read_job
from webhook.admission.rule import Findings, Rule
from webhook.admission.subject import Job
from webhook.model.findings import Finding
from webhook.model.text import either

_SKIP = "huawei.com/skip-ascend-plugin"


def check(job: Job) -> Findings:
    if judged := job.statement and read_job(job.statement, job.tasks(), job.workload, job.pod_sets):
        for task in judged.tasks:
            yield from _count(judged, task)
        yield from _idle_pods(job, judged)


def _count(job: HuaweiJob, task: Task) -> Findings:
    hardware, source = job.statement.hardware, job.statement.source
    if task.count not in job.counts:
        who = f"each pod of a job of {job.pods}" if task.count in hardware.alone else "a pod"
        allowed = hardware.together if who != "a pod" else job.counts
        but = f"on {hardware.name} ({source}) {who} takes {_listed(allowed)}"
        doubtful = job.statement.doubtful or (job.may_run_apart and task.count in hardware.alone)
        yield _finding(task, but, allowed, doubtful)
    elif task.count > hardware.node:
        but = f"a node of {hardware.name} ({source}) has {hardware.node}"
        yield _finding(task, but, [hardware.node], doubtful=True)


def _finding(task: Task, but: str, allowed: Counts, doubtful: bool) -> Finding:
    nearest = [count for count in allowed if count < task.count][-1:]
    nearest += [count for count in allowed if count > task.count][:1]
    problem = f"{task.resource} is {task.count}, but {but}"
    return Finding(task.path, problem, f"ask for {either(nearest)}", task.container, doubtful)


def _listed(counts: Counts) -> str:
    return f"1 to {counts[-1]}" if len(counts) == counts[-1] > 4 else either(counts)


def _idle_pods(job: Job, judged: HuaweiJob) -> Findings:
    """Warns of a job's pods with no NPU, which some releases of Huawei's scheduler refuse."""
    if not judged.statement.hardware.needs_npu_in_every_pod or not (
        job.workload and job.workload.adapter.is_one_volcano_group
    ):
        return
    if judged.pods == 1 and (judged.statement.hardware.blocks or judged.tasks[0].count == 1):
        return
    with_npus = {subject.pod_set.path for subject in job.subjects if subject.pod_set}
    for pod_set in job.pod_sets:
        excused = pod_set.role.lower() == "scheduler" or pod_set.annotations.get(_SKIP) == "enabled"
        if pod_set.size and pod_set.path not in with_npus and not excused:
            problem = f"these pods have no NPU, so on {judged.statement.hardware.name} the job is refused"
            yield Finding(pod_set.path, problem, f"annotate them {_SKIP}: enabled", doubtful=True)


RULE = Rule(
    "mindcluster-count",
    "deny",
    "A count that Huawei's scheduler refuses on the [stated hardware](huawei.md#counts)",
    job=check,
    about_groups=True,
)
