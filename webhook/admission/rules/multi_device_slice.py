from webhook.admission.rule import Findings, Rule, about_amount
from webhook.admission.subject import Subject
from webhook.model.catalogue import HAMI_CORE
from webhook.wire import keys


def check(subject: Subject) -> Findings:
    for request in subject.template_requests:
        chip, count, memory = request.chip, request.count or 0, request.memory or 0
        if count <= 0 or memory <= 0 or not chip.template_for(chip.mebibytes(memory)):
            continue
        if chip.paired:
            fix = "slices need separated dies (superPod: false in the device config)"
            but = "a template slice cannot use paired dies"
            yield about_amount(request, "memory", but, f"{fix} or {keys.MODE}: {HAMI_CORE}")
        elif count > 1:
            fix = f"ask for 1 {chip.count_resource}, remove the memory, or set {keys.MODE} to {HAMI_CORE}"
            yield about_amount(request, "memory", f"a template slice cannot span {count} devices", fix)


RULE = Rule(
    "multi-device-slice", "deny", "A template slice on several devices, and so on any paired 910C", pod=check
)
