"""A gang, as its pods stand now."""

from msgspec import Struct

from webhook.model.demand import Applicant
from webhook.model.holding import Holding
from webhook.model.policy import Settings


class Gang(Struct, kw_only=True):
    key: str
    namespace: str
    name: str
    size: int  # 0 while its PodGroup is not known.
    block: int = 0
    bound: list[Holding] = []  # Not those that are terminating.
    waiting: list[Applicant] = []  # For npugate, in order of rank.
    excused: int = (
        0  # Members that another scheduler places, and those of its controller that have succeeded.
    )
    succeeded: int = 0  # Also those of an earlier gang of its name.

    @property
    def label(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def is_ours(self) -> bool:
        return bool(self.waiting) or any(pod.bound_at for pod in self.bound)

    @property
    def missing(self) -> int:
        """How many more must be bound together."""
        return max(self.size - len(self.bound) - self.excused, 0)

    def patience(self, settings: Settings) -> float:
        """How long it may be partial. Where a pod is made only once the last is ready, that can take long."""
        in_turn = not self.waiting and any(pod.gang and pod.gang.maker for pod in self.bound[:1])
        return max(settings.gang_timeout, settings.reserve_for if in_turn else 0)

    def partial_since(self) -> float | None:
        """When it last got further, if some of it runs and the rest does not."""
        if not self.bound or self.missing <= (0 if self.waiting else self.succeeded):
            return None
        return max([pod.bound_at for pod in self.bound] + [pod.created for pod in self.waiting])
