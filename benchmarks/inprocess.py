"""The product's cache, filled from hosts with no API server in between."""

import random
from collections.abc import Sequence

import msgspec

from benchmarks import objects
from benchmarks.rig import PENDING, RESIDENTS
from tests.sandbox.oracle import Host, Shape
from webhook.model.demand import PendingPod
from webhook.model.policy import Settings
from webhook.state.cache import ClusterCache
from webhook.wire.demands import read_pending_pod
from webhook.wire.objects import Node, Pod
from webhook.wire.times import write_time


def cache_of(hosts: list[Host], settings: Settings, priorities: Sequence[int] = (0,)) -> ClusterCache:
    """Each pod gets one of the priorities, and an age, at random."""
    cache, random_ = ClusterCache(settings), random.Random(0)
    for host in hosts:
        cache.observe_node(msgspec.convert(objects.node(host), Node))
        for resident in host.residents:
            pod = objects.bound_pod(host, resident, RESIDENTS)
            pod["spec"]["priority"] = random_.choice(priorities)
            pod["metadata"]["creationTimestamp"] = write_time(random_.uniform(1.76e9, 1.77e9))
            cache.observe_pod(msgspec.convert(pod, Pod))
    return cache


def pod(
    name: str, shape: Shape, settings: Settings, annotations: dict[str, str] | None = None, priority: int = 0
) -> PendingPod:
    manifest = objects.pod(name, shape, PENDING, annotations)
    manifest["spec"]["priority"] = priority
    return read_pending_pod(msgspec.convert(manifest, Pod), settings)
