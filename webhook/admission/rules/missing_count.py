from webhook.admission.rule import Findings, Rule, about_amount
from webhook.admission.subject import Subject
from webhook.wire.requests import Request


def check(subject: Subject, request: Request) -> Findings:
    if not request.count:
        fix = f"add {request.chip.count_resource}: {2 if request.chip.paired else 1}"
        yield about_amount(request, "memory" if request.memory else "cores", "no device is asked for", fix)


RULE = Rule("missing-count", "deny", "Memory or cores with no count", request=check)
