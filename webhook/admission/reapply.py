"""Lets an unchanged manifest be applied to its pod again.

Such an update would undo what mutation did, which Kubernetes refuses. Only what mutation did is put
back, so a real change is still refused.
"""

from contextlib import suppress

from webhook.admission.amounts import original_amounts
from webhook.admission.editor import PodEditor
from webhook.admission.mutate import hide_devices
from webhook.admission.subject import ADOPTED_SCHEDULERS, Subject
from webhook.model.errors import InputError
from webhook.model.policy import Policy
from webhook.model.quantity import parse_quantity
from webhook.wire import keys
from webhook.wire.objects import NOTHING, Pod, Resources
from webhook.wire.requests import Container, containers_of


def restore(subject: Subject, stored: Pod, editor: PodEditor) -> None:
    spec, originals = subject.pod.spec, original_amounts(stored)
    before = {container.name: container for container in containers_of(stored)}
    for container in subject.containers:
        if container.name in before:
            _restore_amounts(container, before[container.name], originals.get(container.name, {}), editor)
    if subject.ours or subject.allocated_here:
        hide_devices(subject, editor, only={name for name, each in before.items() if _is_blanked(each)})
    if not subject.allocated_here and not subject.in_gang:
        return
    # The default ones too, in case the policy has changed since the pod was made.
    selectors = (*subject.settings.policy.node_selectors, *Policy().node_selectors)
    for key, value in (stored.spec.node_selector or NOTHING).items():
        added = any(selector.labels.get(key) == value for selector in selectors)
        if added and key not in (spec.node_selector or NOTHING):
            editor.set_selector(key, value)
    ours = subject.settings.scheduler_name
    if (
        stored.spec.scheduler_name == ours != spec.scheduler_name
        and spec.scheduler_name in ADOPTED_SCHEDULERS
    ):
        editor.set_scheduler(ours)
    if subject.annotations.get(keys.MODE) == "" and stored.annotations.get(keys.MODE):
        editor.set_annotation(keys.MODE, stored.annotations[keys.MODE])


def _restore_amounts(new: Container, old: Container, originals: dict[str, str], editor: PodEditor) -> None:
    now, stored = new.spec.resources or Resources(), old.spec.resources or Resources()
    sections = (
        (now.limits, stored.limits, editor.set_limit),
        (now.requests, stored.requests, editor.set_request),
    )
    for written, kept, put_back in sections:
        for name in sorted(originals.keys() & (written or {}).keys() & (kept or {}).keys()):
            with suppress(InputError):
                if written and kept and parse_quantity(written[name]) == parse_quantity(originals[name]):
                    put_back(new, name, kept[name])


def _is_blanked(container: Container) -> bool:
    entries = [entry for entry in container.spec.env or () if entry.name == keys.VISIBLE_DEVICES]
    return bool(entries) and not entries[-1].value and not entries[-1].value_from
