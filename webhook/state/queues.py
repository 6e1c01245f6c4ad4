"""Kueue's queues, and how much quota each can give."""

from typing import Any

from webhook.state.store import Store
from webhook.wire.hosts import thousandths
from webhook.wire.kueue import QUEUE_KINDS, AdmissionCheck, Queue, ResourceFlavor


class Queues:
    def __init__(self) -> None:
        self.stores: dict[str, Store[Any]] = {kind: Store(lambda: None) for kind in QUEUE_KINDS}

    @property
    def are_known(self) -> bool:
        return self.stores["LocalQueue"].is_known and self.stores["ClusterQueue"].is_known

    def local(self, namespace: str, name: str) -> Queue | None:
        return self.stores["LocalQueue"].items.get((namespace, name))

    def cluster(self, name: str) -> Queue | None:
        return self.stores["ClusterQueue"].items.get(("", name))

    def flavor(self, name: str) -> ResourceFlavor:
        return self.stores["ResourceFlavor"].items.get(("", name)) or ResourceFlavor()

    def check(self, name: str) -> AdmissionCheck | None:
        return self.stores["AdmissionCheck"].items.get(("", name))

    def most_and_free(self, queue: Queue, key: tuple[str, str]) -> tuple[int, int]:
        """Of one flavor's resource, the most that a ClusterQueue can ever have, and what it can get now."""
        quota, used = queue.quotas[key], queue.reserved.get(key, 0)
        most = free = nominal = thousandths(quota.nominal_quota)
        for other in self._lenders(queue):
            its_own, theirs = other.nominal.get(key, 0), other.quotas.get(key)
            lent = (
                its_own
                if theirs is None or theirs.lending_limit is None
                else thousandths(theirs.lending_limit)
            )
            most += lent
            free += min(lent, its_own - other.reserved.get(key, 0))
        if quota.borrowing_limit is not None:
            most = min(most, nominal + thousandths(quota.borrowing_limit))
        return most, max(min(most, free) - used, 0)

    def _lenders(self, queue: Queue) -> list[Queue]:
        """The other ClusterQueues and the Cohorts in a ClusterQueue's tree of cohorts."""
        root = self._root(queue.spec.cohort_name)
        queues = [(each.spec.cohort_name, each) for each in self.stores["ClusterQueue"].items.values()]
        cohorts = [(name, each) for (_, name), each in self.stores["Cohort"].items.items()]
        return [
            each for name, each in queues + cohorts if root and each is not queue and self._root(name) == root
        ]

    def _root(self, cohort: str) -> str:
        cohorts = self.stores["Cohort"].items
        for _ in cohorts:  # Bounded, since the parents may form a circle.
            if ("", cohort) in cohorts:
                cohort = cohorts["", cohort].spec.parent_name or cohort
        return cohort
