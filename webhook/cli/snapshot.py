"""npugate snapshot: what the reports need, on standard output."""

import argparse
import sys

import msgspec
from msgspec.structs import replace

from webhook.cli.source import add_source_flags, read_cluster
from webhook.model.policy import Policy, Trusted
from webhook.report.snapshot import Snapshot, is_device_pod, write_snapshot
from webhook.wire import keys


def configure(parser: argparse.ArgumentParser) -> None:
    add_source_flags(parser, "hide the names of other namespaces' pods, which still take up room", ("json",))


def run(arguments: argparse.Namespace) -> int:
    snapshot, settings, _ = read_cluster(arguments)
    holders = snapshot.lock_holders()
    pods, snapshot.pods = snapshot.pods, []
    for pod in pods:
        if is_device_pod(pod, settings) or (pod.namespace, pod.name) in holders:
            snapshot.pods.append(pod)
        else:
            snapshot.sum_up(pod, settings)
    if arguments.namespace:
        _hide_others(snapshot, arguments.namespace, settings.policy)
    sys.stdout.buffer.write(write_snapshot(snapshot))
    return 0


def _hide_others(snapshot: Snapshot, namespace: str, policy: Policy) -> None:
    aliases = {}
    for number, pod in enumerate(snapshot.pods):
        if pod.namespace != namespace:
            pod.spec.affinity = None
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
    if "policy.yaml" in snapshot.installed:
        snapshot.installed["policy.yaml"] = _policy_for(namespace, policy)
    snapshot.quotas = [quota for quota in snapshot.quotas if quota.namespace == namespace]
    snapshot.namespaces = [found for found in snapshot.namespaces if found.name == namespace]


def _policy_for(namespace: str, policy: Policy) -> str:
    """Without the names of other namespaces, or of accounts."""
    selectors = tuple(
        replace(each, namespaces=())
        for each in policy.node_selectors
        if namespace in (each.namespaces or [namespace])
    )
    own = {name: local for name, local in policy.namespaces.items() if name == namespace}
    return msgspec.json.encode(
        replace(policy, node_selectors=selectors, namespaces=own, trusted=Trusted())
    ).decode()
