"""Reads the settings that the chart installed, so that the reports agree with the deployment."""

import msgspec

from webhook.config import PLUGIN_CONFIG, SCHEDULING_SINCE
from webhook.kube.api import Api, ApiError, resource_path
from webhook.kube.watch import decode
from webhook.wire.objects import Object


class _ConfigMap(Object):
    data: dict[str, str] | None = None


async def read_installed(api: Api, namespace: str) -> dict[str, str]:
    """The files of npugate's ConfigMap, if there is one, and what `audit` compares them to."""
    files = (await _read(api, namespace, "npugate")).data or {}
    if (source := files.get("plugin-config")) and (text := await read_plugin_config(api, source)):
        files[PLUGIN_CONFIG] = text
    if created := (await _read(api, namespace, "npugate-scheduler")).meta.creation_timestamp:
        files[SCHEDULING_SINCE] = created
    return files


async def read_plugin_config(api: Api, source: str) -> str | None:
    """The device plugin's config from `source`, which is NAMESPACE/NAME/KEY, or None."""
    namespace, _, rest = source.partition("/")
    name, _, key = rest.partition("/")
    return ((await _read(api, namespace, name)).data or {}).get(key)


async def _read(api: Api, namespace: str, name: str) -> _ConfigMap:
    """Reads a ConfigMap, which counts as empty if it does not exist or may not be read."""
    try:
        body = await api.request("GET", resource_path("configmaps", namespace, name))
    except ApiError as error:
        if error.status in (403, 404):
            return _ConfigMap()
        raise
    return decode(body, msgspec.json.Decoder(_ConfigMap))
