"""Gangs and their blocks, as the checker sees them."""

from collections import defaultdict

from tests.faults import reading
from tests.faults.reading import annotation, controller_of, is_bound, is_live, uid_of

NAME, SIZE, RANK, BLOCK = "npugate.io/gang", "npugate.io/gang-size", "npugate.io/rank", "sp-block"
SUPER_POD = "huawei.com/topotree.superpodid"
_INDEXES = ("batch.kubernetes.io/job-completion-index", "apps.kubernetes.io/pod-index")


def key_of(pod):
    """The namespace and name of a pod's gang, or nothing for a lone pod."""
    name = annotation(pod, SIZE) and (annotation(pod, NAME) or controller_of(pod)["name"])
    return name and f"{pod['metadata']['namespace']}/{name}"


def unit_of(pod):
    """What is scheduled as one: the key of a pod's gang, or the UID of a lone pod."""
    return key_of(pod) or uid_of(pod)


def rank_of(pod):
    labels = pod["metadata"].get("labels", {})
    return int(annotation(pod, RANK) or next(labels[key] for key in _INDEXES if key in labels))


class Gang:
    """The pods of one gang. A replacement must have the shape of its rank.

    A gang `is_ordered` if its controller makes each member only once the one before it is ready.
    """

    def __init__(self, pod, is_ordered):
        self.key, self.namespace = key_of(pod), pod["metadata"]["namespace"]
        self.size, self._block = int(annotation(pod, SIZE)), int(annotation(pod, BLOCK) or 0)
        self.is_ordered = is_ordered
        self.pods = {}
        self.succeeded = set()  # Ranks, whose pods may be gone.
        # A pod like that of each rank that is known, and how many devices it asks for.
        self.samples, self.devices = {}, {}
        self.has_begun = self.was_whole = False
        for rank in range(self.size) if is_ordered else ():
            self._learn(rank, pod)

    def see(self, pod):
        self.pods[uid_of(pod)] = pod
        if rank_of(pod) not in self.samples:
            self._learn(rank_of(pod), pod)
        if pod["status"]["phase"] == "Succeeded":
            self.succeeded.add(rank_of(pod))

    def _learn(self, rank, pod):
        shape, _ = reading.shape_of(pod)
        self.samples[rank] = pod
        self.devices[rank] = sum(ask.count for ask in shape.asks) if shape else 0

    @property
    def bound(self):
        return [pod for pod in self.pods.values() if is_live(pod) and is_bound(pod)]

    @property
    def waiting(self):
        return [pod for pod in self.pods.values() if is_live(pod) and not is_bound(pod)]

    @property
    def absent(self):
        """The ranks that have yet to succeed, and have no live pod."""
        present = {rank_of(pod) for pod in self.pods.values() if is_live(pod)}
        return sorted(set(range(self.size)) - present - self.succeeded)

    @property
    def is_whole(self):
        return len(self.bound) + len(self.succeeded) >= self.size

    def block_of(self, rank):
        """None for a rank that may go anywhere: it has no devices, or it is a block by itself."""
        if not 0 < self.devices[rank] < self._block:
            return None
        return sum(count for other, count in self.devices.items() if other < rank) // self._block

    def homes(self, labels):
        """The SuperPods that each block's bound members are in. `labels` has those of each node."""
        homes = defaultdict(set)
        for pod in self.bound:
            if (block := self.block_of(rank_of(pod))) is not None:
                homes[block].add(labels[pod["spec"]["nodeName"]].get(SUPER_POD))
        return dict(homes)
