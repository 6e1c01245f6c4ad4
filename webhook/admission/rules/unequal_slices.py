from webhook.admission.rule import Findings, Rule
from webhook.admission.subject import Subject
from webhook.model.findings import Finding
from webhook.model.text import quoted
from webhook.wire.requests import Request


def check(subject: Subject) -> Findings:
    if len(subject.npus) < 2:
        return
    firsts: dict[str, Request] = {}
    for request in subject.npus:
        first = firsts.setdefault(request.chip.name, request)
        if (request.memory, request.cores or 0) != (first.memory, first.cores or 0):
            problem = f"its slice differs from that of {quoted(first.container.name)}"
            fix = "they get different NPUs, or on one NPU the largest each; equal slices waste nothing"
            yield Finding(request.path("memory"), problem, fix, request.container.name)


RULE = Rule(
    "unequal-slices",
    "warn",
    "Containers with different slices, which each get the largest if they must share an NPU",
    pod=check,
)
