from webhook.admission.rule import Findings, Rule, about_change
from webhook.admission.subject import Subject
from webhook.model.catalogue import MIB
from webhook.wire.requests import Request


def check(subject: Subject, request: Request) -> Findings:
    for change in subject.changes_to(request, "memory"):
        if (change.before or 0) >= MIB:
            yield about_change(RULE, subject, change, "this resource counts MiB, not bytes")


RULE = Rule(
    "memory-in-bytes", "warn", "Change: memory in bytes became MiB", request=check, tells_of_change=True
)
