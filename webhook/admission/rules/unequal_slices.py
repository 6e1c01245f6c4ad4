from webhook.admission.rule import Findings, Rule
from webhook.admission.subject import Subject
from webhook.model.findings import Finding
from webhook.model.text import quoted
from webhook.wire.requests import Request


def check(subject: Subject) -> Findings:
    firsts: dict[str, Request] = {}
    for request in subject.npus:
        first = firsts.setdefault(request.chip.name, request)
        if (request.memory, request.cores or 0) != (first.memory, first.cores or 0):
            problem = f"its slice differs from that of {quoted(first.container.name)}"
            fix = "on one NPU both would get the last one's, so make them equal"
            yield Finding(request.path("memory"), problem, fix, request.container.name)


RULE = Rule(
    "unequal-slices",
    "warn",
    "Containers with different slices, which the Ascend plugin confuses if they share an NPU",
    pod=check,
)
