"""npugate audit: what is wrong with the cluster's devices."""

import argparse
import sys
from functools import partial

from webhook.cli.flags import add_lock_timeout_flag
from webhook.cli.source import add_source_flags, ask_cluster, read_cluster
from webhook.cli.terminal import paint, print_as_json, print_table
from webhook.config import PLUGIN_CONFIG, SCHEDULING_SINCE, drift
from webhook.model.errors import InputError
from webhook.model.policy import Settings
from webhook.model.text import counted, printable
from webhook.report.audit import Fault, audit
from webhook.wire.times import read_time


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits 0 if it finds nothing, 1 on a finding, 2 if the cluster cannot be read."
    add_source_flags(
        parser, "of the findings about pods, show only this namespace's (default: all)", ("text", "json")
    )
    add_lock_timeout_flag(parser)


def run(arguments: argparse.Namespace) -> int:
    snapshot, settings, _ = read_cluster(arguments)
    cache = snapshot.cache(settings)
    since = read_time(snapshot.installed.get(SCHEDULING_SINCE))
    drifted = drift(settings, snapshot.installed.get(PLUGIN_CONFIG))
    faults = [
        fault
        for fault in audit(snapshot, cache, arguments.node_lock_timeout, since, drifted)
        if not arguments.namespace or fault.namespace in (None, arguments.namespace)
    ]
    if not arguments.snapshot:
        faults += _own_faults(arguments, settings, bool(snapshot.installed))
    if arguments.output == "json":
        print_as_json({"items": faults})
    elif faults:
        rows = [
            (
                paint(fault.check, "red"),
                printable(fault.node or "-"),
                printable(f"{fault.namespace}/{fault.pod}" if fault.pod else "-"),
                printable(fault.message),
            )
            for fault in faults
        ]
        print_table(("FINDING", "NODE", "POD", "DETAIL"), rows)
    else:
        nodes, pods = (
            counted(len(cache.nodes), "node"),
            counted(sum(bool(pod.shares or pod.unreadable) for pod in cache.bound.values()), "pod"),
        )
        print(f"No findings in {nodes} and {pods} with devices.")
    return int(bool(faults))


def _own_faults(arguments: argparse.Namespace, settings: Settings, is_installed: bool) -> list[Fault]:
    """Tries npugate's two roles, and says on standard error what could not be tried."""
    from webhook.kube.probes import admission_fault, scheduler_fault

    if not is_installed:
        why = f"its ConfigMap was not found in {arguments.installed_in}; see --installed-in"
        print(printable(f"npugate itself was not checked, since {why}"), file=sys.stderr)
        return []
    probes = {"no-admission": admission_fault} | (
        {} if settings.admission_only else {"no-scheduler": scheduler_fault}
    )
    faults = []
    for check, probe in probes.items():
        try:
            if message := ask_cluster(arguments, partial(probe, installed_in=arguments.installed_in)):
                faults.append(Fault(check, None, None, None, message))
        except InputError as error:
            print(f"{check} was not checked: {error.__context__ or error}", file=sys.stderr)
    return faults
