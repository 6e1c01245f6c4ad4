from webhook.admission.rule import Findings, Rule
from webhook.admission.subject import Job
from webhook.model.findings import Finding
from webhook.model.text import counted
from webhook.wire import keys


def check(job: Job) -> Findings:
    for members in job.gangs() if job.workload and job.workload.sized else ():
        (first, gang), pods = (
            members[0],
            sum(subject.pod_set.size for subject, _ in members if subject.pod_set),
        )
        # Other workloads may add to a gang that has a name.
        is_named = keys.GANG in first.annotations or bool(gang.pod_group)
        pods *= first.pod_set.copies if first.pod_set and is_named else 1
        if 0 < pods < gang.size:
            path = first.locate(("metadata", "annotations", keys.GANG_SIZE))
            problem = (
                f"the gang's size is {gang.size}, but this workload runs {counted(pods, 'pod')} of it at once"
            )
            fix = (
                "none starts until others join it"
                if is_named
                else f"set it to {pods}, or run {gang.size} pods"
            )
            yield Finding(path, problem, fix, doubtful=is_named)


RULE = Rule(
    "gang-too-large",
    "deny",
    "A gang larger than its workload, which could never start",
    job=check,
    about_groups=True,
)
