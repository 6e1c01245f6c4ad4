"""Finds signs that something else is granting devices on npugate's nodes."""

from webhook.model.allocation import Allocation
from webhook.state.cache import ClusterCache

_RECENT_SECONDS = 3600


def rival_allocations(cache: ClusterCache, since: float | None, now: float) -> list[Allocation]:
    """The recent allocations by other schedulers, made after `since` or else after npugate's oldest."""
    if cache.settings.admission_only:
        return []
    allocated = [pod for pod in cache.bound.values() if pod.allocated_at]
    if since is None:
        since = min((pod.allocated_at for pod in allocated if not pod.foreign), default=now)
    since = max(since, now - _RECENT_SECONDS)
    return [pod for pod in allocated if pod.foreign and pod.allocated_at > since]
