"""The product's ledger, filled from hosts with no API server in between."""

import msgspec

from benchmarks import objects
from benchmarks.oracle import Host, Shape
from benchmarks.rig import APPLICANTS, RESIDENTS
from webhook.ledger import Ledger
from webhook.model.demand import Applicant
from webhook.model.policy import Settings
from webhook.wire.demands import read_applicant
from webhook.wire.objects import Node, Pod


def ledger_of(hosts: list[Host], settings: Settings, priority=lambda: 0) -> Ledger:
    ledger = Ledger(settings)
    for host in hosts:
        ledger.observe_node(msgspec.convert(objects.node(host), Node))
        for resident in host.residents:
            pod = objects.bound_pod(host, resident, RESIDENTS)
            pod["spec"]["priority"] = priority()
            ledger.observe_pod(msgspec.convert(pod | {"status": objects.running(pod)}, Pod))
    return ledger


def applicant(
    name: str, shape: Shape, settings: Settings, annotations: dict[str, str] | None = None, priority: int = 0
) -> Applicant:
    pod = objects.pod(name, shape, APPLICANTS, annotations)
    pod["spec"]["priority"] = priority
    return read_applicant(msgspec.convert(pod, Pod), settings)
