from webhook.admission.rule import Findings, Rule, about_amount
from webhook.admission.subject import Subject
from webhook.wire.requests import Request


def check(subject: Subject, request: Request) -> Findings:
    chip, count = request.chip, request.count
    if chip.paired and isinstance(count, int) and 0 < count <= chip.max_per_node and count % 2:
        fix = "ask for 2" if count == 1 else f"ask for {count - 1} or {count + 1}"
        yield about_amount(request, "count", "its dies only work in pairs", fix)


RULE = Rule("odd-count", "deny", "An odd count of paired dies", request=check)
