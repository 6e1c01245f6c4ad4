"""A seeded stream of small and large jobs. The mix is made up: it follows no real cluster's trace."""

import math
import random
from typing import NamedTuple

from benchmarks.fleet import DEVICES

HOUR = 3600
LOAD = 0.9


class Job(NamedTuple):
    arrives: int
    runs: int  # Seconds.
    pods: int
    dies: int  # For each pod.

    @property
    def is_large(self) -> bool:
        return self.dies == DEVICES


class _Kind(NamedTuple):
    share: float  # Of all the work.
    sizes: dict[tuple[int, int], float]  # Pods and dies, with their weight.
    median: float  # Run times are log-normal.
    sigma: float


_KINDS = (
    _Kind(0.6, {(1, 2): 4, (1, 4): 3, (1, 8): 2}, 2 * HOUR, 1.0),
    _Kind(0.4, {(1, DEVICES): 4, (2, DEVICES): 3, (4, DEVICES): 2}, 4 * HOUR, 0.8),
)
_LONGEST = 48 * HOUR
# Jobs come and go on these steps, so that several share one review of the turns, which is the costly part.
_STEP = 600


def jobs(seed: int, nodes: int, seconds: int) -> list[Job]:
    """In order of arrival. Their work comes to LOAD of what the nodes can do in that time."""
    random_, made = random.Random(seed), []
    for kind in _KINDS:
        left = kind.share * LOAD * nodes * DEVICES * seconds
        while left > 0:
            [(pods, dies)] = random_.choices(list(kind.sizes), list(kind.sizes.values()))
            runs = random_.lognormvariate(math.log(kind.median), kind.sigma)
            runs = min(max(round(runs / _STEP), 1) * _STEP, _LONGEST)
            made.append(Job(random_.randrange(0, seconds, _STEP), runs, pods, dies))
            left -= pods * dies * runs
    random_.shuffle(made)  # So that neither kind comes first within a step.
    return sorted(made, key=lambda job: job.arrives)
