"""What kube-scheduler checks of a node, as far as npugate can tell it too."""

from collections.abc import Mapping

from msgspec import Struct

from webhook.model.text import whole_number

# CPU, memory and the like, by name, in thousandths.
Requests = tuple[tuple[str, int], ...]
ONE = 1000
# Starts the name of a request for something that each node has one of, such as a port.
SOLE = "sole "
VOLUMES = "volumes"
ANTI_AFFINITY = "pod anti-affinity"


class _Value(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    pass


Scopes = tuple[tuple[str, str], ...]  # The quota scopes that a pod is in, as if they were its labels.


class Requirement(_Value, frozen=True):
    key: str | None = None
    operator: str | None = None
    values: tuple[str, ...] | None = None

    def holds(self, labels: Mapping[str, str]) -> bool:
        label = labels.get(self.key or "")
        if self.operator in ("Exists", "DoesNotExist"):
            return (label is not None) == (self.operator == "Exists")
        if self.operator in ("Gt", "Lt"):
            number, bound = whole_number(label), whole_number((self.values or ("",))[0])
            if number is None or bound is None:
                return False
            return number > bound if self.operator == "Gt" else number < bound
        return (label in (self.values or ())) == (self.operator == "In")


class NodeTerm(_Value, frozen=True):
    match_expressions: tuple[Requirement, ...] | None = None
    match_fields: tuple[Requirement, ...] | None = None

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        """Whether a node meets every requirement. An empty term matches no node."""
        return (
            bool(self.match_expressions or self.match_fields)
            and all(each.holds(labels) for each in self.match_expressions or ())
            and all(each.holds({"metadata.name": name}) for each in self.match_fields or ())
        )


class Taint(_Value, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""

    @property
    def is_passing(self) -> bool:
        """Whether Kubernetes itself set the taint, for as long as the node is unwell."""
        return self.key.startswith("node.kubernetes.io/")


CORDON = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")
NOT_READY = Taint("node.kubernetes.io/not-ready", effect="NoSchedule")
UNREACHABLE = Taint("node.kubernetes.io/unreachable", effect="NoSchedule")


class Toleration(_Value, frozen=True):
    key: str | None = None
    operator: str | None = None
    value: str | None = None
    effect: str | None = None

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in (None, "", taint.effect)
            and self.key in (None, "", taint.key)
            and (self.operator == "Exists" or (self.value or "") == taint.value)
        )


class Claim(_Value, frozen=True):
    """A PersistentVolumeClaim that a pod mounts."""

    name: str
    may_come: bool = False  # Something may yet make it, such as a StatefulSet.
    storage_class: str = ""  # That it will then have, if known.
    size: int = 0  # Likewise, in thousandths of a byte.


class HostNeeds(_Value, frozen=True, cache_hash=True):
    """What a pod needs of a node besides devices."""

    requests: Requests = ()
    selector: tuple[tuple[str, str], ...] = ()
    affinity: tuple[NodeTerm, ...] | None = None
    tolerations: tuple[Toleration, ...] = ()
    unjudged: tuple[str, ...] = ()  # In words, what else kube-scheduler checks for it.
    one_to_a_node: bool = False  # All its anti-affinity is to its own kind on a node, which is counted.
    has_peer_rules: bool = False  # Other affinity or spreading may set it against pods like it.
    gates: tuple[str, ...] = ()

    @property
    def is_gated(self) -> bool:
        return bool(self.gates)

    def lacking_labels(self, labels: Mapping[str, str]) -> list[str]:
        return [f"{key}={value}" for key, value in self.selector if labels.get(key) != value]

    def has_affinity_for(self, name: str, labels: Mapping[str, str]) -> bool:
        return self.affinity is None or any(term.matches(name, labels) for term in self.affinity)

    def untolerated(self, taints: tuple[Taint, ...]) -> Taint | None:
        for taint in taints:
            if not any(toleration.tolerates(taint) for toleration in self.tolerations):
                return taint
        return None
