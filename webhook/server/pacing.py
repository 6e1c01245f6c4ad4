"""Lets long work share the event loop with requests that cannot wait."""

import asyncio
import time

_TURN_SECONDS = 0.0002


class Pace:
    """Yields to the event loop every so often. A thread would hold the interpreter for milliseconds."""

    def __init__(self) -> None:
        self._turn_ends = time.perf_counter() + _TURN_SECONDS

    async def give_way(self) -> None:
        if time.perf_counter() >= self._turn_ends:
            await asyncio.sleep(0)
            self._turn_ends = time.perf_counter() + _TURN_SECONDS
