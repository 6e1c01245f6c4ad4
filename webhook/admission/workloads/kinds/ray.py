"""KubeRay's clusters, jobs and services."""

from webhook.admission.workloads.adapter import Adapter, PodSets
from webhook.admission.workloads.field import Field
from webhook.admission.workloads.pod_set import from_template


def _ray(workload: Field) -> PodSets:
    spec = workload["spec"]
    for cluster in spec, spec["rayClusterSpec"], spec["rayClusterConfig"]:
        yield from_template(cluster["headGroupSpec"]["template"])
        for group in cluster["workerGroupSpecs"].objects():
            replicas = max(group["replicas"].count(0), group["minReplicas"].count(0))
            replicas = (
                0 if group["suspend"].value is True else min(replicas, group["maxReplicas"].count(replicas))
            )
            yield from_template(group["template"], size=replicas * group["numOfHosts"].count(1))


ADAPTERS = {("ray.io", kind): Adapter(_ray) for kind in ("RayCluster", "RayJob", "RayService")}
