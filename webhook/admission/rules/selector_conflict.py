from webhook.admission.rule import Findings, Rule
from webhook.admission.subject import Subject
from webhook.model.findings import Finding
from webhook.model.text import quoted


def check(subject: Subject) -> Findings:
    for key, wanted in subject.conflicting_selectors.items():
        own = (subject.pod.spec.node_selector or {})[key]
        problem = f"nodeSelector {key} is {quoted(own)}, but nodes for this request have {quoted(wanted)}"
        yield Finding(("spec", "nodeSelector", key), problem, "remove that key")


RULE = Rule("selector-conflict", "warn", "A `nodeSelector` value that contradicts the policy's", pod=check)
