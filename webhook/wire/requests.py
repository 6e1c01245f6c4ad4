"""The device amounts that a pod's containers name, exactly as written."""

from contextlib import suppress

from msgspec import Struct

from webhook.model.catalogue import Catalogue, Chip, Dimension
from webhook.model.container import Kind
from webhook.model.errors import InputError
from webhook.model.findings import Path, field_name
from webhook.model.quantity import Amount, parse_quantity
from webhook.wire.objects import NOTHING, ContainerSpec, Pod, Resources


class Container(Struct, gc=False):
    """A container with its place in the pod."""

    spec: ContainerSpec
    position: int
    kind: Kind
    path: Path

    @property
    def name(self) -> str:
        return self.spec.name or ""

    def amount(self, resource: str) -> Amount:
        """The limit, else the request, else 0. What cannot be read is 0 too: the API server refuses it."""
        resources = self.spec.resources or Resources()
        limits = resources.limits or NOTHING
        with suppress(InputError):
            return parse_quantity(
                (limits if resource in limits else resources.requests or NOTHING).get(resource)
            )
        return 0


class Request(Struct, gc=False):
    """One container's amounts of one chip: the limit, else the request, else None."""

    container: Container
    chip: Chip
    count: Amount | None = None
    memory: Amount | None = None
    cores: Amount | None = None

    def amounts(self) -> list[tuple[Dimension, Amount]]:
        named: tuple[tuple[Dimension, Amount | None], ...] = (
            ("count", self.count),
            ("memory", self.memory),
            ("cores", self.cores),
        )
        return [(dimension, amount) for dimension, amount in named if amount is not None]

    def path(self, dimension: Dimension) -> Path:
        return (*self.container.path, "resources", "limits", self.chip.resource(dimension))

    def differing_request(self, dimension: Dimension) -> Amount | None:
        """The amount under `requests`, where it is not the one under `limits`."""
        resources, resource = self.container.spec.resources, self.chip.resource(dimension)
        if resources is None or not resources.requests or resource not in resources.requests:
            return None
        if resources.limits and resources.limits.get(resource) == resources.requests[resource]:
            return None
        requested = parse_quantity(resources.requests[resource])
        return None if requested == getattr(self, dimension) else requested


class UnreadableField(InputError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{field_name(path)}: {cause}" if path else cause)
        self.path = path
        self.cause = cause


def looks_like_npu(resource: str) -> bool:
    return resource.lower().startswith(("huawei.com/ascend", "huawei.com/npu"))


def containers_of(pod: Pod) -> list[Container]:
    found = [
        Container(
            init,
            index,
            "sidecar" if init.restart_policy == "Always" else "init",
            ("spec", "initContainers", index),
        )
        for index, init in enumerate(pod.spec.init_containers or ())
    ]
    for index, app in enumerate(pod.spec.containers or ()):
        found.append(Container(app, len(found), "app", ("spec", "containers", index)))
    return found


def device_requests(containers: list[Container], catalogue: Catalogue) -> list[Request]:
    """Each container's amounts of each chip. A count of 0 with no memory or cores is no request."""
    found: list[Request] = []
    known = catalogue.resources
    for container in containers:
        resources = container.spec.resources
        if resources is None:
            continue
        by_chip: dict[str, Request] = {}
        for section, written in (("requests", resources.requests), ("limits", resources.limits)):
            for name, quantity in (written or NOTHING).items():
                if name not in known:
                    continue
                chip, dimension = known[name]
                if chip.name not in by_chip:
                    by_chip[chip.name] = Request(container, chip)
                try:
                    setattr(by_chip[chip.name], dimension, parse_quantity(quantity))
                except InputError as error:
                    raise UnreadableField((*container.path, "resources", section, name), str(error)) from None
        for chip_name in sorted(by_chip):
            request = by_chip[chip_name]
            if request.count or request.memory or request.cores:
                found.append(request)
    return found
