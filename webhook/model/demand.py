"""What a pod wants. Two pods with equal demands get equal answers, so a demand is a cache key."""

from msgspec import Struct

from webhook.model.catalogue import MIB, Chip
from webhook.model.container import Ask, peak
from webhook.model.host import Claim, HostNeeds, Requests, Scopes
from webhook.model.membership import Membership, WorkloadRef

LEAST_WASTE = "least-waste"


class DeviceFilter(Struct, frozen=True):
    """The pod's lists of devices to use or avoid. Types are lower-case substrings."""

    use_ids: frozenset[str] = frozenset()
    avoid_ids: frozenset[str] = frozenset()
    use_types: tuple[str, ...] = ()
    avoid_types: tuple[str, ...] = ()


class ChipDemand(Struct, frozen=True):
    chip: Chip
    asks: tuple[Ask, ...]
    devices: DeviceFilter | None = None


class Weights(Struct, frozen=True):
    slot: int = 1
    core: int = 1
    memory: int = 1


class Preference(Struct, frozen=True):
    """How to choose among the nodes and devices that fit."""

    node_order: str = LEAST_WASTE
    device_order: tuple[str, ...] = (LEAST_WASTE,)
    weights: Weights = Weights()


class Demand(Struct, frozen=True, cache_hash=True):
    chips: tuple[ChipDemand, ...]
    mode: str | None = None
    mutex: bool = False
    preference: Preference = Preference()

    @property
    def devices(self) -> int:
        """The most devices that the pod holds at one time."""
        return sum(peak((ask.kind, ask.count) for ask in wanted.asks) for wanted in self.chips)

    @property
    def size(self) -> tuple[int, int]:
        """The pod's devices and their memory, to tell large pods from small."""
        asks = [ask for wanted in self.chips for ask in wanted.asks]
        return sum(ask.count for ask in asks), sum(ask.count * (ask.memory or MIB) for ask in asks)


class PendingPod(Struct, frozen=True):
    """A pod that is not bound, and that wants devices or is in a gang."""

    uid: str
    namespace: str
    name: str
    demand: Demand
    containers: tuple[str, ...]
    priority: int = 0
    may_preempt: bool = True
    host: HostNeeds = HostNeeds()
    created: float = 0.0  # Or when its last gate was lifted, since only then does it begin to wait.
    scheduler: str = ""
    gang: Membership | None = None
    workload: WorkloadRef | None = None  # Set if Kueue manages it.
    scopes: Scopes = ()
    claims: tuple[Claim, ...] = ()
    usage: Requests = ()  # Of a gang's member: what the API server's quotas count for it, by their keys.

    @property
    def label(self) -> str:
        return f"{self.namespace}/{self.name}"
