"""Will it run? Answered by the Fit that schedules, with nothing reserved."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from webhook.admission.rules import unknown_resource
from webhook.admission.subject import Subject
from webhook.filter.assign import Effort
from webhook.filter.choose import Chooser, Options
from webhook.filter.fit import fit, refusal
from webhook.filter.preempt import plan_preemption
from webhook.filter.quota import Allowance
from webhook.model.demand import Applicant, Kind
from webhook.model.device import NodeInfo, NodeState, node_state
from webhook.model.errors import InputError
from webhook.model.holding import peak
from webhook.model.policy import Settings
from webhook.model.reasons import Refusal
from webhook.model.text import counted, printable, shortened
from webhook.report.wording import closeness, describe
from webhook.state.ledger import Ledger
from webhook.wire.demands import read_applicant
from webhook.wire.objects import Pod
from webhook.wire.quotas import RequestQuota
from webhook.wire.requests import containers_of, device_requests, looks_like_npu

Outlook = Literal["fits now", "must wait", "never fits"]

# Trials cost an admission request time, so a workload that needs more gets no forecast.
MOST_TRIALS = 2000
_MOST_TEMPLATES = 16


class Forecast(Struct, frozen=True):
    outlook: Outlook
    detail: str

    def __str__(self) -> str:
        return f"{self.outlook}: {self.detail}"


def selects(pod: Pod, node: NodeInfo) -> bool:
    return (pod.spec.node_selector or {}).items() <= node.labels.items()


def forecast(
    chooser: Chooser, pods: Sequence[tuple[Pod, int]], namespace: str, now: float, *, created: bool = False
) -> Forecast | None:
    """For admitted pods, each with its number of replicas. None if there is nothing to say."""
    wanted = []
    for pod, replicas in pods:
        if misspelt_resources(pod, namespace, chooser.ledger.settings):
            return None  # kube-scheduler will look for those too, and the warning about them says more.
        try:
            applicant = read_applicant(pod, chooser.ledger.settings)
        except InputError as error:
            return Forecast("never fits", str(error))
        if applicant and replicas:
            wanted.append((pod, replace(applicant, namespace=namespace), replicas))
    if not 0 < len(wanted) <= _MOST_TEMPLATES:
        return None
    trial = _Trial(chooser, wanted[0][1], now)
    quotas = [] if created else chooser.ledger.request_quotas(namespace)
    shortages: list[Forecast] = []
    for pod, applicant, replicas in wanted:
        admitted, refused = _within_request_quotas(pod, replicas, quotas, chooser.ledger.settings)
        shortages += filter(None, [trial.place(pod, applicant, admitted) if admitted else None, refused])
    total = sum(replicas for _, _, replicas in wanted)
    tally = f"{trial.placed} of {total} replicas fit"
    if MOST_TRIALS <= trial.placed < total:
        return None
    if not shortages:
        return Forecast("fits now", tally)
    worst = max(shortages, key=lambda short: short.outlook == "never fits")
    return Forecast(worst.outlook, f"{tally}; {worst.detail}")


def unoffered(names: Iterable[str], ledger: Ledger) -> Forecast | None:
    """For resources outside the catalogue, of which only the name can be judged."""
    offered = frozenset[str]().union(*{node.offers for node in ledger.nodes.values()}) if names else ()
    missing = [name for name in dict.fromkeys(names) if name not in offered]
    if not missing:
        return None
    devices = sorted(
        name for name in offered if looks_like_npu(name) or name in ledger.settings.catalogue.resources
    )
    instead = f"the nodes offer {', '.join(devices)}" if devices else "no node offers any NPU"
    return Forecast("never fits", printable(f"no node offers {shortened(missing[0], 64)}; {instead}"))


def misspelt_resources(pod: Pod, namespace: str, settings: Settings) -> list[str]:
    return [finding.message for finding in unknown_resource.check(Subject(pod, namespace, settings))]


def _within_request_quotas(
    pod: Pod, replicas: int, quotas: list[RequestQuota], settings: Settings
) -> tuple[int, Forecast | None]:
    """How many the API server will let be created, and why not more. Charges those to `quotas`."""
    amounts: dict[str, list[tuple[Kind, int]]] = {}
    for request in device_requests(containers_of(pod), settings.catalogue):
        for dimension, amount in request.amounts():
            amounts.setdefault(request.chip.resource(dimension), []).append(
                (request.container.kind, int(amount))
            )
    charges = [peak(amounts.get(quota.resource, ())) for quota in quotas]
    shortage = None
    for quota, charge in zip(quotas, charges, strict=True):
        left = max(quota.hard - quota.used, 0)
        if charge * replicas > left:
            replicas = left // charge
            figures = f"each needs {charge}, {left} of {quota.hard} left"
            detail = f"the namespace's quota is short of requests.{quota.resource}: {figures}"
            shortage = Forecast("never fits" if charge > quota.hard else "must wait", detail)
    quotas[:] = [
        replace(quota, used=quota.used + charge * replicas)
        for quota, charge in zip(quotas, charges, strict=True)
    ]
    return replicas, shortage


class _Trial:
    """Places pods one after another on copies of the nodes."""

    def __init__(self, chooser: Chooser, first: Applicant, now: float) -> None:
        self.placed = 0
        self._chooser, self._ledger = chooser, chooser.ledger
        self._allowance = Allowance(chooser.ledger, first)
        self._now = now
        self._effort = Effort()
        self._states: dict[str, NodeState] = {}

    def place(self, pod: Pod, applicant: Applicant, replicas: int) -> Forecast | None:
        """None if every replica finds room, or the trials run out."""
        options, demand = self._chooser.options(applicant), applicant.demand
        nodes = self._ledger.nodes
        for _, name in options.with_room(nodes):
            if nodes[name].cordoned or not selects(pod, nodes[name]):
                continue
            state = self._states.get(name) or options.state(name)
            while state and (placement := fit(state, demand, self._effort)):
                holding = placement.holding(applicant)
                if self._allowance.refuses(holding):
                    break
                self._allowance.spend(holding)
                state = self._states[name] = node_state(state.info, (*state.holdings, holding))
                self.placed += 1
                replicas -= 1
                if not replicas or self.placed >= MOST_TRIALS:
                    return None
            if self._allowance.refuses_anywhere(demand):
                break
        return self._shortage(pod, options)

    def _shortage(self, pod: Pod, options: Options) -> Forecast:
        demand, settings = options.applicant.demand, self._ledger.settings
        words = partial(describe, demand=demand, catalogue=settings.catalogue, brief=True)
        chips = [wanted.chip.name for wanted in demand.chips]
        equipped = [
            node for node in self._ledger.nodes.values() if all(chip in node.inventories for chip in chips)
        ]
        selected = [node for node in equipped if selects(pod, node)]
        possible = [node for node in selected if options.ever_fits(node.name)]
        if not equipped:
            return Forecast("never fits", f"no node has {' and '.join(chips)}")
        if not selected:
            selector = ",".join(f"{key}={value}" for key, value in (pod.spec.node_selector or {}).items())
            detail = f"no node with {' and '.join(chips)} matches the nodeSelector {shortened(selector, 120)}"
            return Forecast("never fits", printable(detail))
        if not possible:
            empty = {node.build: node for node in selected}.values()
            why = max((refusal(node_state(node, ()), demand) for node in empty), key=closeness)
            return Forecast("never fits", f"even on an empty node, {words(why)}")
        if over := self._allowance.refuses_for_ever(demand):
            return Forecast("never fits", words(over))
        if over := self._allowance.refuses_anywhere(demand):
            return Forecast("must wait", words(over))
        open_nodes = [node.name for node in possible if not node.cordoned]
        if not open_nodes:
            return Forecast("must wait", "every node that could take it is cordoned")
        plan = settings.preemption and not self.placed and plan_preemption(options, open_nodes, self._now)
        if plan and plan.evict:
            return Forecast(
                "must wait", f"it would preempt {counted(len(plan.evict), 'pod')} of lower priority"
            )
        why = max((self._refusal(options, node) for node in open_nodes), key=closeness)
        return Forecast("must wait", f"on the closest node, {words(why)}")

    def _refusal(self, options: Options, node: str) -> Refusal:
        demand = options.applicant.demand
        if node not in self._states and not options.has_room(node):
            return options.rejection(node).refusal
        state = self._states.get(node) or options.state(node)
        assert state is not None
        placement = fit(state, demand, self._effort)
        over = self._allowance.refuses(placement.holding(options.applicant)) if placement else None
        return over or refusal(state, demand, self._effort)
