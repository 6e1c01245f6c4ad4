from webhook.admission.rule import Findings, Rule, about_amount
from webhook.admission.subject import Subject
from webhook.wire.requests import Request


def check(subject: Subject, request: Request) -> Findings:
    for dimension, amount in request.amounts():
        if amount < 0 or not isinstance(amount, int):
            fix = f"round it to {max(round(amount), 1)}" if amount > 0 else "ask for 1 or more"
            if dimension == "count" and 0 < amount < 1 and request.chip.memory_resource:
                fix = f"for part of a device ask for 1, with {request.chip.memory_resource}"
            yield about_amount(request, dimension, "it must be whole and not negative", fix)


RULE = Rule("invalid-amount", "deny", "A negative or fractional amount", request=check)
