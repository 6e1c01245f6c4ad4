"""What npugate needs to know of a kind of workload. Each kind's answers are in `kinds/`."""

import re
from collections.abc import Callable, Iterator
from typing import Literal

from msgspec import Struct

from webhook.admission.workloads.field import Field
from webhook.admission.workloads.pod_set import PodSet
from webhook.model.text import whole_number

PodSets = Iterator[PodSet]


class Rollout(Struct, frozen=True):
    """How a workload replaces its pods when their template changes."""

    owners: str  # A regular expression for the controllers of its pods, as Kind/name.
    surge: int = 0  # How many new pods must run before any old one may go.
    surge_fix: str = ""  # The setting behind that, and how to let an old pod go first.
    at_once: int | None = None  # How many new pods it makes before any runs, where that can be too few.
    is_certain: bool = False  # It is an update of a workload that has pods.

    def owns(self, owner: str) -> bool:
        return re.fullmatch(self.owners, owner) is not None


class Adapter(Struct, frozen=True):
    pod_sets: Callable[[Field], PodSets]
    rollout: Callable[[Field], Rollout] | None = None
    # Its API group, version and plural, if the scheduler has to read it to know what becomes of its pods.
    resource: tuple[str, str] | None = None
    # Whether it will make a gang again whose pods have all gone, given the gang's number in it.
    replaces_gang: Callable[[Field, int], bool] | None = None
    makes_pods_together: bool = False  # Unless a pod set says that it comes later.
    # How Kueue takes it: by its templates, as so many lone pods, or not at all.
    queued: Literal["by template", "by pod", "never"] = "by template"
    is_one_volcano_group: bool = False  # Its controller hands all its pods to Volcano as one group.
    states_size: bool = True  # Whether the manifest says how many pods it has.


def share_of(amount: Field, replicas: int, default: str) -> float:
    """How many replicas a count or a percentage stands for."""
    amount = Field(default) if amount.value is None else amount
    percent = whole_number(amount.text[:-1]) if amount.text.endswith("%") else None
    return amount.count(0) if percent is None else replicas * percent / 100
