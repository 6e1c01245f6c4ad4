"""A ResourceQuota's device keys. The API server enforces `requests.*`, and only stores `limits.*`."""

from functools import lru_cache

from msgspec import Struct

from webhook.model.catalogue import MIB, Catalogue
from webhook.model.host import Requests, Requirement, Scopes
from webhook.model.quantity import parse_quantity
from webhook.model.quota import Limit
from webhook.wire.objects import NOTHING, Affinity, Pod, ResourceQuota

# Sixteen devices have 2^20 MiB between them, but no quota is for 2^30: that much was meant as bytes.
_BYTES_FROM = 2**30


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
        elif dimension == "cores":
            limits[resource] = amount
    return [Limit(resource, amount, _scope(quota)) for resource, amount in limits.items()]


class RequestQuota(Struct, frozen=True):
    resource: str
    hard: int
    used: int
    scope: tuple[Requirement, ...]


def read_request_quotas(quota: ResourceQuota, catalogue: Catalogue) -> list[RequestQuota]:
    spec, used = quota.spec, (quota.status and quota.status.used) or NOTHING
    return [
        RequestQuota(resource, int(parse_quantity(hard)), int(parse_quantity(used.get(key))), _scope(quota))
        for key, hard in ((spec and spec.hard) or NOTHING).items()
        if (resource := key.removeprefix("requests.")) != key and resource in catalogue.resources
    ]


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
