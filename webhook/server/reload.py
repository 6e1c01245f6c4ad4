"""Applies files again when they change, and keeps the last good state when they are bad."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from prometheus_client import Gauge

from webhook.model.errors import InputError

_POLL_SECONDS = 1

log = logging.getLogger(__name__)


class Reloader:
    def __init__(self, what: str, paths: Sequence[str], apply: Callable[[], None], healthy: Gauge) -> None:
        """Applies once now, where a bad file is an error: there is no last good state yet."""
        self._what = what
        self._paths = paths
        self._apply = apply
        self._healthy = healthy.labels(what)
        self._applied = self._contents()
        apply()
        self._healthy.set(1)

    async def run(self) -> None:
        seen = self._applied
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            previous, seen = seen, self._contents()
            # The same twice running, so that a half-written file is not taken for the new one.
            if seen == previous and seen != self._applied:
                self._applied = seen
                self._reload()

    def _reload(self) -> None:
        try:
            self._apply()
        except InputError as error:
            self._healthy.set(0)
            log.error(f"keeping the last good {self._what}", extra={"cause": str(error)})
        else:
            self._healthy.set(1)
            log.info(f"reloaded the {self._what}")

    def _contents(self) -> list[bytes | None]:
        # Contents, not times: kubelet swaps a mounted folder by its link.
        return [_read(path) for path in self._paths]


def _read(path: str) -> bytes | None:
    try:
        # Reading a pipe, as from <(...), would use it up.
        return Path(path).read_bytes() if Path(path).is_file() else None
    except OSError:
        return None
