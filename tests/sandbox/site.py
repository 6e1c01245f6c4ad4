"""One test's share of a sandbox: a namespace, and nodes that only its pods select."""

import itertools
import time

from tests.sandbox import manifests
from tests.sandbox.client import Client
from tests.sandbox.manifests import AMD, LOCK, annotations_of
from tests.sandbox.plugins import parse_rows
from tests.sandbox.process import wait_for

SITE_LABEL = "sandbox.npugate.io/site"
OPT_OUT = {"hami.io/webhook": "ignore"}

_serial = itertools.count(1)
_WORKLOADS = (
    ("leaderworkerset.x-k8s.io/v1", "leaderworkersets"),
    ("jobset.x-k8s.io/v1alpha2", "jobsets"),
    ("kubeflow.org/v2beta1", "mpijobs"),
    ("batch.volcano.sh/v1alpha1", "jobs"),
    *(("apps/v1", plural) for plural in ("deployments", "replicasets", "statefulsets")),
    ("batch/v1", "jobs"),
)


class Site:
    """Use it in a `with` block, which deletes its workloads, pods and nodes at the end.

    Unless `admit` is set, its pods opt out of admission, and so reach the extender exactly as written.
    With `nodes_of`, they select that other site's nodes.
    """

    def __init__(self, plane, admit=True, nodes_of=None):
        self.api = plane.api
        self.name = plane.namespace(f"site-{next(_serial)}")
        self.node_label = (nodes_of or self).name
        self.pods_path = f"/api/v1/namespaces/{self.name}/pods"
        self._labels = {} if admit else OPT_OUT

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for group, plural in _WORKLOADS:
            self.api.delete(f"/apis/{group}/namespaces/{self.name}/{plural}", propagationPolicy="Background")
        self.api.delete(self.pods_path, gracePeriodSeconds=0)
        self.api.delete("/api/v1/nodes", labelSelector=f"{SITE_LABEL}={self.name}")

    def node_name(self):
        return f"node-{next(_serial)}"

    def node(self, chip, devices, **options):
        """Adds a node, and returns its name."""
        return self.add_node(manifests.node(self.node_name(), chip, devices, **options))

    def add_node(self, node):
        node["metadata"]["labels"][SITE_LABEL] = self.node_label
        return self.api.create(node)["metadata"]["name"]

    def pod(self, *containers, name=None, **options):
        """Creates a pod, described as for manifests.pod."""
        return self.add_pod(manifests.pod(name or f"pod-{next(_serial)}", *containers, **options))

    def add_pod(self, pod):
        pod["metadata"]["namespace"] = self.name
        pod["metadata"].setdefault("labels", {}).update(self._labels)
        pod["spec"].setdefault("nodeSelector", {})[SITE_LABEL] = self.node_label
        return self.api.create(pod)

    def foreign_pod(self, node, annotations, *containers, **options):
        """A pod that another scheduler bound with these annotations, and that is already running."""
        pod = self.pod(*containers, labels=OPT_OUT, **{"schedulerName": "another"} | options)
        self.api.patch(f"{self.api.path(pod)}/status", {"status": {"phase": "Running"}})
        self.api.request("POST", f"{self.api.path(pod)}/binding", binding(pod, node, annotations)).checked()
        return self.api.refresh(pod)

    def quota(self, hard):
        metadata = {"name": "devices", "namespace": self.name}
        return self.api.apply(
            {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}}
        )

    def annotate_node(self, node, annotations):
        self.api.patch(f"/api/v1/nodes/{node}", {"metadata": {"annotations": annotations}})

    def lock(self, node):
        return annotations_of(self.api.get(f"/api/v1/nodes/{node}")).get(LOCK)

    def set_lock(self, node, holder):
        self.annotate_node(
            node, {LOCK: f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())},{self.name},{holder}"}
        )

    def node_of(self, pod):
        return self.api.refresh(pod)["spec"].get("nodeName")

    def served(self, pod):
        """Waits until the kubelet has given a pod its devices, and returns the pod as it is then."""

        def admitted():
            current = self.api.refresh(pod)
            assert current["status"]["phase"] != "Failed", current["status"]["message"]
            return "startTime" in current["status"] and current

        return wait_for(admitted, f"{pod['metadata']['name']} to be served")

    def unschedulable(self, pod, reason):
        """Waits until kube-scheduler reports this reason for a pod, which must stay unbound."""

        def reported():
            current = self.api.refresh(pod)
            assert "nodeName" not in current["spec"], f"bound, where {reason} was due"
            return any(reason in each.get("message", "") for each in current["status"].get("conditions", []))

        wait_for(reported, f"{pod['metadata']['name']} to be refused with {reason}")

    def event(self, pod, reason):
        selector = f"involvedObject.uid={pod['metadata']['uid']},reason={reason}"
        path = f"/api/v1/namespaces/{self.name}/events"
        return wait_for(lambda: self.api.items(path, fieldSelector=selector), f"a {reason} event")[0]


class ExtenderClient(Client):
    """Calls an extender as kube-scheduler does."""

    def filter(self, pod, *nodes):
        return self.request("POST", "/filter", {"Pod": pod, "Nodes": None, "NodeNames": nodes}).checked()

    def refusal(self, pod, node):
        """Why a pod does not fit a node. Empty if it does, and then its room is reserved."""
        answer = self.filter(pod, node)
        assert not answer.get("Error"), answer
        failed = (answer.get("FailedNodes") or {}) | (answer.get("FailedAndUnresolvableNodes") or {})
        assert [*(answer.get("NodeNames") or []), *failed] == [node], answer
        assert all(failed.values()), answer
        return failed.get(node, "")

    def bind(self, pod, node):
        """Returns the error, which is empty on success."""
        names = {"PodName": "name", "PodNamespace": "namespace", "PodUID": "uid"}
        request = {key: pod["metadata"][field] for key, field in names.items()} | {"Node": node}
        return self.request("POST", "/bind", request).checked().get("Error") or ""

    def place(self, pod, node):
        """Waits until a pod fits a node, and binds it there."""
        wait_for(lambda: not self.refusal(pod, node), f"{pod['metadata']['name']} to fit {node}")
        error = self.bind(pod, node)
        assert not error, error

    def wait_for_node(self, node, chip):
        """Waits until the extender has read a node's devices, by asking for ones that do not exist."""
        ask = {"amd.com/gpu": 1} if chip == AMD else {chip: 2 if chip == "Ascend910C" else 1}
        probe = manifests.pod("probe", ask, annotations={manifests.pin_key(chip): "none"})
        probe["metadata"]["uid"] = "probe"
        wait_for(lambda: "CardUuidMismatch" in self.refusal(probe, node), f"the extender to see {node}")


def binding(pod, node, annotations):
    metadata = {key: pod["metadata"][key] for key in ("name", "namespace")} | {"annotations": annotations}
    return {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": metadata,
        "target": {"kind": "Node", "name": node},
    }


def grants(pod, chip):
    """The grants of each container of a bound pod."""
    return parse_rows(annotations_of(pod)[manifests.rows_key(chip)])[:-1]


def indexes(row):
    return sorted(int(grant.uuid.rpartition("-")[2]) for grant in row)
