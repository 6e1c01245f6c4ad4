"""A pod's place in a gang."""

import re

from msgspec import Struct


class Membership(Struct, frozen=True, gc=False):
    key: str  # The same for a gang's members, and for no other pod in the cluster.
    name: str  # For people.
    size: int  # 0: its PodGroup says.
    rank: int | None = None
    block: int = 0  # The devices of one run of ranks that must lie in one SuperPod.
    pod_group: str = ""
    controller: str = ""  # Its UID.
    job: str = ""  # The name of its controller, if that is a Job.
    # The resource and name of a workload that may make the later members only once the earlier ones run.
    ordered_owner: tuple[str, str] | None = None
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
