"""npugate audit: what is wrong with the cluster's devices."""

import argparse
import sys
from functools import partial

from webhook.cli.flags import add_lock_timeout_flag, settings_from
from webhook.cli.source import add_source_flags, ask_cluster, read_cluster, warn_of_defaults
from webhook.cli.terminal import paint, print_as_json, print_table
from webhook.config import PLUGIN_CONFIG, SCHEDULING_SINCE, drift
from webhook.model.errors import InputError
from webhook.model.policy import Settings
from webhook.model.text import counted, printable
from webhook.report.audit import Fault, audit
from webhook.wire.times import read_time


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits 0 if it finds nothing, 1 on a finding, 2 if the cluster cannot be read."
    parser.add_argument(
        "--self", action="store_true", help="only try that admission answers and a scheduler leads"
    )
    parser.add_argument(
        "--in-cluster", action="store_true", help="with --self, act as the pod's service account"
    )
    add_lock_timeout_flag(parser)
    add_source_flags(
        parser, "of the findings about pods, show only this namespace's (default: all)", ("text", "json")
    )


def run(arguments: argparse.Namespace) -> int:
    if (arguments.self and arguments.snapshot) or (arguments.in_cluster and not arguments.self):
        raise InputError("--self needs a live cluster, and --in-cluster needs --self")
    faults, all_clear = (_audit_self if arguments.self else _audit_cluster)(arguments)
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
        print(all_clear)
    return int(bool(faults))


def _audit_cluster(arguments: argparse.Namespace) -> tuple[list[Fault], str]:
    snapshot, settings, _ = read_cluster(arguments)
    cache = snapshot.cache(settings)
    since = read_time(snapshot.installed.get(SCHEDULING_SINCE))
    drifted = drift(settings, snapshot.installed.get(PLUGIN_CONFIG))
    faults = [
        fault
        for fault in audit(snapshot, cache, arguments.node_lock_timeout, since, drifted)
        if not arguments.namespace or fault.namespace in (None, arguments.namespace)
    ]
    for check in _own_checks(settings) if snapshot.installed and not arguments.snapshot else ():
        try:
            faults += _try(check, arguments)
        except InputError as error:
            print(printable(f"npugate: {check} was not checked: {error}"), file=sys.stderr)
    pods = counted(sum(bool(pod.shares or pod.unreadable) for pod in cache.bound.values()), "pod")
    return faults, f"No findings in {counted(len(cache.nodes), 'node')} and {pods} with devices."


def _audit_self(arguments: argparse.Namespace) -> tuple[list[Fault], str]:
    from webhook.kube.installed import read_installed

    installed = ask_cluster(arguments, partial(read_installed, namespace=arguments.installed_in))
    warn_of_defaults(arguments, installed)
    settings = settings_from(arguments, installed)
    faults = [fault for check in _own_checks(settings) for fault in _try(check, arguments)]
    return faults, f"Admission answers{', and a scheduler leads' * (not settings.admission_only)}."


def _own_checks(settings: Settings) -> list[str]:
    return ["no-admission", *["no-scheduler"] * (not settings.admission_only)]


def _try(check: str, arguments: argparse.Namespace) -> list[Fault]:
    from webhook.kube.probes import admission_fault, scheduler_fault

    probe = (
        scheduler_fault
        if check == "no-scheduler"
        else partial(admission_fault, namespace=arguments.namespace)
    )
    message = ask_cluster(arguments, partial(probe, installed_in=arguments.installed_in))
    return [Fault(check, None, None, None, message)] if message else []
