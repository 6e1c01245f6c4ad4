"""Reads Leases, and holds the one for metrics."""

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
from webhook.wire.times import read_time, write_time

SCHEDULER_LEASE, METRICS_LEASE = "npugate-scheduler", "npugate-metrics"
_LEASE_SECONDS = 15
_RENEW_SECONDS = 3
_GROUP = "apis/coordination.k8s.io/v1"
_LEASES = msgspec.json.Decoder(dict[str, Any])

log = logging.getLogger(__name__)


class ObservedLease:
    """A Lease as last read. It runs out by our own clock, from when we last saw it change."""

    def __init__(self, api: Api, namespace: str, name: str) -> None:
        self.path = resource_path("leases", namespace, name, _GROUP)
        self._api = api
        self._spec: dict[str, Any] = {}
        self._changed_at = 0.0

    @property
    def holder(self) -> str:
        """The identity of the holder, or the empty string if nobody holds the Lease."""
        ends = self._changed_at + (self._spec.get("leaseDurationSeconds") or _LEASE_SECONDS)
        return str(self._spec.get("holderIdentity") or "") if time.monotonic() < ends else ""

    async def read(self) -> dict[str, Any] | None:
        started, lease = time.monotonic(), None
        try:
            lease = decode(await self._api.request("GET", self.path, timeout=_RENEW_SECONDS), _LEASES)
        except ApiError as error:
            if error.status != 404:
                raise
        if (spec := (lease or {}).get("spec") or {}) != self._spec:
            self._spec, self._changed_at = spec, started
        return lease


async def is_being_renewed(api: Api, namespace: str, name: str) -> bool:
    """Whether a Lease has a live holder. One that looks old is watched, since our clock may be wrong."""
    observed = ObservedLease(api, namespace, name)
    before = (await observed.read() or {}).get("spec") or {}
    renewed = read_time(before.get("renewTime")) or 0
    if observed.holder and abs(time.time() - renewed) < _RENEW_SECONDS:
        return True
    for _ in range(2 * _RENEW_SECONDS):
        await asyncio.sleep(1)
        if ((await observed.read() or {}).get("spec") or {}) != before and observed.holder:
            return True
    return False


class ReportingLease:
    """Picks the one replica that exports allocations, so that a sum over replicas counts them once."""

    def __init__(self, api: Api, namespace: str, name: str) -> None:
        self._api = api
        self._namespace, self._name = namespace, name
        self._observed = ObservedLease(api, namespace, name)
        self._identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._held_until = 0.0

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
        lease = await self._observed.read()
        if self._observed.holder not in ("", self._identity):
            self._held_until = 0
            return
        await self._write(lease, self._identity)
        self._held_until = started + _LEASE_SECONDS

    async def _give_up(self) -> None:
        if self.held:
            self._held_until = 0
            with suppress(ApiError):
                lease = await self._observed.read()
                if lease and lease["spec"].get("holderIdentity") == self._identity:
                    await self._write(lease, "")

    async def _write(self, lease: dict[str, Any] | None, holder: str) -> None:
        spec = {
            "holderIdentity": holder,
            "leaseDurationSeconds": _LEASE_SECONDS,
            "renewTime": write_time(time.time(), "microseconds"),
        }
        if lease:
            await self._api.request(
                "PUT", self._observed.path, lease | {"spec": spec}, timeout=_RENEW_SECONDS
            )
        else:
            path = resource_path("leases", self._namespace, group=_GROUP)
            await self._api.request("POST", path, {"metadata": {"name": self._name}, "spec": spec})
