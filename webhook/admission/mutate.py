"""The mutations of a new pod, in order. A second pass changes nothing."""

from collections.abc import Collection

import msgspec

from webhook.admission import amounts
from webhook.admission.editor import PodEditor
from webhook.admission.subject import Subject
from webhook.model.catalogue import HAMI_CORE, TEMPLATE
from webhook.model.policy import NO_MODE
from webhook.wire import keys
from webhook.wire.demands import mode_of

_SWITCHES = msgspec.json.Decoder(dict[str, str | bool])
_TRUTH = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


def mutate(subject: Subject, editor: PodEditor) -> None:
    for request in subject.requests + subject.aliased:
        amounts.normalise(subject, request, editor)
    if subject.allocated_here or (subject.in_gang and subject.membership()):
        _set_scheduler_and_runtime(subject, editor)
    if subject.allocated_here:
        _set_mode(subject, editor)
        for request in subject.npus:
            amounts.settle_memory(subject, request, editor)
        _add_selectors(subject, editor)
    if (subject.ours or subject.allocated_here) and not subject.states_hardware:
        hide_devices(subject, editor)
    amounts.record_originals(subject, editor)


def _set_mode(subject: Subject, editor: PodEditor) -> None:
    if not subject.npus or subject.annotations.get(keys.MODE):
        return
    subject.mode = subject.mode or _default_mode(subject)
    if subject.mode:
        editor.set_annotation(keys.MODE, subject.mode)


def default_mode_setting(subject: Subject, may_be_mutated: bool) -> str | None:
    """The setting that gave the pod its mode, or would have if the pod was mutated before."""
    own = mode_of({}, subject.npus) if may_be_mutated else subject.written_mode
    if not subject.npus or own or subject.mode != _default_mode(subject):
        return None
    if subject.mode == HAMI_CORE and not subject.settings.policy.mode_for(subject.namespace):
        return "the device config's hamiVnpuCore"
    return "the policy's defaultMode"


def _default_mode(subject: Subject) -> str | None:
    if mode := subject.settings.policy.mode_for(subject.namespace):
        return None if mode == NO_MODE else mode
    sliced = subject.settings.catalogue.soft_by_default and any(
        0 < request.chip.mebibytes(request.memory or 0) < request.chip.memory_allocatable
        for request in subject.npus
    )
    return HAMI_CORE if sliced else TEMPLATE


def _add_selectors(subject: Subject, editor: PodEditor) -> None:
    wanted: dict[str, str] = {}
    for selector in subject.settings.policy.node_selectors:
        for request in subject.requests:
            if selector.matches(request.chip, subject.mode, subject.namespace):
                wanted.update(selector.labels)
    for key, value in wanted.items():
        own = (subject.pod.spec.node_selector or {}).get(key)
        if own is None:
            editor.set_selector(key, value)
        elif own != value:
            subject.conflicting_selectors[key] = value


def _set_scheduler_and_runtime(subject: Subject, editor: PodEditor) -> None:
    spec = subject.pod.spec
    if subject.ours and spec.scheduler_name != subject.settings.scheduler_name:
        editor.set_scheduler(subject.settings.scheduler_name)
    scheduler = spec.scheduler_name
    if scheduler in subject.settings.policy.allocate_for and keys.ALLOCATE_FOR not in subject.annotations:
        editor.set_annotation(keys.ALLOCATE_FOR, scheduler)
    for request in subject.requests:
        if request.chip.runtime_class and not spec.runtime_class_name:
            editor.set_runtime_class(request.chip.runtime_class)


def hide_devices(subject: Subject, editor: PodEditor, only: Collection[str] | None = None) -> None:
    """Blanks ASCEND_VISIBLE_DEVICES where overwriteEnv says so, since images often ask for every NPU."""
    annotations = subject.annotations
    for_pod = subject.settings.catalogue.overwrite_env
    if keys.OVERWRITE_ENV in annotations:
        for_pod = _TRUTH.get(annotations[keys.OVERWRITE_ENV].lower(), for_pod)
    switches = annotations.get(keys.OVERWRITE_ENV_CONTAINERS)
    by_container = _container_switches(switches) if switches else {}
    if not for_pod and not by_container:
        return
    with_npu = {request.container.position for request in subject.npus}
    with_npu.update(container.position for container, name in subject.foreign if container.amount(name))
    for container in subject.containers:
        wanted = _TRUTH.get(by_container.get(container.name, ""), for_pod)
        if wanted and container.position not in with_npu and (only is None or container.name in only):
            editor.blank_env(container, keys.VISIBLE_DEVICES)


def _container_switches(text: str) -> dict[str, str]:
    try:
        return {name: str(value).lower() for name, value in _SWITCHES.decode(text).items()}
    except (msgspec.DecodeError, UnicodeError):
        return {}
