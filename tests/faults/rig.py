"""The cluster of a fault run: the shipped chart, with two scheduler replicas behind fault proxies."""

import contextlib
import re
import threading
from collections import defaultdict

from tests.faults.gangs import SUPER_POD
from tests.faults.reading import SPARE
from tests.faults.timing import GANG_TIMEOUT
from tests.sandbox import Kubelet, Proxy, Release, manifests, wait_for
from tests.sandbox.client import Response
from tests.sandbox.manifests import AMD
from tests.sandbox.plugins import pod_path
from tests.sandbox.release import NAMESPACE

B3, B4, C = "Ascend910B3", "Ascend910B4", "Ascend910C"
METERED, COUNTED, CAPPED, SINGLE = "metered", "counted", "capped", "single"
NAMESPACES = ("default", METERED, COUNTED, CAPPED, SINGLE)
# Short enough that room is reserved, and given up, all through a run, but well past the gang timeout.
RESERVE_FOR = 10
POOL = "faults.npugate.io/pool"
PRIORITIES = {"middle": 100, "high": 1000}

# A node's name starts with that of its pool.
_NODES = [
    manifests.node("paired-1", C, 8, labels={SUPER_POD: "1"}, unhealthy=[5]),
    manifests.node("paired-2", C, 8, labels={SUPER_POD: "1"}),
    manifests.node("paired-3", C, 8, labels={SUPER_POD: "1"}),
    manifests.node("paired-4", C, 8, labels={SUPER_POD: "2"}),
    manifests.node("paired-5", C, 8, labels={SUPER_POD: "2"}),
    manifests.node("paired-6", C, 8, labels={SUPER_POD: "3"}),
    manifests.node("paired-7", C, 8),
    manifests.node("hard-1", B3, 6),
    manifests.node("hard-2", B3, 6),
    manifests.node("soft-1", B3, 4, soft=True),
    manifests.node("soft-2", B3, 4, soft=True, devcore=200),
    manifests.node("amd-1", AMD, 3),
    manifests.node("amd-2", AMD, 3, slots=3),
    *(manifests.node(f"serving-{number}", B4, 2) for number in range(1, 5)),
    manifests.node("quiet-1", B4, 4),
    *(manifests.node(f"mended-{number}", B4, 2) for number in (1, 2)),
    manifests.node("mended-3", B4, 2, labels={SPARE: "true"}),
]
# The claims of the default namespace, and the nodes that reach each one's volume.
_CLAIMS = {
    "paired": ["paired-2", "paired-3", "paired-4"],
    "hard": ["hard-1"],
    "soft": ["soft-2"],
    "amd": ["amd-1"],
    "one-node": ["serving-1"],
    "three-nodes": ["serving-1", "serving-2", "serving-3"],
}
_COUNTS = {f"huawei.com/{C}": "12", f"huawei.com/{B3}": "6", f"huawei.com/{B4}": "2", "amd.com/gpu": "4"}
_QUOTAS = {
    METERED: {
        f"limits.huawei.com/{B3}-memory": "131072",
        f"limits.huawei.com/{B3}-core": "100",
        f"limits.huawei.com/{C}-memory": "262144",
        "limits.amd.com/gpumem": "65536",
    },
    COUNTED: {f"limits.{resource}": count for resource, count in _COUNTS.items()},
    CAPPED: {f"requests.{resource}": count for resource, count in _COUNTS.items()} | {"pods": "12"},
    SINGLE: {"pods": "1"},
}
_TIMES = {"reserveAfter": "2s", "reserveFor": f"{RESERVE_FOR}s", "gangTimeout": f"{GANG_TIMEOUT}s"}
_BACKOFF = {"kubeScheduler": {"initialBackoffSeconds": 1}}  # Cut like the other times.
_ELECTION = {
    "leaderElect": True,
    "resourceName": "npugate-scheduler",
    "resourceNamespace": NAMESPACE,
    "leaseDuration": "5s",
    "renewDeadline": "4s",
    "retryPeriod": "500ms",
}
_TAKES_THE_LOCK = re.compile(rb'mutex\.lock": ?"')
_WRITES_A_PLAN = re.compile(rb'npugate\.io/planned-at": ?"')
_LEASE = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/npugate-scheduler"


def add_quota(plane, namespace, hard):
    """Makes a namespace with a ResourceQuota."""
    metadata = {"name": "devices", "namespace": plane.namespace(namespace)}
    plane.api.create(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}}
    )


def add_claim(api, name, nodes):
    """Makes a claim in the default namespace, bound to a volume that only these nodes reach."""
    size, shared = {"storage": "1Gi"}, {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    reach = [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": nodes}]}]
    specs = {
        "PersistentVolume": {
            "capacity": size,
            "nfs": {"server": "storage.invalid", "path": "/"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": reach}},
        },
        "PersistentVolumeClaim": {"volumeName": name, "resources": {"requests": size}},
    }
    # No volume controller runs, so the claim says itself that it is bound.
    metadata = {"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    for kind, spec in specs.items():
        api.create({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": shared | spec})


class Gate:
    """Stops a write, either before it lands or before its answer.

    That is a "lock" or a "Binding" of any pod, or the "plan" or the "member's Binding" of a gang.
    """

    def __init__(self, write, landed):
        self.write, self.landed = write, landed
        self.caught, self.opened, self.passed = threading.Event(), threading.Event(), threading.Event()
        self.replica = self.status = self.body = None


def _kinds_of_write(method, path, body):
    if path.endswith("/binding"):
        return {"Binding", "member's Binding"} if "-gang-" in path else {"Binding"}
    patterns = {"lock": _TAKES_THE_LOCK, "plan": _WRITES_A_PLAN} if method == "PATCH" else {}
    return {kind for kind, pattern in patterns.items() if pattern.search(body)}


class _GatedClient:
    def __init__(self, client, replica):
        self.watch = client.watch
        self._client, self._replica = client, replica

    def request(self, method, path, body, **options):
        if method == "POST" and path.endswith("/events"):
            return Response(201, b"{}", [])  # Nothing here reads them, and the API server is the bottleneck.
        gate = self._replica.see(_kinds_of_write(method, path, body), body)
        if gate and not gate.landed:
            gate.caught.set()
            gate.opened.wait()
        answer = self._client.request(method, path, body, **options)
        if gate:
            gate.status = answer.status
            gate.passed.set()
            gate.caught.set()
            gate.opened.wait()
        return answer


class Replica(Proxy):
    """One pod of the scheduler Deployment, and its way to the API server."""

    def __init__(self, rig):
        super().__init__(rig.plane)
        self.rig = rig
        self.extender = self.kube_scheduler = None
        self.benched = False

    def see(self, kinds, body):
        with self.rig.lock:
            if "Binding" in kinds and not self.benched:
                self.rig.leader = self
            gate = self.rig.gate
            if gate and gate.write in kinds and gate.replica in (None, self):
                gate.replica, gate.body, self.rig.gate = self, body, None
                return gate
        return None

    def _upstream(self, authorization):
        return _GatedClient(super()._upstream(authorization), self)


class _SerialKubelet(Kubelet):
    """Like the real one, it does not finish a pod's deletion in the middle of admitting that pod."""

    def __init__(self, plane):
        super().__init__(plane)
        self._locks = defaultdict(threading.RLock)

    def _admit(self, pod):
        with self._locks[pod_path(pod)]:
            if pod["metadata"]["uid"] in self._live:
                super()._admit(pod)

    def _unless_gone(self, method, path, body):
        with self._locks[path.removesuffix("/status")]:
            super()._unless_gone(method, path, body)


class Rig:
    """`leader` is the replica that last sent a Binding."""

    def __init__(self, plane, preemption):
        self.plane, self.api = plane, plane.api
        self.lock = threading.Lock()
        self.gate = self.leader = None
        self.preemption = preemption
        plane.start_controllers()
        # The same devices fail again and again here, and must come back.
        evicting = {"preemption": preemption, "evictPartialGangs": preemption, "cordonAfter": 0}
        values = {"amd": {"enabled": True}, "policy": {"allocateFor": ["volcano"]}}
        release = Release(plane, values | {"scheduler": evicting | _TIMES | _BACKOFF})
        self.admission = release.start_admission(wait=False)
        self.replicas = [plane.enter(Replica(self)) for _ in range(2)]
        for replica in self.replicas:
            replica.extender = release.start_extender(proxy=replica, wait=False)
        self._furnish()
        self.kubelet = plane.enter(_SerialKubelet(plane))
        for replica in self.replicas:
            replica.extender.wait_ready()
            replica.kube_scheduler = release.start_kube_scheduler(replica.extender, leaderElection=_ELECTION)
        self.admission.wait_ready()
        release.wait_for_webhooks()
        # Until then the API server admits no pod to their namespaces.
        wait_for(
            lambda: all(quota["status"] for quota in self.api.items("/api/v1/resourcequotas")),
            "the quotas to be counted",
        )

    def _furnish(self):
        for node in _NODES:
            node["metadata"]["labels"][POOL] = node["metadata"]["name"].partition("-")[0]
            self.api.create(node)
        for namespace, hard in _QUOTAS.items():
            add_quota(self.plane, namespace, hard)
        for name, nodes in _CLAIMS.items():
            add_claim(self.api, name, nodes)
        for name, value in PRIORITIES.items():
            self.plane.priority_class(name, value)

    def lease_holder(self):
        return self.api.get(_LEASE)["spec"].get("holderIdentity")

    def finish_deletions(self):
        """A forced deletion is two writes. After a crash between them, a real kubelet makes the second."""
        for pod in self.api.items("/api/v1/pods"):
            if pod["metadata"].get("deletionGracePeriodSeconds") == 0:
                self.api.delete(pod_path(pod), gracePeriodSeconds=0)

    def restart_kube_schedulers(self):
        """One that loses its lease exits, and its kubelet would start it again."""
        with self.lock:
            for replica in self.replicas:
                if not replica.benched:
                    replica.kube_scheduler.start()

    @contextlib.contextmanager
    def led_by(self, leader):
        """Keeps the other replica's kube-scheduler down."""
        (other,) = set(self.replicas) - {leader}
        with self.lock:
            other.benched = True
        other.kube_scheduler.stop()
        try:
            yield
        finally:
            other.benched = False
