"""The one entry to admission, for the server and the command line alike."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from webhook.admission import guard
from webhook.admission.editor import Operation, PodEditor
from webhook.admission.mutate import mutate
from webhook.admission.subject import MOST_CONTAINERS, Subject, too_many_containers
from webhook.admission.validate import AMOUNT_RULES, known_resources, looks_like_ascend, validate
from webhook.admission.workloads import PodTemplate, pod_templates, read_pod
from webhook.model.findings import Finding
from webhook.model.policy import Settings
from webhook.wire import keys
from webhook.wire.limits import decode_json
from webhook.wire.objects import Object, Pod
from webhook.wire.requests import UnreadableField
from webhook.wire.review import AdmissionRequest, GroupKind, UserInfo

_MOST_FAULTS_LISTED = 100
_PODS = msgspec.json.Decoder(Pod)
_OBJECTS = msgspec.json.Decoder(Object)
_ANY_OBJECTS = msgspec.json.Decoder(dict[str, Any])


class Stage(Struct, frozen=True):
    """What a route does. Mutation also validates, so that it admits nothing that validation would not."""

    mutates: bool = False
    validates: bool = False
    allocations_only: bool = False


BOTH = Stage(mutates=True, validates=True)


class Verdict(Struct):
    denials: list[Finding] = []
    warnings: list[Finding] = []
    patch: list[Operation] = []
    # The device pods that npugate would schedule, as admitted, each with its number of replicas.
    pods: list[tuple[Pod, int]] = []

    @property
    def allowed(self) -> bool:
        return not self.denials

    @property
    def denial_message(self) -> str:
        faults = [
            f"{fault.message} ({fault.rule}, at {fault.field})"
            for fault in self.denials[:_MOST_FAULTS_LISTED]
        ]
        if len(self.denials) == 1:
            return faults[0]
        if len(self.denials) > len(faults):
            faults.append(f"and {len(self.denials) - len(faults)} more; npugate check lists them all")
        return "\n- ".join([f"{len(self.denials)} faults:", *faults])

    def add(self, findings: Iterable[Finding], namespace: str, settings: Settings) -> None:
        for finding in findings:
            action = settings.policy.action(finding.rule, namespace)
            if action != "off":
                (self.denials if action == "deny" else self.warnings).append(finding)


def review_request(request: AdmissionRequest, stage: Stage, settings: Settings) -> Verdict:
    if request.operation not in ("CREATE", "UPDATE", None):
        return Verdict()
    updating = request.operation == "UPDATE"
    kind = request.kind or _kind_of(decode_json(request.object, _ANY_OBJECTS, "an object"))
    if not kind.group and (kind.kind == "Binding" or (kind.kind == "Pod" and updating)):
        return _review_write(request, settings) if stage.validates else Verdict()
    if not kind.group and kind.kind == "Pod":
        pod = decode_json(request.object, _PODS, "a pod")
        return review_pod(pod, request.namespace or pod.namespace, stage, settings)
    if stage.allocations_only or request.sub_resource:
        return Verdict()
    workload = decode_json(request.object, _ANY_OBJECTS, "an object")
    old = decode_json(request.old_object, _ANY_OBJECTS, "an old object") if updating else None
    return _review_workload(workload, old, request.namespace or "", settings)


def review_manifest(
    manifest: dict[str, Any], namespace: str, settings: Settings, stage: Stage = BOTH
) -> Verdict:
    """What creating the object would give."""
    if _kind_of(manifest) == GroupKind("", "Pod"):
        return review_pod(read_pod(manifest), namespace, stage, settings)
    return Verdict() if stage.allocations_only else _review_workload(manifest, None, namespace, settings)


def review_pod(pod: Pod, namespace: str, stage: Stage, settings: Settings) -> Verdict:
    """Judges a new pod, which mutation changes in place."""
    editor, verdict = PodEditor(pod), Verdict()
    if stage.mutates:
        notices, findings = guard.strip_allocation(pod, settings.catalogue, editor), []
    else:
        notices, findings = [], guard.forged_allocation(pod, settings.catalogue)
    if not stage.allocations_only and not is_opted_out(pod.labels):
        subject = Subject(pod, namespace, settings)
        if stage.mutates:
            changes, conflicts = mutate(subject, editor)
            notices += changes
            findings += conflicts
        findings += validate(subject)
        if subject.requests and subject.ours:
            verdict.pods.append((pod, 1))
    verdict.add(notices + findings, namespace, settings)
    if verdict.allowed:
        verdict.patch = editor.patch
    else:
        # A denied pod is not changed, so news of changes would mislead.
        changed = {notice.rule for notice in notices}
        verdict.warnings = [warning for warning in verdict.warnings if warning.rule not in changed]
    return verdict


def is_opted_out(labels: Any) -> bool:
    return hasattr(labels, "get") and labels.get(keys.OPT_OUT) == "ignore"


def _kind_of(manifest: dict[str, Any]) -> GroupKind:
    return GroupKind(
        str(manifest.get("apiVersion") or "").rpartition("/")[0], str(manifest.get("kind") or "Pod")
    )


def _review_write(request: AdmissionRequest, settings: Settings) -> Verdict:
    """An update of a pod, or a Binding, whose annotations are copied to the pod."""
    verdict, user = Verdict(), request.user_info or UserInfo()
    if guard.is_trusted(user.username or "", user.groups or (), settings):
        return verdict
    new = decode_json(request.object, _OBJECTS, "an object")
    old = (
        decode_json(request.old_object, _OBJECTS, "an old object")
        if request.operation == "UPDATE"
        else Object()
    )
    verdict.add(guard.changed_allocation(old, new, settings.catalogue), request.namespace or "", settings)
    return verdict


def _review_workload(
    workload: dict[str, Any], old: dict[str, Any] | None, namespace: str, settings: Settings
) -> Verdict:
    """Never a patch, which would fight GitOps tools."""
    verdict = Verdict()
    metadata = workload.get("metadata")
    if isinstance(metadata, dict) and is_opted_out(metadata.get("labels")):
        return verdict
    before = {template.identity: template.replicas for template in pod_templates(old)} if old else {}
    templates = [template for template in pod_templates(workload) if _names_devices(template, settings)]
    if before:
        scaled = [template for template in templates if template.identity in before]
        templates = [template for template in templates if template.identity not in before]
        verdict.pods = _added_replicas(scaled, before, namespace, settings)
    if sum(len(template.containers) for template in templates) > MOST_CONTAINERS:
        raise too_many_containers()
    for template in templates:
        pod = template.pod()
        try:
            review = _review_bare if template.bare else _review_template
            found = review(pod, namespace, settings)
        except UnreadableField as error:
            raise UnreadableField(template.locate(error.path), error.cause) from None
        verdict.denials += (_located(finding, template) for finding in found.denials)
        verdict.warnings += (_located(finding, template) for finding in found.warnings)
        verdict.pods += ((made, template.replicas) for made, _ in found.pods)
    return verdict


def _added_replicas(
    templates: list[PodTemplate], before: dict[bytes, int], namespace: str, settings: Settings
) -> list[tuple[Pod, int]]:
    """For the forecast alone: an unchanged template is never denied."""
    grown = [(template, template.replicas - before[template.identity]) for template in templates]
    grown = [(template, added) for template, added in grown if added > 0 and not template.bare]
    pods: list[tuple[Pod, int]] = []
    for template, added in grown if sum(len(each.containers) for each, _ in grown) <= MOST_CONTAINERS else ():
        with suppress(UnreadableField):
            verdict = _review_template(template.pod(), namespace, settings)
            pods += [(pod, added) for pod, _ in verdict.pods if verdict.allowed]
    return pods


def _names_devices(template: PodTemplate, settings: Settings) -> bool:
    """Something that only looks like a pod, and has no devices, must not fail for its odd fields."""
    return any(
        name in settings.catalogue.resources or looks_like_ascend(name)
        for container in template.containers
        if isinstance(resources := container.get("resources"), dict)
        for section in ("limits", "requests")
        if isinstance(resources.get(section), dict)
        for name in resources[section]
    )


def _review_template(pod: Pod, namespace: str, settings: Settings) -> Verdict:
    return review_pod(pod, namespace, BOTH, settings)


def _review_bare(pod: Pod, namespace: str, settings: Settings) -> Verdict:
    """The rest of such a pod is up to its operator, so only the amounts can be judged."""
    verdict, subject = Verdict(), Subject(pod, namespace, settings)
    notices, _ = mutate(subject, PodEditor(pod))
    findings = list(known_resources(subject))
    for request in subject.requests:
        for rule in AMOUNT_RULES:
            findings += rule(subject, request)
    verdict.add(notices + findings, namespace, settings)
    return verdict


def _located(finding: Finding, template: PodTemplate) -> Finding:
    container = None if template.bare else finding.container
    return msgspec.structs.replace(finding, path=template.locate(finding.path), container=container)
