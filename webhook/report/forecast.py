"""Will it run? Answered by the simulation that schedules, with nothing reserved."""

from collections.abc import Iterable

from msgspec.structs import replace

from webhook.admission.rules import unknown_resource
from webhook.admission.subject import Subject
from webhook.admission.verdict import Verdict
from webhook.filter.placing import place_group
from webhook.filter.simulation import Simulation
from webhook.model.errors import InputError
from webhook.model.group import Group, Member
from webhook.model.policy import Settings
from webhook.model.text import printable, shortened
from webhook.planning.groups import Replicas, decisions_for, read_replicas
from webhook.report.queues import under_queue
from webhook.report.quotas import deadlock_warning, limit_to_quotas
from webhook.report.shortage import Forecast, shortage, shortage_of_gang
from webhook.state.cache import ClusterCache
from webhook.wire.objects import Pod
from webhook.wire.requests import looks_like_npu

# How many pods are tried. Trials cost an admission request time, and a command only its own.
IN_A_REVIEW, IN_A_COMMAND = 2000, 50_000
_MOST_TEMPLATES = 16


def forecast(
    simulation: Simulation, verdict: Verdict, namespace: str, now: float, most: int = IN_A_REVIEW
) -> Forecast | None:
    """Whether the pods that admission let through will run, or None if there is nothing to say."""
    cache = simulation.cache
    if never := _unoffered(verdict.foreign, cache):
        return never
    if len(verdict.pods) > _MOST_TEMPLATES:
        return None
    for batch in verdict.pods:
        batch.pod.metadata = replace(batch.pod.meta, namespace=namespace)
    try:
        wanted = read_replicas(verdict.pods, cache)
    except InputError as error:
        return Forecast("never fits", str(error))
    if not wanted:
        return None
    warning = deadlock_warning(wanted, cache)
    outcome = _outcome(simulation, wanted, verdict, now, most)
    outcome = outcome if outcome.outlook == "never fits" else replace(outcome, warning=warning)
    # A rollout runs on the quota that its workload has.
    return outcome if verdict.rollout and verdict.rollout.is_certain else under_queue(outcome, wanted, cache)


def _outcome(
    simulation: Simulation, wanted: list[Replicas], verdict: Verdict, now: float, most: int
) -> Forecast:
    cache, namespace = simulation.cache, wanted[0].pod.namespace
    start, total = simulation.mark(), sum(each.batch.count for each in wanted)
    rollout = verdict.rollout
    running = cache.bound.values() if rollout else ()
    old = [pod for pod in running if pod.namespace == namespace and rollout and rollout.owns(pod.owner)]
    surge = min(rollout.surge, most) if rollout and (old or rollout.is_certain) else 0
    beside_old = _try(simulation, wanted, now, surge)[0] if surge else 0
    for pod in old:
        simulation.remove(pod)
    over_quota = None if old else limit_to_quotas(wanted, cache)
    placed, shortages = _try(simulation, wanted, now, most)
    caveats = "" if shortages else _caveats(simulation, wanted, now, most)
    simulation.roll_back(start)
    shortages += filter(None, [over_quota])
    worst = max(shortages, key=lambda short: short.outlook == "never fits", default=None)
    if rollout and not (worst and worst.outlook == "never fits"):
        if beside_old < surge:
            room = f"only {beside_old} new pods have" if beside_old else "no new pod has"
            return Forecast(
                "will stall", f"the rollout will stall, since {room} room and {rollout.surge_fix}"
            )
        if worst and worst.outlook == "must wait" and len(old) >= total:
            fit = f"only {placed} of {total} replicas fit once the old ones have gone"
            return Forecast("will stall", f"the rollout will stall partway, since {fit}; {worst.detail}")
    if worst:
        is_part_of_gang = not placed and any(each.pod.gang for each in wanted) and total == 1
        count = f"{placed} of {total} replicas fit; " * (not is_part_of_gang)
        smaller = f"; {worst.smaller} would start now" * bool(worst.smaller and not placed)
        return Forecast(worst.outlook, f"{count}{worst.detail}{smaller}")
    if placed < total:
        return Forecast(
            "undecided", f"the first {placed} of {total} replicas fit, and the rest were not tried"
        )
    return Forecast("fits now", f"{placed} of {total} replicas fit{caveats}")


def misspelt_resources(pod: Pod, namespace: str, settings: Settings) -> list[str]:
    return [finding.message for finding in unknown_resource.check(Subject(pod, namespace, settings))]


def _unoffered(names: Iterable[str], cache: ClusterCache) -> Forecast | None:
    """Says `never fits` if no node offers one of these resources from outside the catalogue."""
    nodes = cache.nodes.values()
    for name in dict.fromkeys(names):
        if not any(node.allocatable.get(name) for node in nodes):
            offered = {each for node in nodes for each, amount in node.allocatable.items() if amount}
            known = cache.settings.catalogue.resources | cache.settings.aliases.resources
            devices = sorted(each for each in offered if looks_like_npu(each) or each in known)
            instead = f"the nodes offer {', '.join(devices)}" if devices else "no node offers any NPU"
            return Forecast("never fits", printable(f"no node offers {shortened(name, 64)}; {instead}"))
    return None


def _try(simulation: Simulation, wanted: list[Replicas], now: float, most: int) -> tuple[int, list[Forecast]]:
    """How many of the pods the scheduler would place, and why not the others. The simulation is unchanged."""
    cache, start = simulation.cache, simulation.mark()
    simulation.as_seen_by(Group([Member(each.pod, frozenset()) for each in wanted]))
    placed, shortages, nodes = 0, list[Forecast](), dict[str, str]()
    for series in decisions_for(wanted, cache, most, nodes):
        while placed < most and (decision := next(series, None)):
            if not isinstance(group := decision.group, Group):
                shortages.append(Forecast("must wait", group))
                break
            candidates = place_group(simulation.as_seen_by(group) if group.gang else simulation, group)
            if not candidates:
                preempting_at = now if cache.settings.preemption and not placed else None
                why = shortage_of_gang if group.gang else shortage
                shortages.append(why(simulation, group, decision.batch, preempting_at))
                break
            nodes |= {each.allocation.uid: each.allocation.node for each in candidates}
            placed += decision.replicas
    simulation.roll_back(start)
    return placed, shortages


def _caveats(simulation: Simulation, wanted: list[Replicas], now: float, most: int) -> str:
    unjudged = [word for each in wanted for word in each.pod.host.unjudged]
    unjudged += [word for each in wanted for word in simulation.cache.unjudged(each.pod)]
    unjudged += simulation.cache.unknown
    text = f"; not judged: {', '.join(dict.fromkeys(unjudged))}" if unjudged else ""
    if gangs := [each.pod.gang for each in wanted if each.pod.gang]:
        size = max(each.size for each in gangs)
        return (
            f", and so does their gang of {size}" if size else ", but their gang's size is not known"
        ) + text
    # Controllers create unlike pods in any order, and kube-scheduler places them one at a time.
    smallest_first = sorted(wanted, key=lambda each: each.pod.demand.size)
    for order in (smallest_first, wanted[::-1]) if len(wanted) > 1 else ():
        if order != wanted and _try(simulation, order, now, most)[1]:
            return f", but only if they are created in the order written{text}"
    return text
