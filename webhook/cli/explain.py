"""npugate explain: why a pod fits or does not, node by node."""

import argparse
from contextlib import suppress

from msgspec.structs import replace

from webhook.admission.mutate import default_mode_setting
from webhook.admission.subject import Subject
from webhook.admission.verdict import Batch
from webhook.cli.check import judge
from webhook.cli.source import add_source_flags, read_cluster
from webhook.cli.terminal import paint, print_as_json
from webhook.cli.top import print_containers
from webhook.cli.verdicts import Result
from webhook.filter.simulation import Simulation, command_simulation
from webhook.model.errors import InputError
from webhook.model.policy import Settings
from webhook.model.text import counted, printable, quoted
from webhook.report.explain import Explanation, NodeVerdict, Preemption, explain
from webhook.report.plan import plan_room
from webhook.state.snapshot import Snapshot
from webhook.wire.objects import Pod

_STYLES = {"fits now": "green", "bound": "green", "must wait": "yellow", "never fits": "red", "denied": "red"}
_MOST_LINES = 20
_MOST_NAMES = 3
_STEPS_FOR_A_HINT = 4000


def configure(parser: argparse.ArgumentParser) -> None:
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("pod", metavar="POD", nargs="?", type=pod_name, help="a pod in the cluster")
    subject.add_argument(
        "-f", "--filename", metavar="FILE", action="append", help="manifests, as admission leaves them"
    )
    add_source_flags(parser, "the pod's namespace (default: the context's)", ("text", "json"))


def pod_name(text: str) -> str:
    return text.removeprefix("pod/").removeprefix("pods/")


def run(arguments: argparse.Namespace) -> int:
    snapshot, settings, namespace = read_cluster(arguments, arguments.pod)
    simulation = command_simulation(snapshot.cache(settings))
    if arguments.filename:
        explanations = _explain_files(arguments.filename, namespace, snapshot, simulation)
    else:
        explanations = []
        for pod in find_pods(snapshot, arguments.pod, None if arguments.all_namespaces else namespace):
            batch = Batch(pod, 1, default_mode_setting(Subject(pod, pod.namespace, settings), True))
            explanations.append(_explained(snapshot, simulation, batch, [batch]))
    if arguments.output == "json":
        print_as_json({"items": explanations})
    else:
        for place, explanation in enumerate(explanations):
            print(end="\n" if place else "")
            _print(explanation, settings.preemption)
    return int(any(explanation.outlook == "denied" for explanation in explanations))


def find_pods(snapshot: Snapshot, name: str, namespace: str | None) -> list[Pod]:
    named = [pod for pod in snapshot.pods if pod.name == name]
    if found := [pod for pod in named if namespace in (None, pod.namespace)]:
        return found
    fix = (
        f"try -n {named[0].namespace}"
        if named
        else "check its name; for a workload, give its manifest with -f"
    )
    where = f"namespace {namespace}" if namespace else "any namespace"
    raise InputError(f"there is no pod {quoted(name)} in {where}; {fix}")


def new_pods(files: list[str], namespace: str, snapshot: Snapshot, settings: Settings) -> list[Result]:
    """The manifests' pods, as the API server would store them."""
    results, unreadable = judge(files, namespace, settings)
    if unreadable:
        raise InputError(str(unreadable[0]))
    for result in results:
        for batch in result.verdict.pods:
            batch.pod.metadata = replace(
                batch.pod.meta, name=result.manifest.name, namespace=result.namespace, uid="new"
            )
            snapshot.resolve_priority(batch.pod)
    return results


def _explained(
    snapshot: Snapshot, simulation: Simulation, batch: Batch, together: list[Batch]
) -> Explanation:
    explanation = explain(simulation, batch, batch.pod.namespace, snapshot.taken, together)
    if explanation.outlook == "must wait":
        with suppress(InputError):
            plan, _ = plan_room(snapshot, simulation, together, steps=_STEPS_FOR_A_HINT)
            explanation.moves = len(plan.moves)
    return explanation


def _explain_files(
    files: list[str], namespace: str, snapshot: Snapshot, simulation: Simulation
) -> list[Explanation]:
    explanations = []
    for result in new_pods(files, namespace, snapshot, simulation.cache.settings):
        if not result.verdict.allowed:
            faults = ". ".join(finding.message for finding in result.verdict.denials)
            explanations.append(Explanation(f"{result.namespace}/{result.manifest.name}", "denied", faults))
            continue
        for batch in result.verdict.pods:
            # A gang's members are judged together.
            batches = (
                [each for each in result.verdict.pods if each.gang == batch.gang] if batch.gang else [batch]
            )
            explanations.append(_explained(snapshot, simulation, batch, batches))
    if not explanations:
        raise InputError(f"{', '.join(files)}: no pod there asks npugate for a device; see npugate check")
    return explanations


def _print(explanation: Explanation, preemption_is_on: bool) -> None:
    title = paint(printable(explanation.pod), "bold")
    print(f"{title}: {_painted(explanation.outlook)}: {printable(explanation.summary)}")
    if explanation.containers:
        print_containers(explanation.containers, [])
    alike: dict[object, list[NodeVerdict]] = {}
    for verdict in explanation.nodes:
        alike.setdefault((verdict.outlook, verdict.why, *verdict.fits_after), []).append(verdict)
    groups = list(alike.values())
    for first, *others in groups[:_MOST_LINES]:
        names = ", ".join(verdict.node for verdict in (first, *others)[:_MOST_NAMES])
        more = f" and {len(others) + 1 - _MOST_NAMES} more" if len(others) >= _MOST_NAMES else ""
        why = f"it would get {', '.join(first.devices)}" if first.devices else first.why
        print(f"  {printable(names)}{more}: {_painted(first.outlook)}: {printable(why)}")
        if first.fits_after:
            ends = "ends" if len(first.fits_after) == 1 else "end"
            print(printable(f"    It fits once {', '.join(first.fits_after)} {ends}."))
    if hidden := sum(map(len, groups[_MOST_LINES:])):
        print(f"  and {counted(hidden, 'more node')}; -o json lists them all")
    if explanation.preemption:
        print(printable(_about(explanation.preemption, preemption_is_on)))
    if explanation.moves:
        print(f"Moving {counted(explanation.moves, 'pod')} would make room: see npugate plan room.")


def _about(preemption: Preemption, is_on: bool) -> str:
    victims = f"{', '.join(preemption.victims)} on {preemption.node}"
    if preemption.under_way:
        return f"It is preempting {victims}."
    return (
        f"{'It' if is_on else 'With preemption on, it'} would preempt {victims}, if disruption budgets allow."
    )


def _painted(outlook: str) -> str:
    return paint(outlook, _STYLES.get(outlook, "dim"))
