"""Kubernetes events on pods and nodes, written in the background so that they never hold scheduling up."""

import asyncio
import logging
import time
import zlib
from typing import Any, Protocol

from webhook.kube.api import Api, ApiError, resource_path
from webhook.kube.informers import Clock
from webhook.kube.isolation import isolated
from webhook.model.text import shortened
from webhook.wire.times import write_time

_BACKLOG = 2000
_LONGEST_MESSAGE = 1024

log = logging.getLogger(__name__)


class PodIdentity(Protocol):
    @property
    def namespace(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def uid(self) -> str: ...


class Events:
    def __init__(self, api: Api, clock: Clock) -> None:
        self._api = api
        self._now = clock
        self._backlog: asyncio.Queue[dict[str, Any]] = asyncio.Queue(_BACKLOG)

    def record(
        self, pod: PodIdentity, reason: str, message: str, *, warning: bool = False, once: bool = False
    ) -> None:
        """Queues an event. With `once` its name comes from its words, so another replica adds no copy."""
        serial = zlib.crc32(f"{pod.uid} {message}".encode()) if once else time.time_ns()
        about = {"kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
        self._queue(about, serial, reason, message, warning)

    def record_on_node(self, name: str, reason: str, message: str, *, warning: bool) -> None:
        # kubectl describe finds a node's events by a UID that is its name, as kubelet writes them.
        self._queue({"kind": "Node", "name": name, "uid": name}, time.time_ns(), reason, message, warning)

    def _queue(self, about: dict[str, str], serial: int, reason: str, message: str, warning: bool) -> None:
        if self._backlog.full():
            self._backlog.get_nowait()
        now = write_time(self._now())
        self._backlog.put_nowait(
            {
                "metadata": {"name": f"{about['name'][:200].rstrip('.-')}.{serial:x}"},
                "involvedObject": {"apiVersion": "v1"} | about,
                "reason": reason,
                "message": shortened(message, _LONGEST_MESSAGE),
                "type": "Warning" if warning else "Normal",
                "source": {"component": "npugate"},
                "firstTimestamp": now,
                "lastTimestamp": now,
                "count": 1,
            }
        )

    async def run(self) -> None:
        while True:
            event = await self._backlog.get()
            with isolated("writing an event"):
                await self._write(event)

    async def _write(self, event: dict[str, Any]) -> None:
        try:
            await self._api.request(
                "POST", resource_path("events", event["involvedObject"].get("namespace", "default")), event
            )
        except ApiError as error:
            log.debug("event not written", extra={"reason": event["reason"], "cause": str(error)})
