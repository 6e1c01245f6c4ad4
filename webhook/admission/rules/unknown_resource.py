from webhook.admission import mindcluster
from webhook.admission.rule import Findings, Rule
from webhook.admission.subject import Subject
from webhook.model.findings import Finding
from webhook.model.policy import Settings
from webhook.model.text import nearest, quoted

_MOST_SUGGESTIONS = 8


def check(subject: Subject) -> Findings:
    settings = subject.settings
    for number, (container, name) in enumerate(subject.foreign):
        if name in settings.aliases.resources or mindcluster.names_one_chip(name):
            continue
        if name not in mindcluster.FAMILIES:
            problem = f"{quoted(name)} is not in the catalogue"
            fix = _suggestion(name, settings) if number < _MOST_SUGGESTIONS else "check its spelling"
        elif subject.states_hardware or subject.tries_to_state_hardware:
            continue
        else:
            problem = f"{name} names a family of chips, so its count cannot be judged"
            fix = f"name its chip under aliases in npugate's policy, or set {mindcluster.POLICY}"
        yield Finding((*container.path, "resources", "limits", name), problem, fix, container.name)


def _suggestion(name: str, settings: Settings) -> str:
    if not settings.catalogue.chips and name.startswith("huawei.com/"):
        return "no vendor is on in npugate's policy, so check that your nodes offer it"
    known = [*settings.catalogue.resources, *settings.aliases.resources, *mindcluster.FAMILIES]
    return f"the nearest is {nearest(name, known)}"


RULE = Rule(
    "unknown-resource",
    "warn",
    "A misspelt resource name, or a [family name](huawei.md#aliases) with nothing to say which chip it is",
    pod=check,
)
