"""Keeps allocation annotations out of users' hands: the plugins hand out whatever they say."""

from collections.abc import Sequence

from msgspec import Struct

from webhook.admission.editor import PodEditor
from webhook.model.catalogue import Catalogue
from webhook.model.findings import Path
from webhook.model.policy import Settings
from webhook.wire import keys
from webhook.wire.objects import Object

_SERVICE_ACCOUNT = "system:serviceaccount:"


class Write(Struct):
    """A pod's metadata, as it was and as it would be. A new pod has no `old`."""

    old: Object | None
    new: Object
    catalogue: Catalogue
    removed: Sequence[Path] = ()  # By mutation.


def is_trusted(username: str, groups: Sequence[str], settings: Settings) -> bool:
    trusted = settings.policy.trusted
    if username.startswith(_SERVICE_ACCOUNT):
        namespace = username.split(":")[2]
        if namespace == settings.namespace or namespace in trusted.service_account_namespaces:
            return True
    return username in trusted.users or any(group in trusted.groups for group in groups)


def allocation_fields(pod: Object, catalogue: Catalogue) -> list[Path]:
    paths: list[Path] = []
    for key in pod.annotations:
        if keys.is_allocation(key, catalogue):
            paths.append(("metadata", "annotations", key))
    if keys.ASSIGNED_NODE in pod.labels and catalogue.chips:
        paths.append(("metadata", "labels", keys.ASSIGNED_NODE))
    return paths


def strip(paths: list[Path], editor: PodEditor) -> None:
    """Removes allocation fields from a new pod, whoever creates it, since controllers copy templates."""
    for _, section, key in paths:
        remove = editor.remove_label if section == "labels" else editor.remove_annotation
        remove(str(key))


def guarded_values(pod: Object, catalogue: Catalogue) -> dict[Path, str]:
    values = {
        path: (pod.labels if path[1] == "labels" else pod.annotations)[str(path[2])]
        for path in allocation_fields(pod, catalogue)
    }
    if keys.MODE in pod.annotations:
        values["metadata", "annotations", keys.MODE] = pod.annotations[keys.MODE]
    return values
