"""Keeps allocation annotations out of users' hands: the plugins hand out whatever they say."""

from collections.abc import Iterator, Sequence

from webhook.admission.editor import PodEditor
from webhook.model.catalogue import Catalogue
from webhook.model.findings import Finding, Path
from webhook.model.policy import Settings
from webhook.model.text import quoted
from webhook.wire import keys
from webhook.wire.objects import Object

_RULE = "allocation-annotations"
_SERVICE_ACCOUNT = "system:serviceaccount:"


def is_trusted(username: str, groups: Sequence[str], settings: Settings) -> bool:
    trusted = settings.policy.trusted
    if username.startswith(_SERVICE_ACCOUNT):
        namespace = username.split(":")[2]
        if namespace == settings.namespace or namespace in trusted.service_account_namespaces:
            return True
    return username in trusted.users or any(group in trusted.groups for group in groups)


def strip_allocation(pod: Object, catalogue: Catalogue, editor: PodEditor) -> list[Finding]:
    """Whoever creates the pod: a trusted controller copies a tenant's template as it is."""
    paths = list(_allocation(pod, catalogue))
    if not paths:
        return []
    for _, section, key in paths:
        remove = editor.remove_label if section == "labels" else editor.remove_annotation
        remove(str(key))
    others = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
    problem = f"removed the allocation annotation {quoted(paths[0][-1])}{others}"
    return [Finding("allocation-removed", paths[0], problem, "only the scheduler writes these")]


def forged_allocation(new: Object, catalogue: Catalogue) -> list[Finding]:
    return [
        Finding(_RULE, path, f"{quoted(path[-1])} is set, but only the scheduler may write it", "remove it")
        for path in _allocation(new, catalogue)
    ]


def changed_allocation(old: Object, new: Object, catalogue: Catalogue) -> list[Finding]:
    before, after = _guarded(old, catalogue), _guarded(new, catalogue)
    findings = []
    for path in before | after:
        if before.get(path) != after.get(path):
            change = f"changed to {quoted(after[path])}" if path in after else "removed"
            problem = (
                f"{quoted(path[-1])} is {change}, but only the scheduler and device plugins may change it"
            )
            findings.append(Finding(_RULE, path, problem, "leave it as it is, or create a new pod"))
    return findings


def _allocation(pod: Object, catalogue: Catalogue) -> Iterator[Path]:
    for key in pod.annotations:
        if keys.is_allocation(key, catalogue):
            yield ("metadata", "annotations", key)
    if keys.ASSIGNED_NODE in pod.labels:
        yield ("metadata", "labels", keys.ASSIGNED_NODE)


def _guarded(pod: Object, catalogue: Catalogue) -> dict[Path, str]:
    values = {
        path: (pod.labels if path[1] == "labels" else pod.annotations)[str(path[2])]
        for path in _allocation(pod, catalogue)
    }
    if keys.MODE in pod.annotations:
        values["metadata", "annotations", keys.MODE] = pod.annotations[keys.MODE]
    return values
