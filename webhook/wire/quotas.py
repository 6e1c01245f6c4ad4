"""The device limits in a ResourceQuota, which the API server stores but does not enforce."""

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
