from webhook.admission.rule import Findings, Rule
from webhook.admission.subject import Subject
from webhook.model.findings import Finding
from webhook.wire.keys import SP_BLOCK

_KEYS = tuple(
    f"kueue.x-k8s.io/podset-{kind}-topology"
    for kind in ("required", "preferred", "unconstrained", "slice-required")
)
TRAP = "Kueue's topology-aware scheduling counts a device's slots as devices, and pins pods to full nodes"


def check(subject: Subject) -> Findings:
    for key in _KEYS if subject.requests and subject.annotations else ():
        if key in subject.annotations:
            yield Finding(("metadata", "annotations", key), TRAP, f"use {SP_BLOCK} in its place")


RULE = Rule(
    "kueue-topology", "warn", "A request for [Kueue's topology-aware scheduling](kueue.md#limits)", pod=check
)
