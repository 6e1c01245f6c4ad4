from webhook.admission.guard import Write
from webhook.admission.rule import Findings, Rule
from webhook.model.findings import Finding
from webhook.model.text import quoted


def check(write: Write) -> Findings:
    if write.removed:
        first, *others = write.removed
        more = f" and {len(others)} more" if others else ""
        problem = f"removed the allocation annotation {quoted(first[-1])}{more}"
        yield Finding(first, problem, "only the scheduler writes these")


RULE = Rule(
    "allocation-removed",
    "warn",
    "Change: a new pod's allocation annotations were removed",
    write=check,
    tells_of_change=True,
)
