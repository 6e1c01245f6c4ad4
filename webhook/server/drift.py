"""Compares the device plugin's ConfigMap with npugate's copy of it, now and then."""

import asyncio
import logging
from collections.abc import Callable

from prometheus_client import CollectorRegistry, Gauge

from webhook.config import drift
from webhook.kube.api import Api, ApiError
from webhook.kube.installed import read_plugin_config
from webhook.model.policy import Settings

_EVERY_SECONDS = 15

log = logging.getLogger(__name__)


async def watch_for_drift(
    api: Api, source: str, settings: Callable[[], Settings], registry: CollectorRegistry
) -> None:
    meaning = "1 while the device plugin's config differs from npugate's copy"
    drifted, known = Gauge("npugate_device_config_drifted", meaning, registry=registry), None
    while True:
        try:
            found = drift(settings(), await read_plugin_config(api, source))
        except ApiError as error:
            log.debug("the plugin's config was not read", extra={"cause": str(error)})
        else:
            drifted.set(bool(found))
            if found and found != known:
                log.warning("the plugin's config differs", extra={"source": source, "cause": found})
            known = found
        await asyncio.sleep(_EVERY_SECONDS)
