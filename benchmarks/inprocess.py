"""The product's ledger, filled from hosts with no API server in between."""

import random
from collections.abc import Sequence

import msgspec

from benchmarks import objects
from benchmarks.rig import APPLICANTS, RESIDENTS
from tests.sandbox.oracle import Host, Shape
from webhook.model.demand import Applicant
from webhook.model.policy import Settings
from webhook.state.ledger import Ledger
from webhook.wire.demands import read_applicant
from webhook.wire.objects import Node, Pod
from webhook.wire.times import write_time


def ledger_of(hosts: list[Host], settings: Settings, priorities: Sequence[int] = (0,)) -> Ledger:
    """Each pod gets one of the priorities, and an age, at random."""
    ledger, random_ = Ledger(settings), random.Random(0)
    for host in hosts:
        ledger.observe_node(msgspec.convert(objects.node(host), Node))
        for resident in host.residents:
            pod = objects.bound_pod(host, resident, RESIDENTS)
            pod["spec"]["priority"] = random_.choice(priorities)
            pod["metadata"]["creationTimestamp"] = write_time(random_.uniform(1.76e9, 1.77e9))
            ledger.observe_pod(msgspec.convert(pod, Pod))
    return ledger


def applicant(
    name: str, shape: Shape, settings: Settings, annotations: dict[str, str] | None = None, priority: int = 0
) -> Applicant:
    pod = objects.pod(name, shape, APPLICANTS, annotations)
    pod["spec"]["priority"] = priority
    return read_applicant(msgspec.convert(pod, Pod), settings)
