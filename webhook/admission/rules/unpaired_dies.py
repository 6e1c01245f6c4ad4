from webhook.admission.rule import Findings, Rule
from webhook.admission.subject import Subject
from webhook.admission.workloads.kinds.volcano import VOLCANO
from webhook.model.findings import Finding

PAIRING_FIX = "add {} to allocateFor in npugate's policy"


def check(subject: Subject) -> Findings:
    if subject.pod.spec.scheduler_name != VOLCANO or VOLCANO in subject.settings.policy.allocate_for:
        return
    if paired := next((each for each in subject.requests if each.chip.paired and each.count), None):
        problem = f"Volcano will not pair its {paired.chip.name} dies, and may give it halves of modules"
        yield Finding(paired.path("count"), problem, PAIRING_FIX.format(VOLCANO), paired.container.name)


RULE = Rule(
    "unpaired-dies",
    "warn",
    "A paired chip's pod for Volcano, while [`allocateFor`](volcano.md) does not list it",
    pod=check,
)
