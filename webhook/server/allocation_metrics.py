"""Streams the allocation series, rendering again only the nodes that changed."""

import asyncio
import zlib
from collections.abc import AsyncIterator

from webhook.kube.isolation import isolated
from webhook.report.metrics import Detail, families, node_series, quota_series
from webhook.server.pacing import Pace
from webhook.state.cache import ClusterCache

_REFRESH_SECONDS = 60
_CHUNK = 16 * 2**10
# A small window and table: setting up zlib's default ones takes longer than compressing a node's lines.
_WINDOW_BITS, _MEMORY_LEVEL = -11, 3


class AllocationMetrics:
    def __init__(self, cache: ClusterCache, detail: Detail) -> None:
        self.is_prepared = False
        self._cache = cache
        self._detail = detail
        self._families = families(detail)
        # Each node's version, and its lines for each family. Compressed, they take a tenth of the memory.
        self._rendered: dict[str, tuple[int, tuple[bytes, ...]]] = {}

    async def keep_prepared(self) -> None:
        """Renders the nodes ahead of time, on a standby too, since that takes longer than a scrape should."""
        while True:
            await self._refresh(Pace())
            self.is_prepared = True
            await asyncio.sleep(_REFRESH_SECONDS)

    async def stream(self) -> AsyncIterator[bytes]:
        pace = Pace()
        rendered, quotas = await self._refresh(pace), quota_series(self._cache, self._detail)
        for place, (name, heading) in enumerate(self._families.items()):
            chunk = bytearray((heading + quotas.get(name, "")).encode())
            for packed in rendered:
                if packed[place]:
                    chunk += zlib.decompress(packed[place], _WINDOW_BITS, 4096)
                if len(chunk) >= _CHUNK:
                    yield bytes(chunk)
                    chunk.clear()
                    await pace.give_way()
            yield bytes(chunk)
            await pace.give_way()

    async def _refresh(self, pace: Pace) -> list[tuple[bytes, ...]]:
        changes, rendered = self._cache.changes, {}
        for node in self._cache.occupied_nodes():
            known = self._rendered.get(node)
            if known is None or known[0] != changes.version_of(node):
                known = self._rendered[node] = (changes.version_of(node), self._render(node))
            rendered[node] = known
            await pace.give_way()
        self._rendered = rendered
        return [packed for _, packed in rendered.values()]

    def _render(self, node: str) -> tuple[bytes, ...]:
        series: dict[str, str] = {}
        with isolated("rendering a node's metrics", node):
            series = node_series(self._cache, node, self._detail)
        return tuple(_compressed(series[name]) if name in series else b"" for name in self._families)


def _compressed(text: str) -> bytes:
    packer = zlib.compressobj(1, zlib.DEFLATED, _WINDOW_BITS, _MEMORY_LEVEL)
    return packer.compress(text.encode()) + packer.flush()
