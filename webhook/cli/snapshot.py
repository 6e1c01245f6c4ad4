"""npugate snapshot: what the reports need, on standard output."""

import argparse
import sys
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from webhook.cli.source import add_source_flags, read_cluster
from webhook.model.errors import InputError
from webhook.model.policy import Policy, Trusted
from webhook.state.snapshot import Snapshot, write_snapshot
from webhook.wire import keys
from webhook.wire.membership import read_membership
from webhook.wire.objects import Pod

_NAME_WORKLOADS = ("leaderworkerset.", "jobset.", "kueue.", keys.WORKLOAD)


def configure(parser: argparse.ArgumentParser) -> None:
    add_source_flags(parser, "hide the names of other namespaces' pods, which still take up room", ("json",))


def run(arguments: argparse.Namespace) -> int:
    snapshot, settings, _ = read_cluster(arguments)
    pods, jobs, snapshot.pods, snapshot.jobs = snapshot.pods, snapshot.jobs, [], []
    snapshot.keep_pods(pods, settings)
    snapshot.keep_jobs(jobs)
    if arguments.namespace:
        _hide_others(snapshot, arguments.namespace, settings.policy)
    sys.stdout.buffer.write(write_snapshot(snapshot, keys.pod_annotations(settings.catalogue)))
    return 0


def _hide_others(snapshot: Snapshot, namespace: str, policy: Policy) -> None:
    aliases = {}
    gangs: dict[str, str] = {}
    for number, pod in enumerate(snapshot.pods):
        if pod.namespace != namespace:
            _hide_gang(pod, gangs)
            pod.spec.affinity = pod.spec.volumes = pod.spec.scheduling_group = None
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
    snapshot.pod_groups = [group for group in snapshot.pod_groups if group.namespace == namespace]
    snapshot.quotas = [quota for quota in snapshot.quotas if quota.namespace == namespace]
    snapshot.budgets = [budget for budget in snapshot.budgets if budget.namespace == namespace]
    snapshot.jobs = [job for job in snapshot.jobs if job.namespace == namespace]
    snapshot.workloads = [each for each in snapshot.workloads if each.namespace == namespace]
    snapshot.queues = {}  # They are named after the other teams.
    snapshot.claims = [claim for claim in snapshot.claims if claim.namespace == namespace]
    own = {claim.spec.volume_name for claim in snapshot.claims if claim.spec}
    snapshot.volumes = [volume for volume in snapshot.volumes if volume.name in own or volume.is_available]
    snapshot.namespaces = [found for found in snapshot.namespaces if found.name == namespace]


def _hide_gang(pod: Pod, aliases: dict[str, str]) -> None:
    """Gives a pod's gang another name, under which its members stay one gang."""
    annotations = dict(pod.annotations)
    annotations.pop(keys.GANG, None)
    with suppress(InputError):
        if gang := read_membership(pod):
            name = aliases.setdefault(gang.key, f"gang-{len(aliases)}")
            annotations |= {keys.GANG: name, keys.GANG_SIZE: str(gang.size or 1)}
    labels = {key: value for key, value in pod.labels.items() if key.startswith(("hami.io/", "npugate.io/"))}
    if keys.KUEUE_POD_SET in pod.labels:  # So that no plan moves it.
        labels[keys.KUEUE_POD_SET] = "hidden"
    pod.metadata = replace(
        pod.meta,
        annotations={key: value for key, value in annotations.items() if not key.startswith(_NAME_WORKLOADS)},
        labels=labels,
    )


def _policy_for(namespace: str, policy: Policy) -> str:
    """The policy as one namespace may see it, without the names of other namespaces or of accounts."""
    selectors = tuple(
        replace(each, namespaces=())
        for each in policy.node_selectors
        if namespace in (each.namespaces or [namespace])
    )
    own = {name: local for name, local in policy.namespaces.items() if name == namespace}
    return msgspec.json.encode(
        replace(policy, node_selectors=selectors, namespaces=own, trusted=Trusted())
    ).decode()
