"""How long the checker lets things take, and a clock that stops while a fault holds the scheduler up."""

import contextlib
import math
import time
from typing import NamedTuple

GANG_TIMEOUT = 5


class Bounds(NamedTuple):
    """The checker's time limits, in seconds outside faults."""

    # For what fits to be bound, and for a beneficiary to run. A failed plan costs 15 s, and a retry 10 s.
    wait: float = 30
    # For a beneficiary's deletion to excuse its victims, and for the rest of a partial gang to be evicted.
    soon: float = 10
    # For the scheduler to have noticed a change.
    notice: float = 3
    gang_timeout: float = GANG_TIMEOUT
    # For which a fault still counts once it is over.
    recovery: float = 5
    # Between the checker's looks at what waits.
    period: float = 1


class FaultClock:
    """Records when faults held the scheduler up, in Unix seconds."""

    def __init__(self, recovery):
        self._recovery = recovery
        self._spans = []

    @contextlib.contextmanager
    def stopped(self):
        if not self.struck_since(now := time.time()):
            self._spans.append([now, math.inf])
        self._spans[-1][1] = math.inf
        try:
            yield
        finally:
            self._spans[-1][1] = time.time() + self._recovery

    def struck_since(self, moment, until=math.inf):
        return any(start <= until and end >= moment for start, end in self._spans)

    def since(self, moment):
        """The seconds since a moment that lay outside faults."""
        now = time.time()
        return now - moment - sum(max(0, min(end, now) - max(start, moment)) for start, end in self._spans)
