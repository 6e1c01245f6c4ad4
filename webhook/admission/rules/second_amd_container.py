from webhook.admission.rule import Findings, Rule
from webhook.admission.subject import Subject
from webhook.model.findings import Finding


def check(subject: Subject) -> Findings:
    if len(subject.requests) < 2:
        return
    for request in [request for request in subject.requests if request.chip.vendor.name == "amd"][1:]:
        problem = "the AMD plugin fails a pod's second GPU container"
        yield Finding(request.path("count"), problem, "give it a pod of its own", request.container.name)


RULE = Rule("second-amd-container", "warn", "A second GPU container, which the AMD plugin fails", pod=check)
