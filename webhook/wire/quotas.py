"""A ResourceQuota's device keys. The API server enforces `requests.*`, and only stores `limits.*`."""

from msgspec import Struct

from webhook.model.catalogue import MIB, Catalogue
from webhook.model.quantity import parse_quantity
from webhook.wire.objects import NOTHING, ResourceQuota

# Sixteen devices have 2^20 MiB between them, but no quota is for 2^30: that much was meant as bytes.
_BYTES_FROM = 2**30


def read_quota(quota: ResourceQuota, catalogue: Catalogue) -> dict[str, int]:
    """By resource, with memory in MiB."""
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
    return limits


class RequestQuota(Struct, frozen=True):
    resource: str
    hard: int
    used: int


def read_request_quotas(quota: ResourceQuota, catalogue: Catalogue) -> list[RequestQuota]:
    """None of a quota with scopes, which may not cover the pod in question."""
    spec, used = quota.spec, (quota.status and quota.status.used) or NOTHING
    if spec is None or spec.scopes or spec.scope_selector:
        return []
    return [
        RequestQuota(resource, int(parse_quantity(hard)), int(parse_quantity(used.get(key))))
        for key, hard in (spec.hard or NOTHING).items()
        if (resource := key.removeprefix("requests.")) != key and resource in catalogue.resources
    ]
