"""Follows every state of the pods, in order, across restarts of the API server."""

import threading

from tests.sandbox import ApiError
from tests.sandbox.client import NO_ANSWER

PODS = "/api/v1/pods"


class PodWatch:
    """Calls `see(pod)` and `forget(uid)` under `lock`. `version` is that of the state in hand.

    `look_up(pod)` comes before `see`, outside the lock. It may call the API server, and is then tried again.
    """

    def __init__(self, api, lock, look_up, see, forget):
        self.version = 0
        self.stopped = threading.Event()
        self._api, self._lock = api, lock
        self._look_up, self._see, self._forget = look_up, see, forget
        self._versions = {}

    def follow(self):
        """Returns once `stopped` is set."""
        while not self.stopped.is_set():
            try:
                self._watch()
            except (ApiError, *NO_ANSWER) as error:
                if getattr(error, "status", None) == 410:
                    raise
                self.stopped.wait(0.1)

    def load(self, **query):
        listed = self._api.get(PODS, **query)
        pods = {pod["metadata"]["uid"]: pod for pod in listed["items"]}
        for pod in pods.values():
            self._look_up(pod)
        with self._lock:
            self.version = int(query.get("resourceVersion") or listed["metadata"]["resourceVersion"])
            for uid in self._versions.keys() - pods.keys():
                self._remove(uid)
            for uid, pod in pods.items():
                if self._versions.get(uid) != pod["metadata"]["resourceVersion"]:
                    self._update(pod)

    def _watch(self):
        for event in self._api.watch(PODS, resourceVersion=self.version, timeoutSeconds=30):
            pod = event["object"]
            if self.stopped.is_set():
                return
            if event["type"] == "ERROR":
                # A restarted API server cannot replay its last moments, but can list each of them.
                if pod["code"] == 410:
                    self.load(resourceVersion=self.version + 1, resourceVersionMatch="Exact")
                return
            self._look_up(pod)
            with self._lock:
                self.version = int(pod["metadata"]["resourceVersion"])
                if event["type"] == "DELETED":
                    self._remove(pod["metadata"]["uid"])
                else:
                    self._update(pod)

    def _update(self, pod):
        self._versions[pod["metadata"]["uid"]] = pod["metadata"]["resourceVersion"]
        self._see(pod)

    def _remove(self, uid):
        if self._versions.pop(uid, None):
            self._forget(uid)
