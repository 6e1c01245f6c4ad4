"""npugate plan: how to make room, and what a drain would do."""

import argparse
import signal
import sys

from webhook.admission.verdict import Batch
from webhook.cli.explain import find_pods, new_pods, pod_name
from webhook.cli.source import add_source_flags, read_cluster
from webhook.cli.terminal import paint, print_as_json, print_section
from webhook.cli.top import LEGEND, print_nodes
from webhook.filter.simulation import command_simulation
from webhook.model.errors import InputError
from webhook.model.policy import Settings
from webhook.model.text import counted, nearest, printable, quoted
from webhook.planning.drain import plan_drain
from webhook.planning.moves import Layout
from webhook.planning.plan import Plan
from webhook.report.plan import before_and_after, plan_room
from webhook.state.cache import ClusterCache
from webhook.wire.objects import Pod
from webhook.wire.selectors import read_selector

_EXITS = "Exits 0 if it is feasible, 1 if not, 2 on bad input."


def configure(parser: argparse.ArgumentParser) -> None:
    plans = parser.add_subparsers(metavar="PLAN", required=True)
    summary = "Find the fewest moves after which a pod, workload or gang fits"
    room = plans.add_parser(
        "room", help=summary, description=f"{summary}.", epilog=_EXITS, allow_abbrev=False
    )
    subject = room.add_mutually_exclusive_group(required=True)
    subject.add_argument(
        "pod", metavar="POD", nargs="?", type=pod_name, help="a pod that waits; a member stands for its gang"
    )
    subject.add_argument("-f", "--filename", metavar="FILE", action="append", help="manifests")
    room.add_argument("--move-jobs", action="store_true", help="Jobs' pods may move too, and start again")
    room.add_argument("--apply", action="store_true", help="evict the pods, and reserve the room for POD")
    room.add_argument("--yes", action="store_true", help="with --apply, do not ask first")
    add_source_flags(room, "the pod's namespace (default: the context's)", ("text", "json"))
    room.set_defaults(plan=_room)
    summary = "Say where the device pods of some nodes would go"
    drain = plans.add_parser(
        "drain", help=summary, description=f"{summary}.", epilog=_EXITS, allow_abbrev=False
    )
    drain.add_argument("nodes", metavar="NODE", nargs="*")
    drain.add_argument(
        "-l", "--selector", metavar="LABELS", help="the nodes with these labels, such as rack=7"
    )
    add_source_flags(drain, None, ("text", "json"))
    drain.set_defaults(plan=_drain)


def run(arguments: argparse.Namespace) -> int:
    return int(not arguments.plan(arguments))


def _drain(arguments: argparse.Namespace) -> bool:
    if bool(arguments.nodes) == (arguments.selector is not None):
        raise InputError("name the nodes to drain, or give -l, but not both")
    selector = None if arguments.nodes else read_selector(arguments.selector)
    snapshot, settings, _ = read_cluster(arguments)
    simulation = command_simulation(snapshot.cache(settings))
    names, known = [name.removeprefix("node/") for name in arguments.nodes], simulation.cache.nodes
    if selector and not (names := [name for name in sorted(known) if selector.matches(known[name].labels)]):
        raise InputError(f"no node matches {quoted(arguments.selector)}; see kubectl get nodes --show-labels")
    for name in names:
        if name not in known:
            fix = f"the nearest is {nearest(name, known)}" if known else "the cluster has none"
            raise InputError(f"there is no node {quoted(name)}; {fix}")
    plan, layout = plan_drain(snapshot, simulation, names)
    _print(f"draining {', '.join(names)}", plan, layout, simulation.cache, arguments.output)
    return plan.feasible


def _room(arguments: argparse.Namespace) -> bool:
    if arguments.apply and (arguments.filename or arguments.snapshot):
        raise InputError("--apply needs a pod that waits in a live cluster; leave out -f and --snapshot")
    if arguments.apply and not (arguments.yes or sys.stdin.isatty()):
        raise InputError("--apply asks before it evicts, and there is no terminal to ask at; add --yes")
    snapshot, settings, namespace = read_cluster(arguments, arguments.pod)
    if arguments.filename:
        results = new_pods(arguments.filename, namespace, snapshot, settings)
        if denied := [found.message for result in results for found in result.verdict.denials]:
            raise InputError(f"admission would deny it: {denied[0]}")
        batches, title = (
            [batch for each in results for batch in each.verdict.pods],
            ", ".join(arguments.filename),
        )
    else:
        pod = _waiting(
            find_pods(snapshot, arguments.pod, None if arguments.all_namespaces else namespace), settings
        )
        batches, title = [Batch(pod, 1)], f"{pod.namespace}/{pod.name}"
    simulation = command_simulation(snapshot.cache(settings))
    plan, layout = plan_room(snapshot, simulation, batches, arguments.move_jobs, stepwise=arguments.apply)
    _print(title, plan, layout, simulation.cache, arguments.output)
    if arguments.apply and plan.feasible and layout.moves:
        return _confirmed(layout, arguments.yes) and _apply(arguments, settings, batches[0].pod, layout)
    return plan.feasible


def _waiting(pods: list[Pod], settings: Settings) -> Pod:
    pod, *others = pods
    if others:
        raise InputError(f"{counted(len(pods), 'namespace')} have a pod {quoted(pod.name)}; name one with -n")
    if pod.spec.node_name or pod.finished:
        raise InputError(f"{quoted(pod.name)} does not wait; give a Pending pod, or a manifest with -f")
    scheduler = pod.spec.scheduler_name or "default-scheduler"
    if scheduler != settings.scheduler_name and scheduler not in settings.policy.allocate_for:
        raise InputError(
            f"its scheduler is {quoted(scheduler)}, so npugate will not place it; create it again"
        )
    return pod


def _confirmed(layout: Layout, yes: bool) -> bool:
    if not yes:
        print(f"\nEvict {counted(len(layout.moves), 'pod')}? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            _tell("Nothing was changed.")
            return False
    return True


def _apply(arguments: argparse.Namespace, settings: Settings, pod: Pod, layout: Layout) -> bool:
    import asyncio

    from webhook.kube.api import connect  # The client takes half a second to import.
    from webhook.scheduler.mover import Mover, Stopped

    async def carry_out() -> None:
        task = asyncio.current_task()
        assert task is not None
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        async with connect(kubeconfig=arguments.kubeconfig, context=arguments.context) as api:
            await Mover(api, settings, pod, arguments.move_jobs, _tell).run(layout)

    sys.stdout.flush()
    try:
        asyncio.run(carry_out())
    except Stopped as error:
        _tell(f"Stopped: {error}. No room is reserved.")
        return False
    except asyncio.CancelledError:
        _tell("Interrupted. No room is reserved.")
        raise KeyboardInterrupt from None
    return True


def _tell(progress: str) -> None:
    print(printable(progress), file=sys.stderr, flush=True)


def _print(title: str, plan: Plan, layout: Layout, cache: ClusterCache, output: str) -> None:
    if output == "json":
        print_as_json(plan)
        return
    verdict = paint("feasible", "green") if plan.feasible else paint("not feasible", "red")
    print(f"{paint(printable(title), 'bold')}: {verdict}: {printable(plan.summary)}")
    print_section(
        ("MOVE", "DEVICES", "FROM", "TO"), [(m.pod, str(m.devices), m.origin, m.to) for m in plan.moves]
    )
    print_section(("POD", "NODE", "OBSTACLE"), [(each.pod, each.node, each.why) for each in plan.obstacles])
    print_section(("GANG THAT WOULD LOSE MEMBERS",), [(gang,) for gang in plan.broken_gangs])
    if layout.moves:
        for heading, nodes in zip(("Before", "After"), before_and_after(cache, layout), strict=True):
            print(f"\n{heading}:")
            print_nodes(nodes)
        print(paint(LEGEND, "dim"))
    if plan.not_judged:
        print(f"\nNot judged: {'; '.join(plan.not_judged)}.")
