"""Finds signs that something else is granting devices on npugate's nodes."""

from webhook.model.holding import Holding
from webhook.state.ledger import Ledger

_RECENT_SECONDS = 3600


def rival_grants(ledger: Ledger, since: float | None, now: float) -> list[Holding]:
    """Those made lately, and after `since` or else after npugate's oldest. Earlier ones were adopted."""
    if ledger.settings.admission_only:
        return []
    granted = [pod for pod in ledger.bound.values() if pod.granted_at]
    if since is None:
        since = min((pod.granted_at for pod in granted if not pod.foreign), default=now)
    since = max(since, now - _RECENT_SECONDS)
    return [pod for pod in granted if pod.foreign and pod.granted_at > since]
