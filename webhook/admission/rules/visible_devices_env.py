from webhook.admission.rule import Findings, Rule
from webhook.admission.subject import Subject
from webhook.model.findings import Finding
from webhook.wire.keys import VISIBLE_DEVICES


def check(subject: Subject) -> Findings:
    seen = None
    for request in subject.npus:
        if request.container is seen:  # It asks for several chips.
            continue
        container = seen = request.container
        for index, entry in enumerate(container.spec.env or ()):
            # Huawei's scheduler writes the devices to an annotation, and its pods read them from there.
            if entry.name == VISIBLE_DEVICES and (subject.allocated_here or not entry.value_from):
                problem = f"{VISIBLE_DEVICES} is set, which overrides the devices granted"
                yield Finding((*container.path, "env", index), problem, "remove it", container.name)


RULE = Rule(
    "visible-devices-env",
    "warn",
    "`ASCEND_VISIBLE_DEVICES` set by a container that asks for an NPU of the catalogue",
    pod=check,
)
