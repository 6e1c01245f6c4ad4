"""Builders of a site's workloads and of its queue in Kueue, and what becomes of them."""

from tests.sandbox import manifests
from tests.sandbox.manifests import resource
from tests.sandbox.process import wait_for
from tests.sandbox.site import SITE_LABEL

KUEUE = "kueue.x-k8s.io/v1beta2"
QUEUE = "kueue.x-k8s.io/queue-name"
DIES = resource("Ascend910C")
WHOLE = {DIES: 16}


def workload(site, kind, spec, container=WHOLE, api_version="apps/v1", name="w", pod=None, **annotations):
    """A workload whose pods have the label app=<name>. `pod` holds more fields of their spec."""
    pod_spec = manifests.pod("", container, nodeSelector={SITE_LABEL: site.node_label}, **pod or {})["spec"]
    pod_spec |= {"restartPolicy": "Never"} if kind == "Job" else {}
    template = {"metadata": {"labels": {"app": name}, "annotations": annotations}, "spec": pod_spec}
    selector = {} if kind == "Job" else {"selector": {"matchLabels": {"app": name}}}
    metadata = {"name": name, "namespace": site.name}
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": metadata,
        "spec": spec | selector | {"template": template},
    }


def add_queue(site, quotas, cohort=None, flavor=None, checked=True, **spec):
    """The site's LocalQueue `main`, and a ClusterQueue of its own with these nominal quotas."""
    flavor_name = f"of-{cohort or site.name}"
    metadata = {"name": flavor_name}
    site.api.apply(
        {"apiVersion": KUEUE, "kind": "ResourceFlavor", "metadata": metadata, "spec": flavor or {}}
    )
    amounts = [{"name": name, "nominalQuota": amount} for name, amount in quotas.items()]
    spec |= {
        "namespaceSelector": {},
        "resourceGroups": [
            {"coveredResources": list(quotas), "flavors": [{"name": flavor_name, "resources": amounts}]}
        ],
    }
    spec |= {"admissionChecksStrategy": {"admissionChecks": [{"name": "npugate"}]}} if checked else {}
    spec |= {"cohortName": cohort, "preemption": {"reclaimWithinCohort": "Any"}} if cohort else {}
    queue = site.api.create(
        {"apiVersion": KUEUE, "kind": "ClusterQueue", "metadata": {"name": site.name}, "spec": spec}
    )
    metadata = {"name": "main", "namespace": site.name}
    site.api.create(
        {"apiVersion": KUEUE, "kind": "LocalQueue", "metadata": metadata, "spec": {"clusterQueue": site.name}}
    )
    return queue


def queued(manifest, queue="main"):
    manifest["metadata"].setdefault("labels", {})[QUEUE] = queue
    return manifest


def job(site, name, pods=1, container=WHOLE, **annotations):
    spec = {"parallelism": pods, "completions": pods, "completionMode": "Indexed"}
    return workload(site, "Job", spec, container, "batch/v1", name, **annotations)


def template(site, container=WHOLE, **annotations):
    """A pod template with no labels, for the site's nodes."""
    spec = workload(site, "Deployment", {}, container)["spec"]["template"]["spec"]
    return {"metadata": {"annotations": annotations}, "spec": spec}


def _custom(site, api_version, kind, name, spec):
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"name": name, "namespace": site.name},
        "spec": spec,
    }


def leader_worker_set(site, replicas, size=2, container=WHOLE, **spec):
    group = {"size": size, "workerTemplate": template(site, container)}
    spec |= {"replicas": replicas, "leaderWorkerTemplate": group}
    return _custom(site, "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "serve", spec)


def replicated_job(site, name, pods, container=WHOLE, annotations=None, **fields):
    spec = job(site, name, pods, container, **annotations or {})["spec"] | {"backoffLimit": 0}
    return {"name": name, "template": {"spec": spec}} | fields


def job_set(site, *jobs, **spec):
    return _custom(site, "jobset.x-k8s.io/v1alpha2", "JobSet", "set", spec | {"replicatedJobs": jobs})


def mpi_job(site, workers, launcher=None, annotations=None, **spec):
    roles = {
        "Launcher": {"replicas": 1, "template": template(site, launcher or {}, **annotations or {})},
        "Worker": {"replicas": workers, "template": template(site, **annotations or {})},
    }
    return _custom(site, "kubeflow.org/v2beta1", "MPIJob", "mpi", spec | {"mpiReplicaSpecs": roles})


def workloads(site):
    return site.api.items(f"/apis/{KUEUE}/namespaces/{site.name}/workloads")


def workload_of(site, name):
    """The Workload that Kueue makes for the object of this name."""

    def find():
        owned = (each for each in workloads(site) if each["metadata"]["ownerReferences"][0]["name"] == name)
        return next(owned, None)

    return wait_for(find, f"the Workload of {name}")


def check_of(stored):
    return next(iter(stored.get("status", {}).get("admissionChecks", ())), {})


def condition(stored, kind):
    """The condition of this type if it is true, and otherwise an empty one."""
    conditions = stored.get("status", {}).get("conditions", ())
    return next((each for each in conditions if (each["type"], each["status"]) == (kind, "True")), {})


def running(site, prefix=""):
    """By name, the pods that run and are not being deleted."""
    return {
        pod["metadata"]["name"]: pod
        for pod in site.api.items(site.pods_path)
        if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
        if pod["metadata"]["name"].startswith(prefix)
    }


def runs(site, prefix, count):
    """Waits until so many pods with this prefix run, and returns them in the order of their names."""
    pods = wait_for(
        lambda: len(found := running(site, prefix)) == count and found, f"{count} pods of {prefix}"
    )
    return [pods[name] for name in sorted(pods)]


def nodes_of(pods):
    return [pod["spec"]["nodeName"] for pod in pods]
