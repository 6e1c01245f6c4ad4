"""Pods that are placed together. A lone pod is a group of one."""

from collections.abc import Set

from msgspec import Struct

from webhook.model.demand import Applicant


class Member(Struct):
    applicant: Applicant
    offered: Set[str]  # The nodes that it may go to.
    vouched: bool = False  # kube-scheduler has just found CPU and memory for it on each of them.
    preferred: str | None = None
    block: int | None = None  # Members with the same one go to one SuperPod.
    absent: bool = False  # It stands in for a pod that does not exist yet.


class Group(Struct):
    members: list[Member]
    gang: str = ""  # Its key.
    anchors: dict[int | None, str] = {}  # The SuperPod of each block that has a member in place.
    completes: bool = False  # The rest of its gang is bound, and idles until it is.
    within: str = ""  # A node label, of which all its nodes must have one value.

    @property
    def key(self) -> str:
        return self.members[0].applicant.uid

    @property
    def label(self) -> str:
        first = self.members[0].applicant
        return f"gang {first.namespace}/{first.gang.name}" if self.gang and first.gang else first.label

    @property
    def present(self) -> list[Applicant]:
        return [member.applicant for member in self.members if not member.absent]

    @property
    def priority(self) -> int:
        return min(member.applicant.priority for member in self.members)

    @property
    def since(self) -> float:
        """When it began to wait. One that completes a gang goes before turns, which may wait for it."""
        return 0 if self.completes else min(member.applicant.created for member in self.members)


def alone(applicant: Applicant, offered: Set[str], vouched: bool = False) -> Group:
    return Group([Member(applicant, offered, vouched)])
