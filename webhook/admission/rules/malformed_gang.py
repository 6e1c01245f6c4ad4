from webhook.admission.rule import Findings, Rule
from webhook.admission.subject import Job, Subject
from webhook.model.findings import Finding, Path
from webhook.model.text import either, quoted
from webhook.wire import keys
from webhook.wire.membership import LARGEST_GANG, LWS_GROUP, pod_group_of, read_number
from webhook.wire.requests import UnreadableField

_NUMBERS = {
    keys.GANG_SIZE: (1, LARGEST_GANG, 'give the number of pods that must start together, such as "4"'),
    keys.RANK: (0, 10**9, 'give its place in the gang, such as "0", or leave it out'),
    keys.SP_BLOCK: (1, 10**9, 'give the dies of one block, such as "32"'),
}
_LONGEST_NAME = 253


def check_pod(subject: Subject) -> Findings:
    if not subject.annotations and not subject.in_gang:
        return
    annotations, labels = subject.annotations, subject.pod.labels
    written = [key for key in (keys.GANG_SIZE, keys.GANG, keys.RANK) if key in annotations]
    if written and not subject.schedules_gangs:
        problem = f"{written[0]} is set, but only npugate's scheduler reads it"
        yield Finding(_at(written[0]), problem, "use your scheduler's own gangs", doubtful=True)
    if not subject.schedules_gangs or not (written or subject.in_gang):
        return
    for key, (least, most, fix) in _NUMBERS.items():
        try:
            read_number(annotations, key, least, most)
        except UnreadableField as error:
            yield Finding(_at(key), f"{key}: {error.cause}", fix)
    name = annotations.get(keys.GANG)
    has_group = LWS_GROUP in labels or keys.WORKLOAD_GANG in annotations or bool(pod_group_of(subject.pod))
    if name is not None and not (name.strip() and name.isprintable() and len(name) <= _LONGEST_NAME):
        yield Finding(_at(keys.GANG), f"{keys.GANG} is {quoted(name)}, which is no name", "give a short one")
    if keys.GANG_SIZE not in annotations and not has_group:
        yield Finding(
            _at(written[0]), f"{written[0]} is set, but the gang has no size", f"add {keys.GANG_SIZE}"
        )
    elif (
        name is None
        and not (has_group or subject.pod_set or subject.pod.controller)
        and annotations[keys.GANG_SIZE] != "1"
    ):
        problem = "the pod has no controller, so nothing says which pods its gang has"
        yield Finding(_at(keys.GANG_SIZE), problem, f"give them all the same {keys.GANG}")


def check_job(job: Job) -> Findings:
    for members in job.gangs():
        first, gang = members[0]
        apart = [each.pod_set for each, _ in members if each.pod_set and each.pod_set.has_own_controller]
        if apart and len(members) > 1 and not (apart[0].names_gang or gang.is_one_run):
            problem = f"its {apart[0].role.lower()} has a controller of its own, so its pods are not one gang"
            yield Finding(first.locate(_at(keys.GANG_SIZE)), problem, f"give them all the same {keys.GANG}")
        sizes = sorted({gang.size for _, gang in members})
        if len(sizes) > 1:
            path = members[-1][0].locate(_at(keys.GANG_SIZE))
            yield Finding(
                path, f"the gang's size is {either(sizes)}, by which pod is asked", "make them equal"
            )


def _at(key: str) -> Path:
    return "metadata", "annotations", key


RULE = Rule(
    "malformed-gang",
    "deny",
    "A [gang's](gangs.md) annotation that cannot be read, or that says too little",
    pod=check_pod,
    job=check_job,
    about_groups=True,
)
