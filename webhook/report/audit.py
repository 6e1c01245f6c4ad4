"""Finds what is wrong with a cluster's devices as it stands."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy

from msgspec import Struct

from webhook.admission.review import BOTH, is_opted_out, review_pod
from webhook.admission.rules.no_grant import ungranted
from webhook.admission.rules.unpaired_dies import PAIRING_FIX
from webhook.admission.subject import ADOPTED_SCHEDULERS
from webhook.model.allocation import Allocation
from webhook.model.catalogue import Catalogue, Vendor
from webhook.model.errors import InputError
from webhook.model.gang import Gang
from webhook.model.node import NodeState, failed_under
from webhook.model.policy import Settings
from webhook.model.text import counted, quoted
from webhook.report.quotas import deadlocks
from webhook.report.rivals import rival_allocations
from webhook.report.wording import about_dead_node, about_failed
from webhook.state.cache import ClusterCache
from webhook.state.snapshot import Snapshot, is_device_pod
from webhook.wire import keys
from webhook.wire.inventory import has_doubtful_pairs
from webhook.wire.lock import NodeLock, needs_lock
from webhook.wire.objects import Pod
from webhook.wire.requests import containers_of, device_requests
from webhook.wire.reservations import reserved_until

# Nodes and pods are read one after the other, so a lock may have been in use a moment ago.
_SETTLED_SECONDS = 10


class Fault(Struct, frozen=True):
    check: str
    node: str | None
    namespace: str | None
    pod: str | None
    message: str


def audit(
    snapshot: Snapshot, cache: ClusterCache, lock_timeout: float, since: float | None, drift: str | None
) -> list[Fault]:
    """Every fault found. npugate has scheduled `since`, and `drift` is how the plugin's config differs."""
    opted_out = {namespace.name for namespace in snapshot.namespaces if is_opted_out(namespace.labels)}
    pods = {(pod.namespace, pod.name): pod for pod in snapshot.pods if not pod.finished}
    faults: list[Fault] = []
    registered = {each.chip.vendor for node in cache.nodes.values() for each in node.inventories.values()}
    for pod in pods.values():
        if not is_device_pod(pod, cache.settings) or _is_for_stock_plugin(pod, registered, cache):
            continue
        exempt = pod.namespace in opted_out or is_opted_out(pod.labels)
        if why := (None if exempt else _missed_admission(pod, cache)) or _lacks_allocation(pod, cache):
            faults.append(Fault("missed-webhook", pod.spec.node_name, pod.namespace, pod.name, why))
    for node in cache.occupied_nodes():
        state = cache.bound_state(node)
        faults += _inventory_faults(state)
        faults += _overbooked(state)
        for held, ids in failed_under(state):
            faults.append(Fault("failed-device", node, held.namespace, held.name, about_failed(ids)))
        for allocation in state.allocations:
            if not state.info.is_ready:
                faults.append(
                    Fault("dead-node", node, allocation.namespace, allocation.name, about_dead_node(node))
                )
            scheduler = pods[allocation.namespace, allocation.name].spec.scheduler_name
            faults += _allocation_faults(allocation, state, scheduler, cache.settings)
    faults += _gang_faults(cache, snapshot.taken)
    for rival in rival_allocations(cache, since, snapshot.taken):
        message = "another scheduler granted its devices while npugate was in charge; stop one of the two"
        faults.append(Fault("second-allocator", rival.node, rival.namespace, rival.name, message))
    if drift:
        fix = "run helm upgrade with deviceConfig.existingConfigMap to copy it again"
        message = f"npugate's copy of the device plugin's config is not the same: {drift}; {fix}"
        faults.append(Fault("config-drift", None, None, None, message))
    for node, lock in cache.locks.items():
        if why := _staleness(
            lock,
            pods.get((lock.namespace, lock.pod)),
            snapshot.taken,
            lock_timeout,
            cache.settings.catalogue,
        ):
            fix = "a running extender clears it"
            if not cache.nodes[node].inventories:
                fix = "the node has none of npugate's chips, so remove that annotation yourself"
            message = f"{keys.NODE_LOCK} is {quoted(lock.text)}, but {why}; {fix}"
            faults.append(Fault("stale-lock", node, None, None, message))
    return sorted(
        faults, key=lambda fault: (fault.check, fault.node or "", fault.namespace or "", fault.pod or "")
    )


def _is_for_stock_plugin(pod: Pod, registered: set[Vendor], cache: ClusterCache) -> bool:
    """Whether the pod is for a vendor's own plugin, which has HAMi's resource but registers nothing."""
    try:
        vendors = {each.chip.vendor for each in device_requests(containers_of(pod), cache.settings.catalogue)}
    except InputError:
        return False
    if node := cache.nodes.get(pod.spec.node_name or ""):
        registered = {inventory.chip.vendor for inventory in node.inventories.values()}
    return bool(vendors) and vendors.isdisjoint(registered) and pod.uid not in cache.bound


def _missed_admission(pod: Pod, cache: ClusterCache) -> str | None:
    """Judges the pod as it was before it was placed."""
    new = deepcopy(pod)
    new.spec.node_name = None
    try:
        verdict = review_pod(new, pod.namespace, BOTH, cache.settings)
    except InputError as error:
        return str(error)
    faults = verdict.denials + [
        found for found in verdict.warnings if found.rule in ("count-rounded", "memory-in-bytes")
    ]
    if faults:
        verb = "deny" if verdict.denials else "change"
        return f"admission would {verb} it: {faults[0].message}"
    # A pod that HAMi placed has an allocation, and has missed nothing that matters now.
    if verdict.pods and pod.uid not in cache.bound and pod.spec.scheduler_name != new.spec.scheduler_name:
        scheduler = quoted(pod.spec.scheduler_name or "default-scheduler")
        return f"its scheduler is {scheduler}, so it gets no grant; create it again"
    return None


def _lacks_allocation(pod: Pod, cache: ClusterCache) -> str | None:
    node = cache.nodes.get(pod.spec.node_name or "")
    with suppress(InputError):
        if resource := node and ungranted(pod, pod.annotations, node, cache.settings.catalogue):
            return (
                f"it asks for {resource} but has no grant, so the plugin may have given it "
                "another pod's devices; create it again, with npugate as its scheduler"
            )
    return None


def _gang_faults(cache: ClusterCache, now: float) -> Iterator[Fault]:
    def fault(check: str, gang: Gang, message: str) -> Fault:
        return Fault(check, None, gang.namespace, (gang.waiting or gang.bound)[0].name, message)

    for gang, message in deadlocks(cache):
        yield fault("quota-deadlock", gang, message)
    for gang in cache.gangs.all():
        if not gang.is_ours or (since := gang.partial_since()) is None:
            continue
        count = f"gang {gang.name} has {len(gang.bound)} of {gang.size} members bound"
        if now >= since + gang.patience(cache.settings):
            late = gang.unstarted
            fix = f"{late.name} has not started, so see its events" if late else "make room for the rest"
            if gang.awaited and gang.awaited.ready_at:
                fix = "its workload makes no next pod, so see that workload's events"
            yield fault("partial-gang", gang, f"{count}; {fix}, or delete its pods")
        elif now >= since + cache.settings.gang_timeout and (idle := cache.missing.of(gang.key)):
            devices = counted(sum(len(each.allocation.uses) for each in idle), "idle device")
            reserved = f"{devices} reserved for the rest until {reserved_until(idle)}"
            yield fault(
                "idle-reservation", gang, f"{count}, and {reserved}; see why its last pod is not ready"
            )


def _inventory_faults(state: NodeState) -> Iterator[Fault]:
    for name, inventory in state.info.inventories.items():
        if inventory.fault:
            yield Fault(
                "unreadable", state.info.name, None, None, f"{inventory.fault}; no pod gets its {name}"
            )
        elif has_doubtful_pairs(state.info, inventory):
            dies = len(inventory.devices)
            message = (
                f"it lists {dies} {name} dies, so some pairs may be of different modules; "
                "filter out whole modules only"
            )
            if dies % 2:
                yield Fault("odd-inventory", state.info.name, None, None, message)
            else:
                fix = f", and then label the node {keys.WHOLE_MODULES}=true"
                yield Fault("partial-inventory", state.info.name, None, None, message + fix)


def _overbooked(state: NodeState) -> Iterator[Fault]:
    sharers = Counter((use.chip, use.device) for allocation in state.allocations for use in allocation.uses)
    for name, loads in state.loads.items():
        chip = state.info.inventories[name].chip
        for load in loads:
            device = load.device
            budgets = (
                ("slots", load.slots, device.slots),
                ("MiB", load.memory, device.memory),
                ("cores", load.cores, device.cores),
                ("AI cores", load.ai_cores, chip.ai_cores or load.ai_cores),
                ("AI CPUs", load.ai_cpus, chip.ai_cpus or load.ai_cpus),
            )
            excess = [f"{booked} of {budget} {unit}" for unit, booked, budget in budgets if booked > budget]
            if load.exclusive and sharers[name, device.id] > 1:
                excess.append("a pod that must have it alone")
            if excess:
                pods = [
                    pod.label for pod in state.allocations if any(use.device == device.id for use in pod.uses)
                ]
                message = (
                    f"{quoted(device.id)} is booked for {', '.join(excess)}, by {', '.join(sorted(pods))}"
                )
                yield Fault("overbooked", state.info.name, None, None, message)


def _allocation_faults(
    allocation: Allocation, state: NodeState, scheduler: str | None, settings: Settings
) -> Iterator[Fault]:
    def fault(check: str, message: str) -> Fault:
        return Fault(check, allocation.node, allocation.namespace, allocation.name, message)

    for chip, why in allocation.unreadable:
        yield fault("unreadable", f"{why}; no pod gets {chip} on this node until it ends")
    for share in {share.position: share for share in allocation.missed}.values():
        message = (
            f"container {quoted(allocation.containers[share.position])} was granted {share.memory} MiB"
            f"{f' and {share.cores} % of the cores' * bool(share.cores)}, but the plugin gave it the slice "
            f"of the pod's last container on {quoted(share.device)}; create the pod again"
        )
        yield fault("unequal-slices", message)
    dies: Counter[tuple[str, int, int | None]] = Counter()
    for share in allocation.shares:
        inventory = state.info.inventories.get(share.chip)
        listed = inventory.devices if inventory else ()
        device = next((device for device in listed if device.id == share.device), None)
        if device is None:
            if not (inventory and inventory.fault):
                harm = "; until it ends, the plugin fails every new pod there" * (
                    share.chip in state.orphaned
                )
                yield fault(
                    "unknown-device", f"it holds {quoted(share.device)}, which its node does not list{harm}"
                )
        elif inventory and inventory.chip.paired:
            dies[share.chip, share.position, device.module] += 1
    if halves := [key for key, held in dies.items() if held == 1]:
        chip, position, _ = halves[0]
        modules = ", ".join(str(module) for *owner, module in halves if owner == [chip, position])
        is_unlisted = scheduler not in (
            *ADOPTED_SCHEDULERS,
            settings.scheduler_name,
            *settings.policy.allocate_for,
        )
        fix = f"{PAIRING_FIX.format(scheduler)}, and " * is_unlisted
        yield fault(
            "half-module",
            f"container {quoted(allocation.containers[position])} has one die of {chip} "
            f"module{'s' * (',' in modules)} {modules}, which cannot work alone; {fix}create the pod again",
        )


def _staleness(
    lock: NodeLock, holder: Pod | None, now: float, timeout: float, catalogue: Catalogue
) -> str | None:
    age = lock.age(now)
    if lock.taken is None:
        return "that cannot be read"
    if lock.pod and holder is None:
        return "its pod is gone or finished"
    if age >= timeout:
        return f"that is {age:.0f} s old"
    if holder and holder.spec.node_name and not needs_lock(holder, catalogue) and age >= _SETTLED_SECONDS:
        return "its pod has been served"
    return None
