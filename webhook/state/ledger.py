"""Who holds what on every node, with a record of which nodes changed when."""

from collections import Counter
from collections.abc import Mapping, Set
from contextlib import suppress

from msgspec.structs import replace

from webhook.model.demand import Applicant
from webhook.model.device import NodeInfo, NodeState, node_state
from webhook.model.errors import InputError
from webhook.model.holding import Handover, Holding, quota_charges
from webhook.model.policy import Settings
from webhook.wire.allocation import Claim, read_claim, read_holding
from webhook.wire.inventory import read_node
from webhook.wire.lock import NodeLock, read_lock
from webhook.wire.objects import NOTHING, Node, Pod, ResourceQuota
from webhook.wire.quotas import RequestQuota, read_quota, read_request_quotas

_MOST_DEPARTED_NODES = 1000


class Ledger:
    """A pod counts once: as bound, else by its reservation, else by the room held for it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.nodes: dict[str, NodeInfo] = {}
        self.locks: dict[str, NodeLock] = {}
        self.bound: dict[str, Holding] = {}
        self.claims: dict[str, Claim] = {}
        self.holds: dict[str, Holding] = {}
        self.version = 0
        self.quota_version = 0  # Rises when a namespace may have gained room under its quota.
        self._reserved: dict[str, tuple[Holding, float]] = {}
        self._counted: dict[str, Holding] = {}
        self._on_node: dict[str, dict[str, Holding]] = {}
        self._pod_versions: dict[str, int] = {}
        self._quotas: dict[str, dict[str, dict[str, int]]] = {}
        self._request_quotas: dict[tuple[str, str], list[RequestQuota]] = {}
        self._charged: dict[str, dict[str, int]] = {}
        self._priorities: Counter[int] = Counter()
        self._states: dict[str, NodeState] = {}
        self._changes: dict[str, int] = {}  # Each node's latest version, oldest first.
        self._forgotten_until = 0
        self._now = 0.0

    def state(self, node: str) -> NodeState | None:
        """With everything that counts. The same object until the node changes."""
        state = self._states.get(node)
        if state is None and node in self.nodes:
            state = self._states[node] = node_state(self.nodes[node], self.holdings(node).values())
        return state

    def state_for(self, info: NodeInfo, applicant: Applicant) -> NodeState:
        """Without the pod's own booking, and without room held for pods of lower priority."""
        others = (
            holding
            for holding in self.holdings(info.name).values()
            if holding.uid != applicant.uid
            and (holding.standing != "held" or holding.priority >= applicant.priority)
        )
        return node_state(info, others)

    def bound_state(self, node: str) -> NodeState:
        """With only what the API server records, so that every reader sees the same."""
        # Pods may outlast their node.
        state = self.state(node) or node_state(NodeInfo(node, {}, {}), self.holdings(node).values())
        bound = [holding for holding in state.holdings if holding.standing == "bound"]
        return state if len(bound) == len(state.holdings) else node_state(state.info, bound)

    def occupied_nodes(self) -> list[str]:
        """By name, the nodes that have devices or pods that hold some."""
        return sorted(self._on_node.keys() | {name for name, info in self.nodes.items() if info.inventories})

    def holdings(self, node: str) -> Mapping[str, Holding]:
        return self._on_node.get(node, NOTHING)

    def has_pods_below(self, priority: int) -> bool:
        return any(present < priority for present in self._priorities)

    def node_version(self, node: str) -> int:
        return self._changes.get(node, self._forgotten_until)

    def changed_since(self, version: int) -> list[str] | None:
        """None if that is too long ago to tell."""
        if version < self._forgotten_until:
            return None
        changed = []
        for node, changed_at in reversed(self._changes.items()):
            if changed_at <= version:
                break
            changed.append(node)
        return changed

    def quota_limits(self, namespace: str) -> dict[str, int]:
        limits: dict[str, int] = {}
        for quota in self._quotas.get(namespace, NOTHING).values():
            for resource, limit in quota.items():
                limits[resource] = min(limit, limits.get(resource, limit))
        return limits

    def quota_used(self, namespace: str, *, without: tuple[str, ...] = ()) -> dict[str, int]:
        used = dict(self._charged.get(namespace, NOTHING))
        for uid in without:
            holding = self._counted.get(uid)
            if holding and holding.namespace == namespace:
                for resource, amount in quota_charges(holding.grants, self.settings.catalogue).items():
                    used[resource] -= amount
        return used

    def bound_quota_used(self, namespace: str) -> dict[str, int]:
        return self.quota_used(namespace, without=tuple(self._reserved.keys() | self.holds.keys()))

    def request_quotas(self, namespace: str) -> list[RequestQuota]:
        return [
            quota for key, quotas in self._request_quotas.items() if key[0] == namespace for quota in quotas
        ]

    def quota_namespaces(self) -> list[str]:
        return sorted(self._quotas.keys() | self._charged.keys())

    def observe_node(self, node: Node) -> None:
        known = self.nodes.get(node.name)
        info = read_node(node, self.settings.catalogue, known)
        if lock := read_lock(node):
            self.locks[info.name] = lock
        else:
            self.locks.pop(info.name, None)
        if info != known:
            self.nodes[info.name] = info
            self._touch(info.name)

    def forget_node(self, name: str) -> None:
        self.locks.pop(name, None)
        if self.nodes.pop(name, None):
            self._touch(name)

    def observe_pod(self, pod: Pod) -> None:
        uid = pod.uid
        if pod.version < self._pod_versions.get(uid, 0):
            return
        if pod.spec.node_name or pod.meta.deletion_timestamp or pod.finished:
            self._drop(uid)
            if holding := read_holding(pod, self.settings):
                self.bound[uid] = holding
        elif uid in self.bound:
            return  # Nothing unbinds a pod, so this is older than our own Binding.
        else:
            self.claims.pop(uid, None)
            self.holds.pop(uid, None)
            if claimed := read_claim(pod, self.settings):
                self.claims[uid] = claimed[0]
                if claimed[0].until > self._now:
                    self.holds[uid] = claimed[1]
        if uid in self.bound or uid in self.claims or uid in self._pod_versions:
            self._pod_versions[uid] = pod.version
        self._recount(uid)

    def forget_pod(self, uid: str) -> None:
        self._drop(uid)
        self._pod_versions.pop(uid, None)
        self._recount(uid)

    def known_pods(self) -> Set[str]:
        return self._pod_versions.keys()

    def seen_before(self, uid: str, version: int) -> bool:
        """Whether the pod must be gone if a list at that version lacks it."""
        return self._pod_versions.get(uid, 0) <= version

    def observe_quota(self, quota: ResourceQuota) -> None:
        limits: dict[str, int] = {}
        requests: list[RequestQuota] = []
        with suppress(InputError):  # The API server has checked it, so only an absurdly large limit fails.
            limits = read_quota(quota, self.settings.catalogue)
            requests = read_request_quotas(quota, self.settings.catalogue)
        if not limits:
            self.forget_quota(quota.namespace, quota.name)
        elif self._quotas.setdefault(quota.namespace, {}).get(quota.name) != limits:
            self._quotas[quota.namespace][quota.name] = limits
            self.quota_version += 1
        self._request_quotas[quota.namespace, quota.name] = requests

    def forget_quota(self, namespace: str, name: str) -> None:
        self._request_quotas.pop((namespace, name), None)
        if self._quotas.get(namespace, {}).pop(name, None):
            self.quota_version += 1
            if not self._quotas[namespace]:
                del self._quotas[namespace]

    def quota_names(self) -> list[tuple[str, str]]:
        return list(self._request_quotas)

    def reserve(self, holding: Holding, until: float) -> None:
        if holding.uid not in self.bound:
            self._reserved[holding.uid] = (holding, until)
            self._recount(holding.uid)

    def reservation(self, uid: str) -> Holding | None:
        return self._reserved[uid][0] if uid in self._reserved else None

    @property
    def reservations(self) -> int:
        return len(self._reserved)

    def release(self, uid: str) -> None:
        if self._reserved.pop(uid, None):
            self._recount(uid)

    def assume_bound(self, uid: str, version: int, now: float) -> None:
        """Books a reservation whose Binding has landed, unless the watch was quicker to tell."""
        if holding := self.reservation(uid):
            self._drop(uid)
            self.bound[uid] = replace(holding, standing="bound", created=now, handover=Handover(False, now))
            self._pod_versions[uid] = version + 1  # The Binding came after it.
            self._recount(uid)

    def advance(self, now: float) -> None:
        """Ends the reservations and holds whose time is up: kube-scheduler never calls to unreserve."""
        self._now = now
        for uid in [uid for uid, (_, until) in self._reserved.items() if until <= now]:
            self.release(uid)
        for uid in [uid for uid in self.holds if self.claims[uid].until <= now]:
            del self.holds[uid]
            self._recount(uid)

    def _drop(self, uid: str) -> None:
        for record in (self.bound, self._reserved, self.claims, self.holds):
            record.pop(uid, None)

    def _recount(self, uid: str) -> None:
        old, new = self._counted.get(uid), self.bound.get(uid) or self.reservation(uid) or self.holds.get(uid)
        if old == new:
            if new and uid in self.bound:
                self.bound[uid] = self._counted[uid]  # One copy, not two equal ones.
            return
        if old:
            del self._counted[uid], self._on_node[old.node][uid]
            if not self._on_node[old.node]:
                del self._on_node[old.node]
            self._priorities[old.priority] -= 1
            if not self._priorities[old.priority]:
                del self._priorities[old.priority]
            self._touch(old.node)
        if new:
            self._counted[uid] = self._on_node.setdefault(new.node, {})[uid] = new
            self._priorities[new.priority] += 1
            self._touch(new.node)
        if not (old and new and old.grants == new.grants):
            self._charge(old, -1)
            self._charge(new, 1)

    def _charge(self, holding: Holding | None, sign: int) -> None:
        if holding is None:
            return
        charged = self._charged.setdefault(holding.namespace, {})
        for resource, amount in quota_charges(holding.grants, self.settings.catalogue).items():
            charged[resource] = charged.get(resource, 0) + sign * amount
            if not charged[resource]:
                del charged[resource]
        if not charged:
            del self._charged[holding.namespace]
        if sign < 0 and holding.namespace in self._quotas:
            self.quota_version += 1

    def _touch(self, node: str) -> None:
        self.version += 1
        self._states.pop(node, None)
        self._changes.pop(node, None)
        self._changes[node] = self.version
        if len(self._changes) > len(self.nodes) + _MOST_DEPARTED_NODES:
            self._changes = {name: version for name, version in self._changes.items() if name in self.nodes}
            self._forgotten_until = self.version
