"""Runs the pods of a few Deployments as local processes, so that scaling and uninstalling take effect."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.sandbox.site import binding

_COMPONENT = "app.kubernetes.io/component"
# No pod ends at once, so a step that does not wait for one is caught.
_SECONDS_TO_STOP = 3


class PodRunner:
    """`starters[component](pod)` starts and returns the Processes of a pod with that component label.

    A pod is bound, and so made Ready by the Kubelet, once they are ready. It is gone only after they are.
    """

    def __init__(self, api, starters):
        self._api, self._starters = api, starters
        self._started = []
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._pool = ThreadPoolExecutor(16)
        self._lives = {}

    def __enter__(self):
        self._following = self._pool.submit(self._follow)
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._pool.shutdown()
        for job in self._following, *self._lives.values():
            job.result()

    def running(self):
        """The components that have a live process."""
        return {component for component, process in self._started if process.running}

    def _follow(self):
        selector = f"{_COMPONENT} in ({','.join(self._starters)})"
        while not self._stopped.wait(0.2):
            for pod in self._api.items("/api/v1/pods", labelSelector=selector):
                if pod["metadata"]["uid"] not in self._lives:
                    self._lives[pod["metadata"]["uid"]] = self._pool.submit(self._run, pod)

    def _run(self, pod):
        path, component = self._api.path(pod), pod["metadata"]["labels"][_COMPONENT]
        self._api.patch(path, {"metadata": {"finalizers": ["sandbox.npugate.io/processes"]}})
        with self._lock:
            processes = self._starters[component](pod)
            self._started += [(component, process) for process in processes]
        for process in processes:
            process.wait_ready()
        self._api.request("POST", f"{path}/binding", binding(pod, "control-plane", {})).checked()
        while "deletionTimestamp" not in self._api.get(path)["metadata"]:
            if self._stopped.wait(0.2):
                return
        time.sleep(_SECONDS_TO_STOP)
        for process in processes:
            process.stop()
        self._api.patch(path, {"metadata": {"finalizers": None}})
