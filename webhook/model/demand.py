"""What a pod wants. Two pods with equal demands get equal answers, so a demand is a cache key."""

from collections.abc import Iterable
from typing import Literal, TypeVar

from msgspec import Struct

from webhook.model.catalogue import MIB, Carving, Chip
from webhook.model.host import HostNeeds, Traits
from webhook.model.membership import Membership

Kind = Literal["init", "sidecar", "app"]
Number = TypeVar("Number", int, float)


def peak(amounts: Iterable[tuple[Kind, Number]]) -> Number:
    """The most that containers, given in pod order, need at one time."""
    sidecars: Number = 0
    apps = during_init = sidecars
    for kind, amount in amounts:
        if kind == "init":
            during_init = max(during_init, sidecars + amount)
        elif kind == "sidecar":
            sidecars += amount
        else:
            apps += amount
    return max(during_init, sidecars + apps)


class Ask(Struct, frozen=True):
    """One container's request for one chip. Memory and cores are for each device."""

    position: int  # In the pod, init containers first.
    kind: Kind  # How it is booked, which for AMD is always as an app container.
    count: int
    memory: int  # MiB; 0 is the whole device.
    cores: int  # Percent.
    carving: Carving | None = None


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

    spread_nodes: bool = False
    device_order: tuple[str, ...] = ("spread",)
    weights: Weights = Weights()


class Demand(Struct, frozen=True, cache_hash=True):
    chips: tuple[ChipDemand, ...]
    mode: str | None = None
    mutex: bool = False
    preference: Preference = Preference()

    @property
    def devices(self) -> int:
        """The most that it holds at one time."""
        return sum(peak((ask.kind, ask.count) for ask in wanted.asks) for wanted in self.chips)

    @property
    def size(self) -> tuple[int, int]:
        """Its devices and their memory, to tell large from small."""
        asks = [ask for wanted in self.chips for ask in wanted.asks]
        return sum(ask.count for ask in asks), sum(ask.count * (ask.memory or MIB) for ask in asks)


class Applicant(Struct, frozen=True):
    """A pod that wants devices."""

    uid: str
    namespace: str
    name: str
    demand: Demand
    containers: tuple[str, ...]
    priority: int = 0
    may_preempt: bool = True
    host: HostNeeds = HostNeeds()
    created: float = 0.0
    scheduler: str = ""
    gang: Membership | None = None
    traits: Traits = ()

    @property
    def label(self) -> str:
        return f"{self.namespace}/{self.name}"
