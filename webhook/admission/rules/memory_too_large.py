from webhook.admission.rule import Findings, Rule, about_amount
from webhook.admission.subject import Subject
from webhook.model.catalogue import HAMI_CORE, MIB
from webhook.wire.requests import Request


def check(subject: Subject, request: Request) -> Findings:
    chip, memory = request.chip, request.memory or 0
    # A hami-core node may advertise more memory than it has, so only Fit can judge those.
    if subject.mode != HAMI_CORE and 0 < chip.memory_capacity < memory * chip.memory_factor:
        fix = f"it counts for each device, so ask for at most {chip.memory_capacity // chip.memory_factor}"
        yield about_amount(request, "memory", f"a device has {chip.memory_capacity} MiB", fix)
    elif memory >= MIB:
        fix = "give MiB for each device, such as 16384"
        yield about_amount(request, "memory", "no device has that many MiB", fix)


RULE = Rule(
    "memory-too-large",
    "deny",
    "More than the chip's capacity outside `hami-core`; 2^20 MiB or more anywhere",
    request=check,
)
