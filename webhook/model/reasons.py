"""Why a pod does not fit. The names are HAMi's, where it has one."""

from enum import StrEnum

from msgspec import Struct


class Reason(StrEnum):
    NODE_UNKNOWN = "NodeUnregistered"
    INVENTORY_UNREADABLE = "NodeInventoryUnreadable"
    ALLOCATION_UNREADABLE = "PodAllocationUnreadable"
    TOO_FEW_DEVICES = "NodeInsufficientDevice"
    MODE = "ModeNotFit"
    QUOTA = "ResourceQuotaNotFit"
    NOT_READY = "NodeNotReady"
    SPARE = "NodeIsSpare"
    NOT_OFFERED = "KubeletOffersTooFew"
    HELD_DEVICE_MISSING = "HeldDeviceMissing"
    CORDONED = "CardCordoned"
    UNHEALTHY = "CardNotHealth"
    TYPE = "CardTypeMismatch"
    UUID = "CardUuidMismatch"
    SLOTS = "CardTimeSlicingExhausted"
    EXCLUSIVE = "ExclusiveDeviceAllocateConflict"
    MEMORY = "CardInsufficientMemory"
    CORES = "CardInsufficientCore"
    CORES_EXHAUSTED = "CardComputeUnitsExhausted"
    AI_CORES = "CardInsufficientAICore"
    AI_CPUS = "CardInsufficientAICPU"
    UNEQUAL = "CardSlicesUnequal"
    TOO_FEW_FIT = "AllocatedCardsInsufficientRequest"
    HOST = "NodeInsufficientResource"
    GANG = "GangWaiting"
    UNDECIDED = "SearchCutShort"


class Shortfall(Struct, frozen=True, gc=False):
    """A reason, with what was needed and the most that was free, in that reason's unit."""

    reason: Reason
    needed: int = 0
    free: int = 0
    devices: int = 0  # How many it applies to; 0 for the node as a whole.
    detail: str = ""


class Refusal(Struct, frozen=True, gc=False, cache_hash=True):
    shortfalls: tuple[Shortfall, ...]
    chip: str = ""
    position: int = 0  # The container that found no room.
    devices: int = 0  # How many of that chip the node has.
    permanent: bool = False  # No pod's ending would help.
    reserved_until: str = ""  # When the room that is reserved there for other pods comes free.
    is_only_reserved: bool = False  # The pod would fit but for that.

    @property
    def text(self) -> str:
        """The reasons as in `3/8 CardInsufficientMemory, 1/8 CardNotHealth`, which kube-scheduler groups."""
        reasons = ", ".join(
            f"{short.devices}/{self.devices} {short.reason}"
            if short.devices
            else f"{short.reason} ({short.detail})"
            if short.detail
            else str(short.reason)
            for short in self.shortfalls
        )
        return f"{reasons} (room is reserved until {self.reserved_until})" if self.reserved_until else reasons
