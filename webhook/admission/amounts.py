"""Mutation of a container's device amounts. A value that a rule will deny is left as written."""

import msgspec

from webhook.admission.editor import PodEditor
from webhook.admission.subject import Change, Subject
from webhook.model.catalogue import HAMI_CORE, MIB, Dimension
from webhook.wire import keys
from webhook.wire.objects import NOTHING, Object
from webhook.wire.requests import Request

_ORIGINALS = msgspec.json.Decoder(dict[str, dict[str, str]])


def normalise(subject: Subject, request: Request, editor: PodEditor) -> None:
    """Makes the changes to a request that every pod gets, whichever scheduler places it."""
    chip = request.chip
    _mirror(request, editor)
    if chip.paired and request.count == 1:
        _change(subject, request, "count", 2, editor)
    if request.memory is not None and request.memory >= MIB:
        memory = chip.mebibytes(request.memory)
        if memory < MIB:
            _change(subject, request, "memory", -(-memory // chip.memory_factor), editor)


def settle_memory(subject: Subject, request: Request, editor: PodEditor) -> None:
    """Makes an Ascend request say what the driver will give."""
    chip, asked = request.chip, request.memory
    if not request.count or isinstance(asked, float) or not 0 <= (asked or 0) < MIB:
        return
    if asked and subject.mode == HAMI_CORE:
        return
    # Kueue and other schedulers may know only the count. They sum a pod's containers, so memory that one of
    # those names must be named by all.
    is_left_out = subject.is_queued or subject.pod.spec.scheduler_name in subject.settings.policy.allocate_for
    if is_left_out and all(each.memory is None for each in subject.npus if each.chip is chip):
        return
    memory = (
        chip.vendor.given_memory(chip, chip.mebibytes(asked), subject.mode)
        if asked
        else chip.memory_allocatable
    )
    # Rounding down is safe: the amount is rounded up to the same slice again when it is booked.
    amount = max(memory // chip.memory_factor, 1)
    if amount != asked:
        _change(subject, request, "memory", amount, editor)


def record_originals(subject: Subject, editor: PodEditor) -> None:
    changes = [each[0] for each in subject.changes.values() if each[0].before is not None]
    if not changes:
        return
    record = original_amounts(subject.pod)  # An earlier pass may have changed other containers.
    for change in reversed(changes):
        resource = change.request.chip.resource(change.dimension)
        record.setdefault(change.request.container.name, {})[resource] = change.written
    editor.set_annotation(keys.ORIGINAL_REQUEST, msgspec.json.encode(record, order="sorted").decode())


def original_amounts(pod: Object) -> dict[str, dict[str, str]]:
    """By container and resource, the amounts as they were written before mutation."""
    text = pod.annotations.get(keys.ORIGINAL_REQUEST)
    try:
        return _ORIGINALS.decode(text) if text else {}
    except (msgspec.DecodeError, UnicodeError):
        return {}


def _mirror(request: Request, editor: PodEditor) -> None:
    resources = request.container.spec.resources
    assert resources is not None
    limits, requests = resources.limits or NOTHING, resources.requests or NOTHING
    if limits.keys() == requests.keys():
        return
    for dimension, _ in request.amounts():
        resource = request.chip.resource(dimension)
        if resource not in limits:
            editor.set_limit(request.container, resource, requests[resource])
        elif resource not in requests:
            editor.set_request(request.container, resource, limits[resource])


def _change(subject: Subject, request: Request, dimension: Dimension, amount: int, editor: PodEditor) -> None:
    if request.differing_request(dimension) is not None:
        return
    subject.note(Change(request, dimension, getattr(request, dimension), amount))
    setattr(request, dimension, amount)
    resource, text = request.chip.resource(dimension), str(amount)
    editor.set_limit(request.container, resource, text)
    editor.set_request(request.container, resource, text)
