"""Which nodes can reach a pod's volumes."""

from typing import Any

from webhook.model.demand import PendingPod
from webhook.model.host import Claim, NodeTerm
from webhook.model.text import quoted
from webhook.state.changes import Changes
from webhook.state.store import Store
from webhook.wire.objects import VolumeClaim
from webhook.wire.volumes import PersistentVolume, StorageClass, class_of

Terms = tuple[NodeTerm, ...]  # A node must match one of them.


class Volumes:
    def __init__(self, changes: Changes) -> None:
        self.claims = Store[VolumeClaim](changes.freed_anywhere)
        self.volumes = Store[PersistentVolume](changes.freed_anywhere)
        self.classes = Store[StorageClass](changes.freed_anywhere)
        self.stores: tuple[Store[Any], ...] = self.claims, self.volumes, self.classes

    @property
    def are_known(self) -> bool:
        return all(store.is_known for store in self.stores)

    def affinity(self, pod: PendingPod) -> tuple[Terms, ...] | str:
        """The terms of each volume that only some nodes reach, or why the pod can have no node yet."""
        found = [self._terms(pod.namespace, claim) for claim in pod.claims] if self.are_known else []
        faults = (each for each in found if isinstance(each, str))
        return next(faults, None) or tuple(each for each in found if isinstance(each, tuple))

    def _terms(self, namespace: str, claim: Claim) -> Terms | str | None:
        stored = self.claims.items.get((namespace, claim.name))
        if stored is None or stored.meta.deletion_timestamp:
            if not claim.may_come:
                return f"its PersistentVolumeClaim {quoted(claim.name)} does not exist"
            return self._terms_of_class(claim.storage_class, None)
        if stored.spec and (volume := self.volumes.items.get(("", stored.spec.volume_name or ""))):
            return volume.terms
        return self._terms_of_class(
            class_of(stored), f"its PersistentVolumeClaim {quoted(claim.name)} is not bound"
        )

    def _terms_of_class(self, name: str, otherwise: str | None) -> Terms | str | None:
        """Where a class can give a volume to a pod that is placed, or `otherwise` if it binds before that."""
        known = self.classes.items.get(("", name))
        if known is None or not known.waits_for_pod:
            return otherwise
        if known.provisions:
            return known.terms
        free = [
            each.terms
            for each in self.volumes.items.values()
            if each.is_available and each.storage_class == name
        ]
        return None if None in free else tuple(term for terms in free for term in terms or ())
