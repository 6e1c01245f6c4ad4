"""Mutation of a container's device amounts. A value that a rule will deny is left as written."""

import msgspec

from webhook.admission.editor import PodEditor
from webhook.admission.subject import Subject
from webhook.model.catalogue import HAMI_CORE, MIB, Dimension
from webhook.model.findings import Finding
from webhook.model.quantity import parse_quantity
from webhook.wire import keys
from webhook.wire.objects import NOTHING
from webhook.wire.requests import Request

_ORIGINALS = msgspec.json.Decoder(dict[str, dict[str, str]])


class AmountMutator:
    def __init__(self, subject: Subject, editor: PodEditor) -> None:
        self._subject = subject
        self._editor = editor
        self._originals: dict[str, dict[str, str]] = {}
        self.notices: list[Finding] = []

    def normalise(self, request: Request) -> None:
        """What every pod gets, whichever scheduler places it."""
        chip = request.chip
        for dimension, _ in request.amounts():
            self._mirror(request, chip.resource(dimension))
        if chip.paired and request.count == 1 and self._change(request, "count", 2):
            self._notice("count-rounded", request, "count", "1 became 2", "its dies only work in pairs")
        if request.memory is not None and request.memory >= MIB:
            written, memory = self._written(request, "memory"), chip.mebibytes(request.memory)
            if memory < MIB and self._change(request, "memory", -(-memory // chip.memory_factor)):
                change = f"{written} became {request.memory}"
                self._notice(
                    "memory-in-bytes", request, "memory", change, "this resource counts MiB, not bytes"
                )

    def settle_memory(self, request: Request) -> None:
        """Makes an Ascend request say what the driver will give."""
        chip, asked = request.chip, request.memory
        if not request.count or not isinstance(asked, int | None) or not 0 <= (asked or 0) < MIB:
            return
        if not asked:
            memory = chip.memory_allocatable
        elif self._subject.mode == HAMI_CORE:
            return
        else:
            memory = chip.rounded_memory(chip.mebibytes(asked))
        # Rounding down is safe: the amount is rounded up to the same slice again when it is booked.
        amount = max(memory // chip.memory_factor, 1)
        if amount != asked and self._change(request, "memory", amount) and asked is not None:
            template = chip.template_for(memory)
            size = f"template {template.name}" if template else "the whole device"
            self._notice("memory-rounded", request, "memory", f"{asked} became {amount}", f"that is {size}")

    def record_originals(self) -> None:
        if not self._originals:
            return
        try:
            # An earlier pass may have changed other containers.
            record = _ORIGINALS.decode(self._subject.pod.annotations.get(keys.ORIGINAL_REQUEST, "{}"))
        except (msgspec.DecodeError, UnicodeError):
            record = {}
        for container, amounts in self._originals.items():
            record.setdefault(container, {}).update(amounts)
        text = msgspec.json.encode(record, order="sorted").decode()
        self._editor.set_annotation(keys.ORIGINAL_REQUEST, text)

    def _mirror(self, request: Request, resource: str) -> None:
        resources = request.member.container.resources
        assert resources is not None
        limits, requests = resources.limits or NOTHING, resources.requests or NOTHING
        if resource not in limits:
            self._editor.set_limit(request.member, resource, requests[resource])
        elif resource not in requests:
            self._editor.set_request(request.member, resource, limits[resource])

    def _change(self, request: Request, dimension: Dimension, amount: int) -> bool:
        resource = request.chip.resource(dimension)
        if getattr(request, dimension) is not None:
            if differing_request(request, dimension) is not None:
                return False
            originals = self._originals.setdefault(request.member.name, {})
            originals.setdefault(resource, self._written(request, dimension))
        setattr(request, dimension, amount)
        self._editor.set_limit(request.member, resource, str(amount))
        self._editor.set_request(request.member, resource, str(amount))
        return True

    @staticmethod
    def _written(request: Request, dimension: Dimension) -> str:
        """One spelling for each amount, since the API server respells what the user wrote."""
        amount = getattr(request, dimension)
        for suffix, unit in (("Gi", 1024 * MIB), ("Mi", MIB)):
            if amount >= unit and amount % unit == 0:
                return f"{amount // unit}{suffix}"
        return str(amount)

    def _notice(self, rule: str, request: Request, dimension: Dimension, change: str, why: str) -> None:
        problem = f"{request.chip.resource(dimension)} {change}"
        if self._subject.settings.policy.action(rule, self._subject.namespace) == "deny":
            problem = problem.replace(" became ", " would become ")
            why = f"{why}, so ask for {getattr(request, dimension)}"
        self.notices.append(Finding(rule, request.path(dimension), problem, why, request.member.name))


def differing_request(request: Request, dimension: Dimension) -> int | float | None:
    """The amount under `requests`, where it is not the one under `limits`."""
    resources, resource = request.member.container.resources, request.chip.resource(dimension)
    if resources is None or not resources.requests or resource not in resources.requests:
        return None
    if resources.limits and resources.limits.get(resource) == resources.requests[resource]:
        return None
    requested = parse_quantity(resources.requests[resource])
    return None if requested == getattr(request, dimension) else requested
