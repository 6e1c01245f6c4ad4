"""ResourceQuotas. The API server only stores `limits.*` on a device, so npugate enforces those."""

from functools import lru_cache

from msgspec import Struct

from webhook.model.catalogue import MIB, Catalogue
from webhook.model.container import Kind, peak
from webhook.model.host import ONE, Requests, Requirement, Scopes
from webhook.model.quantity import parse_quantity
from webhook.model.quota import Limit, in_scope
from webhook.wire.hosts import requested, thousandths
from webhook.wire.objects import NOTHING, Affinity, Pod, ResourceQuota, Resources
from webhook.wire.requests import containers_of

# Sixteen devices have 2^20 MiB between them, but no quota is for 2^30: that much was meant as bytes.
_BYTES_FROM = 2**30
_STANDARD = ("cpu", "memory", "ephemeral-storage")
_LIMITED = {f"limits.{name}" for name in _STANDARD}
_COUNTED = ("pods", "persistentvolumeclaims")
BY_STORAGE_CLASS = ".storageclass.storage.k8s.io/"
_SYNONYMS = {f"count/{name}": name for name in _COUNTED} | {name: f"requests.{name}" for name in _STANDARD}


def read_quota(quota: ResourceQuota, catalogue: Catalogue) -> list[Limit]:
    """The limits that npugate enforces, with memory in MiB."""
    limits = {}
    for key, quantity in ((quota.spec and quota.spec.hard) or NOTHING).items():
        resource = key.removeprefix("limits.")
        if resource == key or resource not in catalogue.resources:
            continue
        chip, dimension = catalogue.resources[resource]
        amount = int(parse_quantity(quantity))
        if dimension == "memory":
            limits[resource] = amount // MIB if amount >= _BYTES_FROM else amount * chip.memory_factor
        else:
            limits[resource] = amount
    return [Limit(resource, amount, _scope(quota)) for resource, amount in limits.items()]


class CreationQuota(Struct, frozen=True):
    """A quota past which the API server creates no pod. Its amounts are in thousandths."""

    key: str  # As written.
    hard: int
    used: int
    scope: tuple[Requirement, ...]

    @property
    def left(self) -> int:
        return max(self.hard - self.used, 0)

    def charge(self, usage: Requests, scopes: Scopes) -> int:
        """What a pod with this usage, and in these scopes, counts against the quota."""
        key = _SYNONYMS.get(self.key, self.key)
        return dict(usage).get(key, 0) if in_scope(self.scope, scopes) else 0


def read_creation_quotas(quota: ResourceQuota) -> list[CreationQuota]:
    spec, used = quota.spec, (quota.status and quota.status.used) or NOTHING
    return [
        CreationQuota(key, thousandths(hard), thousandths(used.get(key, 0)), _scope(quota))
        for key, hard in ((spec and spec.hard) or NOTHING).items()
        if key in (*_COUNTED, *_SYNONYMS, *_LIMITED) or key.startswith("requests.") or BY_STORAGE_CLASS in key
    ]


def read_usage(pod: Pod) -> Requests:
    """What the API server's quotas count for a pod, by their keys and in thousandths."""
    amounts: dict[str, list[tuple[Kind, int]]] = {"pods": [("app", ONE)]}
    for container in containers_of(pod):
        resources = container.spec.resources or Resources()
        limits = {f"limits.{name}": amount for name, amount in (resources.limits or NOTHING).items()}
        written = {f"requests.{name}": amount for name, amount in requested(resources).items()}
        for key, amount in (written | {key: limits[key] for key in limits.keys() & _LIMITED}).items():
            amounts.setdefault(key, []).append((container.kind, thousandths(amount)))
    return tuple((key, peak(each)) for key, each in sorted(amounts.items()))


def read_scopes(pod: Pod, requests: Requests) -> Scopes:
    spec, affinity = pod.spec, pod.spec.affinity or Affinity()
    terms = [
        term
        for kind in (affinity.pod_affinity, affinity.pod_anti_affinity)
        if kind
        for term in (*(kind.required or ()), *(each.pod_affinity_term for each in kind.preferred or ()))
    ]
    return _scopes(
        spec.active_deadline_seconds is not None,
        any(name in ("cpu", "memory") for name, _ in requests),
        any(term and (term.namespaces or term.namespace_selector) for term in terms),
        spec.priority_class_name,
    )


@lru_cache(256)
def _scopes(has_deadline: bool, has_requests: bool, crosses: bool, priority_class: str | None) -> Scopes:
    return (
        ("Terminating" if has_deadline else "NotTerminating", ""),
        ("NotBestEffort" if has_requests else "BestEffort", ""),
        *([("CrossNamespacePodAffinity", "")] if crosses else []),
        *([("PriorityClass", priority_class)] if priority_class else []),
    )


def _scope(quota: ResourceQuota) -> tuple[Requirement, ...]:
    if quota.spec is None:
        return ()
    selector = quota.spec.scope_selector
    expressions = (selector and selector.match_expressions) or ()
    return (
        *(Requirement(name, "Exists") for name in quota.spec.scopes or ()),
        *(Requirement(each.scope_name, each.operator, each.values) for each in expressions),
    )
