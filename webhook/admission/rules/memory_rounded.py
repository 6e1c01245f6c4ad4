from webhook.admission.rule import Findings, Rule, about_change
from webhook.admission.subject import Subject
from webhook.model.catalogue import MIB
from webhook.wire.requests import Request


def check(subject: Subject, request: Request) -> Findings:
    for change in subject.changes_to(request, "memory"):
        if change.before is not None and change.before < MIB:
            template = request.chip.template_for(request.chip.mebibytes(change.after))
            size = f"template {template.name}" if template else "the whole device"
            yield about_change(RULE, subject, change, f"that is {size}")


RULE = Rule(
    "memory-rounded",
    "warn",
    "Change: memory was rounded up to a template or the whole device",
    request=check,
    tells_of_change=True,
)
