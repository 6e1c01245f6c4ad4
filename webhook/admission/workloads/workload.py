"""A manifest, with every set of pods that it would make."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from webhook.admission.workloads.adapter import Adapter, Rollout
from webhook.admission.workloads.field import MOST_CONTAINERS, Field, too_many_containers
from webhook.admission.workloads.kinds import ADAPTERS, volcano
from webhook.admission.workloads.pod_set import PodSet
from webhook.admission.workloads.queued import gangs_of
from webhook.admission.workloads.shapes import search
from webhook.model.findings import Path
from webhook.model.policy import Settings
from webhook.wire import keys
from webhook.wire.requests import looks_like_npu

_MOST_LOOKALIKES = 5 * MOST_CONTAINERS
_UNKNOWN = Adapter(lambda _: iter(()))


def kind_of(manifest: dict[str, Any]) -> tuple[str, str]:
    """The API group and the kind."""
    return str(manifest.get("apiVersion") or "").rpartition("/")[0], str(manifest.get("kind") or "Pod")


def adapter_of(kind: tuple[str, str]) -> Adapter:
    return ADAPTERS.get(kind, _UNKNOWN)


class Workload:
    def __init__(self, manifest: Field, pod_sets: list[PodSet], sized: bool, settings: Settings) -> None:
        self.kind = kind_of(manifest.value)
        self.adapter = adapter_of(self.kind)
        self.manifest = manifest
        self.pod_sets = pod_sets
        self.sized = sized  # Whether its counts are its jobs' whole sizes.
        self.settings = settings

    @property
    def queue(self) -> str:
        """The LocalQueue that it is in, if Kueue manages it."""
        return self.manifest["metadata"]["labels"][keys.KUEUE_QUEUE].text * (self.adapter.queued != "never")

    def join_queue(self) -> None:
        """Gives its pods the queue's name, and the gangs that the admission check will put them in."""
        named = {each.role or str(number): each for number, each in enumerate(self.pod_sets)}
        loose = [(name, each.count, each) for name, each in named.items() if not each.states_gang]
        is_checked = self.settings.kueue and self.adapter.queued == "by template"
        for name, gang in gangs_of(self.adapter, loose).items() if is_checked else ():
            named[name].add_metadata({"annotations": {keys.WORKLOAD_GANG: gang}})
            named[name].job = ()
        for each in self.pod_sets:
            each.add_metadata({"labels": {keys.KUEUE_QUEUE: self.queue}})

    def rollout(self, before: "Workload | None" = None) -> Rollout | None:
        """How it would replace the pods that it had `before`."""
        if self.adapter.rollout is None:
            return None
        rollout, replicas = self.adapter.rollout(self.manifest), self.manifest["spec"]["replicas"].count(1)
        running = before.manifest["spec"]["replicas"].count(1) if before else 0
        # Pods past the new count may go at once.
        return replace(rollout, surge=rollout.surge * (running <= replicas), is_certain=running > 0)

    @property
    def min_available(self) -> int | None:
        """How many of its pods Volcano must start together, if it says; 0 if it does so in another way."""
        spec = self.manifest["spec"]
        policy = spec["runPolicy"]["schedulingPolicy"]
        if policy["minResources"].mapping or any(
            "minAvailable" in task.mapping for task in spec["tasks"].objects()
        ):
            return spec["minAvailable"].count(0)
        return spec["minAvailable"].count(0) or policy["minAvailable"].count(0) or None

    @cached_property
    def device_sets(self) -> list[PodSet]:
        """The pod sets with devices or in a gang. Others are not read, so their odd fields do no harm."""
        with_devices = {each.path for each in self.pod_sets if self.device_names(each.resource_names())}
        found = [
            each for each in self.pod_sets if each.path in with_devices or each.joins_gang(bool(with_devices))
        ]
        if sum(len(each.containers) + len(each.init_containers) for each in found) > MOST_CONTAINERS:
            raise too_many_containers()
        return found

    def device_names(self, names: Iterable[str]) -> list[str]:
        known, aliases = self.settings.catalogue.resources, self.settings.aliases.resources
        return [name for name in names if name in known or name in aliases or looks_like_npu(name)]

    def jobs(self) -> list[tuple[list[PodSet], list[PodSet]]]:
        """The pod sets of each job that has devices: all of them, and those with the devices."""
        jobs: dict[Path, tuple[list[PodSet], list[PodSet]]] = {}
        for pod_set in self.device_sets:
            jobs.setdefault(pod_set.job, ([], []))[1].append(pod_set)
        for pod_set in self.pod_sets:
            if pod_set.job in jobs:
                jobs[pod_set.job][0].append(pod_set)
        return list(jobs.values())


def read_workload(manifest: dict[str, Any], settings: Settings) -> Workload:
    root, kind = Field(manifest), kind_of(manifest)
    adapter = adapter_of(kind)
    known = [each for each in _bounded(adapter.pod_sets(root)) if each.containers or each.init_containers]
    for pod_set in known:
        if root["metadata"] not in pod_set.metadata:
            pod_set.outer = [root["metadata"], *pod_set.outer]
    scheduler = volcano.VOLCANO if kind[0] == volcano.API_GROUP else ""
    others = _bounded(search(root["spec"], root, {pod_set.path for pod_set in known}, scheduler))
    for pod_set in others if known else ():
        pod_set.job = pod_set.path
    # A ReplicaSet in a rollout, or a LeaderWorkerSet's StatefulSet, is only a part of its job.
    is_part = any(owner["controller"].value for owner in root["metadata"]["ownerReferences"].objects())
    workload = Workload(root, known + others, bool(known) and adapter.states_size and not is_part, settings)
    if workload.queue:
        workload.join_queue()
    return workload


def _bounded(pod_sets: Iterable[PodSet]) -> list[PodSet]:
    """Lists the pod sets, or raises if they have too many containers, with or without devices."""
    found, containers = [], 0
    for pod_set in pod_sets:
        found.append(pod_set)
        containers += max(len(pod_set.containers) + len(pod_set.init_containers), 1)
        if containers > _MOST_LOOKALIKES:
            raise too_many_containers()
    return found
