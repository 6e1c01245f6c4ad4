"""Plays the kubelet, and calls the simulated device plugins, for every node of a sandbox."""

import collections
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.sandbox.client import NO_ANSWER, ApiError
from tests.sandbox.manifests import AMD, annotations_of, containers_of
from tests.sandbox.plugins import AllocateError, AmdPlugin, AscendPlugin, PluginDied, pod_path
from tests.sandbox.process import wait_for

# A pod annotation that names the stage at which the pod stops: Pending (served, but nothing started),
# Init (its first init container runs) or Terminating.
STAY = "sandbox.npugate.io/stay"

# Seconds that an Allocate of the real Ascend plugin takes in a burst: eight calls, at five a second.
REAL_PACE = 1.6
_CALLS_AN_ALLOCATE = 7  # Of the simulated one.

_RULES = [
    {
        "apiGroups": [""],
        "resources": ["nodes", "pods", "pods/status"],
        "verbs": ["get", "list", "watch", "patch", "delete"],
    }
]
_BOUND = {"fieldSelector": "spec.nodeName!="}


class Kubelet:
    """Admits each node's pods one at a time, in the order they were bound. Use it in a `with` block.

    `given[pod UID][container]` is what a container got. `failed[pod UID]` says why a pod was rejected.
    `on_step(step, pod, container)` is called before each Allocate ("allocate") and once that has erased its
    row ("erased"). It may block, to hold the plugin there, or raise PluginDied.
    `pace` is how many seconds an Ascend Allocate takes, spread over its API calls. See REAL_PACE.
    """

    def __init__(self, plane, workers=8, pace=0.0):
        subject = {"kind": "ServiceAccount", "namespace": "kube-system", "name": "device-plugin"}
        plane.grant(subject, _RULES)
        self.api = plane.service_account("kube-system", "device-plugin")
        self.pace = pace
        self.given = {}
        self.failed = {}
        self.on_step = lambda step, pod, container: None
        self._pool = ThreadPoolExecutor(workers, thread_name_prefix="kubelet")
        self._lock = threading.RLock()
        self._queues = collections.defaultdict(collections.deque)
        self._busy, self._stalled, self._doomed, self._live = set(), set(), set(), set()
        self._stopped = threading.Event()
        self._crashes = []

    def __enter__(self):
        wait_for(lambda: self.api.answers("/api/v1/nodes?limit=1"), "the kubelet's rights")
        threading.Thread(target=self._guarded, args=[self._follow_pods], daemon=True).start()
        return self

    def __exit__(self, *_):
        with self._lock:
            self._stopped.set()
        self._pool.shutdown(cancel_futures=True)
        if self._crashes:
            raise ExceptionGroup("the simulated kubelet crashed", self._crashes)

    def stall(self, node):
        """Admits no more pods on a node until `resume`, so the next pod bound there keeps the lock."""
        self._stalled.add(node)

    def resume(self, node):
        self._stalled.discard(node)
        self._wake(node)

    def crash_plugin(self, node):
        """The node's next Allocate dies before it writes anything. Its pod fails, and the lock stays."""
        self._doomed.add(node)

    def start(self, pod):
        """Ends the pod's init containers, and makes it Running and Ready."""
        self._report(pod, _status(pod, "Running"))

    def finish(self, pod):
        self._report(pod, _status(pod, "Succeeded"))

    def _follow_pods(self):
        version = None
        while not self._stopped.is_set():
            try:
                version = version or self._list_pods()
                query = _BOUND | {
                    "resourceVersion": version,
                    "timeoutSeconds": 20,
                    "allowWatchBookmarks": "true",
                }
                for event in self.api.watch("/api/v1/pods", **query):
                    if event["type"] == "ERROR" or self._stopped.is_set():
                        version = None
                        break
                    version = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] == "DELETED":
                        self._live.discard(event["object"]["metadata"]["uid"])
                    elif event["type"] != "BOOKMARK":
                        self._see(event["object"])
            except (ApiError, *NO_ANSWER):
                version = None
                self._stopped.wait(0.2)

    def _list_pods(self):
        present, token = set(), ""
        while token is not None:
            page = self.api.get("/api/v1/pods", **_BOUND, limit=1000, **{"continue": token})
            for pod in page["items"]:
                present.add(pod["metadata"]["uid"])
                self._see(pod)
            token = page["metadata"].get("continue") or None
        self._live &= present
        return page["metadata"]["resourceVersion"]

    def _see(self, pod):
        metadata, node = pod["metadata"], pod["spec"]["nodeName"]
        if "deletionTimestamp" in metadata:
            self._live.discard(metadata["uid"])
            if metadata.get("deletionGracePeriodSeconds") and annotations_of(pod).get(STAY) != "Terminating":
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
                self._submit(self._unless_gone, "DELETE", pod_path(pod), options)
        elif metadata["uid"] not in self._live:
            self._live.add(metadata["uid"])
            if pod["status"]["phase"] == "Pending" and "startTime" not in pod["status"]:
                self._queues[node].append(pod)
                self._wake(node)

    def _wake(self, node):
        with self._lock:
            if self._queues[node] and node not in self._busy and node not in self._stalled:
                self._busy.add(node)
                self._submit(self._admit_next, node)

    def _submit(self, function, *args):
        with self._lock:
            if not self._stopped.is_set():
                self._pool.submit(self._guarded, function, *args)

    def _guarded(self, function, *args):
        try:
            function(*args)
        except Exception as error:
            if not self._stopped.is_set():
                self._crashes.append(error)

    def _admit_next(self, node):
        try:
            pod = self._queues[node].popleft()
            if pod["metadata"]["uid"] in self._live:
                self._admit(pod)
        finally:
            self._busy.discard(node)
            self._wake(node)

    def _admit(self, pod):
        uid = pod["metadata"]["uid"]
        self.given[uid] = {}
        try:
            for container in containers_of(pod):
                for name, count in container["resources"].get("limits", {}).items():
                    if _is_device_count(name) and count != "0":
                        self._allocate(pod, container["name"], name, int(count))
        except (AllocateError, PluginDied, ApiError) as error:
            self.failed[uid] = message = f"Allocate failed: {error}"
            self._report(pod, {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": message})
        else:
            stage = annotations_of(pod).get(STAY)
            self._report(pod, _status(pod, stage if stage in ("Pending", "Init") else "Running"))

    def _allocate(self, pod, container, resource, count):
        name = pod["spec"]["nodeName"]
        self.on_step("allocate", pod, container)
        if name in self._doomed:
            self._doomed.remove(name)
            raise PluginDied("the plugin died")
        node = self._call("GET", f"/api/v1/nodes/{name}")
        if resource not in node["status"]["allocatable"]:
            return  # The kubelet ignores an extended resource that its node does not advertise.
        self.given[pod["metadata"]["uid"]][container] = self._ask_plugin(
            node, resource, count, on_erased=lambda: self.on_step("erased", pod, container)
        )

    def _ask_plugin(self, node, resource, count, on_erased):
        if self.pace:
            node = self._paced_call("GET", f"/api/v1/nodes/{node['metadata']['name']}")
        kind, chip = (
            (AmdPlugin, AMD) if resource == "amd.com/gpu" else (AscendPlugin, resource.partition("/")[2])
        )
        return kind(self._paced_call, node, chip, on_erased, slow=bool(self.pace)).allocate(count)

    def _paced_call(self, *args, **options):
        self._stopped.wait(self.pace / _CALLS_AN_ALLOCATE)
        return self._call(*args, **options)

    def _report(self, pod, status):
        body = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}
        self._unless_gone("PATCH", f"{pod_path(pod)}/status", body)

    def _unless_gone(self, method, path, body):
        try:
            self._call(method, path, body)
        except ApiError as error:
            if error.status not in (404, 409) and "metadata.uid" not in error.message:
                raise

    def _call(self, method, path, body=None, query=None):
        """Waits out a restart of the API server, which refuses even valid requests until it is ready."""
        was_ready = False
        while True:
            try:
                return self.api.request(method, path, body, query).checked()
            except ApiError as error:
                if error.status not in (401, 403, 429, 500, 503, 504) or (was_ready and error.status != 429):
                    raise
            except NO_ANSWER:
                pass
            if self._stopped.wait(0.1):
                raise InterruptedError("the kubelet has stopped")
            was_ready = self.api.answers("/readyz")


def _is_device_count(name):
    return name == "amd.com/gpu" or (
        name.startswith("huawei.com/") and not name.endswith(("-memory", "-core"))
    )


def _status(pod, stage):
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    waiting = {"waiting": {"reason": "PodInitializing"}}
    running = {"running": {"startedAt": now}}
    ended = {"terminated": {"exitCode": 0, "reason": "Completed", "startedAt": now, "finishedAt": now}}

    def report(container, state):
        up = state is running
        # A merge patch replaces lists whole, so the previous state does not linger.
        return {
            "name": container["name"],
            "image": container["image"],
            "state": state,
            "ready": up,
            "started": up,
        }

    app_state = {"Running": running, "Succeeded": ended}.get(stage, waiting)
    init, blocked = [], stage == "Pending"
    for container in pod["spec"].get("initContainers", []):
        sidecar = container.get("restartPolicy") == "Always"
        if stage in ("Running", "Succeeded"):
            init.append(report(container, app_state if sidecar else ended))
        else:
            init.append(report(container, waiting if blocked else running))
            blocked = blocked or not sidecar
    started = app_state is not waiting
    conditions = {
        "PodScheduled": True,
        "Initialized": started or not init,
        "ContainersReady": stage == "Running",
        "Ready": stage == "Running",
    }
    return {
        "phase": stage if started else "Pending",
        "startTime": pod["status"].get("startTime", now),
        "conditions": [
            {"type": kind, "status": str(holds), "lastTransitionTime": now}
            for kind, holds in conditions.items()
        ],
        "initContainerStatuses": init,
        "containerStatuses": [report(container, app_state) for container in pod["spec"]["containers"]],
    }
