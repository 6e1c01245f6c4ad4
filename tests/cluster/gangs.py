"""What the tests of gangs share."""

import json
import subprocess

from tests.offline import C910
from tests.sandbox import manifests, wait_for
from tests.sandbox.manifests import SUPER_POD
from tests.sandbox.process import isolated_env
from tests.sandbox.release import NPUGATE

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


def local_volume(name, nodes, size, mode, storage_class=""):
    """A PersistentVolume that only these nodes can reach."""
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": nodes}]}
    spec = {
        "accessModes": [mode],
        "storageClassName": storage_class,
        "capacity": {"storage": size},
        "local": {"path": "/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}


def volumes_on(site, *names, mode="ReadWriteMany"):
    """A bound claim that only these nodes can reach, as a pod's volumes."""
    site.api.create(local_volume(site.name, names, "1Gi", mode))
    common = {"accessModes": [mode], "storageClassName": ""}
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


def pod_named(site, name):
    path = f"{site.pods_path}/{name}"
    return wait_for(
        lambda: (found := site.api.request("GET", path)).ok and found.json(), f"{name} to be made"
    )


def said(site, reason):
    """The messages of the namespace's events with this reason."""
    events = site.api.items(f"/api/v1/namespaces/{site.name}/events", fieldSelector=f"reason={reason}")
    return [event["message"] for event in events]


def protect(site, spec, **labels):
    """A disruption budget on the pods with these labels, once its controller has counted them."""
    metadata, spec = {"name": "keep", "namespace": site.name}, spec | {"selector": {"matchLabels": labels}}
    budget = site.api.create(
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec}
    )
    wait_for(lambda: site.api.refresh(budget)["status"]["currentHealthy"], "the disruption controller")
    return budget


def counted_quota(site, hard):
    """A quota, once its controller has counted what is used."""
    quota = site.quota(hard)
    wait_for(lambda: site.api.refresh(quota)["status"].get("used", {}).keys() >= hard.keys(), "the quota")


def npugate(plane, site, *words):
    """What a command says of the site's namespace, in JSON."""
    command = [NPUGATE, *words, "--kubeconfig", plane.kubeconfig, "-n", site.name, "-o", "json"]
    done = subprocess.run(command, capture_output=True, env=isolated_env(), timeout=60, text=True)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def audit(plane, site):
    return {fault["check"]: fault["message"] for fault in npugate(plane, site, "audit")["items"]}


def after_preemption(site):
    """The bound pods. Preemptors go one at a time, highest first, so all before this last have had a turn."""
    site.node("Ascend910A", 1)
    site.served(site.pod({"Ascend910A": 1}, name="marker"))
    end(site, site.served(site.pod({"Ascend910A": 1}, name="last", priorityClassName="p1")))
    return bound(site)
