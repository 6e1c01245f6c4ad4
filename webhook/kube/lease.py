"""Picks the one replica that exports allocations, so that a sum over replicas counts them once."""

import asyncio
import logging
import secrets
import socket
import time
from contextlib import suppress
from typing import Any

import msgspec

from webhook.kube.api import Api, ApiError, resource_path
from webhook.kube.watch import decode
from webhook.wire.times import write_time

_LEASE_SECONDS = 15
_RENEW_SECONDS = 3
_GROUP = "apis/coordination.k8s.io/v1"
_LEASES = msgspec.json.Decoder(dict[str, Any])

log = logging.getLogger(__name__)


class ReportingLease:
    def __init__(self, api: Api, namespace: str, name: str) -> None:
        self._api = api
        self._namespace, self._name = namespace, name
        self._path = resource_path("leases", namespace, name, _GROUP)
        self._identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._held_until = 0.0
        # Another's lease runs out by our own clock, from when we last saw it change.
        self._seen: tuple[object, float] = (None, 0.0)

    @property
    def held(self) -> bool:
        return time.monotonic() < self._held_until

    async def run(self) -> None:
        problem = None
        try:
            while True:
                try:
                    await self._renew()
                    problem = None
                except ApiError as error:
                    if error.status != 409 and str(error) != problem:
                        log.warning("metrics lease not renewed", extra={"cause": str(error)})
                    problem = str(error)
                await asyncio.sleep(_RENEW_SECONDS)
        finally:
            await self._give_up()

    async def _renew(self) -> None:
        started = time.monotonic()
        lease = await self._read()
        spec = lease.get("spec") or {} if lease else {}
        if spec != self._seen[0]:
            self._seen = (spec, started)
        holder = spec.get("holderIdentity")
        if holder and holder != self._identity and started < self._seen[1] + _LEASE_SECONDS:
            self._held_until = 0
            return
        await self._write(lease, self._identity)
        self._held_until = started + _LEASE_SECONDS

    async def _give_up(self) -> None:
        if self.held:
            self._held_until = 0
            with suppress(ApiError):
                lease = await self._read()
                if lease and lease["spec"].get("holderIdentity") == self._identity:
                    await self._write(lease, "")

    async def _read(self) -> dict[str, Any] | None:
        try:
            return decode(await self._api.request("GET", self._path, timeout=_RENEW_SECONDS), _LEASES)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def _write(self, lease: dict[str, Any] | None, holder: str) -> None:
        spec = {
            "holderIdentity": holder,
            "leaseDurationSeconds": _LEASE_SECONDS,
            "renewTime": write_time(time.time(), "microseconds"),
        }
        if lease:
            await self._api.request("PUT", self._path, lease | {"spec": spec}, timeout=_RENEW_SECONDS)
        else:
            path = resource_path("leases", self._namespace, group=_GROUP)
            await self._api.request("POST", path, {"metadata": {"name": self._name}, "spec": spec})
