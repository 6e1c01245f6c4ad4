"""Streams the allocation series, rendering again only the nodes that changed."""

import zlib
from collections.abc import AsyncIterator

from webhook.report.metrics import families, node_series, quota_series
from webhook.server.pacing import Pace
from webhook.state.ledger import Ledger

_CHUNK = 16 * 2**10
# A small window and table: setting up zlib's default ones takes longer than compressing a node's lines.
_WINDOW_BITS, _MEMORY_LEVEL = -11, 3


class AllocationMetrics:
    def __init__(self, ledger: Ledger, legacy: bool) -> None:
        self._ledger = ledger
        self._legacy = legacy
        self._families = families(legacy)
        # Each node's version, and its lines for each family. Compressed, they take a tenth of the memory.
        self._rendered: dict[str, tuple[int, tuple[bytes, ...]]] = {}

    async def stream(self) -> AsyncIterator[bytes]:
        pace, ledger = Pace(), self._ledger
        rendered = {}
        for node in ledger.occupied_nodes():
            known = self._rendered.get(node)
            if known is None or known[0] != ledger.changes.version_of(node):
                known = self._rendered[node] = (ledger.changes.version_of(node), self._render(node))
            rendered[node] = known
            await pace.give_way()
        self._rendered = dict(rendered)
        quotas = quota_series(ledger, self._legacy)
        for place, (name, heading) in enumerate(self._families.items()):
            chunk = bytearray((heading + quotas.get(name, "")).encode())
            for _, packed in rendered.values():
                if packed[place]:
                    chunk += zlib.decompress(packed[place], _WINDOW_BITS, 4096)
                if len(chunk) >= _CHUNK:
                    yield bytes(chunk)
                    chunk.clear()
                    await pace.give_way()
            yield bytes(chunk)
            await pace.give_way()

    def _render(self, node: str) -> tuple[bytes, ...]:
        series = node_series(self._ledger.bound_state(node), self._ledger.settings.catalogue, self._legacy)
        return tuple(_compressed(series[name]) if name in series else b"" for name in self._families)


def _compressed(text: str) -> bytes:
    packer = zlib.compressobj(1, zlib.DEFLATED, _WINDOW_BITS, _MEMORY_LEVEL)
    return packer.compress(text.encode()) + packer.flush()
