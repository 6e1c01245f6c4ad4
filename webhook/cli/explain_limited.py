"""npugate explain, for an account that may see only its own namespace."""

import argparse
from typing import Any, get_args

from webhook.cli.manifests import Manifest, read_manifests
from webhook.kube.api import Api
from webhook.kube.own_namespace import Stored, dry_run_copy, last_warning, read_stored, why_unscheduled
from webhook.model.errors import InputError
from webhook.model.text import counted
from webhook.report.explain import Explanation
from webhook.report.shortage import Outlook

_LIMITED = (
    "Your account may not list the cluster's nodes and pods, so this is from your namespace and a dry run."
)


async def explain_limited(arguments: argparse.Namespace, api: Api) -> list[Explanation]:
    namespace, explanations = arguments.namespace or api.namespace, list[Explanation]()
    for item in read_manifests(arguments.filename, False) if arguments.filename else ():
        if not isinstance(item, Manifest):
            raise InputError(str(item))
        explanations.append(await _if_created(api, item.namespace(namespace), item.name, item.value))
    if not arguments.filename:
        kind, _, name = arguments.pod.rpartition("/")
        stored = await read_stored(api, namespace, kind or "pod", name)
        explanations.append(await _as_it_stands(api, namespace, arguments.pod, stored))
    if not explanations:
        raise InputError(f"{', '.join(arguments.filename)}: holds no Kubernetes object; check what wrote it")
    explanations[-1].notes.append(_LIMITED)
    return explanations


async def _if_created(api: Api, namespace: str, name: str, manifest: dict[str, Any]) -> Explanation:
    tried, label = await dry_run_copy(api, namespace, manifest), f"{namespace}/{name}"
    if tried.status < 500 and '.npugate.io" denied' in tried.answer:
        return Explanation(label, "denied", tried.answer.partition("denied the request: ")[2])
    notes = [f"The dry run failed: {tried.answer}"] if tried.status >= 300 and tried.status != 409 else []
    for warning in tried.warnings:
        outlook, _, detail = warning.partition(": ")
        if outlook in get_args(Outlook):
            return Explanation(label, outlook, detail, notes=notes)
    return Explanation(label, "not judged", "the dry run gave no forecast", notes=notes)


async def _as_it_stands(api: Api, namespace: str, name: str, stored: Stored) -> Explanation:
    live = [pod for pod in stored.pods if not pod.finished]
    waiting, label = [pod for pod in live if not pod.spec.node_name], f"{namespace}/{name}"
    if not live and (stored.pods or stored.ending):
        return Explanation(label, "finished", stored.ending or "its pods have ended, and hold nothing")
    if live and not waiting:
        nodes = ", ".join(sorted({pod.spec.node_name or "" for pod in live}))
        unwell = [(pod, await last_warning(api, namespace, pod.uid, "DeviceFailed")) for pod in live]
        notes = [f"{pod.name}: {warning}." for pod, warning in unwell if warning]
        return Explanation(label, "bound", f"it is on {nodes}", notes=stored.lack + notes)
    new = await _if_created(api, namespace, name, stored.manifest)
    if not waiting:
        said = await last_warning(api, namespace, stored.manifest["metadata"]["uid"])
        new.notes[:0] = [
            "It has no pod now, so this is about new ones.",
            *([f"Its last warning: {said}"] if said else []),
        ]
        return new
    said = await why_unscheduled(api, waiting[0])
    gates = ", ".join(gate.name or "" for gate in waiting[0].spec.scheduling_gates or ())
    why = (
        f"the gate {gates} holds it" if gates else said or "no scheduler has said why, so none may be running"
    )
    count = f"{len(waiting)} of {counted(len(live), 'pod')} {'waits' if len(waiting) == 1 else 'wait'}; "
    notes = [f"If it were created anew: {new.outlook}: {new.summary}", *new.notes]
    outlook = "never fits" if new.outlook == "never fits" else "must wait"
    return Explanation(label, outlook, count * (len(live) > 1) + why, notes=notes)
