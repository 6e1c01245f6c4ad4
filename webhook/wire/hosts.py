"""What a pod needs of its node besides devices, and what a node has of that."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from webhook.model.catalogue import Catalogue
from webhook.model.container import Kind, peak
from webhook.model.errors import InputError
from webhook.model.host import (
    ANTI_AFFINITY,
    CORDON,
    NOT_READY,
    ONE,
    SOLE,
    UNREACHABLE,
    VOLUMES,
    HostNeeds,
    Requests,
    Taint,
)
from webhook.model.quantity import parse_quantity
from webhook.wire.objects import NOTHING, Affinity, Node, NodeSpec, Pod, PodTerm, Resources
from webhook.wire.requests import Container

_HOSTNAME = "kubernetes.io/hostname"
DEVICE_CLASS = "deviceclass.resource.kubernetes.io/"  # With its name, this asks for a device of any class.


def read_needs(pod: Pod, containers: list[Container], catalogue: Catalogue) -> HostNeeds:
    spec = pod.spec
    nodes = spec.affinity and spec.affinity.node_affinity
    required = nodes.required if nodes else None
    near, apart = _required_pod_terms(pod)
    others = [term for term in apart if not _is_one_to_a_node(term, pod)]
    return HostNeeds(
        read_requests(pod, containers, catalogue),
        tuple((spec.node_selector or NOTHING).items()),
        (required.node_selector_terms or ()) if required else None,
        spec.tolerations or (),
        tuple(_unjudged(pod)),
        bool(apart) and not others,
        _has_hard_spread(pod) or any(_selects_itself(term, pod) for term in (*near, *others)),
        tuple([gate.name or "" for gate in spec.scheduling_gates or ()]),
    )


def read_requests(pod: Pod, containers: list[Container], catalogue: Catalogue) -> Requests:
    by_container: dict[str, list[tuple[Kind, int]]] = {}
    totals = {"pods": ONE}
    for container in containers:
        for name, amount in _as_resized(pod, container).items():
            if name not in catalogue.resources:
                by_container.setdefault(name, []).append((container.kind, amount))
        for port in container.spec.ports or ():
            if number := port.host_port or (pod.spec.host_network and port.container_port):
                totals[f"{SOLE}port {number}/{port.protocol or 'TCP'}"] = ONE
    for name, amounts in by_container.items():
        totals[name] = peak(amounts)
    if whole := pod.spec.resources:
        for name, amount in requested(whole).items():
            if name not in totals or name in (whole.requests or NOTHING):
                totals[name] = thousandths(amount)
    for name, amount in (pod.spec.overhead or NOTHING).items():
        totals[name] = totals.get(name, 0) + thousandths(amount)
    for term in _required_pod_terms(pod)[1]:
        if _is_one_to_a_node(term, pod):
            totals[f"{SOLE}place for pods like it, {pod.namespace} {term.label_selector}"] = ONE
    return _shared(tuple([(name, amount) for name, amount in totals.items() if amount > 0]))


def _as_resized(pod: Pod, container: Container) -> dict[str, int]:
    """A container's requests in thousandths: the larger of spec and status, unless a resize is refused."""
    amounts = {name: thousandths(amount) for name, amount in requested(container.spec.resources).items()}
    if pod.status is None or container.kind == "init":
        return amounts
    statuses = (
        pod.status.container_statuses if container.kind == "app" else pod.status.init_container_statuses
    )
    for status in statuses or ():
        if status.resources and status.name == container.name:
            if any(each.reason == "Infeasible" for each in pod.status.conditions or ()):
                amounts = {}
            for held in status.resources.requests, status.allocated_resources:
                for name, amount in (held or NOTHING).items():
                    amounts[name] = max(amounts.get(name, 0), thousandths(amount))
    return amounts


def is_extended(resource: str) -> bool:
    """Whether a resource is some vendor's, such as an accelerator, and not one of Kubernetes' own."""
    return "/" in resource and (resource.startswith(DEVICE_CLASS) or "kubernetes.io/" not in resource)


def read_allocatable(node: Node) -> dict[str, int]:
    allocatable = (node.status and node.status.allocatable) or NOTHING
    return {sys.intern(name): thousandths(amount) for name, amount in allocatable.items()}


def read_taints(node: Node) -> tuple[Taint, ...]:
    """A node's taints that keep pods off, and that which its Ready condition brings. A cordon comes last."""
    spec, conditions = node.spec or NodeSpec(), (node.status and node.status.conditions) or ()
    taints = [each for each in spec.taints or () if each.effect != "PreferNoSchedule" and each != CORDON]
    ready = next((each.status for each in conditions if each.type == "Ready"), "True")
    if ready != "True" and (taint := NOT_READY if ready == "False" else UNREACHABLE) not in taints:
        taints.append(taint)
    return (*taints, CORDON) if spec.unschedulable else tuple(taints)


def has_soft_preferences(pod: Pod) -> bool:
    """Whether kube-scheduler's own scores have something to say about this pod's node."""
    affinity = pod.spec.affinity or Affinity()
    kinds = affinity.node_affinity, affinity.pod_affinity, affinity.pod_anti_affinity
    return any(kind and kind.preferred for kind in kinds) or any(
        spread.when_unsatisfiable == "ScheduleAnyway" for spread in pod.spec.topology_spread_constraints or ()
    )


def thousandths(quantity: object) -> int:
    return _thousandths(str(quantity))


@lru_cache(1024)
def _thousandths(quantity: str) -> int:
    try:
        return math.ceil(round(parse_quantity(quantity) * ONE, 6))
    except InputError:  # The API server refuses these.
        return 0


@lru_cache(1024)
def _shared(requests: Requests) -> Requests:
    """One copy of these requests, for the thousands of pods that ask alike."""
    return requests


def requested(resources: Resources | None) -> Mapping[str, Any]:
    """A container's requests, where a limit with no request is the request too."""
    return {**(resources.limits or NOTHING), **(resources.requests or NOTHING)} if resources else NOTHING


def _required_pod_terms(pod: Pod) -> tuple[Sequence[PodTerm], Sequence[PodTerm]]:
    """The required terms of a pod's affinity to other pods, and of its anti-affinity."""
    if pod.spec.affinity is None:
        return (), ()
    near, apart = pod.spec.affinity.pod_affinity, pod.spec.affinity.pod_anti_affinity
    return (near.required or ()) if near else (), (apart.required or ()) if apart else ()


def _selects_itself(term: PodTerm, pod: Pod) -> bool:
    return term.label_selector is not None and term.label_selector.matches(pod.labels)


def _is_one_to_a_node(term: PodTerm, pod: Pod) -> bool:
    narrowed = term.namespaces or term.namespace_selector or term.match_label_keys or term.mismatch_label_keys
    return term.topology_key == _HOSTNAME and _selects_itself(term, pod) and not narrowed


def _has_hard_spread(pod: Pod) -> bool:
    spreads = pod.spec.topology_spread_constraints or ()
    return any(each.when_unsatisfiable != "ScheduleAnyway" for each in spreads)


def _unjudged(pod: Pod) -> Iterator[str]:
    spec, (near, apart) = pod.spec, _required_pod_terms(pod)
    if near:
        yield "pod affinity"
    if apart:
        yield ANTI_AFFINITY
    if _has_hard_spread(pod):
        yield "topology spread"
    if any(each.persistent_volume_claim or each.ephemeral for each in spec.volumes or ()):
        yield VOLUMES
    if spec.resource_claims:
        yield "resource claims"
