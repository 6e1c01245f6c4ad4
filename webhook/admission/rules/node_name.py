from webhook.admission.rule import Findings, Rule
from webhook.admission.subject import Subject
from webhook.model.findings import Finding
from webhook.model.text import quoted


def check(subject: Subject) -> Findings:
    if subject.allocated_here and (node := subject.pod.spec.node_name):
        problem = f"nodeName is {quoted(node)}, which skips the scheduler that grants devices"
        yield Finding(("spec", "nodeName"), problem, "use a nodeSelector on kubernetes.io/hostname")


RULE = Rule("node-name", "deny", "Placement: `nodeName`, which skips the scheduler", pod=check)
