from webhook.admission.rule import Findings, Rule, about_amount
from webhook.admission.subject import Subject
from webhook.wire.requests import Request


def check(subject: Subject, request: Request) -> Findings:
    most = request.chip.max_per_node
    if (request.count or 0) > most:
        yield about_amount(request, "count", f"a node has at most {most}", "ask for fewer, and run more pods")


RULE = Rule(
    "count-too-large",
    "deny",
    "More devices than a node has: 16 for 910C, else 128, or `maxDevicesPerNode`",
    request=check,
)
