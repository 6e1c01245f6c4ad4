"""What a pod holds."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from webhook.model.catalogue import Catalogue
from webhook.model.container import Carving, DeviceShare, Kind, peak
from webhook.model.host import Requests, Scopes
from webhook.model.membership import Membership, WorkloadRef


class Use(Struct, frozen=True, gc=False):
    """What a pod books on one device."""

    chip: str
    device: str
    slots: int
    memory: int
    cores: int
    carving: Carving | None = None


class PluginStatus(Struct, frozen=True, gc=False):
    """Whether the plugin has served a Pending pod, which it may take for the one it is asked about."""

    served: bool
    since: float


class Allocation(Struct, frozen=True, gc=False):
    uid: str
    namespace: str
    name: str
    node: str
    containers: tuple[str, ...]
    shares: tuple[DeviceShare, ...]  # In pod order, without those of finished init containers.
    uses: tuple[Use, ...]
    bound: bool = True  # Else it is a reservation.
    mode: str | None = None
    mutex: bool = False
    priority: int = 0
    created: float = 0.0
    grace: int = 0  # Seconds that it may take to end.
    ends_by: float | None = None  # Set once the pod is terminating.
    plugin_status: PluginStatus | None = None
    unreadable: tuple[tuple[str, str], ...] = ()  # Each chip whose rows cannot be read, and why.
    missed: tuple[
        DeviceShare, ...
    ] = ()  # As written, where the plugin gave another container's slice instead.
    requests: Requests = ()
    scopes: Scopes = ()
    owner: str = ""  # Its controller, as Kind/name.
    gang: Membership | None = None
    workload: WorkloadRef | None = None  # Set if Kueue manages it.
    allocated_at: float = 0.0
    foreign: bool = False  # Another scheduler made it.
    bound_at: float = 0.0  # Known only for a gang's member that npugate bound.
    has_started: bool = False  # Known only for a gang's member.
    ready_at: float = 0.0  # Known only for a member that its workload waits for, and 0 unless it is ready.

    @property
    def label(self) -> str:
        return f"{self.namespace}/{self.name}"


def use_of(shares: Sequence[DeviceShare]) -> Use:
    """What a pod's shares of one device, in pod order, add up to."""
    first = shares[0]
    if len(shares) == 1:
        return Use(first.chip, first.device, 1, first.memory, first.cores, first.carving)
    return Use(
        first.chip,
        first.device,
        peak((share.kind, 1) for share in shares),
        peak((share.kind, share.memory) for share in shares),
        peak((share.kind, share.cores) for share in shares),
        _carving_of([(share.kind, share.carving) for share in shares if share.carving]),
    )


def _carving_of(parts: list[tuple[Kind, Carving]]) -> Carving | None:
    if not parts:
        return None
    return Carving(
        peak((kind, part.ai_cores) for kind, part in parts),
        peak((kind, part.ai_cpus) for kind, part in parts),
        any(part.whole for _, part in parts),
    )


def levelled(shares: Sequence[DeviceShare]) -> list[DeviceShare]:
    """A pod's shares of one device, each raised to the most memory and cores that any of them has."""
    cores = max(share.cores for share in shares)
    largest = replace(max(shares, key=lambda share: share.memory), cores=cores, percent=cores)
    return [share.as_large_as(largest) for share in shares]


def by_device(shares: Iterable[DeviceShare]) -> dict[tuple[str, str], list[DeviceShare]]:
    grouped: dict[tuple[str, str], list[DeviceShare]] = {}
    for share in shares:
        grouped.setdefault((share.chip, share.device), []).append(share)
    return grouped


def uses_of(shares: Iterable[DeviceShare]) -> tuple[Use, ...]:
    return tuple([use_of(on_device) for on_device in by_device(shares).values()])


def quota_charges(shares: Sequence[DeviceShare], catalogue: Catalogue) -> dict[str, int]:
    """What a pod is charged of each resource: amount times devices at its peak, with memory in MiB."""
    totals: dict[str, dict[tuple[int, Kind], int]] = {}
    for share in shares:
        chip, container = catalogue.chips[share.chip], (share.position, share.kind)
        amounts = (
            (chip.count_resource, 1),
            (chip.memory_resource, share.memory),
            (chip.core_resource, share.percent),
        )
        for resource, amount in amounts:
            if resource and amount:
                by_container = totals.setdefault(resource, {})
                by_container[container] = by_container.get(container, 0) + amount
    return {
        resource: peak([(kind, amount) for (_, kind), amount in by_container.items()])
        for resource, by_container in totals.items()
    }
