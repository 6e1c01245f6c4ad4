"""Reads a workload with its pods, and dry-runs a copy of it, with no rights outside its namespace."""

import re
from contextlib import suppress
from copy import deepcopy
from typing import Any

import msgspec
from msgspec import Struct

from webhook.admission.workloads import Field
from webhook.kube.api import Api, ApiError, DryRun, resource_path
from webhook.kube.discovery import Discovery
from webhook.kube.watch import decode, pages
from webhook.model.errors import InputError
from webhook.model.text import quoted
from webhook.wire.objects import Object, Pod

_OBJECTS = msgspec.json.Decoder(dict[str, Any])
_WRITTEN = ("name", "generateName", "labels", "annotations", "ownerReferences")
# The API server gives a Job these, and refuses those of another Job.
_JOB_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")


class Stored(Struct):
    """An object in the cluster, with the pods that it is or controls."""

    manifest: dict[str, Any]
    pods: list[Pod]

    @property
    def ending(self) -> str | None:
        """How a job has ended, if it has."""
        said = self._conditions("Complete", "Completed", "Succeeded", "Failed")
        return "; ".join(said) or None

    @property
    def lack(self) -> list[str]:
        """A sentence, if it has fewer pods than replicas, with the reason if its status gives one."""
        wanted, made = (
            Field(self.manifest)["spec"]["replicas"].count(0),
            sum(not pod.finished for pod in self.pods),
        )
        why = "; ".join(self._conditions("ReplicaFailure"))
        is_short = made < wanted and bool(made or why)
        return [f"It has made only {made} of its {wanted} replicas: {why or 'see its events'}."] * is_short

    def _conditions(self, *types: str) -> list[str]:
        return [
            f"{each['type'].text}: {each['message'].text or each['reason'].text}".removesuffix(": ")
            for each in Field(self.manifest)["status"]["conditions"].objects()
            if each["type"].text in types and each["status"].text == "True"
        ]


class _Event(Object):
    message: str = ""


async def read_stored(api: Api, namespace: str, kind: str, name: str) -> Stored:
    discovery = Discovery(api)
    resource = await discovery.called(kind)
    try:
        manifest = decode(await api.request("GET", resource.path(namespace, name)), _OBJECTS)
    except ApiError as error:
        if error.status != 404:
            raise
        raise InputError(
            f"there is no {resource.kind} {quoted(name)} in namespace {namespace}; check its name, and -n"
        ) from None
    if (resource.api_version, resource.kind) == ("v1", "Pod"):
        return Stored(manifest, [msgspec.convert(manifest, Pod)])
    pods = [
        pod async for page in pages(api, resource_path("pods", namespace), Pod) for pod in page.items or ()
    ]
    return Stored(
        manifest, [pod for pod in pods if await discovery.is_under(pod, manifest["metadata"]["uid"])]
    )


async def last_warning(api: Api, namespace: str, uid: str, reason: str = "") -> str | None:
    """The message of an object's latest Warning event, if there is one and it may be read."""
    with suppress(ApiError):
        query = {
            "fieldSelector": f"involvedObject.uid={uid},type=Warning" + f",reason={reason}" * bool(reason)
        }
        body = await api.request("GET", resource_path("events", namespace), query=query)
        events = [msgspec.convert(each, _Event) for each in decode(body, _OBJECTS)["items"]]
        return max(events, key=lambda each: each.version).message if events else None
    return None


async def why_unscheduled(api: Api, pod: Pod) -> str | None:
    """What its scheduler last said of a pod, without kube-scheduler's remarks on preemption."""
    stored = decode(await api.request("GET", resource_path("pods", pod.namespace, pod.name)), _OBJECTS)
    conditions = stored["status"].get("conditions", ())
    said = next((each.get("message", "") for each in conditions if each["type"] == "PodScheduled"), "")
    return re.split(r" (?:no new claims|preemption:)", said)[0] or None


async def dry_run_copy(api: Api, namespace: str, manifest: dict[str, Any]) -> DryRun:
    """Dry-runs the creation of an object. Admission answers even if one of that name exists."""
    resource = await Discovery(api).of_kind(str(manifest.get("apiVersion")), str(manifest.get("kind")))
    if resource is None:
        return DryRun(
            404, f"the cluster has no such kind as {quoted(manifest.get('kind'))} in namespaces", []
        )
    return await api.dry_run(resource.path(namespace), as_new(manifest))


def as_new(manifest: dict[str, Any]) -> dict[str, Any]:
    """A stored object without what the API server has added to it."""
    metadata = manifest.get("metadata") or {}
    if "uid" not in metadata:
        return manifest
    new = deepcopy(manifest | {"metadata": {key: metadata[key] for key in _WRITTEN if key in metadata}})
    new.pop("status", None)
    if (new["apiVersion"], new["kind"]) == ("batch/v1", "Job") and not new["spec"].get("manualSelector"):
        del new["spec"]["selector"]
        for key in _JOB_LABELS:
            for labelled in new, new["spec"]["template"]:
                labelled["metadata"].get("labels", {}).pop(key, None)
    return new
