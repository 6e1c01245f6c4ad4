from webhook.admission.mindcluster import POLICIES, POLICY
from webhook.admission.rule import Findings, Rule
from webhook.admission.subject import Job
from webhook.model.findings import Finding
from webhook.model.text import nearest, quoted


def check(job: Job) -> Findings:
    written = job.huawei_annotations.get(POLICY)
    if written and written.text not in POLICIES:
        problem = f"{POLICY} is {quoted(written.text)}, which Huawei's scheduler passes over in silence"
        yield Finding(written.path, problem, f"the nearest is {nearest(written.text, POLICIES)}")


RULE = Rule(
    "unknown-schedule-policy",
    "warn",
    "A `huawei.com/schedule_policy` that Huawei's scheduler does not know",
    job=check,
    about_groups=True,
)
