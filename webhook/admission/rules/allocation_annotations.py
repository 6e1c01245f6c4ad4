from webhook.admission.guard import Write, allocation_fields, guarded_values
from webhook.admission.rule import Findings, Rule
from webhook.model.findings import Finding
from webhook.model.text import quoted


def check(write: Write) -> Findings:
    if write.old is None:
        for path in allocation_fields(write.new, write.catalogue):
            yield Finding(
                path, f"{quoted(path[-1])} is set, but only the scheduler may write it", "remove it"
            )
        return
    before, after = guarded_values(write.old, write.catalogue), guarded_values(write.new, write.catalogue)
    for path in before | after:
        if before.get(path) != after.get(path):
            change = f"changed to {quoted(after[path])}" if path in after else "removed"
            problem = (
                f"{quoted(path[-1])} is {change}, but only the scheduler and device plugins may change it"
            )
            yield Finding(path, problem, "leave it as it is, or create a new pod")


RULE = Rule(
    "allocation-annotations",
    "deny",
    "An [untrusted](security.md#who-is-trusted) change to an allocation annotation or the mode",
    write=check,
)
