"""Will it run? Answered by the simulation that schedules, with nothing reserved."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from webhook.admission.rules import unknown_resource
from webhook.admission.subject import Subject
from webhook.admission.verdict import Batch, Verdict
from webhook.filter.simulation import Simulation
from webhook.model.errors import InputError
from webhook.model.group import Member
from webhook.model.policy import Settings
from webhook.model.quota import in_scope
from webhook.model.text import printable, shortened
from webhook.report.shortage import Forecast, request_quota_shortage
from webhook.report.trial import Trial, Wanted
from webhook.state.ledger import Ledger
from webhook.wire.demands import read_applicant
from webhook.wire.objects import Pod
from webhook.wire.requests import looks_like_npu

# How many pods are tried. Trials cost an admission request time, and a command only its own.
IN_A_REVIEW, IN_A_COMMAND = 2000, 50_000
_MOST_TEMPLATES = 16


def forecast(
    simulation: Simulation, verdict: Verdict, namespace: str, now: float, most: int = IN_A_REVIEW
) -> Forecast | None:
    """For what admission let through. None if there is nothing to say."""
    ledger = simulation.ledger
    if never := _unoffered(verdict.foreign, ledger):
        return never
    try:
        wanted = _wanted(verdict.pods, namespace, ledger)
    except InputError as error:
        return Forecast("never fits", str(error))
    if not 0 < len(wanted) <= _MOST_TEMPLATES:
        return None
    start, total = simulation.mark(), sum(each.batch.count for each in wanted)
    rollout = verdict.rollout
    old = (
        [pod for pod in ledger.bound.values() if pod.namespace == namespace and rollout.owns(pod.owner)]
        if rollout
        else []
    )
    stalled = bool(rollout and rollout.needs_surge and (old or rollout.certain))
    stalled = stalled and not Trial(simulation, now, 1).run(wanted)[0]
    for pod in old:
        simulation.remove(pod)
    over_quota = None if old else _within_request_quotas(wanted, namespace, ledger)
    placed, shortages = Trial(simulation, now, most).run(wanted)
    caveats = "" if shortages else _caveats(simulation, wanted, now, most)
    simulation.roll_back(start)
    shortages += filter(None, [over_quota])
    worst = max(shortages, key=lambda short: short.outlook == "never fits", default=None)
    if stalled and not (worst and worst.outlook == "never fits"):
        return Forecast("will stall", _STALL)
    if worst:
        return Forecast(worst.outlook, f"{placed} of {total} replicas fit; {worst.detail}")
    if placed < total:
        return Forecast(
            "undecided", f"the first {placed} of {total} replicas fit, and the rest were not tried"
        )
    return Forecast("fits now", f"{placed} of {total} replicas fit{caveats}")


_STALL = (
    "the rollout will stall, since no new pod has room and maxUnavailable comes to 0, so no old pod may go; "
    "set spec.strategy.rollingUpdate.maxUnavailable to 1, or the strategy Recreate"
)


def misspelt_resources(pod: Pod, namespace: str, settings: Settings) -> list[str]:
    return [finding.message for finding in unknown_resource.check(Subject(pod, namespace, settings))]


def _unoffered(names: Iterable[str], ledger: Ledger) -> Forecast | None:
    """For resources outside the catalogue, of which only the name can be judged."""
    nodes = ledger.nodes.values()
    for name in dict.fromkeys(names):
        if not any(node.allocatable.get(name) for node in nodes):
            offered = {each for node in nodes for each, amount in node.allocatable.items() if amount}
            known = ledger.settings.catalogue.resources | ledger.settings.aliases.resources
            devices = sorted(each for each in offered if looks_like_npu(each) or each in known)
            instead = f"the nodes offer {', '.join(devices)}" if devices else "no node offers any NPU"
            return Forecast("never fits", printable(f"no node offers {shortened(name, 64)}; {instead}"))
    return None


def _wanted(batches: Sequence[Batch], namespace: str, ledger: Ledger) -> list[Wanted]:
    wanted = []
    for batch in batches[: _MOST_TEMPLATES + 1]:
        batch.pod.metadata = replace(batch.pod.meta, namespace=namespace)
        if batch.count and (applicant := read_applicant(batch.pod, ledger.settings)):
            member = Member(applicant, ledger.nodes_for(applicant.host))
            wanted.append(Wanted(batch, member, batch.count))
    return wanted if len(batches) <= _MOST_TEMPLATES else []


def _within_request_quotas(wanted: list[Wanted], namespace: str, ledger: Ledger) -> Forecast | None:
    quotas, refused = ledger.quotas.on_requests(namespace), None
    for each in wanted:
        if each.member.applicant.uid not in ledger.waiting:  # One that exists has been let through.
            covering = [quota for quota in quotas if in_scope(quota.scope, each.member.applicant.traits)]
            each.count, short = request_quota_shortage(each.batch.pod, each.count, covering, ledger.settings)
            refused = short or refused
    return refused


def _caveats(simulation: Simulation, wanted: list[Wanted], now: float, most: int) -> str:
    unjudged = [word for each in wanted for word in each.member.applicant.host.unjudged]
    unjudged += simulation.ledger.unknown
    text = f"; not judged: {', '.join(dict.fromkeys(unjudged))}" if unjudged else ""
    if gangs := [each.member.applicant.gang for each in wanted if each.member.applicant.gang]:
        size = max(each.size for each in gangs)
        return (
            f", and so does their gang of {size}" if size else ", but their gang's size is not known"
        ) + text
    # Controllers create unlike pods in any order, and kube-scheduler places them one at a time.
    smallest_first = sorted(wanted, key=lambda each: each.member.applicant.demand.size)
    for order in (smallest_first, wanted[::-1]) if len(wanted) > 1 else ():
        if order != wanted and Trial(simulation, now, most).run(order)[1]:
            return f", but only if they are created in the order written{text}"
    return text
