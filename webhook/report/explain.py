"""Why a pod fits or does not, node by node."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from webhook.admission.verdict import Batch, Verdict
from webhook.filter.options import Options
from webhook.filter.simulation import Simulation
from webhook.model.allocation import Allocation
from webhook.model.group import Group, alone
from webhook.model.host import CORDON
from webhook.model.node import NodeInfo, failed_under
from webhook.model.reasons import Reason, Refusal
from webhook.model.reservation import Purpose
from webhook.planning.groups import decisions_for, read_replicas
from webhook.planning.preemption import plan_preemption, to_evict
from webhook.planning.victims import VictimSearch, stands_in_way
from webhook.report.forecast import IN_A_COMMAND, forecast, misspelt_resources
from webhook.report.shortage import Outlook
from webhook.report.view import ContainerView, container_views
from webhook.report.wording import SPARE_NODE, about_dead_node, about_failed, closeness, describe, taint_text
from webhook.state.cache import ClusterCache
from webhook.wire.demands import read_pending_pod
from webhook.wire.keys import PREEMPTING
from webhook.wire.times import write_time

# Searching for pods to end is the slow part, so only the closest nodes get it.
_MOST_NODES_SEARCHED = 50


class NodeVerdict(Struct):
    node: str
    outlook: Outlook
    why: str
    reasons: str = ""  # As kube-scheduler would show them.
    devices: list[str] = []
    fits_after: list[str] = []  # The pods whose ending would make room.


class Preemption(Struct):
    node: str
    victims: list[str]
    under_way: bool


class Explanation(Struct):
    pod: str
    outlook: str
    summary: str
    nodes: list[NodeVerdict] = []
    preemption: Preemption | None = None
    containers: list[ContainerView] = []  # What it holds, once bound.
    moves: int = 0  # How many pods `plan room` would move for it.
    gang: str | None = None
    notes: list[str] = []  # What else bears on it, each in a sentence.


def explain(
    simulation: Simulation, batch: Batch, namespace: str, now: float, together: list[Batch] | None = None
) -> Explanation:
    """Says why a pod fits or not. `together` is all the new pods of its gang, where it has one."""
    cache, pod = simulation.cache, batch.pod
    label = f"{namespace}/{pod.name}"
    if pod.finished:
        return Explanation(label, "finished", f"it is {pod.phase}, and holds nothing")
    if node := pod.spec.node_name:
        views = container_views(cache.bound_state(node))
        held = [view for view in views if view.pod_uid == pod.uid]
        summary = f"it is on {node}" + ("" if held else ", with no device")
        return Explanation(label, "bound", summary, containers=held, notes=troubles(cache, pod.uid))
    pending = read_pending_pod(pod, cache.settings)
    if misspelt := misspelt_resources(pod, namespace, cache.settings):
        return Explanation(label, "not judged", misspelt[0])
    batches = [replace(each, count=each.count or 1) for each in together or [batch]]
    outcome = forecast(simulation, Verdict(pods=batches), namespace, now, IN_A_COMMAND)
    if pending is None or outcome is None:
        return Explanation(label, "no device", "it asks for no device in the catalogue")
    summary, scheduler = outcome.detail, pod.spec.scheduler_name or "default-scheduler"
    summary += f". But {outcome.warning}" if outcome.warning else ""
    if scheduler in cache.settings.policy.allocate_for:
        summary += f". {scheduler} chooses its node, and npugate its devices there"
    elif scheduler != cache.settings.scheduler_name:
        summary += f". But its scheduler is {scheduler}, so {cache.settings.scheduler_name} will not place it"
    [itself] = read_replicas([replace(batch, count=1)], cache)
    group = alone(itself.pod, cache.nodes_for(itself.pod))
    start = simulation.mark()
    verdicts = _node_verdicts(Options(simulation.as_seen_by(group), group.members[0]))
    simulation.roll_back(start)
    whole = next(decisions_for(read_replicas(batches, cache), cache, IN_A_COMMAND, {})[0]).group
    preemption = _preemption(simulation.as_seen_by(whole), whole, now) if isinstance(whole, Group) else None
    simulation.roll_back(start)
    if (own := cache.reservations.idle.get(pending.uid)) and own.purpose == Purpose.WAITER:
        summary += f". Room on {own.allocation.node} is reserved for it until {write_time(own.until)}"
    explanation = Explanation(label, outcome.outlook, summary, verdicts, preemption)
    explanation.gang = pending.gang.name if pending.gang else None
    if gang := pending.gang and cache.gangs.get(pending.gang.key):
        members = f"{len(gang.bound)} of {gang.size or '?'} members bound, and {len(gang.waiting)} waiting"
        explanation.notes = [f"Its gang, {gang.name}, has {members}."]
    return explanation


def troubles(cache: ClusterCache, uid: str) -> list[str]:
    """In sentences, what has failed under a bound pod."""
    if (pod := cache.bound.get(uid)) is None:
        return []
    state = cache.bound_state(pod.node)
    found = [about_failed(ids) for each, ids in failed_under(state) if each.uid == uid]
    found += [] if state.info.is_ready else [about_dead_node(pod.node)]
    return [f"{pod.name}: {each}." for each in found]


def _node_verdicts(options: Options) -> list[NodeVerdict]:
    nodes = options.simulation.cache.nodes
    verdicts = [
        NodeVerdict(
            node, "fits now", "it has room", devices=[use.device for use in options.allocation_on(node).uses]
        )
        for node in options.fitting()
    ]
    refused = [(node, why) for node in sorted(options.nodes) if (why := _refusal(options, nodes[node]))]
    refused.sort(key=lambda entry: (not entry[1].permanent, closeness(entry[1])), reverse=True)
    verdicts += [
        _refused(options, *entry, place < _MOST_NODES_SEARCHED) for place, entry in enumerate(refused)
    ]
    return verdicts + [_ruled_out(options, nodes[node]) for node in sorted(nodes.keys() - options.nodes)]


def _refusal(options: Options, node: NodeInfo) -> Refusal | None:
    why = options.refusal(node.name)
    return why if why is None or why.permanent else options.host_refusal(node, empty=True) or why


def _refused(options: Options, node: str, why: Refusal, search: bool) -> NodeVerdict:
    demand, state = options.pod.demand, options.simulation.state(node)
    outlook: Outlook = "never fits" if why.permanent else "must wait"
    if why.shortfalls[0].reason == Reason.UNDECIDED:
        outlook = "undecided"
    verdict = NodeVerdict(
        node, outlook, describe(why, demand, options.simulation.cache.settings.catalogue), why.text
    )
    if search and state and outlook == "must wait" and why.shortfalls[0].reason != Reason.QUOTA:
        gang = options.pod.gang
        holders = [
            each
            for each in state.allocations
            if each.bound
            and stands_in_way(each, demand)
            and not (gang and each.gang and each.gang.key == gang.key)
        ]
        verdict.fits_after = _labels(VictimSearch(options, state, holders).fewest_of(holders) or ())
    return verdict


def _ruled_out(options: Options, node: NodeInfo) -> NodeVerdict:
    needs, volumes = options.pod.host, options.simulation.cache.volumes.affinity(options.pod)
    if node.is_spare and node.admits(needs) and not isinstance(volumes, str) and node.reaches(volumes):
        return NodeVerdict(node.name, "never fits", SPARE_NODE)
    if lacking := needs.lacking_labels(node.labels):
        return NodeVerdict(node.name, "never fits", f"its nodeSelector needs {','.join(lacking)}")
    if isinstance(volumes, str):
        return NodeVerdict(node.name, "must wait", volumes)
    if not node.reaches(volumes):
        return NodeVerdict(node.name, "never fits", "the node cannot reach its volumes")
    taint = needs.untolerated(node.taints)
    if taint is None or not needs.has_affinity_for(node.name, node.labels):
        return NodeVerdict(node.name, "never fits", "the node does not match its required node affinity")
    why = "the node is cordoned" if taint == CORDON else f"it does not tolerate the taint {taint_text(taint)}"
    why = why if node.is_ready else "the node is not ready"
    return NodeVerdict(node.name, "must wait" if taint.is_passing else "never fits", why)


def _preemption(simulation: Simulation, group: Group, now: float) -> Preemption | None:
    cache = simulation.cache
    nominations = filter(
        None, (cache.reservations.get(member.pod.uid, PREEMPTING) for member in group.members)
    )
    present = [cache.bound[uid] for each in nominations for uid in each.victims if uid in cache.bound]
    victims = present or to_evict(plan_preemption(simulation, group, now))
    nodes = ", ".join(sorted({victim.node for victim in victims}))
    return Preemption(nodes, _labels(victims), under_way=bool(present)) if victims else None


def _labels(pods: Iterable[Allocation]) -> list[str]:
    return sorted(pod.label for pod in pods)
