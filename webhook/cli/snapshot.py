"""npugate snapshot: what the reports need, on standard output."""

import argparse
import sys

from msgspec.structs import replace

from webhook.cli.flags import settings_from
from webhook.cli.source import add_source_flags, read_cluster
from webhook.report.snapshot import Snapshot, is_device_pod, write_snapshot
from webhook.wire import keys


def configure(parser: argparse.ArgumentParser) -> None:
    add_source_flags(parser, "hide the names of other namespaces' pods, which still take up room", ("json",))


def run(arguments: argparse.Namespace) -> int:
    settings = settings_from(arguments)
    snapshot, _ = read_cluster(arguments, settings)
    holders = snapshot.lock_holders()
    snapshot.pods = [
        pod for pod in snapshot.pods if is_device_pod(pod, settings) or (pod.namespace, pod.name) in holders
    ]
    if arguments.namespace:
        _hide_others(snapshot, arguments.namespace)
    sys.stdout.buffer.write(write_snapshot(snapshot))
    return 0


def _hide_others(snapshot: Snapshot, namespace: str) -> None:
    aliases = {}
    for number, pod in enumerate(snapshot.pods):
        if pod.namespace != namespace:
            aliases[f"{pod.namespace},{pod.name}"] = f"hidden,pod-{number}"
            pod.metadata = replace(
                pod.meta, namespace="hidden", name=f"pod-{number}", generate_name=None, owner_references=None
            )
    for node in snapshot.nodes:
        annotations = node.meta.annotations or {}
        for key in annotations.keys() & {keys.NODE_LOCK, keys.FENCED_LOCK}:
            taken, _, holder = annotations[key].partition(",")
            if holder and not holder.startswith(f"{namespace},"):
                annotations[key] = f"{taken},{aliases.get(holder, 'hidden,gone')}"
    snapshot.quotas = [quota for quota in snapshot.quotas if quota.namespace == namespace]
    snapshot.namespaces = [found for found in snapshot.namespaces if found.name == namespace]
