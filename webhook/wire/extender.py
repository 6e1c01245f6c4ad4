"""kube-scheduler's extender messages."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from webhook.model.errors import InputError
from webhook.wire.limits import check_depth, decode_json
from webhook.wire.objects import Object, Pod

# With whole nodes in it, a request grows with the cluster.
MAX_BODY = 128 * 2**20


class _NodeList(Struct):
    items: list[Raw] | None = None


class _Arguments(Struct, rename="pascal"):
    pod: Pod | None = None
    nodes: _NodeList | None = None
    node_names: list[str] | None = None


class Offer(Struct):
    """A pod, and the nodes that passed kube-scheduler's own filters."""

    pod: Pod
    names: list[str]
    whole_nodes: dict[str, Raw] | None = None


class BindRequest(Struct):
    name: str = msgspec.field(name="PodName")
    namespace: str = msgspec.field(name="PodNamespace")
    uid: str = msgspec.field(name="PodUID")
    node: str = msgspec.field(name="Node")


class _Victim(Struct):
    uid: str = msgspec.field(name="UID", default="")


class _Victims(Struct, rename={"pods": "Pods", "violations": "NumPDBViolations"}):
    pods: list[_Victim] | None = None
    violations: int = 0


class Eviction(Struct, rename="pascal"):
    """The victims that kube-scheduler's own preemption has chosen, by node."""

    pod: Pod
    node_name_to_meta_victims: dict[str, _Victims] | None = None

    @property
    def victims(self) -> dict[str, list[str]]:
        """The victims' UIDs, by node."""
        chosen = self.node_name_to_meta_victims or {}
        return {node: [pod.uid for pod in each.pods or ()] for node, each in chosen.items()}

    @property
    def over_budget(self) -> set[str]:
        """The nodes where the victims would break a disruption budget."""
        return {node for node, each in (self.node_name_to_meta_victims or {}).items() if each.violations}


_EVICTIONS = msgspec.json.Decoder(Eviction)
_ARGUMENTS = msgspec.json.Decoder(_Arguments)
_BIND_REQUESTS = msgspec.json.Decoder(BindRequest)
_OBJECTS = msgspec.json.Decoder(Object)


def read_offer(body: bytes) -> Offer:
    arguments = decode_json(body, _ARGUMENTS, "an extender request")
    if arguments.pod is None:
        raise InputError("not an extender request: it has no Pod")
    if arguments.node_names is not None:
        return Offer(arguments.pod, arguments.node_names)
    if arguments.nodes is None:
        raise InputError("not an extender request: it has neither NodeNames nor Nodes")
    nodes = {decode_json(raw, _OBJECTS, "a node").name: raw for raw in arguments.nodes.items or ()}
    return Offer(arguments.pod, list(nodes), nodes)


def read_bind_request(body: bytes) -> BindRequest:
    check_depth(body)
    request = decode_json(body, _BIND_REQUESTS, "a bind request")
    for field in msgspec.structs.fields(request):
        if not getattr(request, field.name):
            raise InputError(f"not a bind request: {field.encode_name} is empty")
    return request


def read_eviction(body: bytes) -> Eviction:
    return decode_json(body, _EVICTIONS, "a preemption request")


def preemption_result(asked: Eviction, nodes: list[str]) -> bytes:
    """The answer that lets kube-scheduler evict the victims that it chose on these nodes only."""
    victims = asked.node_name_to_meta_victims or {}
    return msgspec.json.encode({"NodeNameToMetaVictims": {node: victims[node] for node in nodes}})


def filter_result(
    offer: Offer, fitting: list[str], failed: dict[str, str], unresolvable: dict[str, str]
) -> bytes:
    result: dict[str, Any] = {"Nodes": None, "NodeNames": None}
    if offer.whole_nodes is None:
        result["NodeNames"] = fitting
    else:
        result["Nodes"] = {"items": [offer.whole_nodes[name] for name in fitting]}
    return msgspec.json.encode(
        result | {"FailedNodes": failed, "FailedAndUnresolvableNodes": unresolvable, "Error": ""}
    )


def priorities(scores: dict[str, int]) -> bytes:
    return msgspec.json.encode([{"Host": node, "Score": score} for node, score in scores.items()])


def error_result(message: str) -> bytes:
    """An error for filter or bind. To bind, an empty message means success."""
    return msgspec.json.encode({"Error": message})
