"""What holds a pod back before it reaches the scheduler: its gates, and its queue in Kueue."""

from collections import Counter
from functools import partial

from msgspec.structs import replace

from webhook.admission.rules.kueue_topology import TRAP
from webhook.model.host import ONE
from webhook.model.text import printable, quoted, shortened
from webhook.planning.groups import Replicas
from webhook.report.shortage import Forecast
from webhook.report.wording import amount_text
from webhook.state.cache import ClusterCache
from webhook.wire import keys
from webhook.wire.hosts import is_extended
from webhook.wire.kueue import CHECK, GATES, Queue, Workload
from webhook.wire.quotas import read_usage

# A queue may count an amount times its devices under this domain, as the recipe has Kueue do.
_TIMES_DEVICES = "npugate.io/"


def under_queue(outcome: Forecast, wanted: list[Replicas], cache: ClusterCache) -> Forecast:
    """The forecast for pods that have this outcome in the scheduler, once their gates and queue count."""
    first = wanted[0]
    name, exists = first.batch.pod.labels.get(keys.KUEUE_QUEUE), first.pod.uid in cache.waiting
    gates = [gate for each in wanted for gate in each.pod.host.gates]
    held, warning = None, ""
    if exists and keys.KUEUE_GATE in gates and (workload := cache.workloads.of(first.pod)):
        held = _of_workload(workload)
    if name and (not exists or keys.KUEUE_GATE in gates) and cache.queues.are_known:
        of_queue, warning = _of_queue(name, [each for each in wanted if each.count], cache)
        held = of_queue if of_queue and (held is None or of_queue.outlook == "never fits") else held
    elif name and not exists and outcome.outlook == "fits now":
        outcome = replace(outcome, detail=f"{outcome.detail}; its queue in Kueue is not judged")
    if others := [gate for gate in gates if gate not in GATES or (exists and held is None)]:
        otherwise = held or outcome
        gate = f"the scheduling gate {quoted(others[0])} holds it"
        held = (
            otherwise
            if otherwise.outlook == "never fits"
            else Forecast("must wait", f"{gate}; but for that, {otherwise}")
        )
    warning = ". ".join(filter(None, (outcome.warning, warning)))
    return replace(outcome if outcome.outlook == "never fits" else held or outcome, warning=warning)


def _of_workload(workload: Workload) -> Forecast:
    status = workload.status
    entries = status.condition("Evicted"), status.condition("QuotaReserved", "False"), workload.check
    why = next((each["message"] for each in entries if each.get("message")), "it is not admitted yet")
    if not status.admission and workload.requeue_at is None:
        why = status.condition("QuotaReserved", "False").get("message") or why
    held = f"Kueue's gate holds it in the queue {workload.spec.queue_name}: {shortened(str(why), 400)}"
    if not workload.spec.active:
        return Forecast("never fits", printable(f"{held}; see kubectl describe workload {workload.name}"))
    return Forecast("must wait", printable(held))


def _of_queue(name: str, wanted: list[Replicas], cache: ClusterCache) -> tuple[Forecast | None, str]:
    """Why Kueue would not admit the pods now, if it would not, and any warning about their queue."""
    if not wanted:
        return None, ""
    local = cache.queues.local(wanted[0].pod.namespace, name)
    if local is None:
        fix = "see kubectl get localqueues"
        return Forecast("never fits", f"its LocalQueue {quoted(name)} does not exist; {fix}"), ""
    label = f"its ClusterQueue {quoted(local.spec.cluster_queue)}"
    queue = cache.queues.cluster(local.spec.cluster_queue)
    if queue is None:
        return Forecast("never fits", f"{label} does not exist"), ""
    if inactive := queue.status.condition("Active", "False") or local.status.condition("Active", "False"):
        why = printable(shortened(str(inactive.get("message")), 160))
        return Forecast("must wait", f"its queue is not active: {why}"), ""
    return _lack_of_quota(queue, label, wanted, cache), _warning(queue, label, wanted, cache)


def _lack_of_quota(queue: Queue, label: str, wanted: list[Replicas], cache: ClusterCache) -> Forecast | None:
    least, total = Counter[str](), Counter[str]()
    for each in wanted:
        for resource, amount in _charges(each).items():
            least[resource] += amount * min(each.batch.least or each.batch.per_workload, each.count)
            total[resource] += amount * (each.batch.least or each.count)
    found = None
    for resource in least:
        flavors = [key for key in queue.quotas if key[1] == resource]
        if not flavors:
            continue
        limits, text = (
            [cache.queues.most_and_free(queue, key) for key in flavors],
            partial(amount_text, resource),
        )
        most, free = max(most for most, _ in limits), max(free for _, free in limits)
        if least[resource] > most:
            figures = f"{text(least[resource])} of {resource}, and can have at most {text(most)}"
            return Forecast("never fits", f"{label} is too small: it needs {figures}")
        if total[resource] > free and found is None:
            share = max(queue.nominal[key] - queue.reserved.get(key, 0) for key in flavors)
            reclaims = total[resource] <= share and queue.spec.preemption.reclaim_within_cohort != "Never"
            figures = f"{text(total[resource])} of {resource}, and {text(free)} are free"
            then = "; that is within its share, so Kueue may stop borrowers for it" * reclaims
            found = Forecast("must wait", f"{label} is full: it needs {figures}{then}")
    return found


def _charges(replicas: Replicas) -> dict[str, int]:
    """What Kueue charges for one such pod, in thousandths, under every name that a queue may use."""
    usage = read_usage(replicas.batch.pod)
    charges = {
        key.removeprefix("requests."): amount for key, amount in usage if not key.startswith("limits.")
    }
    for chip in (each.chip for each in replicas.pod.demand.chips):
        devices = charges.get(chip.count_resource, 0) // ONE
        for resource, whole in (chip.memory_resource, chip.memory_allocatable), (chip.core_resource, 0):
            name = _TIMES_DEVICES + resource.rpartition("/")[2]
            charges[name] = devices * charges.get(resource, whole * ONE)
    return charges


def _warning(queue: Queue, label: str, wanted: list[Replicas], cache: ClusterCache) -> str:
    charges = {resource for each in wanted for resource, amount in _charges(each).items() if amount}
    flavors = {flavor for flavor, resource in queue.quotas if resource in charges and is_extended(resource)}
    if any(cache.queues.flavor(name).spec.topology_name for name in flavors):
        return f"{TRAP}; take topologyName off the flavors of {label}, and use {keys.SP_BLOCK}"
    covered = {resource for _, resource in queue.quotas}
    is_transformed = any(resource.startswith(_TIMES_DEVICES) for resource in charges & covered)
    unknown = [
        each for each in charges - covered if is_extended(each) and not each.startswith(_TIMES_DEVICES)
    ]
    if unknown and not is_transformed:
        return (
            f"{label} has no quota of {min(unknown)}, so Kueue admits it only if configured to leave that out"
        )
    if cache.settings.kueue and not queue.has_check:
        return f"{label} lacks the admission check {CHECK}, so the job may hold quota while it cannot start"
    return ""
