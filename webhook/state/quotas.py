"""Each namespace's quotas on devices."""

from contextlib import suppress

from webhook.model.catalogue import Catalogue
from webhook.model.errors import InputError
from webhook.model.quota import Limit
from webhook.state.changes import Changes
from webhook.wire.objects import NOTHING, ResourceQuota
from webhook.wire.quotas import RequestQuota, read_quota, read_request_quotas


class Quotas:
    def __init__(self, catalogue: Catalogue, changes: Changes) -> None:
        self._catalogue = catalogue
        self._changes = changes
        # By namespace and name: the limits that npugate enforces, and those that the API server does.
        self._quotas: dict[str, dict[str, tuple[list[Limit], list[RequestQuota]]]] = {}

    def limits(self, namespace: str) -> list[Limit]:
        return [limit for limits, _ in self._quotas.get(namespace, NOTHING).values() for limit in limits]

    def on_requests(self, namespace: str) -> list[RequestQuota]:
        return [quota for _, quotas in self._quotas.get(namespace, NOTHING).values() for quota in quotas]

    def names(self) -> list[tuple[str, str]]:
        return [(namespace, name) for namespace, quotas in self._quotas.items() for name in quotas]

    def observe(self, quota: ResourceQuota) -> None:
        before = self.limits(quota.namespace)
        self.forget(quota.namespace, quota.name, tell=False)
        with suppress(InputError):  # The API server has checked it, so only an absurdly large limit fails.
            read = read_quota(quota, self._catalogue), read_request_quotas(quota, self._catalogue)
            self._quotas.setdefault(quota.namespace, {})[quota.name] = read
        if set(self.limits(quota.namespace)) != set(before):
            self._changes.freed_anywhere()

    def forget(self, namespace: str, name: str, tell: bool = True) -> None:
        if self._quotas.get(namespace, {}).pop(name, None) and tell:
            self._changes.freed_anywhere()
        if not self._quotas.get(namespace, True):
            del self._quotas[namespace]
