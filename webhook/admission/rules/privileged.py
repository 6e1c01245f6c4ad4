from webhook.admission.rule import Findings, Rule
from webhook.admission.subject import Subject
from webhook.model.findings import Finding


def check(subject: Subject) -> Findings:
    for container in subject.containers if subject.allocated_here else ():
        context = container.spec.security_context
        if context and context.privileged:
            yield Finding(
                (*container.path, "securityContext", "privileged"),
                "privileged is true, which opens every device on the node to it",
                "remove it, and add only the capabilities needed",
                container.name,
            )


RULE = Rule("privileged", "deny", "Placement: a privileged container, which sees every device", pod=check)
