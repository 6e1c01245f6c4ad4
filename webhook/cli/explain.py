"""npugate explain: why a pod or workload fits or does not."""

import argparse
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from webhook.admission.mutate import default_mode_setting
from webhook.admission.review import review_manifest
from webhook.admission.subject import Subject
from webhook.admission.verdict import Batch, Verdict
from webhook.cli.check import judge
from webhook.cli.explanations import listed, print_explanations
from webhook.cli.source import add_source_flags, ask_cluster, read_cluster
from webhook.cli.terminal import print_as_json
from webhook.cli.verdicts import Result
from webhook.config import load_settings
from webhook.filter.simulation import Simulation, command_simulation
from webhook.model.errors import Forbidden, InputError
from webhook.model.policy import Settings
from webhook.model.text import counted, quoted
from webhook.report.explain import Explanation, explain, troubles
from webhook.report.plan import plan_room
from webhook.state.snapshot import Snapshot
from webhook.wire.objects import Pod

if TYPE_CHECKING:
    from webhook.kube.own_namespace import Stored

_MOST_KINDS = 4
_STEPS_FOR_A_HINT = 4000
_NOT_OURS = "its pods ask for no device in the catalogue, opt out, or name another scheduler"


def configure(parser: argparse.ArgumentParser) -> None:
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument(
        "pod",
        metavar="POD|KIND/NAME",
        nargs="?",
        type=pod_name,
        help="a pod, or a workload such as job/train",
    )
    subject.add_argument(
        "-f", "--filename", metavar="FILE", action="append", help="manifests, as admission leaves them"
    )
    add_source_flags(parser, "the pod's namespace (default: the context's)", ("text", "json"))


def pod_name(text: str) -> str:
    if text.startswith("/") or text.endswith("/") or text.count("/") > 1:
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not a name; write one like train-0 or job/train")
    return text.removeprefix("pod/").removeprefix("pods/")


def run(arguments: argparse.Namespace) -> int:
    settings = None
    try:
        snapshot, settings, namespace = read_cluster(arguments, arguments.pod)
        explanations = _explain(arguments, snapshot, command_simulation(snapshot.cache(settings)), namespace)
    except Forbidden:
        from webhook.cli.explain_limited import explain_limited

        explanations = ask_cluster(arguments, partial(explain_limited, arguments))
    if arguments.output == "json":
        print_as_json({"items": explanations})
    else:
        print_explanations(explanations, settings or load_settings())
    return int(any(explanation.outlook == "denied" for explanation in explanations))


def _explain(
    arguments: argparse.Namespace, snapshot: Snapshot, simulation: Simulation, namespace: str
) -> list[Explanation]:
    settings = simulation.cache.settings
    if arguments.filename:
        results = new_pods(arguments.filename, namespace, snapshot, settings)
        explanations = [
            each
            for result in results
            for each in _explain_new(
                f"{result.namespace}/{result.manifest.name}", result.verdict, snapshot, simulation
            )
        ]
        if not explanations:
            files = ", ".join(arguments.filename)
            raise InputError(f"{files}: no pod there asks npugate for a device; see npugate check")
    elif "/" in arguments.pod:
        explanations = _explain_workload(arguments, snapshot, simulation, namespace)
    else:
        pods = find_pods(snapshot, arguments.pod, None if arguments.all_namespaces else namespace)
        explanations = [_explain_pod(snapshot, simulation, pod) for pod in pods]
    unplaced = [each for each in explanations if each.outlook in ("fits now", "must wait")]
    if unplaced and snapshot.installed and not (arguments.snapshot or settings.admission_only):
        from webhook.kube.probes import scheduler_fault

        with suppress(InputError):
            if fault := ask_cluster(arguments, partial(scheduler_fault, installed_in=arguments.installed_in)):
                unplaced[0].summary += f". But {fault}"
    return explanations


def _explain_pod(snapshot: Snapshot, simulation: Simulation, pod: Pod) -> Explanation:
    batch = Batch(pod, 1, default_mode_setting(Subject(pod, pod.namespace, simulation.cache.settings), True))
    return _explained(snapshot, simulation, batch, [batch])


def _explain_workload(
    arguments: argparse.Namespace, snapshot: Snapshot, simulation: Simulation, namespace: str
) -> list[Explanation]:
    """Explains its pods as a whole, and then one that waits of each gang and each size."""
    cache, label = simulation.cache, f"{namespace}/{arguments.pod}"
    from webhook.kube.own_namespace import as_new

    stored = _find_workload(arguments, snapshot, namespace)
    manifest, pods = as_new(stored.manifest), stored.pods
    if (pods or stored.ending) and all(pod.finished for pod in pods):
        return [Explanation(label, "finished", stored.ending or "its pods have ended, and hold nothing")]
    if not pods:
        verdict = review_manifest(manifest, namespace, cache.settings)
        _name_pods(verdict, manifest["metadata"]["name"], namespace, snapshot)
        found = _explain_new(label, verdict, snapshot, simulation)
        for each in found:
            each.pod, each.notes = label, ["It has no pod now, so this is about new ones.", *stored.lack]
        return found or [Explanation(label, "no device", _NOT_OURS, notes=stored.lack)]
    bound = [cache.bound[pod.uid] for pod in pods if pod.uid in cache.bound]
    waiting = [(pod, cache.waiting[pod.uid]) for pod in pods if pod.uid in cache.waiting]
    notes = stored.lack + [note for pod in bound for note in troubles(cache, pod.uid)]
    if not (bound or waiting):
        return [Explanation(label, "no device", "it asks for no device in the catalogue")]
    if not waiting:
        nodes = listed(sorted({pod.node for pod in bound}))
        return [Explanation(label, "bound", f"it has {counted(len(bound), 'pod')}, on {nodes}", notes=notes)]
    # Of a gang, the member that asks for most stands for all.
    waiting.sort(key=lambda entry: entry[1].demand.size)
    kinds = {each.gang.key if each.gang else each.demand: pod for pod, each in waiting}
    found = [_explain_pod(snapshot, simulation, pod) for pod in list(kinds.values())[:_MOST_KINDS]]
    if len(found) > 1 or not found[0].gang:
        notes.insert(
            0, f"{arguments.pod} has {counted(len(bound), 'device pod')} bound, and {len(waiting)} waiting."
        )
    found[0].notes += notes
    return found


def _find_workload(arguments: argparse.Namespace, snapshot: Snapshot, namespace: str) -> "Stored":
    """The workload and its pods. A snapshot has only the pods."""
    from webhook.kube.own_namespace import Stored, read_stored

    kind, _, name = arguments.pod.partition("/")
    if not arguments.snapshot:
        return ask_cluster(arguments, partial(read_stored, namespace=namespace, kind=kind, name=name))
    pods = [
        pod
        for pod in snapshot.pods
        if (owner := pod.controller)
        and (pod.namespace, (owner.kind or "").lower(), owner.name)
        == (namespace, kind.lower().removesuffix("s"), name)
    ]
    if not pods:
        raise InputError(
            f"no pod in namespace {namespace} has the controller {quoted(arguments.pod)}; "
            "a snapshot knows only a pod's own, such as its Job or ReplicaSet"
        )
    return Stored({}, pods)


def find_pods(snapshot: Snapshot, name: str, namespace: str | None) -> list[Pod]:
    named = [pod for pod in snapshot.pods if pod.name == name]
    if found := [pod for pod in named if namespace in (None, pod.namespace)]:
        return found
    fix = f"try -n {named[0].namespace}" if named else "check its name; for a workload, give KIND/NAME"
    where = f"namespace {namespace}" if namespace else "any namespace"
    raise InputError(f"there is no pod {quoted(name)} in {where}; {fix}")


def new_pods(files: list[str], namespace: str, snapshot: Snapshot, settings: Settings) -> list[Result]:
    """The manifests' pods, as the API server would store them."""
    results, unreadable = judge(files, namespace, settings)
    if unreadable:
        raise InputError(str(unreadable[0]))
    for result in results:
        _name_pods(result.verdict, result.manifest.name, result.namespace, snapshot)
    return results


def _name_pods(verdict: Verdict, name: str, namespace: str, snapshot: Snapshot) -> None:
    for batch in verdict.pods:
        batch.pod.metadata = replace(batch.pod.meta, name=name, namespace=namespace, uid="new")
        snapshot.resolve_priority(batch.pod)


def _explained(
    snapshot: Snapshot, simulation: Simulation, batch: Batch, together: list[Batch]
) -> Explanation:
    explanation = explain(simulation, batch, batch.pod.namespace, snapshot.taken, together)
    if explanation.outlook == "must wait":
        with suppress(InputError):
            plan, _ = plan_room(snapshot, simulation, together, steps=_STEPS_FOR_A_HINT)
            explanation.moves = len(plan.moves)
    return explanation


def _explain_new(
    label: str, verdict: Verdict, snapshot: Snapshot, simulation: Simulation
) -> list[Explanation]:
    if not verdict.allowed:
        return [Explanation(label, "denied", ". ".join(finding.message for finding in verdict.denials))]
    # A gang's members are judged together.
    return [
        _explained(
            snapshot,
            simulation,
            batch,
            [each for each in verdict.pods if each.gang == batch.gang] if batch.gang else [batch],
        )
        for batch in verdict.pods
    ]
