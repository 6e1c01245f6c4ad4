"""Plays the controller of one gang of bare pods: it makes the members, and replaces those that fail."""

import itertools
import time

from tests.faults import gangs
from tests.faults.reading import is_live
from tests.faults.rig import POOL
from tests.sandbox import ApiError, manifests

_NEVER_WHOLE = 0.02


class BareGang:
    """`is_over` once its pods are to go. `unseen` names those that the checker has yet to show."""

    def __init__(self, api, name, block, members, annotations, options, chance):
        self.key, self.size = f"{options['namespace']}/{name}", len(members)
        self.created = time.monotonic()
        self.is_over = False
        self.unseen = set()
        self._api, self._name, self._members, self._options = api, name, members, options
        self._annotations = annotations | {gangs.NAME: name, gangs.SIZE: str(self.size)}
        self._annotations |= {gangs.BLOCK: str(block)} if block else {}
        self._serial = itertools.count(1)
        self._current = set()
        ranks = chance.sample(range(self.size), self.size - (chance.random() < _NEVER_WHOLE))
        self._missing = [self._member(rank) for rank in ranks]

    def observe(self, pods):
        live = {pod["metadata"]["name"] for pod in pods if is_live(pod)}
        self.unseen -= {pod["metadata"]["name"] for pod in pods}
        for pod in pods:
            if pod["status"]["phase"] == "Failed" and pod["metadata"]["name"] in self._current:
                self.replace(pod)
        if self._current - live - self.unseen:  # It has been evicted.
            self.is_over = True

    def replace(self, pod):
        self._current.discard(pod["metadata"]["name"])
        self._missing.append(self._member(gangs.rank_of(pod)))

    def make_missing(self):
        """Returns whether there were any. After an error, the next call goes on from there."""
        had_any = bool(self._missing)
        while self._missing:
            try:
                self._api.create(self._missing[0])
            except ApiError as error:
                if error.status != 409:
                    raise
            name = self._missing.pop(0)["metadata"]["name"]
            self._current.add(name)
            self.unseen.add(name)
        return had_any

    def _member(self, rank):
        container = self._members[rank]
        return manifests.pod(
            f"{self._name}-rank-{rank}-{next(self._serial)}",
            container,
            annotations=self._annotations | {gangs.RANK: str(rank)},
            nodeSelector={} if "cpu" in container else {POOL: self._options["labels"][POOL]},
            **self._options,
        )
