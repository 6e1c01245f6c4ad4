"""Why a pod that was tried found no room, and whether waiting would help."""

from collections.abc import Callable
from functools import partial
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from webhook.admission.verdict import Batch
from webhook.filter.fit import could_ever_fit, healed, refusal
from webhook.filter.options import Options
from webhook.filter.placing import place_group
from webhook.filter.ranking import Rankings
from webhook.filter.simulation import Simulation
from webhook.model.group import Group
from webhook.model.host import CORDON, HostNeeds
from webhook.model.node import NodeInfo, node_state
from webhook.model.policy import SOFT_NODE
from webhook.model.reasons import Reason, Refusal
from webhook.model.text import counted, printable, shortened
from webhook.planning.preemption import plan_preemption, to_evict
from webhook.report.gang_shortage import gang_shortage
from webhook.report.smaller import largest_gang, largest_pod
from webhook.report.wording import closeness, describe, taint_text
from webhook.state.cache import ClusterCache
from webhook.wire import keys

Outlook = Literal["fits now", "must wait", "never fits", "will stall", "undecided"]


class Forecast(Struct, frozen=True):
    outlook: Outlook
    detail: str
    warning: str = ""  # Of something that may go wrong later, whatever the outlook.
    smaller: str = ""  # The largest such request that would start now, if any would.

    def __str__(self) -> str:
        return f"{self.outlook}: {self.detail}"


def shortage(simulation: Simulation, group: Group, batch: Batch, preempting_at: float | None) -> Forecast:
    options = Options(simulation, group.members[0])
    demand, cache = options.pod.demand, simulation.cache
    words = partial(describe, demand=demand, catalogue=cache.settings.catalogue, brief=True)
    if isinstance(fault := cache.volumes.affinity(options.pod), str):
        return Forecast("must wait", fault)
    possible = _possible_nodes(options, batch, words)
    if isinstance(possible, Forecast):
        return possible
    if over := options.quota.refuses_for_ever(demand):
        return Forecast("never fits", words(over))
    if options.over_quota:
        return Forecast("must wait", words(options.over_quota), smaller=largest_pod(options))
    refusals = {
        why for node in possible if node.name in options.nodes and (why := options.refusal(node.name))
    }
    if not refusals:
        return _tainted(options.pod.host, possible)
    if undecided := [why for why in refusals if why.shortfalls[0].reason == Reason.UNDECIDED]:
        return Forecast("undecided", words(undecided[0]))
    if preempting_at and (victims := to_evict(plan_preemption(simulation, group, preempting_at))):
        return Forecast("must wait", f"it would preempt {counted(len(victims), 'pod')} of lower priority")
    closest = max(refusals, key=lambda why: (closeness(why), why.text))
    return Forecast("must wait", f"on the closest node, {words(closest)}", smaller=largest_pod(options))


def shortage_of_gang(
    simulation: Simulation, group: Group, batch: Batch, preempting_at: float | None
) -> Forecast:
    for member in group.members:
        if isinstance(fault := simulation.cache.volumes.affinity(member.pod), str):
            return Forecast("must wait", fault)
    kinds = {(each.pod.demand, each.pod.host): each for each in group.members}
    for member in kinds.values():
        if Options(simulation, member).best() is None:
            of_member = shortage(simulation, Group([member]), batch, None)
            if of_member.outlook == "never fits":
                return of_member
    empty = Simulation(Rankings(_emptied(simulation.cache)), simulation.search_budget)
    members = [replace(each, offered=empty.cache.nodes_for(each.pod)) for each in group.members]
    if not place_group(empty, anywhere := replace(group, members=members)):
        return Forecast(
            "never fits", f"even on an empty cluster, its gang {gang_shortage(empty, anywhere, free='')}"
        )
    if preempting_at and (victims := to_evict(plan_preemption(simulation, group, preempting_at))):
        return Forecast(
            "must wait", f"its gang would preempt {counted(len(victims), 'pod')} of lower priority"
        )
    why = gang_shortage(simulation, group)
    return Forecast("must wait", f"its gang {why}", smaller=largest_gang(simulation, group))


def _emptied(cache: ClusterCache) -> ClusterCache:
    """A copy of the cache with every node idle and well."""
    empty = ClusterCache(cache.settings)
    empty.quotas, empty.volumes, empty.spares = cache.quotas, cache.volumes, cache.spares
    for name, node in cache.nodes.items():
        empty.nodes[name] = replace(
            healed(node), taints=tuple(taint for taint in node.taints if not taint.is_passing)
        )
    return empty


def _possible_nodes(
    options: Options, batch: Batch, words: Callable[[Refusal], str]
) -> list[NodeInfo] | Forecast:
    """The nodes that could take the pod if empty, well and untainted; or why there is none."""
    demand, needs = options.pod.demand, options.pod.host
    chips = [wanted.chip.name for wanted in demand.chips]
    named = f"node with {' and '.join(chips)}" if chips else "node"
    nodes = options.simulation.cache.nodes.values()
    equipped = [node for node in nodes if all(chip in node.inventories for chip in chips)]
    if not equipped:
        return Forecast("never fits", f"no node has {' and '.join(chips)}")
    if chips and not options.pod.gang and not (equipped := [node for node in equipped if not node.is_spare]):
        return Forecast("never fits", f"every {named} is a spare, for a gang's lost member")
    selected = [node for node in equipped if not needs.lacking_labels(node.labels)]
    wanted = [node for node in selected if needs.has_affinity_for(node.name, node.labels)]
    volumes = options.simulation.cache.volumes.affinity(options.pod)
    reaching = [node for node in wanted if isinstance(volumes, str) or node.reaches(volumes)]
    roomy = [node for node in reaching if options.ever_fits(node)]
    if not selected:
        selector = shortened(",".join(needs.lacking_labels({})), 120)
        detail = printable(f"no {named} matches the nodeSelector {selector}")
    elif not wanted:
        detail = f"no {named} matches its required node affinity"
    elif not reaching:
        detail = f"no {named} can reach its volumes"
    elif not roomy:
        empty = {node.build: node for node in reaching}.values()
        why = max((refusal(node_state(node, ()), demand) for node in empty), key=closeness)
        detail = f"even on an empty node, {words(why)}"
    else:
        lacking = [(node, options.host_refusal(node, empty=True)) for node in roomy]
        if possible := [node for node, why_not in lacking if not why_not]:
            return possible
        closest = max(filter(None, (why_not for _, why_not in lacking)), key=closeness)
        return Forecast("never fits", f"even on an empty node, {words(closest)}")
    return Forecast("never fits", _blame_default_mode(options, batch, equipped) or detail)


def _blame_default_mode(options: Options, batch: Batch, equipped: list[NodeInfo]) -> str | None:
    demand = options.pod.demand
    # The selector for soft nodes follows from the mode, so it goes with it.
    needs = replace(
        options.pod.host,
        selector=tuple(each for each in options.pod.host.selector if each[0] != SOFT_NODE),
    )
    builds = {node.build: node for node in equipped if node.admits(needs)}.values()
    if not batch.mode_setting or any(options.ever_fits(node) for node in builds):
        return None
    for mode in dict.fromkeys(mode for wanted in demand.chips for mode in wanted.chip.vendor.modes):
        if mode != demand.mode and any(could_ever_fit(node, replace(demand, mode=mode)) for node in builds):
            return (
                f"no node serves its mode, {demand.mode}, which is the default from {batch.mode_setting}; "
                f"set {keys.MODE}: {mode}, or change that setting"
            )
    return None


def _tainted(needs: HostNeeds, nodes: list[NodeInfo]) -> Forecast:
    taints = {taint for node in nodes if (taint := needs.untolerated(node.taints))}
    if taints <= {CORDON}:
        return Forecast("must wait", "every node that could take it is cordoned")
    taint = min(taints, key=lambda each: (not each.is_passing, each.key))
    outlook: Outlook = "must wait" if taint.is_passing else "never fits"
    return Forecast(
        outlook,
        f"every node that could take it has a taint that it does not tolerate, such as {taint_text(taint)}",
    )
