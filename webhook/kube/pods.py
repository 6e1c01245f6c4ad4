"""The reads and writes of single pods that scheduling needs."""

import secrets
from collections.abc import Mapping
from typing import Any

import msgspec

from webhook.kube.api import Api, ApiError, resource_path
from webhook.kube.watch import decode
from webhook.wire import keys
from webhook.wire.objects import Pod

_PODS = msgspec.json.Decoder(Pod)
# The API server's words for a UID that does not match. No pod's name can hold them.
_OTHER_UID = ("metadata.uid: ", "UID in precondition")
_CALL_SECONDS = 5
_LONGEST_LABEL = 63


async def get_pod(api: Api, namespace: str, name: str) -> Pod | None:
    try:
        return decode(
            await api.request("GET", resource_path("pods", namespace, name), timeout=_CALL_SECONDS), _PODS
        )
    except ApiError as error:
        if error.status == 404:
            return None
        raise


async def patch_pod(api: Api, namespace: str, name: str, uid: str, metadata: Mapping[str, Any]) -> Pod | None:
    """Patches a pod's metadata and returns the pod, or None if the one with that UID is gone."""
    patch = {"metadata": {"uid": uid, **metadata}}
    try:
        path = resource_path("pods", namespace, name)
        return decode(await api.request("PATCH", path, patch, timeout=_CALL_SECONDS), _PODS)
    except ApiError as error:
        if error.status == 404 or any(words in str(error) for words in _OTHER_UID):
            return None
        raise


async def touch_pod(api: Api, namespace: str, name: str, uid: str, binding_to: str = "") -> Pod | None:
    """Moves the pod's version on. That voids any Binding under way, and makes kube-scheduler look again."""
    nonce = secrets.token_hex(6)
    metadata: dict[str, Any] = {
        "annotations": {keys.ATTEMPT: keys.BINDING_PREFIX + nonce if binding_to else nonce}
    }
    # A Binding's labels do not reach the pod.
    if binding_to:
        metadata["labels"] = {keys.ASSIGNED_NODE: node_label(binding_to)}
    return await patch_pod(api, namespace, name, uid, metadata)


def node_label(node: str | None) -> str | None:
    return node if node and len(node) <= _LONGEST_LABEL else None
