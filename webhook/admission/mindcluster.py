"""Huawei's dialect: how a manifest states its hardware, and what MindCluster's scheduler takes there."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from webhook.admission.workloads import Field, PodSet, Workload
from webhook.model.findings import Path
from webhook.model.quantity import Amount
from webhook.model.text import whole_number
from webhook.wire.keys import SP_BLOCK

POLICY = "huawei.com/schedule_policy"
SELECTOR = "accelerator-type"
_MIN_AVAILABLE = "huawei.com/schedule_minAvailable"
# Read from the workload, or else from its pods.
JOB_ANNOTATIONS = frozenset((POLICY, SP_BLOCK, _MIN_AVAILABLE))

_NEEDS_POLICY = "huawei.com/npu"
SCHEDULED_FAMILIES = ("huawei.com/Ascend910", _NEEDS_POLICY)
FAMILIES = (*SCHEDULED_FAMILIES, "huawei.com/ascend-1980")
# The inference chips, and static and dynamic slices.
_ONE_CHIP = re.compile(
    r"huawei\.com/(Ascend310[BP]?(-(V|VPro|IPro))?|Ascend(910|310P)-\d+c(\.\w+)*|npu-core)"
)

SUPER_POD_NODES = 48  # The scheduler's super-pod-size, as shipped.

Counts = Sequence[int]


class Hardware(Struct, frozen=True):
    name: str
    node: int  # The devices of one node.
    alone: Counts  # What a pod may ask for in a job of one.
    together: Counts  # And in a job of several.
    blocks: Literal["", "whole nodes", "any"] = ""  # What sp-block may be, where it is read.
    needs_npu_in_every_pod: bool = False


def _taking(name: str, counts: Counts) -> Hardware:
    return Hardware(name, counts[-1], counts, counts)


def _a3(name: str, node: int) -> Hardware:
    """The rules for an A3 node. Huawei has one handler for both sizes, so 16 passes on either."""
    return Hardware(name, node, (1, *range(2, 17, 2)), range(2, 17, 2), needs_npu_in_every_pod=True)


def _a3_super_pod(node: int) -> Hardware:
    alone = (1, *range(2, node + 1, 2))
    return Hardware("an A3 SuperPod", node, alone, (node,), "whole nodes", needs_npu_in_every_pod=True)


_TO_8, _TO_16 = range(1, 9), range(1, 17)

POLICIES = {
    "chip1-node2": _taking("a 910 card server", _TO_8),
    "chip1-node8": _taking("Atlas 350", _TO_8),
    "chip1-node16": _taking("Atlas 350", _TO_16),
    "chip1-softShareDev": _taking("a shared chip, in percent", range(1, 101)),
    "chip2-node8": _a3("A3", 8),
    "chip2-node16": _a3("A3", 16),
    "chip2-node8-sp": _a3_super_pod(8),
    "chip2-node16-sp": _a3_super_pod(16),
    "chip4-node4": _taking("half a 910 server", (1, 2, 4)),
    "chip4-node8": _taking("meshes of 4 chips", _TO_8),
    "chip4-node16": _taking("meshes of 4 chips", _TO_16),
    "chip8-node8": _taking("A2", _TO_8),
    "chip8-node16": _taking("A2 Box16", (*_TO_8, 10, 12, 14, 16)),
    "chip8-node8-sp": Hardware("an Atlas 850 SuperPod", 8, _TO_8, (8,), "any"),
    "chip8-node8-ra64-sp": Hardware("an Atlas 950 SuperPod", 8, _TO_8, (8,), "any"),
    "module-a3-16": _a3("A3", 16),
    "multilevel": Hardware("a multilevel network", 16, _TO_16, _TO_16, needs_npu_in_every_pod=True),
}
_EIGHT_DIE_SUPER_POD = "module-a3-8-super-pod"
SELECTORS = {
    "card": POLICIES["chip1-node2"],
    "half": POLICIES["chip4-node4"],
    "module": _taking("a 910 server", (1, 2, 4, 8)),
    "module-910b-8": POLICIES["chip8-node8"],
    "module-910b-16": POLICIES["chip8-node16"],
    "module-a3-16": POLICIES["chip2-node16"],
    "module-a3-16-super-pod": POLICIES["chip2-node16-sp"],
    _EIGHT_DIE_SUPER_POD: POLICIES["chip2-node8-sp"],
    "850-Atlas-8p-8": _taking("Atlas 850", _TO_8),
}


class Statement(Struct, frozen=True):
    hardware: Hardware
    source: str  # What states it, in words.
    path: Path
    annotations: Mapping[str, Field]
    doubtful: bool  # Huawei's scheduler may not judge the job by it.


class Task(Struct, frozen=True):
    """Pods that ask alike for a family of chips."""

    resource: str
    count: Amount
    pods: int
    path: Path
    container: str | None


class HuaweiJob(Struct, frozen=True):
    statement: Statement
    tasks: list[Task]
    pods: int | None  # Those with NPUs. None: not known, so only what holds for every size is judged.
    total: int | None  # The devices that must start together.
    may_run_apart: bool = False  # Volcano may see each of its pods as a job of one.

    @property
    def counts(self) -> Counts:
        hardware = self.statement.hardware
        return hardware.together if (self.pods or 1) > 1 else hardware.alone


def names_one_chip(resource: str) -> bool:
    return _ONE_CHIP.fullmatch(resource) is not None


def read_statement(
    annotations: Mapping[str, Field], selectors: list[Field], names: Collection[str], sure_of: Collection[str]
) -> Statement | None:
    """The hardware named by the policy, else sp-block, else the selector. Only `sure_of` keys deny."""

    def stated(hardware: Hardware, key: str, field: Field, source: str) -> Statement:
        return Statement(hardware, source, field.path, annotations, key not in sure_of)

    policy = annotations.get(POLICY)
    if policy and policy.text in POLICIES:
        return stated(POLICIES[policy.text], POLICY, policy, policy.text)
    if not policy and _NEEDS_POLICY in names:
        return None
    selector = selectors[0].text if len({field.text for field in selectors}) == 1 else ""
    if SP_BLOCK in annotations:
        name = "chip2-node8-sp" if selector == _EIGHT_DIE_SUPER_POD else "chip2-node16-sp"
        return stated(POLICIES[name], SP_BLOCK, annotations[SP_BLOCK], f"{SP_BLOCK} is set")
    if hardware := SELECTORS.get("card" if "card" in selector else selector):
        return stated(hardware, SELECTOR, selectors[0], f"{SELECTOR} says so")
    return None


def read_job(
    statement: Statement, tasks: list[Task], workload: Workload | None, pod_sets: list[PodSet]
) -> HuaweiJob:
    pods = sum(task.pods for task in tasks)
    if workload is None or not workload.sized or not pods:
        return HuaweiJob(statement, tasks, None, None)
    tasks = [task for task in tasks if task.pods]
    total: int | None = int(sum(task.count * task.pods for task in tasks))
    everyone = sum(pod_set.size for pod_set in pod_sets)
    least = workload.min_available
    if _MIN_AVAILABLE in statement.annotations and (least or 1) == 1:
        least = whole_number(statement.annotations[_MIN_AVAILABLE].value) or 0
    if least is not None and least < everyone:
        # Which pods make up the minimum depends on their priorities.
        alike = pods == everyone and len({task.count for task in tasks}) == 1
        total = int(least * tasks[0].count) if alike and least else None
    apart = workload.kind[1] == "LeaderWorkerSet" and everyone <= 2
    return HuaweiJob(statement, tasks, pods, total, apart)
