"""Pods that are placed together. A lone pod is a group of one."""

from collections.abc import Set

from msgspec import Struct
from msgspec.structs import replace

from webhook.model.demand import PendingPod


class Member(Struct):
    pod: PendingPod
    offered: Set[str]  # The nodes that it may go to.
    passed_filters: bool = False  # kube-scheduler has just found CPU and memory for it on each of them.
    preferred: str | None = None
    block: int | None = None  # Members with the same one go to one SuperPod.
    absent: bool = False  # It stands in for a pod that does not exist yet.
    may_take_spare: bool = False


class Group(Struct):
    members: list[Member]
    gang: str = ""  # Its key.
    anchors: dict[int | None, str] = {}  # The SuperPod of each block that has a member in place.
    completes: bool = False  # The rest of its gang is bound, and idles until it is.
    within: str = ""  # A node label, of which all its nodes must have one value.
    workload: tuple[str, str] | None = None  # The queued workload whose pods its members stand for.

    @property
    def key(self) -> str:
        return self.members[0].pod.uid

    @property
    def label(self) -> str:
        first = self.members[0].pod
        return f"gang {first.namespace}/{first.gang.name}" if self.gang and first.gang else first.label

    @property
    def present(self) -> list[PendingPod]:
        return [member.pod for member in self.members if not member.absent]

    @property
    def priority(self) -> int:
        return min(member.pod.priority for member in self.members)

    @property
    def since(self) -> float:
        """When the group began to wait. One that completes a gang is oldest, as others may wait for it."""
        return 0 if self.completes else min(member.pod.created for member in self.members)

    def narrowed(self, nodes: Set[str]) -> "Group":
        """The same group, offered only these of its nodes. Members that shared an offer still do."""
        offers = {id(member.offered): member.offered for member in self.members}
        left = {key: offer & nodes for key, offer in offers.items()}
        return replace(self, members=[replace(each, offered=left[id(each.offered)]) for each in self.members])


def alone(pending: PendingPod, offered: Set[str], passed_filters: bool = False) -> Group:
    return Group([Member(pending, offered, passed_filters)])
