"""Each namespace's quotas: the limits that npugate enforces, and those that the API server does."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from webhook.model.catalogue import Catalogue
from webhook.model.demand import PendingPod
from webhook.model.errors import InputError
from webhook.model.quota import Limit
from webhook.state.changes import Changes
from webhook.wire.objects import NOTHING, ResourceQuota
from webhook.wire.quotas import CreationQuota, read_creation_quotas, read_quota


class Quotas:
    def __init__(self, catalogue: Catalogue, changes: Changes, has_gangs: Callable[[str], bool]) -> None:
        self._catalogue = catalogue
        self._changes = changes
        self._has_gangs = has_gangs
        self._quotas: dict[
            str, dict[str, tuple[list[Limit], list[CreationQuota]]]
        ] = {}  # By namespace, name.

    def limits(self, namespace: str) -> list[Limit]:
        return [limit for limits, _ in self._quotas.get(namespace, NOTHING).values() for limit in limits]

    def on_creation(self, namespace: str) -> list[CreationQuota]:
        return [quota for _, quotas in self._quotas.get(namespace, NOTHING).values() for quota in quotas]

    def lack(self, pods: Sequence[PendingPod]) -> CreationQuota | None:
        """A quota under which the API server would not create all of these members of a gang now."""
        quotas = self.on_creation(pods[0].namespace) if pods else ()
        return next((quota for quota in quotas if charge_of(pods, quota) > quota.left), None)

    def names(self) -> list[tuple[str, str]]:
        return [(namespace, name) for namespace, quotas in self._quotas.items() for name in quotas]

    def observe(self, quota: ResourceQuota) -> None:
        read = None
        with suppress(InputError):  # The API server has checked it, so only an absurdly large limit fails.
            read = read_quota(quota, self._catalogue), read_creation_quotas(quota)
        self._put(quota.namespace, quota.name, read)

    def forget(self, namespace: str, name: str) -> None:
        self._put(namespace, name, None)

    def _put(self, namespace: str, name: str, new: tuple[list[Limit], list[CreationQuota]] | None) -> None:
        quotas = self._quotas.setdefault(namespace, {})
        (old_limits, old_others), (limits, others) = quotas.pop(name, ([], [])), new or ([], [])
        if new:
            quotas[name] = new
        elif not quotas:
            del self._quotas[namespace]
        # Every pod that comes or goes changes what is used, which matters only to gangs that lack members.
        if limits != old_limits or (others != old_others and self._has_gangs(namespace)):
            self._changes.freed_anywhere()


def charge_of(pods: Sequence[PendingPod], quota: CreationQuota) -> int:
    return sum(quota.charge(pod.usage, pod.scopes) for pod in pods)
