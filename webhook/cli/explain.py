"""npugate explain: why a pod fits or does not, node by node."""

import argparse

from msgspec.structs import replace

from webhook.admission.mutate import default_mode_setting
from webhook.admission.subject import Subject
from webhook.admission.verdict import Batch
from webhook.cli.check import judge
from webhook.cli.source import add_source_flags, read_cluster
from webhook.cli.terminal import paint, print_as_json
from webhook.cli.top import print_containers
from webhook.filter.simulation import Simulation
from webhook.model.errors import InputError
from webhook.model.text import counted, printable, quoted
from webhook.report.explain import Explanation, NodeVerdict, Preemption, explain
from webhook.report.snapshot import Snapshot
from webhook.wire.objects import Pod

_STYLES = {"fits now": "green", "bound": "green", "must wait": "yellow", "never fits": "red", "denied": "red"}
_MOST_LINES = 20
_MOST_NAMES = 3


def configure(parser: argparse.ArgumentParser) -> None:
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("pod", metavar="POD", nargs="?", help="a pod in the cluster")
    subject.add_argument(
        "-f", "--filename", metavar="FILE", action="append", help="manifests, as admission leaves them"
    )
    add_source_flags(parser, "the pod's namespace (default: the context's)", ("text", "json"))


def run(arguments: argparse.Namespace) -> int:
    name = (arguments.pod or "").removeprefix("pod/").removeprefix("pods/")
    snapshot, settings, namespace = read_cluster(arguments, name)
    simulation = snapshot.simulation(settings)
    if arguments.filename:
        explanations = _explain_files(arguments.filename, namespace, snapshot, simulation)
    else:
        pods = _find(snapshot, name, None if arguments.all_namespaces else namespace)
        batches = [
            Batch(pod, 1, default_mode_setting(Subject(pod, pod.namespace, settings), True)) for pod in pods
        ]
        explanations = [explain(simulation, batch, batch.pod.namespace, snapshot.taken) for batch in batches]
    if arguments.output == "json":
        print_as_json({"items": explanations})
    else:
        for place, explanation in enumerate(explanations):
            print(end="\n" if place else "")
            _print(explanation, settings.preemption)
    return int(any(explanation.outlook == "denied" for explanation in explanations))


def _find(snapshot: Snapshot, name: str, namespace: str | None) -> list[Pod]:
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


def _explain_files(
    files: list[str], namespace: str, snapshot: Snapshot, simulation: Simulation
) -> list[Explanation]:
    results, unreadable = judge(files, namespace, simulation.ledger.settings)
    if unreadable:
        raise InputError(str(unreadable[0]))
    explanations = []
    for result in results:
        if not result.verdict.allowed:
            faults = ". ".join(finding.message for finding in result.verdict.denials)
            explanations.append(Explanation(f"{result.namespace}/{result.manifest.name}", "denied", faults))
            continue
        for batch in result.verdict.pods:
            batch.pod.metadata = replace(
                batch.pod.meta, name=result.manifest.name, namespace=result.namespace, uid="new"
            )
            snapshot.resolve_priority(batch.pod)
        for batch in result.verdict.pods:
            # A gang's members are judged together.
            batches = (
                [each for each in result.verdict.pods if each.gang == batch.gang] if batch.gang else [batch]
            )
            explanations.append(explain(simulation, batch, result.namespace, snapshot.taken, batches))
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


def _about(preemption: Preemption, is_on: bool) -> str:
    victims = f"{', '.join(preemption.victims)} on {preemption.node}"
    if preemption.under_way:
        return f"It is preempting {victims}."
    return (
        f"{'It' if is_on else 'With preemption on, it'} would preempt {victims}, if disruption budgets allow."
    )


def _painted(outlook: str) -> str:
    return paint(outlook, _STYLES.get(outlook, "dim"))
