"""A gang, as its pods stand now."""

from msgspec import Struct

from webhook.model.allocation import Allocation
from webhook.model.demand import PendingPod
from webhook.model.policy import Settings


class Gang(Struct, kw_only=True):
    key: str
    namespace: str
    name: str
    size: int  # 0 while its PodGroup is not known.
    block: int = 0
    bound: list[Allocation] = []  # Not those that are terminating.
    waiting: list[PendingPod] = []  # For npugate, in order of rank.
    excused: int = 0  # Members that another scheduler places, or that are its controller's and are done.
    succeeded: int = 0  # Also those of an earlier gang of its name.
    leaving: int = 0  # Pods that are terminating, or are of an earlier revision.

    @property
    def label(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def is_ours(self) -> bool:
        return bool(self.waiting) or any(pod.bound_at for pod in self.bound)

    @property
    def jobs(self) -> dict[str, str]:
        """The names of the Jobs that its members belong to, by UID."""
        memberships = [pod.gang for pod in self.bound] + [pod.gang for pod in self.waiting]
        return {each.controller: each.job for each in memberships if each and each.job}

    @property
    def missing(self) -> int:
        """How many more members must be bound together."""
        return max(self.size - len(self.bound) - self.excused, 0)

    @property
    def awaited(self) -> Allocation | None:
        """The member that was bound last, if its workload may make the next only once that one is ready."""
        last = max(reversed(self.bound), key=lambda pod: pod.bound_at, default=None)
        return last if last and last.gang and last.gang.ordered_owner and not self.waiting else None

    @property
    def unstarted(self) -> Allocation | None:
        """The awaited member, if it has not started."""
        return self.awaited if self.awaited and not self.awaited.has_started else None

    def patience(self, settings: Settings) -> float:
        """How long the gang may be partial, which is longer while a member that runs is getting ready."""
        is_warming_up = self.awaited and self.awaited.has_started and not self.awaited.ready_at
        return max(settings.gang_timeout, settings.reserve_for if is_warming_up else 0)

    def partial_since(self) -> float | None:
        """When the gang last got further, or None unless some of it is bound and the rest is not."""
        if not self.bound or self.missing <= (0 if self.waiting else self.succeeded):
            return None
        return max(
            [max(pod.bound_at, pod.allocated_at) for pod in self.bound]
            + [pod.created for pod in self.waiting]
            + [self.awaited.ready_at if self.awaited else 0]
        )
