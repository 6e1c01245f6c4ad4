"""Why a pod fits or does not, node by node."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from webhook.filter.choose import Chooser, Options
from webhook.filter.preempt import plan_preemption
from webhook.filter.victims import VictimSearch, stands_in_way
from webhook.model.device import NodeInfo
from webhook.model.holding import Holding
from webhook.report.forecast import MOST_TRIALS, Outlook, forecast, misspelt_resources, selects
from webhook.report.view import ContainerView, container_views
from webhook.report.wording import closeness, describe
from webhook.wire.demands import read_applicant
from webhook.wire.objects import Pod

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


def explain(chooser: Chooser, pod: Pod, namespace: str, replicas: int, now: float) -> Explanation:
    ledger, label = chooser.ledger, f"{namespace}/{pod.name}"
    if pod.finished:
        return Explanation(label, "finished", f"it is {pod.phase}, and holds nothing")
    if node := pod.spec.node_name:
        views = container_views(ledger.bound_state(node))
        held = [view for view in views if view.pod_uid == pod.uid]
        return Explanation(
            label, "bound", f"it is on {node}" + ("" if held else ", with no device"), containers=held
        )
    applicant = read_applicant(pod, ledger.settings)
    if misspelt := misspelt_resources(pod, namespace, ledger.settings):
        return Explanation(label, "not judged", misspelt[0])
    pods = [(pod, min(replicas or 1, MOST_TRIALS))]
    outcome = forecast(chooser, pods, namespace, now, created=pod.meta.uid is not None)
    if applicant is None or outcome is None:
        return Explanation(label, "no device", "it asks for no device in the catalogue")
    summary, scheduler = outcome.detail, pod.spec.scheduler_name or "default-scheduler"
    if scheduler != ledger.settings.scheduler_name:
        summary += (
            f". But its scheduler is {scheduler}, so {ledger.settings.scheduler_name} will not place it"
        )
    options = chooser.options(replace(applicant, namespace=namespace))
    eligible = {node.name for node in ledger.nodes.values() if selects(pod, node) and not node.cordoned}
    verdicts = [_fitting(options, node) for _, node in options.fitting(eligible)]
    fitting = {verdict.node for verdict in verdicts}
    refused = sorted(eligible - fitting)
    refused.sort(
        key=lambda node: (options.ever_fits(node), closeness(options.rejection(node).refusal)), reverse=True
    )
    verdicts += [_refused(options, node, place < _MOST_NODES_SEARCHED) for place, node in enumerate(refused)]
    verdicts += [_ruled_out(pod, ledger.nodes[node]) for node in sorted(ledger.nodes.keys() - eligible)]
    preemption = None if fitting else _preemption(options, eligible, now)
    return Explanation(label, outcome.outlook, summary, verdicts, preemption)


def _fitting(options: Options, node: str) -> NodeVerdict:
    return NodeVerdict(
        node, "fits now", "it has room", devices=[use.device for use in options.holding_on(node).uses]
    )


def _refused(options: Options, node: str, search: bool) -> NodeVerdict:
    demand, rejection = options.applicant.demand, options.rejection(node)
    why = describe(rejection.refusal, demand, options.ledger.settings.catalogue)
    verdict = NodeVerdict(node, "never fits" if rejection.permanent else "must wait", why, rejection.text)
    state = options.state(node)
    if search and state and not rejection.permanent and not options.has_room(node):
        holders = [holding for holding in state.holdings if stands_in_way(holding, demand)]
        verdict.fits_after = _labels(VictimSearch(state, demand, holders).fewest_of(holders) or ())
    return verdict


def _ruled_out(pod: Pod, node: NodeInfo) -> NodeVerdict:
    if selects(pod, node):
        return NodeVerdict(node.name, "must wait", "the node is cordoned")
    lacking = [
        f"{key}={value}"
        for key, value in (pod.spec.node_selector or {}).items()
        if node.labels.get(key) != value
    ]
    return NodeVerdict(node.name, "never fits", f"its nodeSelector needs {','.join(lacking)}")


def _preemption(options: Options, eligible: set[str], now: float) -> Preemption | None:
    ledger = options.ledger
    claim = ledger.claims.get(options.applicant.uid)
    if claim and (present := [ledger.bound[uid] for uid in claim.victims if uid in ledger.bound]):
        return Preemption(claim.node, _labels(present), under_way=True)
    plan = plan_preemption(options, eligible, now)
    return (
        Preemption(plan.holding.node, _labels(plan.evict), under_way=False) if plan and plan.evict else None
    )


def _labels(pods: Iterable[Holding]) -> list[str]:
    return sorted(pod.label for pod in pods)
