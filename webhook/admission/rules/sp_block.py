from itertools import islice

from webhook.admission.mindcluster import SUPER_POD_NODES, HuaweiJob, read_job
from webhook.admission.rule import Findings, Rule
from webhook.admission.subject import Job, Subject
from webhook.model.container import peak
from webhook.model.findings import Finding
from webhook.model.membership import Membership
from webhook.model.text import either, quoted, whole_number
from webhook.wire.keys import GANG_SIZE, SP_BLOCK

_MOST_SUGGESTIONS = 4


def check(job: Job) -> Findings:
    for members in job.gangs():
        yield from _of_gang(job, members)
    for subject in job.subjects:
        if (
            SP_BLOCK in subject.annotations
            and subject.allocated_here
            and (subject.schedules_gangs or not subject.ours)
            and not subject.in_gang
            and whole_number(subject.annotations[SP_BLOCK]) != _devices(subject)
        ):
            path = subject.locate(("metadata", "annotations", SP_BLOCK))
            fix = f"add {GANG_SIZE}" if subject.ours else "remove it, or let npugate schedule the gang"
            gang = "a gang" if subject.ours else "npugate's own gangs"
            yield Finding(path, f"{SP_BLOCK} does nothing outside {gang}", fix, doubtful=True)
    yield from _for_huawei(job)


def _of_gang(job: Job, members: list[tuple[Subject, Membership]]) -> Findings:
    first, gang = max(members, key=lambda member: member[1].block)
    is_named = bool(
        first.pod_set and first.pod_set.names_gang
    )  # Then a workload's copies of a job are one gang.
    counts = [
        (_devices(subject), (made.count if is_named else made.size) if (made := subject.pod_set) else 1)
        for subject, _ in members
    ]
    largest, pods = max(devices for devices, _ in counts), sum(size for _, size in counts)
    if not gang.block or not largest:
        return
    is_whole = bool(job.workload and job.workload.sized and pods >= gang.size > 0)
    ranked = [devices for devices, size in counts for _ in range(min(size, gang.size))][: gang.size]
    # Of a single pod only a guess is possible: the other members may differ from it.
    total = sum(ranked) if is_whole else largest * gang.size
    path = first.locate(("metadata", "annotations", SP_BLOCK))
    right = (size for size in range(largest, max(total, largest) + 1, largest) if total % size == 0)
    fix = f"use {either(list(islice(right, _MOST_SUGGESTIONS)) or [total])}"
    if gang.block < largest:
        yield Finding(path, f"{SP_BLOCK} is {gang.block}, but it counts dies, and one pod has {largest}", fix)
    elif is_whole or not (job.workload or first.is_made_by_controller):
        if total % gang.block:
            problem = f"{SP_BLOCK} is {gang.block}, which does not divide the gang's {total} dies"
            yield Finding(
                path,
                problem if is_whole else f"{problem}, if its members are alike",
                fix,
                doubtful=not is_whole,
            )
        elif is_whole and set(ranked) <= {0, largest} and gang.block % largest:
            yield Finding(path, f"{SP_BLOCK} is {gang.block}, which would split a pod of {largest} dies", fix)


def _devices(subject: Subject) -> int:
    return int(peak((request.container.kind, request.count or 0) for request in subject.requests))


def _for_huawei(job: Job) -> Findings:
    statement = job.statement
    if not statement or not statement.hardware.blocks:
        return
    judged = read_job(statement, job.tasks(), job.workload, job.pod_sets)
    written = statement.annotations.get(SP_BLOCK)
    block = whole_number(written.text) if written else judged.total
    path, node = written.path if written else statement.path, statement.hardware.node
    if written and not block:
        problem = f"{SP_BLOCK} is {quoted(written.text)}, which is no whole number above 0"
        fix = f'give the dies of one block, such as "{2 * node}"'
        yield Finding(path, problem, fix, doubtful=statement.doubtful)
    elif not block or any(task.count not in judged.counts for task in judged.tasks):
        return  # The counts must be mended first, and that may mend the block.
    elif written and (fault := _fault(judged, block)):
        alone = judged.may_run_apart and all(task.count == block for task in judged.tasks)
        # For these SuperPods Huawei ships a sample with one chip in a block of 8, which its source refuses.
        as_shipped = statement.hardware.blocks == "any" and block <= node and (judged.pods or 1) == 1
        problem, fix = f"{SP_BLOCK} is {block}, {fault}", f"use {either(_right_blocks(judged))}"
        yield Finding(path, problem, fix, doubtful=statement.doubtful or alone or as_shipped)
    elif block > SUPER_POD_NODES * node:
        problem = f"a block of {block} dies takes {block // node} nodes, and a SuperPod has {SUPER_POD_NODES}"
        fix = f"set a smaller {SP_BLOCK}, unless your scheduler's super-pod-size is larger"
        yield Finding(path, problem, fix, doubtful=True)


def _fault(job: HuaweiJob, block: int) -> str | None:
    hardware, count = job.statement.hardware, job.tasks[0].count
    if job.pods == 1 or (job.pods is None and (count != hardware.node or block == count)):
        return None if block == count else f"but for a pod that runs alone it must be the pod's {count}"
    if block % hardware.node and not (hardware.blocks == "any" and block < hardware.node):
        return f"but it counts dies, and must be a multiple of a node's {hardware.node}"
    if job.total and job.total % block:
        return f"which does not divide the job's {job.total} dies"
    return None


def _right_blocks(job: HuaweiJob) -> list[int]:
    node, count = job.statement.hardware.node, job.tasks[0].count
    if job.pods == 1 or count != node:
        return [int(count)]
    sizes = range(node, SUPER_POD_NODES * node + 1, node)
    return [size for size in sizes if (job.total or 0) % size == 0][:_MOST_SUGGESTIONS]


RULE = Rule(
    "sp-block",
    "deny",
    "An `sp-block` that does not divide its [gang](gangs.md#superpod-blocks) or [job](huawei.md#sp-block)",
    job=check,
    about_groups=True,
)
