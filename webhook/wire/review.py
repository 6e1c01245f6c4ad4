"""admission.k8s.io/v1 AdmissionReview messages."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from webhook.model.errors import InputError
from webhook.model.text import shortened
from webhook.wire.limits import check_depth, decode_json
from webhook.wire.objects import Object, Pod

MAX_BODY = 7 * 2**20

# The API server cuts a longer warning, and drops those past the total.
_LONGEST_WARNING = 256
_ALL_WARNINGS = 4000
_NULL = Raw(b"null")


class UserInfo(Struct, gc=False):
    username: str | None = None
    groups: list[str] | None = None


class GroupKind(Struct, gc=False):
    group: str | None = None
    kind: str | None = None


class Resource(Struct, gc=False):
    group: str = ""
    version: str = ""
    resource: str = ""


class AdmissionRequest(Struct, rename="camel", gc=False):
    uid: str
    kind: GroupKind | None = None
    resource: Resource | None = None
    operation: str | None = None
    namespace: str | None = None
    name: str | None = None
    sub_resource: str | None = None
    user_info: UserInfo | None = None
    dry_run: bool | None = None
    object: Raw = _NULL
    old_object: Raw = _NULL


class _Review(Struct, rename="camel", gc=False):
    request: AdmissionRequest
    api_version: str = "admission.k8s.io/v1"


class PodCreation(AdmissionRequest, kw_only=True, gc=False):
    """The commonest request, with its pod decoded in the same pass."""

    object: Pod  # type: ignore[assignment]


class _PodReview(_Review, gc=False):
    request: PodCreation


class _Target(Struct, gc=False):
    name: str


class Binding(Object, kw_only=True):
    target: _Target


_BINDINGS = msgspec.json.Decoder(Binding)
_REVIEWS, _POD_REVIEWS = msgspec.json.Decoder(_Review), msgspec.json.Decoder(_PodReview)
_POD = GroupKind("", "Pod")


def read_review(body: bytes) -> AdmissionRequest:
    check_depth(body)
    review = _pod_review(body) or decode_json(body, _REVIEWS, "an AdmissionReview")
    if review.api_version != "admission.k8s.io/v1":
        raise InputError("only admission.k8s.io/v1 is served; set admissionReviewVersions to [v1]")
    return review.request


def _pod_review(body: bytes) -> _Review | None:
    # Only a guess, from how the API server writes, so that other reviews are not decoded twice.
    start = body[:1024]
    if b'"kind":"Pod"' not in start or b'"operation":"CREATE"' not in start:
        return None
    try:
        review = decode_json(body, _POD_REVIEWS, "a pod's review")
    except InputError:
        return None
    request = review.request
    return (
        review
        if request.kind == _POD and request.operation == "CREATE" and not request.sub_resource
        else None
    )


def read_binding(request: AdmissionRequest) -> Binding:
    binding = decode_json(request.object, _BINDINGS, "a Binding")
    if not (binding.name and binding.target.name and request.namespace):
        raise InputError("not a Binding: it needs a namespace, a name and a target")
    return binding


def allowed(uid: str, warnings: list[str], patch: list[dict[str, Any]]) -> bytes:
    response: dict[str, Any] = {"uid": uid, "allowed": True}
    if patch:
        response["patchType"] = "JSONPatch"
        response["patch"] = msgspec.json.encode(patch)  # Bytes are encoded as base64.
    return _review(response, warnings)


def refused(uid: str, warnings: list[str], code: int, message: str) -> bytes:
    reason = "Forbidden" if code == 403 else "BadRequest"
    status = {"code": code, "reason": reason, "message": message}
    return _review({"uid": uid, "allowed": False, "status": status}, warnings)


def _review(response: dict[str, Any], warnings: list[str]) -> bytes:
    if warnings:
        response["warnings"] = _fitted(warnings)
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    return msgspec.json.encode(review)


def _fitted(warnings: list[str]) -> list[str]:
    distinct = list(dict.fromkeys(warnings))
    kept: list[str] = []
    room = _ALL_WARNINGS - _LONGEST_WARNING
    for warning in distinct:
        line = shortened(warning, _LONGEST_WARNING)
        room -= len(line)
        if room < 0:
            return [*kept, f"and {len(distinct) - len(kept)} more warnings; npugate check lists them all"]
        kept.append(line)
    return kept
