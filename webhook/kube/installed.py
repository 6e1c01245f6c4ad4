"""Reads the settings that the chart installed, so that the reports agree with the deployment."""

import msgspec

from webhook.kube.api import Api, ApiError, resource_path
from webhook.kube.watch import decode
from webhook.wire.objects import Fields


class _ConfigMap(Fields):
    data: dict[str, str] | None = None


async def read_installed(api: Api, namespace: str) -> dict[str, str]:
    """The files of npugate's ConfigMap, by name. None of them, if there is none or it may not be read."""
    try:
        body = await api.request("GET", resource_path("configmaps", namespace, "npugate"))
    except ApiError as error:
        if error.status in (403, 404):
            return {}
        raise
    return decode(body, msgspec.json.Decoder(_ConfigMap)).data or {}
