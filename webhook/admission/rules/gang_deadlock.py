from webhook.admission.rule import Findings, Rule
from webhook.admission.subject import Job
from webhook.model.findings import Finding


def check(job: Job) -> Findings:
    for members in job.gangs():
        pod_sets, size = [subject.pod_set for subject, _ in members if subject.pod_set], members[0][1].size
        roles = {each.role for each in pod_sets}
        at_once, delays = 0, []
        for each in pod_sets:
            copies = each.copies if each.names_gang else 1
            if each.later and not each.later.roles.isdisjoint(roles):
                delays.append(each.later)
            elif each.one_by_one and not each.one_by_one.is_foreseen and each.size > 1:
                delays.append(each.one_by_one)
                at_once += copies
            else:
                at_once += copies * each.size
        if delays and at_once < size:
            problem = f"{delays[0].cause}, and no pod is bound until all {size} of its gang exist"
            yield Finding(delays[0].path, problem, delays[0].fix)


RULE = Rule(
    "gang-deadlock",
    "deny",
    "A gang whose operator makes some members only once others run",
    job=check,
    about_groups=True,
)
