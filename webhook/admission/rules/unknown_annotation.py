import re
from collections.abc import Mapping
from difflib import get_close_matches
from functools import lru_cache
from itertools import islice

from webhook.admission import mindcluster
from webhook.admission.rule import Findings, Rule
from webhook.admission.subject import Job, Subject
from webhook.model.findings import Finding
from webhook.model.text import quoted
from webhook.wire import keys

_PIN = re.compile(r"hami\.io/((?:no-)?use)-ascend.*-uuid", re.IGNORECASE)
_MOST_KEYS, _MOST_SUSPECTS = 256, 32
_LIKENESS = 0.85


def check(job: Job) -> Findings:
    for subject in job.subjects:
        for key, fix in _misspelt(subject, subject.annotations):
            yield Finding(subject.locate(("metadata", "annotations", key)), _problem(key), fix)
    for holder in job.outer:
        for key, fix in _misspelt(job.subjects[0], holder["annotations"].mapping):
            yield Finding((*holder.path, "annotations", key), _problem(key), fix)


def _problem(key: str) -> str:
    return f"nothing reads the annotation {quoted(key)} for this pod"


def _misspelt(subject: Subject, annotations: Mapping[str, object]) -> list[tuple[str, str]]:
    if not annotations:
        return []
    # Other people's keys may look like ours, as nvidia.com/use-gputype does.
    ours = _domains(keys.pod_annotations(subject.settings.catalogue))
    suspects = [
        key for key in islice(annotations, _MOST_KEYS) if "/" not in key or key.lower().startswith(ours)
    ]
    return [(key, fix) for key in suspects[:_MOST_SUSPECTS] if (fix := _fix(subject, key))]


@lru_cache(4)
def _domains(pod_annotations: frozenset[str]) -> tuple[str, ...]:
    return tuple({key[: key.index("/") + 1] for key in pod_annotations if "/" in key})


def _fix(subject: Subject, key: str) -> str | None:
    if subject.npus and (pin := _PIN.fullmatch(key)):
        chips = [request.chip.keys for request in subject.npus]
        pins = [chip.use_uuid if pin[1].lower() == "use" else chip.avoid_uuid for chip in chips]
        return None if key in pins else f"for its chip, write {pins[0]}"
    if key in keys.WRITTEN_HERE or keys.is_allocation(key, subject.settings.catalogue):
        return None
    meant = _nearest(key[:128], keys.pod_annotations(subject.settings.catalogue))
    return f"the nearest is {meant}" if meant else None


@lru_cache(1024)
def _nearest(key: str, pod_annotations: frozenset[str]) -> str | None:
    known = {_name(each): each for each in sorted(pod_annotations | mindcluster.JOB_ANNOTATIONS)}
    if key in known.values():
        return None
    # A key with no domain is short and anybody's, so only its case and separators may differ.
    close = get_close_matches(_name(key), known, 1, _LIKENESS if "/" in key else 1)
    return known[close[0]] if close else None


def _name(key: str) -> str:
    return re.sub("[-_.]", "", key.rpartition("/")[2].lower())


RULE = Rule(
    "unknown-annotation",
    "warn",
    "A misspelt annotation, or a list of devices for a chip that the pod does not ask for",
    job=check,
)
