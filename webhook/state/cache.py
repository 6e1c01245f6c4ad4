"""Who holds what on every node, and who waits."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from operator import attrgetter

from msgspec.structs import replace

from webhook.model.allocation import Allocation, PluginStatus
from webhook.model.demand import PendingPod
from webhook.model.errors import InputError
from webhook.model.host import ANTI_AFFINITY, VOLUMES, Requests
from webhook.model.node import NodeInfo, NodeState, node_state
from webhook.model.policy import Settings
from webhook.model.quota import Account, accounts_of
from webhook.state.changes import Changes
from webhook.state.gang_index import GangIndex
from webhook.state.missing import MissingMembers, Record
from webhook.state.mix import RequestMix
from webhook.state.queues import Queues
from webhook.state.quotas import Quotas
from webhook.state.reservations import ReservationIndex
from webhook.state.store import Store
from webhook.state.totals import Totals
from webhook.state.volumes import Volumes
from webhook.state.workloads import Workloads
from webhook.wire import keys, reservations
from webhook.wire.allocation import allocation_from
from webhook.wire.demands import read_pending_pod
from webhook.wire.hosts import DEVICE_CLASS, read_requests
from webhook.wire.inventory import read_node
from webhook.wire.lock import NodeLock, is_unallocated, read_lock
from webhook.wire.membership import read_membership
from webhook.wire.objects import NOTHING, DeviceClass, LimitRange, Node, Pod
from webhook.wire.requests import containers_of

_MOST_NODE_SETS = 64
_ADMITS_BY = attrgetter("labels", "taints", "allocatable")


class ClusterCache:
    """The cluster's nodes and pods. A pod goes by UID and counts once: as bound, else as reserved."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.nodes: dict[str, NodeInfo] = {}
        self.spares: set[str] = set()
        self.failing: set[str] = set()  # The nodes that list a failed device.
        self.locks: dict[str, NodeLock] = {}
        self.node_versions: dict[str, int] = {}
        self.bound: dict[str, Allocation] = {}
        self.waiting: dict[str, PendingPod] = {}
        # For each waiting pod that some extender has set out to bind, the node, if a label can name it.
        self.being_bound: dict[str, str | None] = {}
        self.pod_versions: dict[str, int] = {}
        self.changes = Changes()
        self.reservations = ReservationIndex(self._recount)
        self.missing = MissingMembers(self.reservations)
        self.gangs = GangIndex(settings, self.changes)
        self.unserved: dict[str, Allocation] = {}  # Bound pods that their plugin has yet to serve.
        self.unallocated: dict[str, tuple[str, float]] = {}  # Each one's node, and when it was first seen.
        self.opened: dict[str, float] = {}  # When each node came, or came to admit other pods.
        self.quotas = Quotas(settings.catalogue, self.changes, self.gangs.has_any_in)
        self.volumes = Volumes(self.changes)
        self.workloads = Workloads(settings, self.reservations, self.changes)
        self.queues = Queues()
        self.ungated: dict[str, float] = {}  # When each waiting pod's last gate was lifted, until it says so.
        self.device_classes = Store[DeviceClass](self.changes.freed_anywhere)
        self.mix = RequestMix(settings.catalogue)
        self.limit_ranges = Store[LimitRange](self.changes.freed_anywhere)
        self.charged = Totals[Account]()  # Against quotas, by namespace.
        self.requested = Totals[str]()  # CPU, memory and the like, by node.
        self.priorities: Counter[int] = Counter()
        self.unknown: list[str] = []  # In words, what its source does not say of the nodes.
        self._counted: dict[str, Allocation] = {}
        self._on_node: dict[str, dict[str, Allocation]] = {}
        self._plain_pods: dict[str, tuple[str, Requests]] = {}  # Bound ones that hold no device.
        self._states: dict[str, NodeState] = {}
        self._admitting: dict[object, frozenset[str]] = {}

    def state(self, node: str) -> NodeState | None:
        """A node with its bound pods and its reservations. It is the same object until the node changes."""
        state = self._states.get(node)
        if state is None and node in self.nodes:
            state = self._states[node] = node_state(self.nodes[node], self.allocations(node).values())
        return state

    def bound_state(self, node: str) -> NodeState:
        """A node with only its bound pods, so that every reader sees the same."""
        # Pods may outlast their node.
        state = self.state(node) or node_state(NodeInfo(node, {}, {}), self.allocations(node).values())
        bound = [allocation for allocation in state.allocations if allocation.bound]
        return state if len(bound) == len(state.allocations) else node_state(state.info, bound)

    def occupied_nodes(self) -> list[str]:
        """By name, the nodes that have devices or pods that hold some."""
        return sorted(self._on_node.keys() | {name for name, info in self.nodes.items() if info.inventories})

    def allocations(self, node: str) -> Mapping[str, Allocation]:
        return self._on_node.get(node, NOTHING)

    def super_pod_of(self, node: str) -> str:
        """A node's SuperPod, or the empty string for none, which Huawei's plugin writes as -1 or -2."""
        labels = self.nodes[node].labels if node in self.nodes else NOTHING
        label: str = labels.get(self.settings.policy.super_pod_label, "")
        return "" if label in ("-1", "-2") else label

    def nodes_for(self, pod: PendingPod) -> frozenset[str]:
        """The nodes that kube-scheduler would consider for a pod, room aside, as far as is known here."""
        volumes = self.volumes.affinity(pod) if pod.claims else ()
        if isinstance(volumes, str):
            return frozenset()
        if (key := (pod.host, volumes)) not in self._admitting:
            if len(self._admitting) >= _MOST_NODE_SETS:
                self._admitting.clear()
            self._admitting[key] = frozenset(
                name for name, node in self.nodes.items() if node.admits(pod.host) and node.reaches(volumes)
            )
        return self._admitting[key]

    def unjudged(self, pod: PendingPod) -> list[str]:
        """In words, what may keep a pod off a node of `nodes_for` that has room for it."""
        judged = {VOLUMES: self.volumes.are_known, ANTI_AFFINITY: pod.host.one_to_a_node}
        drawn = [f"{name}, which DRA serves" for name, _ in pod.host.requests if self.is_served_by_dra(name)]
        theirs = [f"{pod.scheduler}'s own rules"] * (pod.scheduler in self.settings.policy.allocate_for)
        return [word for word in pod.host.unjudged if not judged.get(word)] + drawn + theirs

    def is_served_by_dra(self, resource: str) -> bool:
        """Whether a DeviceClass may serve an extended resource on a node that does not list it."""
        return any(
            resource in (DEVICE_CLASS + name, each.spec and each.spec.extended_resource_name)
            for (_, name), each in self.device_classes.items.items()
        )

    def nodes_beside(self, node: str, label: str) -> set[str]:
        """The nodes with the same value of a label as this one, or all if this one has gone."""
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
            if known is None or _ADMITS_BY(known) != _ADMITS_BY(info):
                self.opened[info.name] = self.reservations.now
            self.nodes[info.name] = info
            has_failed = any(device.failed for each in info.inventories.values() for device in each.devices)
            for names, belongs in (self.spares, info.is_spare), (self.failing, has_failed):
                (names.add if belongs else names.discard)(info.name)
            self._admitting.clear()
            self._touch(info.name, freed=True)

    def forget_node(self, name: str) -> None:
        self.locks.pop(name, None)
        self.node_versions.pop(name, None)
        self.opened.pop(name, None)
        self.spares.discard(name)
        self.failing.discard(name)
        if self.nodes.pop(name, None):
            self._touch(name, freed=False)
            self._admitting.clear()
            self.changes.prune(self.nodes)

    def observe_pod(self, pod: Pod) -> None:
        uid, node, version = pod.uid, pod.spec.node_name, pod.version
        # Nothing unbinds a pod, so an unbound state of a bound one is older than our own Binding.
        if version < self.pod_versions.get(uid, 0) or (uid in self.bound and not node):
            return
        self.pod_versions[uid] = version
        if node and is_unallocated(pod, self.settings.catalogue):
            self.unallocated.setdefault(uid, (node, self.reservations.now))
        else:
            self.unallocated.pop(uid, None)
        if pod.phase == "Succeeded":
            self.observe_success(pod)
        if pod.finished or (pod.meta.deletion_timestamp and not node):
            self._settle(uid, None, None)
        elif not node:
            self._observe_waiting(pod)
        elif allocation := allocation_from(pod, node, pod.annotations, self.settings):
            self._settle(uid, allocation, None)
        else:
            self._settle(uid, None, (node, read_requests(pod, containers_of(pod), self.settings.catalogue)))
        self._observe_record(uid, pod.annotations.get(keys.MISSING_MEMBERS))

    def _observe_record(self, uid: str, text: str | None) -> None:
        member = (self.bound.get(uid) or self.waiting.get(uid)) if text else None
        if text and member and member.gang:
            record = Record(text, reservations.read_missing(text, member, self.settings))
            self.missing.observe(uid, member.gang.key, record)
        else:
            self.missing.observe(uid, "", None)

    def observe_success(self, pod: Pod) -> None:
        with suppress(InputError):
            if membership := read_membership(pod):
                self.gangs.observe_success(pod.uid, membership)

    def forget_pod(self, uid: str) -> None:
        self.pod_versions.pop(uid, None)
        self.unallocated.pop(uid, None)
        self._settle(uid, None, None)
        self._observe_record(uid, None)

    def assume_bound(self, uid: str, version: int, now: float) -> None:
        """Counts a reservation whose Binding has landed as bound, unless the watch was quicker to tell."""
        if reservation := self.reservations.get(uid):
            self.pod_versions[uid] = version + 1  # The Binding came after it.
            plugin_status = PluginStatus(False, now) if reservation.allocation.shares else None
            bound = replace(reservation.allocation, bound=True, plugin_status=plugin_status, bound_at=now)
            self._settle(uid, bound, None)

    def _observe_waiting(self, pod: Pod) -> None:
        uid = pod.uid
        before = self.waiting.pop(uid, None)
        if before and before.host.is_gated and not pod.spec.scheduling_gates:
            self.ungated[uid] = int(self.reservations.now)
        elif keys.UNGATED_AT in pod.annotations:
            self.ungated.pop(uid, None)
        with suppress(InputError):  # Filter tells the pod.
            if pending := read_pending_pod(pod, self.settings):
                self.waiting[uid] = replace(pending, created=max(pending.created, self.ungated.get(uid, 0)))
        self.workloads.observe_gated(uid, pod if uid in self.waiting else None)
        self.gangs.observe(uid, self.waiting.get(uid))
        if uid in self.waiting and pod.annotations.get(keys.ATTEMPT, "").startswith(keys.BINDING_PREFIX):
            self.being_bound[uid] = pod.labels.get(keys.ASSIGNED_NODE)
        else:
            self.being_bound.pop(uid, None)
        for key in reservations.KEYS:
            self.reservations.put(uid, reservations.read_reservation(pod, key, self.settings), key)

    def _settle(self, uid: str, allocation: Allocation | None, plain: tuple[str, Requests] | None) -> None:
        """Records what a pod that waits no more holds: devices, or only CPU and memory, or nothing."""
        self.waiting.pop(uid, None)
        self.being_bound.pop(uid, None)
        self.ungated.pop(uid, None)
        self.workloads.observe_gated(uid, None)
        if allocation != self.bound.get(uid):
            self.mix.count(self.bound.get(uid), -1)
            self.mix.count(allocation, 1)
            if allocation is None:
                del self.bound[uid]
            else:
                self.bound[uid] = allocation
        self.reservations.drop(uid)
        self._recount(uid)
        self.gangs.observe(uid, allocation)
        self.unserved.pop(uid, None)
        if allocation and allocation.plugin_status and not allocation.plugin_status.served:
            self.unserved[uid] = allocation
        if plain != self._plain_pods.get(uid):
            if before := self._plain_pods.pop(uid, None):
                self.requested.add(*before, sign=-1)
                self._touch_host(before[0], freed=True)
            if plain:
                self._plain_pods[uid] = plain
                self.requested.add(*plain)
                self._touch_host(plain[0], freed=False)

    def _recount(self, uid: str) -> None:
        reservation = self.reservations.active.get(uid)
        old = self._counted.get(uid)
        new = self.bound.get(uid) or (reservation.allocation if reservation else None)
        if old is new:
            return
        if old:
            del self._counted[uid], self._on_node[old.node][uid]
            if not self._on_node[old.node]:
                del self._on_node[old.node]
            self._count(old, -1)
            self._touch(old.node, freed=not (new and (old.node, old.uses) == (new.node, new.uses)))
        if new:
            self._counted[uid] = self._on_node.setdefault(new.node, {})[uid] = new
            self._count(new, 1)
            self._touch(new.node, freed=False)
        self.workloads.observe_pod(old, new)

    def _count(self, allocation: Allocation, sign: int) -> None:
        self.charged.add(allocation.namespace, accounts_of(allocation, self.settings.catalogue), sign)
        self.requested.add(allocation.node, allocation.requests, sign)
        self.priorities[allocation.priority] += sign
        if not self.priorities[allocation.priority]:
            del self.priorities[allocation.priority]

    def _touch_host(self, node: str, freed: bool) -> None:
        """Notes a change of a node's CPU and memory, which leaves the state of its devices as it is."""
        if node in self.nodes and self.nodes[node].inventories:
            self.changes.touch(node, freed)

    def _touch(self, node: str, freed: bool) -> None:
        self._states.pop(node, None)
        self.changes.touch(node, freed)
