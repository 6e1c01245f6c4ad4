"""Tries npugate itself: whether admission answers, and whether a scheduler leads."""

import asyncio

from webhook.kube.api import Api, ApiError, resource_path
from webhook.kube.lease import METRICS_LEASE, SCHEDULER_LEASE, is_being_renewed

# Admission removes or refuses this annotation on any new pod, even one that has opted out.
_FORGED = "hami.io/vgpu-node"
_CONFINED = {
    "allowPrivilegeEscalation": False,
    "runAsNonRoot": True,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
_PROBE = {
    "metadata": {"generateName": "npugate-audit-", "annotations": {_FORGED: "none"}},
    "spec": {"containers": [{"name": "probe", "image": "none", "securityContext": _CONFINED}]},
}


async def admission_fault(api: Api, installed_in: str, namespace: str | None) -> str | None:
    """Why admission is not working, or None. It raises ApiError if a dry run of a pod cannot tell."""
    tried = await api.dry_run(resource_path("pods", namespace or api.namespace), _PROBE)
    is_ours = ".npugate.io" in tried.answer
    if tried.status >= 500 and is_ours:
        return f"admission does not answer, so device pods are refused; {_see('admission', installed_in)}"
    if tried.status >= 300 and not is_ours:
        raise ApiError(tried.status, tried.answer)
    if tried.status < 300 and f'"{_FORGED}":' in tried.answer and not tried.warnings:
        return (
            "the API server does not call admission, so no pod is judged; restore its webhook configurations"
        )
    return None


async def scheduler_fault(api: Api, installed_in: str) -> str | None:
    """Why nothing is scheduling, or None. It raises ApiError if the Leases cannot be read."""
    leads, extends = await asyncio.gather(
        *(is_being_renewed(api, installed_in, name) for name in (SCHEDULER_LEASE, METRICS_LEASE))
    )
    cause = "no extender is running" if leads else "no kube-scheduler of npugate's leads"
    return (
        None
        if leads and extends
        else f"nothing is scheduling, since {cause}; {_see('scheduler', installed_in)}"
    )


def _see(role: str, namespace: str) -> str:
    return f"see kubectl -n {namespace} describe deployment npugate-{role}"
