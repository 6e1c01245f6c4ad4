"""What a pod holds."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from webhook.model.catalogue import Carving, Catalogue
from webhook.model.demand import Kind, peak
from webhook.model.host import Requests, Traits
from webhook.model.membership import Membership


class Grant(Struct, frozen=True, gc=False):
    """One container's share of one device."""

    chip: str
    device: str
    position: int
    kind: Kind
    memory: int
    cores: int  # As booked: percent, or compute units.
    percent: int  # As asked, which is what a quota counts.
    carving: Carving | None = None

    def as_large_as(self, other: "Grant") -> "Grant":
        return replace(other, position=self.position, kind=self.kind)


class Use(Struct, frozen=True, gc=False):
    """What a pod books on one device."""

    chip: str
    device: str
    slots: int
    memory: int
    cores: int
    carving: Carving | None = None


class Handover(Struct, frozen=True, gc=False):
    """A Pending pod that the device plugin may take for the one it is asked about."""

    served: bool
    since: float


class Holding(Struct, frozen=True, gc=False):
    uid: str
    namespace: str
    name: str
    node: str
    containers: tuple[str, ...]
    grants: tuple[Grant, ...]  # In pod order, without those of finished init containers.
    uses: tuple[Use, ...]
    bound: bool = True  # Else it is a booking.
    mode: str | None = None
    mutex: bool = False
    priority: int = 0
    created: float = 0.0
    grace: int = 0  # Seconds that it may take to end.
    ends_by: float | None = None  # Set once the pod is terminating.
    handover: Handover | None = None
    unreadable: tuple[tuple[str, str], ...] = ()  # Each chip whose grant cannot be read, and why.
    missed: tuple[Grant, ...] = ()  # As written, where the plugin gave another container's slice instead.
    requests: Requests = ()
    traits: Traits = ()
    owner: str = ""  # Its controller, as Kind/name.
    gang: Membership | None = None
    bound_at: float = 0.0  # Known only for a gang's member that npugate bound.

    @property
    def label(self) -> str:
        return f"{self.namespace}/{self.name}"


def use_of(grants: Sequence[Grant]) -> Use:
    """What a pod's grants on one device, in pod order, add up to."""
    first = grants[0]
    if len(grants) == 1:
        return Use(first.chip, first.device, 1, first.memory, first.cores, first.carving)
    return Use(
        first.chip,
        first.device,
        peak((grant.kind, 1) for grant in grants),
        peak((grant.kind, grant.memory) for grant in grants),
        peak((grant.kind, grant.cores) for grant in grants),
        _carving_of([(grant.kind, grant.carving) for grant in grants if grant.carving]),
    )


def _carving_of(parts: list[tuple[Kind, Carving]]) -> Carving | None:
    if not parts:
        return None
    return Carving(
        peak((kind, part.ai_cores) for kind, part in parts),
        peak((kind, part.ai_cpus) for kind, part in parts),
        any(part.whole for _, part in parts),
    )


def levelled(grants: Sequence[Grant]) -> list[Grant]:
    """A pod's grants on one device, each raised to the most memory and cores that any of them has."""
    cores = max(grant.cores for grant in grants)
    largest = replace(max(grants, key=lambda grant: grant.memory), cores=cores, percent=cores)
    return [grant.as_large_as(largest) for grant in grants]


def by_device(grants: Iterable[Grant]) -> dict[tuple[str, str], list[Grant]]:
    grouped: dict[tuple[str, str], list[Grant]] = {}
    for grant in grants:
        grouped.setdefault((grant.chip, grant.device), []).append(grant)
    return grouped


def uses_of(grants: Iterable[Grant]) -> tuple[Use, ...]:
    return tuple([use_of(on_device) for on_device in by_device(grants).values()])


def quota_charges(grants: Sequence[Grant], catalogue: Catalogue) -> dict[str, int]:
    """Amount times devices at the pod's peak, by resource. Memory is in MiB."""
    totals: dict[str, dict[tuple[int, Kind], int]] = {}
    for grant in grants:
        chip, container = catalogue.chips[grant.chip], (grant.position, grant.kind)
        for resource, amount in ((chip.memory_resource, grant.memory), (chip.core_resource, grant.percent)):
            if resource and amount:
                by_container = totals.setdefault(resource, {})
                by_container[container] = by_container.get(container, 0) + amount
    return {
        resource: peak([(kind, amount) for (_, kind), amount in by_container.items()])
        for resource, by_container in totals.items()
    }
