from webhook.admission.rule import Findings, Rule
from webhook.admission.subject import Job
from webhook.admission.workloads.rollout import replaced_at_once
from webhook.admission.workloads.workload import Workload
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
        if job.workload and (stall := _stall(job.workload, pods, gang.size, is_named)):
            yield stall
        elif 0 < pods < gang.size:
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


def _stall(workload: Workload, pods: int, size: int, is_named: bool) -> Finding | None:
    """The finding, if the controller waits for some members to run before it makes the others."""
    in_turn = (
        workload.kind == ("apps", "StatefulSet")
        and workload.manifest["spec"]["podManagementPolicy"].text != "Parallel"
    )
    if is_named and in_turn and 1 < pods < size:
        problem = "the StatefulSet makes one pod at a time, so a gang that it shares is never complete"
        return Finding(("spec", "podManagementPolicy"), problem, "set podManagementPolicy to Parallel")
    if not is_named and pods >= size > (at_once := replaced_at_once(workload) or size):
        problem = (
            f"an update would stall, since it makes only {at_once} of the new gang's {size} pods at once"
        )
        return Finding(("spec", "strategy"), problem, "use the strategy Recreate", doubtful=True)
    return None


RULE = Rule(
    "gang-too-large",
    "deny",
    "A gang larger than its workload, which could never start",
    job=check,
    about_groups=True,
)
