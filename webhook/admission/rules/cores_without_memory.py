from webhook.admission.rule import Findings, Rule, about_amount
from webhook.admission.subject import Subject
from webhook.model.device import FULL_CORES
from webhook.wire.requests import Request


def check(subject: Subject, request: Request) -> Findings:
    if not (request.count and request.chip.memory_resource and 0 < (request.cores or 0) < FULL_CORES):
        return
    if not request.memory or any(not change.before for change in subject.changes_to(request, "memory")):
        but = "with no memory given it takes all of it, so nothing can share the device"
        yield about_amount(request, "cores", but, f"add {request.chip.memory_resource}, in MiB")


RULE = Rule(
    "cores-without-memory",
    "warn",
    "Part of a device's cores with no memory, which takes all of the memory",
    request=check,
)
