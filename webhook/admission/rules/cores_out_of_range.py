from webhook.admission.rule import Findings, Rule, about_amount
from webhook.admission.subject import Subject
from webhook.model.device import FULL_CORES
from webhook.wire.requests import Request


def check(subject: Subject, request: Request) -> Findings:
    cores = request.cores
    if cores is not None and (cores > FULL_CORES or (cores == 0 and request.chip.vendor.unstated_percent)):
        but = "it is a percentage of each device"
        yield about_amount(request, "cores", but, "ask for 1 to 100, or leave it out")


RULE = Rule("cores-out-of-range", "deny", "Cores above 100, or 0 on AMD", request=check)
