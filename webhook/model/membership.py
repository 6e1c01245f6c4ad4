"""A pod's place in a gang, and in a queued workload."""

import re

from msgspec import Struct


class OwnerRef(Struct, frozen=True, gc=False):
    """A workload in the pod's namespace that the scheduler may have to read."""

    kind: tuple[str, str]  # With its API group.
    name: str
    index: int = 0  # Which of its gangs the pod is in.


class WorkloadRef(Struct, frozen=True, gc=False):
    """A pod's place in a Workload of Kueue's. Either part is empty while it is not known."""

    name: str
    pod_set: str


class Membership(Struct, frozen=True, gc=False):
    key: str  # The same for a gang's members, and for no other pod in the cluster.
    name: str  # For people.
    size: int  # 0: its PodGroup says.
    rank: int | None = None
    block: int = 0  # The devices of one run of ranks that must lie in one SuperPod.
    pod_group: str = ""
    controller: str = ""  # Its UID.
    job: str = ""  # The name of its controller, if that is a Job.
    ordered_owner: OwnerRef | None = None  # It may make the later members only once the earlier ones run.
    replaced_by: OwnerRef | None = None  # It replaces the whole gang at once, in a rollout or a restart.
    revision: str = ""  # Tells the members of such a gang from those of its successor.
    is_one_run: bool = False  # No other run has its key, so every pod that succeeded under it is its own.
    counted_in: str = ""  # The controller whose own index the rank is, since several may make one gang.
    within: str = ""  # The node label by which its workload keeps it together.

    @property
    def place(self) -> tuple[str, int | None]:
        return self.counted_in, self.rank

    def order(self, pod_name: str) -> tuple[bool, str, int, str]:
        return self.rank is None, _padded(self.counted_in), self.rank or 0, _padded(pod_name)


def _padded(name: str) -> str:
    """The name with its numbers padded, so that worker-2 sorts before worker-10."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(10), name)
