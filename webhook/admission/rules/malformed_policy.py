from collections.abc import Callable

from webhook.admission.rule import Findings, Rule
from webhook.admission.subject import Subject
from webhook.model.errors import InputError
from webhook.model.findings import Finding
from webhook.model.text import quoted
from webhook.wire import keys
from webhook.wire.preferences import read_device_policy, read_node_policy, read_weights

_READERS: dict[str, Callable[[str], object]] = {
    keys.NODE_POLICY: read_node_policy,
    keys.DEVICE_POLICY: read_device_policy,
    keys.WEIGHTS: read_weights,
}


def check(subject: Subject) -> Findings:
    annotations = subject.annotations
    for key, read in _READERS.items() if annotations and subject.allocated_here else ():
        if text := annotations.get(key):
            try:
                read(text)
            except InputError as fix:
                problem = f"{key} is {quoted(text)}, which cannot be read"
                yield Finding(("metadata", "annotations", key), problem, str(fix))


RULE = Rule(
    "malformed-policy",
    "deny",
    "Placement: an unreadable [policy or weights annotation](scheduling.md#choice)",
    pod=check,
)
