"""HAMi's policy annotations. Each reader raises InputError with the fix."""

import re

from webhook.model.demand import LEAST_WASTE, Weights
from webhook.model.errors import InputError

NODE_POLICIES = (LEAST_WASTE, "binpack", "spread")
_DEVICE_ORDERS = (*NODE_POLICIES, "numa")
# topology-aware is HAMi's word for NVIDIA links; topology always counts here.
_DEVICE_POLICIES = frozenset((*_DEVICE_ORDERS, "mutex", "topology-aware"))
_WEIGHT = re.compile(r"(slot|core|memory)\s*=\s*([0-9]{1,9})")


def comma_list(text: str) -> list[str]:
    return [item for part in text.split(",") if (item := part.strip())]


def read_node_policy(text: str) -> str:
    if text.strip() not in NODE_POLICIES:
        raise InputError("use least-waste, binpack or spread")
    return text.strip()


def read_device_policy(text: str) -> tuple[tuple[str, ...], bool]:
    """The sort order, and whether the pod wants its devices to itself."""
    words = comma_list(text)
    if not words or not _DEVICE_POLICIES.issuperset(words):
        raise InputError("use least-waste, binpack, spread, numa or mutex, or several with commas")
    order = tuple(dict.fromkeys(word for word in words if word in _DEVICE_ORDERS))
    return order or ("spread",), "mutex" in words


def read_weights(text: str) -> Weights:
    parts = comma_list(text)
    weights = {match[1]: int(match[2]) for part in parts if (match := _WEIGHT.fullmatch(part))}
    if len(parts) != 3 or len(weights) != 3 or not any(weights.values()):
        raise InputError("give three whole numbers, not all 0, as in slot=1,core=1,memory=3")
    return Weights(**weights)
