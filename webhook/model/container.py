"""What one container asks of a device and gets of it, and how a pod's containers add up."""

from collections.abc import Iterable
from typing import Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace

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


class Carving(Struct, frozen=True, gc=False):
    """What the driver itself sets aside for a container, however much memory the node oversells."""

    ai_cores: int = 0
    ai_cpus: int = 0
    whole: bool = False


class Ask(Struct, frozen=True):
    """One container's request for one chip. Memory and cores are for each device."""

    position: int  # In the pod, init containers first.
    kind: Kind  # How it is booked, which for AMD is always as an app container.
    count: int
    memory: int  # MiB; 0 is the whole device.
    cores: int  # Percent.
    carving: Carving | None = None


class DeviceShare(Struct, frozen=True, gc=False):
    """One container's share of one device."""

    chip: str
    device: str
    position: int
    kind: Kind
    memory: int
    cores: int  # As booked: percent, or compute units.
    percent: int  # As asked, which is what a quota counts.
    carving: Carving | None = None

    def as_large_as(self, other: "DeviceShare") -> "DeviceShare":
        return replace(other, position=self.position, kind=self.kind)
