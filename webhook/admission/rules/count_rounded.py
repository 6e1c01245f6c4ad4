from webhook.admission.rule import Findings, Rule, about_change
from webhook.admission.subject import Subject
from webhook.model.findings import Finding
from webhook.wire.requests import Request

_WHY = "its dies only work in pairs"


def check(subject: Subject, request: Request) -> Findings:
    for change in subject.changes_to(request, "count"):
        if subject.pod_set and subject.workload_may_state_hardware(request):
            problem = f"{request.chip.count_resource} is 1, but {_WHY}, and Volcano's pods are not rounded"
            yield Finding(request.path("count"), problem, "ask for 2", request.container.name)
        else:
            yield about_change(RULE, subject, change, _WHY)


RULE = Rule("count-rounded", "warn", "Change: 1 paired die became 2", request=check, tells_of_change=True)
