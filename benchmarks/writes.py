"""What a pod's writes cost the API server behind the chart's webhooks, and behind HAMi's."""

import base64
import contextlib

from benchmarks import objects, servers
from benchmarks.figures import expect, rounded
from benchmarks.rig import Rig
from tests.sandbox import ControlPlane, Release, manifests, wait_for
from tests.sandbox.plugins import pod_path

_NONE, _FLOOR = "no webhook", "with every condition false"
_MOST = {"A plain pod's create": 1.2, "A plain pod's status": 1.1, "A device pod's create": 2.4}
_WRITES_A_TURN = 50  # The servers take short turns, since a shared machine's speed drifts.
_HOST = {"cpu": "2", "memory": "4Gi", "with": objects.CONTAINER}
_PLAIN, _DEVICE = (
    manifests.pod("new", _HOST | ask, _HOST, volumes=[{"name": "models", "emptyDir": {}}])
    for ask in ({}, {"Ascend910C": 1})
)


def run(rig: Rig) -> None:
    with contextlib.ExitStack() as stack:
        planes = {side: stack.enter_context(ControlPlane()) for side in (_NONE, _FLOOR, *rig.sides)}
        Release(planes["npugate"]).start_admission()
        for manifest in Release(planes[_FLOOR]).objects.values():
            for webhook in manifest.get("webhooks", ()):
                webhook["matchConditions"] = [{"name": "never", "expression": "false"}]
            if "webhooks" in manifest:
                planes[_FLOOR].api.apply(manifest)
        if rig.hami:
            _install_hami(planes["HAMi"], stack.enter_context(servers.webhook(rig, "HAMi")))
        for plane in planes.values():
            plane.api.create(manifests.node("node", "Ascend910C", 16))
            plane.api.create(_PLAIN | {"metadata": _PLAIN["metadata"] | {"name": "running"}})
        for write, most in _MOST.items():
            # The first round only warms the servers up.
            rounds = [
                {side: _cpu_seconds(plane, write, _WRITES_A_TURN) for side, plane in planes.items()}
                for _ in range(rig.sizes.writes // _WRITES_A_TURN + 1)
            ][1:]
            # A median would leave out the garbage collections, which fall in few rounds.
            seconds = {side: sum(each[side] for each in rounds) for side in planes}
            ratios = {side: seconds[side] / seconds[_NONE] for side in (*rig.sides, _FLOOR)}
            base = 1000 * seconds[_NONE] / rig.sizes.writes
            others = "; ".join(f"{side} {ratio:.2f}" for side, ratio in list(ratios.items())[1:])
            detail = f"of {rounded(base)} ms; {others}"
            title = f"{write}: the API server's CPU, to that with no webhook"
            rig.results.add(f"writes.{write}", title, ratios["npugate"], detail, most=most)


def _cpu_seconds(plane: ControlPlane, write: str, count: int) -> float:
    """Of so many dry runs, which leave etcd out."""
    before, status = (
        servers.cpu_seconds(plane.apiserver),
        pod_path({"metadata": {"namespace": "default", "name": "running"}}) + "/status",
    )
    for number in range(count):
        if write.endswith("status"):
            answer = plane.api.request(
                "PATCH", status, {"status": {"message": str(number)}}, {"dryRun": "All"}
            )
        else:
            answer = plane.api.submit(_PLAIN if "plain" in write else _DEVICE, dry_run=True)
        expect(answer.ok, answer.message)
    return servers.cpu_seconds(plane.apiserver) - before


def _install_hami(plane: ControlPlane, server: servers.Server) -> None:
    """Registers HAMi's one webhook as its chart does."""
    not_ignored = {
        "matchExpressions": [{"key": "hami.io/webhook", "operator": "NotIn", "values": ["ignore"]}]
    }
    webhook = {
        "name": "vgpu.hami.io",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
        "namespaceSelector": not_ignored,
        "objectSelector": not_ignored,
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
        ],
        "clientConfig": {
            "url": f"{server.client.url}/webhook",
            "caBundle": base64.b64encode(server.client.ca_file.read_bytes()).decode(),
        },
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    plane.api.create(kind | {"metadata": {"name": "hami"}, "webhooks": [webhook]})
    wait_for(
        lambda: (
            plane.api.submit(_DEVICE, dry_run=True).checked()["spec"]["schedulerName"] == objects.SCHEDULER
        ),
        "HAMi's webhook",
    )
