"""The reads and writes of single pods that scheduling needs."""

import secrets
from collections.abc import Mapping
from typing import Any

import msgspec

from webhook.cluster.api import Api, ApiError, resource_path
from webhook.cluster.watch import decode
from webhook.wire import keys
from webhook.wire.objects import Pod

_PODS = msgspec.json.Decoder(Pod)
_CALL_SECONDS = 5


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
    """None if the pod with that UID is gone."""
    patch = {"metadata": {"uid": uid, **metadata}}
    try:
        path = resource_path("pods", namespace, name)
        return decode(await api.request("PATCH", path, patch, timeout=_CALL_SECONDS), _PODS)
    except ApiError as error:
        if error.status == 404 or (error.status in (409, 422) and "uid" in str(error).lower()):
            return None
        raise


async def touch_pod(
    api: Api, namespace: str, name: str, uid: str, labels: Mapping[str, str | None] | None = None
) -> Pod | None:
    """Moves the pod's version on. That voids any Binding under way, and makes kube-scheduler look again."""
    metadata: dict[str, Any] = {"annotations": {keys.ATTEMPT: secrets.token_hex(6)}}
    if labels:
        metadata["labels"] = dict(labels)
    return await patch_pod(api, namespace, name, uid, metadata)
