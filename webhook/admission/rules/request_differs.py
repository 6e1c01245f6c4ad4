from webhook.admission.rule import Findings, Rule, about_amount
from webhook.admission.subject import Subject
from webhook.wire.requests import Request


def check(subject: Subject, request: Request) -> Findings:
    resources = request.container.spec.resources
    if resources and resources.limits == resources.requests:
        return
    for dimension, _ in request.amounts():
        if (requested := request.differing_request(dimension)) is not None:
            fix = "make them equal, or give only the limit"
            yield about_amount(request, dimension, f"its request is {requested}", fix)


RULE = Rule(
    "request-differs", "deny", "A request that is not its limit, which Kubernetes refuses too", request=check
)
