"""What the tests of gangs share."""

from tests.offline import C910
from tests.sandbox import manifests, wait_for
from tests.sandbox.manifests import SUPER_POD
from tests.sandbox.site import SITE_LABEL

WHOLE = {C910: 16}


def nodes(site, extender, *super_pods, **options):
    """A 910C node in each of these SuperPods. kube-scheduler and the extender have both seen them."""
    names = [
        site.node(C910, 16, labels={SUPER_POD: str(each)} if each else None, **options) for each in super_pods
    ]
    extender.wait_for_node(names[-1], C910)
    probe = site.pod({}, nodeSelector={"kubernetes.io/hostname": names[-1]}, schedulerName="npugate")
    site.api.delete(site.api.path(site.served(probe)), gracePeriodSeconds=0)
    return names


def member(site, gang, size, rank, container=WHOLE, block=None, annotations=None, name=None, **options):
    written = manifests.membership(gang, size, rank, block) | (annotations or {})
    return site.pod(container, name=name or f"{gang}-{rank}", annotations=written, **options)


def gang(site, name, size, container=WHOLE, **options):
    return [member(site, name, size, rank, container, **options) for rank in range(size)]


def placed(site, pods):
    """Waits until all are served, and gives their nodes."""
    return [site.served(pod)["spec"]["nodeName"] for pod in pods]


def bound(site):
    pods = site.api.items(site.pods_path)
    return {
        pod["metadata"]["name"]
        for pod in pods
        if "nodeName" in pod["spec"] and "deletionTimestamp" not in pod["metadata"]
    }


def end(site, *pods):
    for pod in pods:
        site.api.delete(site.api.path(pod), gracePeriodSeconds=0)


def kept(site, process, purpose):
    return process.status.get("/v1/kept", namespace=site.name, purpose=purpose)["items"]


def workload(site, kind, spec, container=WHOLE, api_version="apps/v1", **annotations):
    pod_spec = manifests.pod("", container, nodeSelector={SITE_LABEL: site.name})["spec"]
    pod_spec |= {"restartPolicy": "Never"} if kind == "Job" else {}
    template = {"metadata": {"labels": {"app": "w"}, "annotations": annotations}, "spec": pod_spec}
    selector = {} if kind == "Job" else {"selector": {"matchLabels": {"app": "w"}}}
    metadata = {"name": "w", "namespace": site.name}
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": metadata,
        "spec": spec | selector | {"template": template},
    }


def volumes_on(site, *names):
    """A bound claim that only these nodes can reach, as a pod's volumes."""
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": names}]}
    common = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    local = {
        "capacity": {"storage": "1Gi"},
        "local": {"path": "/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    metadata = {"name": site.name}
    site.api.create(
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": common | local}
    )
    metadata = {
        "name": "data",
        "namespace": site.name,
        "annotations": {"pv.kubernetes.io/bind-completed": "yes"},
    }
    claim = common | {"volumeName": site.name, "resources": {"requests": {"storage": "1Gi"}}}
    site.api.create(
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim}
    )
    return [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]


def pods_of(site, count):
    return wait_for(lambda: len(pods := site.api.items(site.pods_path)) == count and pods, f"{count} pods")
