from webhook.admission.rule import Findings, Rule
from webhook.admission.subject import Subject
from webhook.model.findings import Finding
from webhook.model.text import quoted
from webhook.wire import keys


def check(subject: Subject) -> Findings:
    modes = subject.settings.policy.modes
    if subject.mode is not None and subject.mode not in modes:
        problem = f"{keys.MODE} is {quoted(subject.mode)}, which is no mode"
        yield Finding(("metadata", "annotations", keys.MODE), problem, f"use {' or '.join(modes)}")


RULE = Rule(
    "unknown-mode",
    "deny",
    "A mode other than `template`, `hami-core` or the policy's `extraModes`",
    pod=check,
)
