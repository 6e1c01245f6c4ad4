"""One adapter for each known kind, by its API group and name."""

from webhook.admission.workloads.adapter import Adapter
from webhook.admission.workloads.kinds import (
    apps,
    batch,
    job_set,
    kserve,
    kubeflow,
    leader_worker_set,
    ray,
    volcano,
)

ADAPTERS: dict[tuple[str, str], Adapter] = {
    kind: adapter
    for module in (apps, batch, job_set, kserve, kubeflow, leader_worker_set, ray, volcano)
    for kind, adapter in module.ADAPTERS.items()
}
