"""A pod under review, read once for all the rules."""

from webhook.model.catalogue import HAMI_CORE
from webhook.model.policy import Settings
from webhook.wire import keys
from webhook.wire.objects import Pod
from webhook.wire.requests import UnreadableField, device_requests, members

# A review of more would take seconds, and hundreds of megabytes.
MOST_CONTAINERS = 1000

_ADOPTED_SCHEDULERS = (None, "", "default-scheduler", "hami-scheduler")


def too_many_containers() -> UnreadableField:
    return UnreadableField(("spec",), f"has more than {MOST_CONTAINERS} containers; split it")


class Subject:
    def __init__(self, pod: Pod, namespace: str, settings: Settings) -> None:
        if len(pod.spec.containers or ()) + len(pod.spec.init_containers or ()) > MOST_CONTAINERS:
            raise too_many_containers()
        self.pod = pod
        self.namespace = namespace
        self.settings = settings
        self.members = members(pod)
        self.requests = device_requests(self.members, settings.catalogue)
        self.ascend_requests = [request for request in self.requests if request.chip.has_modes]
        scheduler = pod.spec.scheduler_name
        # A pod that names another scheduler is that scheduler's to place.
        self.ours = scheduler in _ADOPTED_SCHEDULERS or scheduler == settings.scheduler_name
        self.mode = self._own_mode()

    def _own_mode(self) -> str | None:
        if not self.ascend_requests:
            return None
        if declared := self.pod.annotations.get(keys.MODE):
            return declared
        return HAMI_CORE if any((request.cores or 0) > 0 for request in self.ascend_requests) else None
