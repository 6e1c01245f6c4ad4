from collections.abc import Mapping

from webhook.admission import mindcluster
from webhook.admission.rule import Findings, Rule
from webhook.admission.subject import Job, Subject
from webhook.model.findings import Finding, Path, field_name
from webhook.wire import keys


def check(job: Job) -> Findings:
    for subject in job.subjects:
        labels, annotations = subject.pod.labels, subject.annotations
        ours = keys.pod_annotations(subject.settings.catalogue)
        if subject.foreign or keys.OPT_OUT in annotations or not ours.isdisjoint(labels):
            yield from _in_wrong_map(subject, labels, annotations, None)
    for holder in job.outer:
        above, first = holder["annotations"].mapping, job.subjects[0]
        yield from _in_wrong_map(first, holder["labels"].mapping, above, holder.path)
        for key in sorted(key for key in keys.pod_annotations(first.settings.catalogue) if key in above):
            if lacking := [
                each for each in job.subjects if _reads(each, key) and key not in each.annotations
            ]:
                problem = f"{key} is set under {field_name(holder.path)}, which its pods never see"
                yield Finding((*holder.path, "annotations", key), problem, f"move it to {_home(lacking[0])}")


def _in_wrong_map(
    subject: Subject, labels: Mapping[str, object], annotations: Mapping[str, object], holder: Path | None
) -> Findings:
    def place(section: str, key: str) -> Path:
        return (*holder, section, key) if holder else subject.locate(("metadata", section, key))

    known = {
        key
        for key in labels.keys() & keys.pod_annotations(subject.settings.catalogue)
        if _reads(subject, key)
    }
    for key in sorted(labels.keys() & (known | mindcluster.JOB_ANNOTATIONS if subject.foreign else known)):
        if key not in subject.annotations and not (holder and key in annotations):
            problem = f"{key} is a label, where nothing reads it"
            yield Finding(place("labels", key), problem, f"move it to {_home(subject)}")
    if annotations.get(keys.OPT_OUT) == "ignore":
        problem = f"{keys.OPT_OUT} is an annotation, where nothing reads it"
        yield Finding(place("annotations", keys.OPT_OUT), problem, "make it a label")


def _reads(subject: Subject, key: str) -> bool:
    return bool(subject.requests) and (subject.schedules_gangs or key not in keys.FOR_GANGS)


def _home(subject: Subject) -> str:
    return field_name(subject.locate(("metadata", "annotations")))


RULE = Rule(
    "misplaced-annotation",
    "warn",
    "An annotation written as a label, or on a workload that does not hand it down to its pods",
    job=check,
)
