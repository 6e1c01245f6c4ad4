"""One NPU die or GPU, as its plugin lists it."""

from msgspec import Struct

FULL_CORES = 100


class Device(Struct, frozen=True, gc=False):
    id: str
    index: int
    type: str
    slots: int
    memory: int
    cores: int  # The budget.
    advertised_cores: int
    healthy: bool
    usable: bool  # It is healthy and not cordoned, so a new pod may get it.
    cordoned: bool = False  # It is listed in the node's cordon, or the other die of its module is.
    failed: bool = False  # Its plugin says so. One is also unhealthy while its plugin is down.
    numa: int = 0
    module: int | None = None
    network: int | None = None  # Devices that share one talk faster.
    core_step: int = 1
    sole_cores: int = FULL_CORES  # A pod that books so many must have the device to itself. 0: none must.
    other_chip: bool = False  # It is listed under a chip that it is not.
