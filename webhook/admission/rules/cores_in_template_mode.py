from webhook.admission.rule import Findings, Rule, about_amount
from webhook.admission.subject import Subject
from webhook.model.catalogue import HAMI_CORE
from webhook.wire import keys


def check(subject: Subject) -> Findings:
    for request in subject.template_requests:
        if (request.cores or 0) > 0:
            fix = f"remove it, or set {keys.MODE} to {HAMI_CORE}"
            yield about_amount(request, "cores", "a template fixes its own cores", fix)


RULE = Rule("cores-in-template-mode", "deny", "`-core` in `template` mode", pod=check)
