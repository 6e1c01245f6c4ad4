"""Drives the pure core with plain manifests, and no cluster."""

import copy
import itertools
import json

import jsonpatch
import msgspec

from tests.sandbox import manifests
from webhook.admission.review import BOTH, review_request
from webhook.cli.main import main
from webhook.config import load_settings
from webhook.filter.options import Options
from webhook.filter.ranking import Rankings
from webhook.filter.simulation import Simulation
from webhook.model.group import alone
from webhook.model.reservation import Purpose, Reservation
from webhook.state.cache import ClusterCache
from webhook.wire.allocation import binding_annotations
from webhook.wire.demands import read_pending_pod
from webhook.wire.objects import Node, Pod, ResourceQuota
from webhook.wire.review import read_review
from webhook.wire.times import write_time

DEFAULTS = load_settings()
NOW = 1_800_000_000
B3, C910 = "Ascend910B3", "Ascend910C"
SOFT = {manifests.MODE: "hami-core"}


def review_body(manifest, old=None, user="alice", groups=(), **request):
    group = manifest.get("apiVersion", "v1").rpartition("/")[0]
    request = {
        "uid": "a-uid",
        "kind": {"group": group, "version": "v1", "kind": manifest.get("kind", "Pod")},
        "operation": "UPDATE" if old else "CREATE",
        "namespace": (manifest.get("metadata") or {}).get("namespace", "default"),
        "userInfo": {"username": user, "groups": list(groups)},
        "object": manifest,
        "oldObject": old,
    } | request
    return json.dumps(
        {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
    ).encode()


def admit(manifest, settings=DEFAULTS, stage=BOTH, **request):
    """The verdict, and the manifest as it would be stored."""
    verdict = review_request(read_review(review_body(manifest, **request)), stage, settings)
    return verdict, jsonpatch.apply_patch(manifest, verdict.patch)


def rules(findings):
    return [finding.rule for finding in findings]


def settings_from(folder, policy=None, devices=None):
    paths = []
    for name, text in ("policy.yaml", policy), ("devices.yaml", devices):
        if text is not None:
            (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        paths.append(None if text is None else str(folder / name))
    return load_settings(*paths)


def run(capsys, *words):
    """The exit status, standard output and standard error of the command."""
    status = main([str(word) for word in words])
    return status, *capsys.readouterr()


def sliced(memory, core=0, chip=B3, **more):
    return {chip: 1, f"{chip}-memory": memory, f"{chip}-core": core} | more


def in_super_pod(name, home):
    labels = {} if home is None else {manifests.SUPER_POD: home}
    return manifests.node(name, C910, 16, labels=labels)


def in_gang(gang, size, rank, dies, block=None):
    annotations = manifests.membership(gang, size, rank, block)
    return manifests.pod(f"{gang}-{rank}", {C910: dies}, annotations=annotations, schedulerName="npugate")


class Cluster:
    """A cache, fed with manifests. Pods are bound through the annotations that the plugins read."""

    def __init__(self, *nodes, settings=DEFAULTS):
        self.cache = ClusterCache(settings)
        self.rankings = Rankings(self.cache)
        self.objects = {}
        self._serial = itertools.count(1)
        for node in nodes:
            self.put(node)

    def put(self, manifest):
        metadata = manifest["metadata"]
        metadata["resourceVersion"] = str(version := next(self._serial))
        metadata.setdefault("uid", f"uid-{metadata['name']}")
        metadata.setdefault("creationTimestamp", write_time(NOW - 100_000 + version))
        self.objects[manifest["kind"], metadata["name"]] = manifest
        kind, observe = {
            "Node": (Node, self.cache.observe_node),
            "Pod": (Pod, self.cache.observe_pod),
            "ResourceQuota": (ResourceQuota, self.cache.quotas.observe),
        }[manifest["kind"]]
        observe(msgspec.convert(copy.deepcopy(manifest), kind))
        return manifest

    def delete(self, manifest):
        del self.objects[manifest["kind"], manifest["metadata"]["name"]]
        if manifest["kind"] == "Node":
            self.cache.forget_node(manifest["metadata"]["name"])
        else:
            self.cache.forget_pod(manifest["metadata"]["uid"])

    def quota(self, hard, namespace="default", name="devices"):
        metadata = {"name": name, "namespace": namespace}
        return self.put(
            {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}}
        )

    def pod(self, *containers, name=None, **options):
        return manifests.pod(name or f"pod-{next(self._serial)}", *containers, **options)

    def group(self, pod, *nodes):
        pod["metadata"].setdefault("uid", f"uid-{pod['metadata']['name']}")
        pending = read_pending_pod(msgspec.convert(pod, Pod), self.cache.settings)
        return alone(pending, frozenset(nodes or self.cache.nodes), passed_filters=True)

    def simulation(self, group):
        return Simulation(self.rankings).as_seen_by(group)

    def options(self, pod, *nodes):
        group = self.group(pod, *nodes)
        return Options(self.simulation(group), group.members[0])

    def reserve(self, pod, until=NOW + 30):
        allocation = self.options(pod).best()
        self.cache.reservations.put(allocation.uid, Reservation(allocation, Purpose.BINDING, until))

    def place(self, pod, *nodes):
        """Binds the pod to the best node and returns its holding, or None."""
        allocation = self.options(pod, *nodes).best()
        if allocation:
            catalogue = self.cache.settings.catalogue
            written = binding_annotations(allocation, self.cache.nodes[allocation.node], catalogue, NOW)
            self.bind(pod, allocation.node, written)
        return allocation

    def add(self, *containers, on=(), **options):
        """A new pod, which must fit."""
        pod = self.pod(*containers, **options)
        assert self.place(pod, *on), self.options(pod).refusal((on or list(self.cache.nodes))[0]).text
        return pod

    def bind(self, pod, node, annotations):
        pod["metadata"]["annotations"] |= annotations
        pod["spec"]["nodeName"] = node
        pod["status"] = {"phase": "Running"}
        return self.put(pod)

    def end_init(self, pod):
        done = {"terminated": {"exitCode": 0}}
        pod["status"]["initContainerStatuses"] = [
            {"name": each["name"], "state": {"running": {}} if "restartPolicy" in each else done}
            for each in pod["spec"].get("initContainers", [])
        ]
        self.put(pod)

    def refusal(self, pod, node="n"):
        options = self.options(pod, node)
        assert options.best() is None
        return options.refusal(node)

    def indexes(self, pod):
        """The device indexes of each container."""
        grants = self.cache.bound[pod["metadata"]["uid"]].shares
        return [
            sorted(int(grant.device.rpartition("-")[2]) for grant in grants if grant.position == position)
            for position in range(len(manifests.containers_of(pod)))
        ]

    def save(self, path):
        """As kubectl get -o json would, but with installed settings, which are the defaults."""
        listed = {"apiVersion": "v1", "kind": "List", "items": list(self.objects.values())}
        path.write_text(json.dumps(listed | {"installed": {"flags": ""}}))
        return path
