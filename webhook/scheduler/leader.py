"""Tells whether this replica leads, from the Lease of the kube-scheduler in its own pod."""

import asyncio
import logging
import socket
from contextlib import suppress

from webhook.kube.api import Api, ApiError
from webhook.kube.lease import SCHEDULER_LEASE, ObservedLease

_POLL_SECONDS = 2

log = logging.getLogger(__name__)


class Leader:
    def __init__(self, api: Api, namespace: str) -> None:
        self._lease = ObservedLease(api, namespace, SCHEDULER_LEASE)
        self._own_prefix = f"{socket.gethostname()}_"  # kube-scheduler adds a random part.
        self._was_called = asyncio.Event()

    @property
    def leads(self) -> bool:
        """While nobody holds the Lease, as with no leader election, the replica that is called leads."""
        holder = self._lease.holder
        return holder.startswith(self._own_prefix) if holder else self._was_called.is_set()

    def note_call(self) -> None:
        if not self.leads:
            self._was_called.set()

    async def refresh(self) -> None:
        await self._lease.read()
        if self._lease.holder:
            self._was_called.clear()

    async def run(self) -> None:
        while True:
            try:
                await self.refresh()
            except ApiError as error:
                log.debug("the leader's Lease was not read", extra={"cause": str(error)})
            # A call may mean that kube-scheduler has just taken the Lease.
            with suppress(TimeoutError):
                await asyncio.wait_for(self._was_called.wait(), _POLL_SECONDS)
            await asyncio.sleep(_POLL_SECONDS if self.leads and self._was_called.is_set() else 0.1)
