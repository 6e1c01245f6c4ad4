"""Who holds what on every node, and who waits."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from webhook.model.demand import Applicant
from webhook.model.device import NodeInfo, NodeState, node_state
from webhook.model.errors import InputError
from webhook.model.holding import Handover, Holding
from webhook.model.host import HostNeeds, Requests
from webhook.model.policy import Settings
from webhook.model.quota import Account, accounts_of
from webhook.state.bookings import Bookings
from webhook.state.changes import Changes
from webhook.state.gangs import Gangs
from webhook.state.quotas import Quotas
from webhook.state.totals import Totals
from webhook.wire import bookings, keys
from webhook.wire.allocation import holding_from
from webhook.wire.demands import read_applicant
from webhook.wire.hosts import read_requests
from webhook.wire.inventory import read_node
from webhook.wire.lock import NodeLock, is_stray, read_lock
from webhook.wire.membership import read_membership
from webhook.wire.objects import NOTHING, Node, Pod
from webhook.wire.requests import containers_of

_MOST_NODE_SETS = 64


class Ledger:
    """Pods go by UID. One counts once: as bound, else by its booking."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.nodes: dict[str, NodeInfo] = {}
        self.locks: dict[str, NodeLock] = {}
        self.node_versions: dict[str, int] = {}
        self.bound: dict[str, Holding] = {}
        self.waiting: dict[str, Applicant] = {}
        self.being_bound: set[str] = set()  # Those waiting pods that some extender has set out to bind.
        self.pod_versions: dict[str, int] = {}
        self.changes = Changes()
        self.bookings = Bookings(self._recount)
        self.gangs = Gangs(settings, self.bookings, self.changes)
        self.unserved: dict[str, Holding] = {}  # Bound pods that their plugin has yet to serve.
        self.strays: dict[str, tuple[str, float]] = {}  # Each one's node, and when it was first seen.
        self.opened: dict[str, float] = {}  # When each node came, or came to admit other pods.
        self.quotas = Quotas(settings.catalogue, self.changes)
        self.charged = Totals[Account]()  # Against quotas, by namespace.
        self.requested = Totals[str]()  # CPU, memory and the like, by node.
        self.priorities: Counter[int] = Counter()
        self.unknown: list[str] = []  # In words, what its source does not say of the nodes.
        self._counted: dict[str, Holding] = {}
        self._on_node: dict[str, dict[str, Holding]] = {}
        self._plain_pods: dict[str, tuple[str, Requests]] = {}  # Bound ones that hold no device.
        self._states: dict[str, NodeState] = {}
        self._admitting: dict[HostNeeds, frozenset[str]] = {}

    def state(self, node: str) -> NodeState | None:
        """With everything that counts. The same object until the node changes."""
        state = self._states.get(node)
        if state is None and node in self.nodes:
            state = self._states[node] = node_state(self.nodes[node], self.holdings(node).values())
        return state

    def bound_state(self, node: str) -> NodeState:
        """With only what is bound, so that every reader sees the same."""
        # Pods may outlast their node.
        state = self.state(node) or node_state(NodeInfo(node, {}, {}), self.holdings(node).values())
        bound = [holding for holding in state.holdings if holding.bound]
        return state if len(bound) == len(state.holdings) else node_state(state.info, bound)

    def occupied_nodes(self) -> list[str]:
        """By name, the nodes that have devices or pods that hold some."""
        return sorted(self._on_node.keys() | {name for name, info in self.nodes.items() if info.inventories})

    def holdings(self, node: str) -> Mapping[str, Holding]:
        return self._on_node.get(node, NOTHING)

    def super_pod_of(self, node: str) -> str:
        """Empty for none, which Huawei's plugin writes as -1 or -2."""
        label = (
            self.nodes[node].labels.get(self.settings.policy.super_pod_label, "")
            if node in self.nodes
            else ""
        )
        return "" if label in ("-1", "-2") else label

    def nodes_for(self, needs: HostNeeds) -> frozenset[str]:
        """Those that kube-scheduler would consider for such a pod, room aside."""
        if needs not in self._admitting:
            if len(self._admitting) >= _MOST_NODE_SETS:
                self._admitting.clear()
            self._admitting[needs] = frozenset(
                name for name, node in self.nodes.items() if node.admits(needs)
            )
        return self._admitting[needs]

    def nodes_beside(self, node: str, label: str) -> set[str]:
        """Those with the same value of a label. Beside a node that has gone, any will do."""
        if node not in self.nodes:
            return set(self.nodes)
        value = self.nodes[node].labels.get(label)
        return {name for name, other in self.nodes.items() if other.labels.get(label) == value}

    def observe_node(self, node: Node) -> None:
        known = self.nodes.get(node.name)
        info = read_node(node, self.settings.catalogue, known)
        self.node_versions[info.name] = node.version
        if lock := read_lock(node):
            self.locks[info.name] = lock
        else:
            self.locks.pop(info.name, None)
        if info != known:
            if known is None or (known.labels, known.taints, known.allocatable) != (
                info.labels,
                info.taints,
                info.allocatable,
            ):
                self.opened[info.name] = self.bookings.now
            self.nodes[info.name] = info
            self._admitting.clear()
            self._touch(info.name, gain=True)

    def forget_node(self, name: str) -> None:
        self.locks.pop(name, None)
        self.node_versions.pop(name, None)
        self.opened.pop(name, None)
        if self.nodes.pop(name, None):
            self._touch(name, gain=False)
            self._admitting.clear()
            self.changes.prune(self.nodes)

    def observe_pod(self, pod: Pod) -> None:
        uid, node, version = pod.uid, pod.spec.node_name, pod.version
        # Nothing unbinds a pod, so an unbound state of a bound one is older than our own Binding.
        if version < self.pod_versions.get(uid, 0) or (uid in self.bound and not node):
            return
        self.pod_versions[uid] = version
        if node and is_stray(pod, self.settings.catalogue):
            self.strays.setdefault(uid, (node, self.bookings.now))
        else:
            self.strays.pop(uid, None)
        if pod.phase == "Succeeded":
            self.observe_success(pod)
        if pod.finished or (pod.meta.deletion_timestamp and not node):
            self._settle(uid, None, None)
        elif not node:
            self._observe_waiting(pod)
        elif holding := holding_from(pod, node, pod.annotations, self.settings):
            self._settle(uid, holding, None)
        else:
            self._settle(uid, None, (node, read_requests(pod, containers_of(pod), self.settings.catalogue)))

    def observe_success(self, pod: Pod) -> None:
        with suppress(InputError):
            if membership := read_membership(pod):
                self.gangs.observe_success(pod.uid, membership)

    def forget_pod(self, uid: str) -> None:
        self.pod_versions.pop(uid, None)
        self.strays.pop(uid, None)
        self._settle(uid, None, None)

    def assume_bound(self, uid: str, version: int, now: float) -> None:
        """Counts a booking whose Binding has landed as bound, unless the watch was quicker to tell."""
        if booking := self.bookings.get(uid):
            self.pod_versions[uid] = version + 1  # The Binding came after it.
            handover = Handover(False, now) if booking.holding.grants else None
            self._settle(uid, replace(booking.holding, bound=True, handover=handover, bound_at=now), None)

    def _observe_waiting(self, pod: Pod) -> None:
        uid = pod.uid
        self.waiting.pop(uid, None)
        with suppress(InputError):  # Filter tells the pod.
            if applicant := read_applicant(pod, self.settings):
                self.waiting[uid] = applicant
        self.gangs.observe(uid, self.waiting.get(uid))
        if uid in self.waiting and pod.annotations.get(keys.ATTEMPT, "").startswith(keys.BINDING_PREFIX):
            self.being_bound.add(uid)
        else:
            self.being_bound.discard(uid)
        for key in bookings.KEYS:
            self.bookings.put(uid, bookings.read_booking(pod, key, self.settings), key)

    def _settle(self, uid: str, holding: Holding | None, plain: tuple[str, Requests] | None) -> None:
        """For a pod that waits no more. It holds devices, or only CPU and memory, or nothing."""
        self.waiting.pop(uid, None)
        self.being_bound.discard(uid)
        if holding is None:
            self.bound.pop(uid, None)
        elif holding != self.bound.get(uid):
            self.bound[uid] = holding
        self.bookings.drop(uid)
        self._recount(uid)
        self.gangs.observe(uid, holding)
        self.unserved.pop(uid, None)
        if holding and holding.handover and not holding.handover.served:
            self.unserved[uid] = holding
        if plain != self._plain_pods.get(uid):
            if before := self._plain_pods.pop(uid, None):
                self.requested.add(*before, sign=-1)
                if before[0] in self.nodes and self.nodes[before[0]].inventories:
                    self._touch(before[0], gain=True)
            if plain:
                self._plain_pods[uid] = plain
                self.requested.add(*plain)

    def _recount(self, uid: str) -> None:
        booking = self.bookings.active.get(uid)
        old, new = self._counted.get(uid), self.bound.get(uid) or (booking.holding if booking else None)
        if old is new:
            return
        if old:
            del self._counted[uid], self._on_node[old.node][uid]
            if not self._on_node[old.node]:
                del self._on_node[old.node]
            self._count(old, -1)
            self._touch(old.node, gain=not (new and (old.node, old.uses) == (new.node, new.uses)))
        if new:
            self._counted[uid] = self._on_node.setdefault(new.node, {})[uid] = new
            self._count(new, 1)
            self._touch(new.node, gain=False)

    def _count(self, holding: Holding, sign: int) -> None:
        self.charged.add(holding.namespace, accounts_of(holding, self.settings.catalogue), sign)
        self.requested.add(holding.node, holding.requests, sign)
        self.priorities[holding.priority] += sign
        if not self.priorities[holding.priority]:
            del self.priorities[holding.priority]

    def _touch(self, node: str, gain: bool) -> None:
        self._states.pop(node, None)
        self.changes.touch(node, gain)
