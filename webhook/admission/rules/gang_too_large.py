from webhook.admission.rule import Findings, Rule
from webhook.admission.subject import Job
from webhook.model.findings import Finding
from webhook.model.text import counted
from webhook.wire import keys


def check(job: Job) -> Findings:
    for members in job.gangs() if job.workload and job.workload.sized else ():
        first, gang = members[0]
        pod_sets = [subject.pod_set for subject, _ in members if subject.pod_set]
        is_named = pod_sets[0].names_gang  # Then its copies are one gang, and other workloads may add to it.
        pods = sum(each.count if is_named else each.size for each in pod_sets)
        rollout = job.workload.rollout() if job.workload else None
        delay = pod_sets[0].one_by_one
        if is_named and delay and delay.is_foreseen and 1 < pods < gang.size:
            yield Finding(delay.path, f"{delay.cause}, so a gang that it shares is never complete", delay.fix)
        elif not is_named and rollout and rollout.at_once and pods >= gang.size > rollout.at_once:
            made = f"only {rollout.at_once} of the new gang's {gang.size} pods at once"
            problem = f"an update would stall, since it makes {made}"
            yield Finding(("spec", "strategy"), problem, "use the strategy Recreate", doubtful=True)
        elif 0 < pods < gang.size and not gang.is_one_run and not pod_sets[0].is_admitted:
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
