"""The policy file's shape, and everything that a role is configured with."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from webhook.model.catalogue import HAMI_CORE, TEMPLATE, Catalogue, Chip
from webhook.model.demand import LEAST_WASTE
from webhook.model.findings import Action

NO_MODE = "none"
SOFT_NODE = "hami-vnpu-core"


class _Section(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pass


class NodeSelector(_Section, frozen=True):
    """Labels for the pods that match every list given."""

    labels: dict[str, str]
    vendors: tuple[str, ...] = ()
    chips: tuple[str, ...] = ()
    modes: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()

    def matches(self, chip: Chip, mode: str | None, namespace: str) -> bool:
        return (
            (not self.vendors or chip.vendor.name in self.vendors)
            and (not self.chips or chip.name in self.chips)
            and (not self.modes or (mode or NO_MODE) in self.modes)
            and (not self.namespaces or namespace in self.namespaces)
        )


class NamespacePolicy(_Section, frozen=True):
    default_mode: str | None = None
    rules: dict[str, Action] = {}


class Trusted(_Section, frozen=True):
    service_account_namespaces: tuple[str, ...] = ("kube-system", "volcano-system")
    groups: tuple[str, ...] = ("system:nodes", "system:masters", "kubeadm:cluster-admins")
    users: tuple[str, ...] = ()


class Policy(_Section, frozen=True):
    version: Literal[1] = 1
    vendors: tuple[str, ...] | None = None
    default_mode: str | None = None
    extra_modes: tuple[str, ...] = ()
    aliases: dict[str, str] = {}
    allocate_for: tuple[str, ...] = ()  # Other schedulers, for whose pods npugate chooses the devices.
    max_devices_per_node: dict[str, Annotated[int, Meta(ge=1)]] = {}
    node_selectors: tuple[NodeSelector, ...] = (
        NodeSelector({"ascend": "on"}, vendors=("ascend",)),
        NodeSelector({SOFT_NODE: "true"}, vendors=("ascend",), modes=(HAMI_CORE,)),
    )
    super_pod_label: str = "huawei.com/topotree.superpodid"
    rules: dict[str, Action] = {}
    namespaces: dict[str, NamespacePolicy] = {}
    trusted: Trusted = field(default_factory=Trusted)

    @property
    def modes(self) -> tuple[str, ...]:
        return (TEMPLATE, HAMI_CORE, *self.extra_modes)

    def action(self, rule: str, namespace: str) -> Action | None:
        """What the policy says that a rule does in a namespace, or None for the rule's default."""
        local = self.namespaces.get(namespace)
        return (local.rules.get(rule) if local else None) or self.rules.get(rule)

    def mode_for(self, namespace: str) -> str | None:
        local = self.namespaces.get(namespace)
        return (local.default_mode if local else None) or self.default_mode


class Settings(Struct, frozen=True):
    catalogue: Catalogue
    policy: Policy
    # A chip for each of the policy's aliases, with that name and no resource but its count.
    aliases: Catalogue = field(default_factory=lambda: Catalogue(()))
    scheduler_name: str = "npugate"
    namespace: str = "npugate-system"
    node_policy: str = LEAST_WASTE
    device_policy: str = LEAST_WASTE
    preemption: bool = False
    admission_only: bool = False  # Pods go to a scheduler that knows nothing of npugate's gangs.
    kueue: bool = False  # npugate serves Kueue's admission check, and watches its objects.
    # In seconds.
    reserve_after: float = 600
    reserve_for: float = 7200
    gang_timeout: float = 120
    evict_partial_gangs: bool = False
    replace_failed: bool = False
    cordon_after: int = 3  # Failures of one device in a day. 0: never.
