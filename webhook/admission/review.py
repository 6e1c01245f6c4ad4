"""The one entry to admission, for the server and the command line alike."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
from msgspec import Struct

from webhook.admission import guard
from webhook.admission.editor import PodEditor
from webhook.admission.mutate import default_mode_setting, mutate
from webhook.admission.reapply import restore
from webhook.admission.subject import Job, Subject
from webhook.admission.templates import changes_amounts, final_amounts
from webhook.admission.verdict import Batch, Verdict, checks_of, run, verdict_on
from webhook.admission.workloads import Field, PodSet, Workload, kind_of, read_pod, read_workload
from webhook.model.errors import InputError
from webhook.model.findings import Finding, Path
from webhook.model.policy import Settings
from webhook.wire import keys, kueue
from webhook.wire.limits import decode_json
from webhook.wire.membership import LWS_GROUP
from webhook.wire.objects import Object, Pod
from webhook.wire.requests import UnreadableField
from webhook.wire.review import AdmissionRequest, PodCreation, UserInfo

_PODS = msgspec.json.Decoder(Pod)
_OBJECTS = msgspec.json.Decoder(Object)
_ANY_OBJECTS = msgspec.json.Decoder(dict[str, Any])
_POD, _BINDING = ("", "Pod"), ("", "Binding")
_OF_REQUESTS, _OF_PODS, _OF_JOBS = checks_of("request"), checks_of("pod"), checks_of("job")
_OF_MANIFESTS, _OF_WRITES = checks_of("manifest"), checks_of("write")
_OF_PLAIN_PODS = checks_of("job", groups=False)


class Stage(Struct, frozen=True):
    """What a route does. Mutation also validates, so that it admits nothing that validation would not."""

    mutates: bool = False
    validates: bool = False
    allocations_only: bool = False


BOTH = Stage(mutates=True, validates=True)


def review_request(request: AdmissionRequest, stage: Stage, settings: Settings) -> Verdict:
    if isinstance(request, PodCreation):
        return review_pod(request.object, request.namespace or request.object.namespace, stage, settings)
    if request.operation not in ("CREATE", "UPDATE", None):
        return Verdict()
    updating = request.operation == "UPDATE"
    if request.kind:
        kind = request.kind.group or "", request.kind.kind or ""
    else:
        kind = kind_of(decode_json(request.object, _ANY_OBJECTS, "an object"))
    if kind == _BINDING or (kind == _POD and updating):
        return _review_write(request, kind == _POD, stage, settings)
    if kind == _POD:
        pod = decode_json(request.object, _PODS, "a pod")
        return review_pod(pod, request.namespace or pod.namespace, stage, settings)
    if stage.allocations_only or request.sub_resource or not _may_name_devices(request, settings):
        return Verdict()
    new = decode_json(request.object, _ANY_OBJECTS, "an object")
    old = decode_json(request.old_object, _ANY_OBJECTS, "an old object") if updating else None
    return _review_workload(new, old, request.namespace or "", settings, stage.mutates)


def review_manifest(
    manifest: dict[str, Any], namespace: str, settings: Settings, stage: Stage = BOTH
) -> Verdict:
    """The verdict that creating the object would get."""
    if kind_of(manifest) != _POD:
        if stage.allocations_only:
            return Verdict()
        return _review_workload(manifest, None, namespace, settings, stage.mutates)
    pod = read_pod(manifest)
    # The API server drops the fields that a pod does not have, so only a file can show these.
    judged = not stage.allocations_only and not is_opted_out(pod.labels)
    in_file = run(_OF_MANIFESTS, read_workload(manifest, settings)) if judged else []
    return review_pod(pod, namespace, stage, settings, in_file)


def review_scaling(request: AdmissionRequest, workload: dict[str, Any], settings: Settings) -> Verdict:
    """The verdict on a Scale, taken as an update of its workload."""
    with suppress(InputError):
        replicas = Field(decode_json(request.object, _ANY_OBJECTS, "a Scale"))["spec"]["replicas"].count(0)
        scaled = workload | {"spec": {**Field(workload)["spec"].mapping, "replicas": replicas}}
        return _review_workload(scaled, workload, request.namespace or "", settings, False)
    return Verdict()


def review_pod(
    pod: Pod, namespace: str, stage: Stage, settings: Settings, known: list[Finding] | None = None
) -> Verdict:
    """Judges a new pod, which mutation changes in place."""
    editor = PodEditor(pod)
    findings = _judge_allocation(pod, stage, editor, settings) + (known or [])
    new_pods = []
    if not stage.allocations_only and not is_opted_out(pod.labels):
        subject = Subject(pod, namespace, settings)
        job = Job([subject])
        findings += _judge_pod(subject, stage, editor)
        if subject.is_judged:
            findings += run(_OF_PLAIN_PODS if subject.is_plain else _OF_JOBS, job)
        new_pods.append((subject, 1))
    verdict = verdict_on(findings, settings.policy, namespace)
    verdict.patch = editor.patch if verdict.allowed else []
    _add_pods(verdict, new_pods, may_be_mutated=not stage.mutates)
    return verdict


def is_opted_out(labels: Any) -> bool:
    return hasattr(labels, "get") and labels.get(keys.OPT_OUT) == "ignore"


def _may_name_devices(request: AdmissionRequest, settings: Settings) -> bool:
    """Whether the body mentions a device's domain. Most workloads do not, and need not be read."""
    names = ("huawei.com/", "npugate.io/", *settings.catalogue.resources, *settings.aliases.resources)
    body = bytes(request.object).lower()
    return any(domain.encode() in body for domain in {name.partition("/")[0].lower() for name in names})


def _judge_allocation(pod: Pod, stage: Stage, editor: PodEditor, settings: Settings) -> list[Finding]:
    fields = guard.allocation_fields(pod, settings.catalogue)
    if not fields:
        return []
    if stage.mutates:
        guard.strip(fields, editor)
    return run(_OF_WRITES, guard.Write(None, pod, settings.catalogue, fields if stage.mutates else ()))


def _judge_pod(subject: Subject, stage: Stage, editor: PodEditor) -> list[Finding]:
    if stage.mutates:
        mutate(subject, editor)
    findings = []
    for request in subject.requests + subject.aliased:
        findings += run(_OF_REQUESTS, subject, request)
    return findings + run(_OF_PODS, subject) if subject.is_judged else findings


def _add_pods(verdict: Verdict, new_pods: list[tuple[Subject, int]], may_be_mutated: bool = False) -> None:
    for subject, count in new_pods:
        gang, pod_set = subject.membership(), subject.pod_set
        if (subject.allocated_here or gang) and not subject.is_bare:
            batch = Batch(subject.pod, count, default_mode_setting(subject, may_be_mutated))
            if pod_set:
                # Each group of a LeaderWorkerSet is queued alone.
                whole = pod_set.size if LWS_GROUP in subject.pod.labels else pod_set.count
                batch.per_workload, batch.least = whole, pod_set.least
            if gang and pod_set:
                batch.gang = f"{gang.key} {() if pod_set.names_gang else pod_set.job}"
                batch.per_gang = 0 if pod_set.names_gang else pod_set.size
                batch.joins_running_gang = count < pod_set.size and pod_set.size - count >= gang.size
            verdict.pods.append(batch)
        if count and subject.foreign:
            verdict.foreign += [name for container, name in subject.foreign if container.amount(name)]


def _review_write(request: AdmissionRequest, is_pod: bool, stage: Stage, settings: Settings) -> Verdict:
    """Judges an update of a pod, or a Binding, whose annotations are copied to the pod."""
    namespace, user = request.namespace or "", request.user_info or UserInfo()
    restores = is_pod and stage.mutates and not stage.allocations_only and not request.sub_resource
    guarded = stage.validates and not guard.is_trusted(user.username or "", user.groups or (), settings)
    if not restores and not guarded:
        return Verdict()
    decoder: Any = _PODS if restores else _OBJECTS
    new = decode_json(request.object, decoder, "an object")
    old: Any = decode_json(request.old_object, decoder, "an old object") if is_pod else Object()
    editor = PodEditor(new)
    if restores and not is_opted_out(new.labels):
        with suppress(UnreadableField):  # Such a pod missed mutation, so there is nothing to put back.
            restore(Subject(new, namespace, settings), old, editor)
    findings = run(_OF_WRITES, guard.Write(old, new, settings.catalogue)) if guarded else []
    verdict = verdict_on(findings, settings.policy, namespace)
    verdict.patch = editor.patch if verdict.allowed else []
    return verdict


def _review_workload(
    manifest: dict[str, Any], old: dict[str, Any] | None, namespace: str, settings: Settings, mutates: bool
) -> Verdict:
    """Judges a workload, or what an update changes. A patch fights GitOps tools, so only Kueue's get one."""
    if kind_of(manifest)[0] == kueue.API_GROUP:  # Its Workloads copy templates that were judged already.
        return Verdict()
    workload = read_workload(manifest, settings)
    if is_opted_out(workload.manifest["metadata"]["labels"].mapping):
        return Verdict()
    before = read_workload(old, settings) if old is not None else None
    is_changed = before is None or changes_amounts(workload, before)
    # Kueue's own updates start and stop a job, and may lower its size. To refuse one would strand its quota.
    if not is_changed and any(each.is_admitted for each in workload.pod_sets):
        return Verdict()
    patches = mutates and is_changed and bool(workload.queue) and workload.adapter.queued == "by template"
    try:
        return _verdict_on_workload(workload, before, namespace, patches)
    except UnreadableField:
        # It was stored so, and must stay possible to scale down and to delete.
        if before and {each.identity for each in workload.device_sets} <= {
            each.identity for each in before.pod_sets
        }:
            return Verdict()
        raise


def _verdict_on_workload(
    workload: Workload, before: Workload | None, namespace: str, patches: bool
) -> Verdict:
    running: Counter[bytes] = Counter()
    old_faults = set()
    if before:
        for pod_set in before.device_sets:
            running[pod_set.identity] += pod_set.count
        with suppress(UnreadableField):
            old_faults = {_fault_in(before, each) for each in _judge_workload(before, namespace)[1]}
    of_pods, of_whole = _judge_workload(workload, namespace)
    findings, new_pods, changed, grown = [], [], False, False
    for subject, pod_set, found in of_pods:
        identity = pod_set.identity if before else b""
        if identity not in running:
            findings += found
            new_pods.append((subject, pod_set.count))
            changed = True
            continue
        kept = min(running[identity], pod_set.count)
        running[identity] -= kept
        grown |= pod_set.count > kept
        if pod_set.count > kept and verdict_on(found, workload.settings.policy, namespace).allowed:
            new_pods.append((subject, pod_set.count - kept))
    for finding in of_whole:
        # An old fault must not stop anyone from scaling down.
        finding.doubtful |= not changed and not grown and _fault_in(workload, finding) in old_faults
        findings.append(finding)
    verdict = verdict_on(findings, workload.settings.policy, namespace)
    _add_pods(verdict, new_pods)
    if patches and verdict.allowed:
        verdict.patch = [each for subject, _, _ in of_pods for each in final_amounts(workload, subject)]
    for batch in verdict.pods if workload.adapter.queued == "by pod" else ():
        batch.per_workload = 1
    verdict.rollout = workload.rollout(before) if changed else None
    return verdict


def _fault_in(workload: Workload, finding: Finding) -> tuple[str, Path, str]:
    """What identifies a finding across an update: its rule, its path and any annotation's value."""
    annotations = workload.manifest["metadata"]["annotations"]
    return finding.rule, finding.path, annotations[str(finding.path[-1])].text


def _judge_workload(
    workload: Workload, namespace: str
) -> tuple[list[tuple[Subject, PodSet, list[Finding]]], list[Finding]]:
    """The findings about each kind of pod, and those about its jobs and the manifest as a whole."""
    of_pods, of_whole = [], run(_OF_MANIFESTS, workload)
    for pod_sets, with_devices in workload.jobs():
        subjects = []
        for pod_set in with_devices:
            pod = pod_set.pod()
            if not is_opted_out(pod.labels):
                with _located(pod_set):
                    subjects.append((Subject(pod, namespace, workload.settings, pod_set), pod_set))
        job = Job([subject for subject, _ in subjects], workload, pod_sets)
        of_pods += [(subject, pod_set, _judge_template(subject, pod_set)) for subject, pod_set in subjects]
        of_whole += run(_OF_JOBS, job)
    return of_pods, of_whole


def _judge_template(subject: Subject, pod_set: PodSet) -> list[Finding]:
    editor = PodEditor(subject.pod)
    findings = _judge_allocation(subject.pod, BOTH, editor, subject.settings)
    findings += _judge_pod(subject, BOTH, editor)
    for finding in findings:
        finding.path = pod_set.locate(finding.path)
        finding.container = None if pod_set.bare else finding.container
    return findings


@contextmanager
def _located(pod_set: PodSet) -> Iterator[None]:
    try:
        yield
    except UnreadableField as error:
        raise UnreadableField(pod_set.locate(error.path), error.cause) from None
