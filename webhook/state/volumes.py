"""Whether pods can have their volumes, and on which nodes."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from webhook.model.demand import PendingPod
from webhook.model.host import ONE, Claim, NodeTerm, Requests
from webhook.model.text import quoted
from webhook.state.changes import Changes
from webhook.state.store import Store
from webhook.wire.objects import ClaimSpec, VolumeClaim
from webhook.wire.quotas import BY_STORAGE_CLASS
from webhook.wire.volumes import PersistentVolume, StorageClass, claim_like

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

    def lack(self, pods: Sequence[PendingPod]) -> str | None:
        """Why these pods cannot all have their volumes at once, on whatever nodes."""
        claims = [claim for pod in pods for claim in pod.claims] if self.are_known else []
        wanted: dict[str, list[int]] = {}  # By class, the sizes that its existing volumes must give.
        for claim, users in Counter(claims).items():
            stored = self.claims.items.get((pods[0].namespace, claim.name))
            spec = (stored and stored.spec) or ClaimSpec()
            if users > 1 and "ReadWriteOncePod" in (spec.access_modes or ()):
                return f"its members share the claim {quoted(claim.name)}, which only one pod may mount"
            need = claim_like(stored, claim.name) if stored else claim
            known = self.classes.items.get(("", need.storage_class))
            if known and not known.provisions and not spec.volume_name:
                wanted.setdefault(need.storage_class, []).extend([need.size] * (1 if claim.name else users))
        for name, sizes in wanted.items():
            for needed, size in enumerate(sorted(sizes, reverse=True), 1):
                if len(self._free(name, size)) < needed:
                    return f"the StorageClass {quoted(name)} has too few free volumes of its size"
        return None

    def usage(self, pod: PendingPod) -> Requests:
        """What the API server's quotas will count for a pod's claims that are yet to be made."""
        usage: Counter[str] = Counter()
        for claim in pod.claims if self.are_known else ():
            if claim.size and (pod.namespace, claim.name) not in self.claims.items:
                for prefix in "", f"{claim.storage_class}{BY_STORAGE_CLASS}":
                    usage.update(
                        {f"{prefix}persistentvolumeclaims": ONE, f"{prefix}requests.storage": claim.size}
                    )
        return tuple(usage.items())

    def _terms(self, namespace: str, claim: Claim) -> Terms | str | None:
        stored = self.claims.items.get((namespace, claim.name))
        if stored is None or stored.meta.deletion_timestamp:
            if not claim.may_come:
                return f"its PersistentVolumeClaim {quoted(claim.name)} does not exist"
            name = claim.storage_class
            if name and ("", name) not in self.classes.items and not self._free(name, claim.size):
                return f"its StorageClass {quoted(name)} does not exist"
            return self._terms_of_class(claim, None)
        if stored.spec and (volume := self.volumes.items.get(("", stored.spec.volume_name or ""))):
            return volume.terms
        unbound = f"its PersistentVolumeClaim {quoted(claim.name)} is not bound"
        return self._terms_of_class(claim_like(stored, claim.name), unbound)

    def _terms_of_class(self, claim: Claim, otherwise: str | None) -> Terms | str | None:
        """Where a class can give a volume to a pod that is placed, or `otherwise` if it binds before that."""
        known = self.classes.items.get(("", claim.storage_class))
        if known is None or not known.waits_for_pod:
            return otherwise
        if known.provisions:
            return known.terms
        free = [each.terms for each in self._free(claim.storage_class, claim.size)]
        return None if None in free else tuple(term for terms in free for term in terms or ())

    def _free(self, storage_class: str, size: int) -> list[PersistentVolume]:
        volumes = self.volumes.items.values()
        return [
            each
            for each in volumes
            if each.is_available and each.storage_class == storage_class and each.size >= size
        ]
