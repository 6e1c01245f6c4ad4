"""What a pod wants. Two pods with equal demands get equal answers, so a demand is a cache key."""

from typing import Literal

from msgspec import Struct

from webhook.model.catalogue import Chip

Kind = Literal["init", "sidecar", "app"]


class Ask(Struct, frozen=True):
    """One container's request for one chip. Memory and cores are for each device."""

    position: int  # In the pod, init containers first.
    kind: Kind  # How it is booked, which for AMD is always as an app container.
    count: int
    memory: int  # MiB; 0 is the whole device.
    cores: int  # Percent.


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


class Applicant(Struct, frozen=True):
    """A pod that wants devices."""

    uid: str
    namespace: str
    name: str
    demand: Demand
    containers: tuple[str, ...]
    priority: int = 0
    may_preempt: bool = True
