"""Pods that are placed together. A lone pod is a group of one."""

from collections.abc import Set

from msgspec import Struct

from webhook.model.demand import Applicant


class Member(Struct):
    applicant: Applicant
    offered: Set[str]  # The nodes that it may go to.
    vouched: bool = False  # kube-scheduler has just found CPU and memory for it on each of them.
    preferred: str | None = None


class Group(Struct):
    members: list[Member]

    @property
    def key(self) -> str:
        return self.members[0].applicant.uid

    @property
    def label(self) -> str:
        return self.members[0].applicant.label

    @property
    def priority(self) -> int:
        return min(member.applicant.priority for member in self.members)


def alone(applicant: Applicant, offered: Set[str], vouched: bool = False) -> Group:
    return Group([Member(applicant, offered, vouched)])
