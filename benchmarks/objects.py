"""Hosts and shapes as Kubernetes objects, with the bulk that real ones have."""

import json
import time

from tests.sandbox import manifests
from tests.sandbox.manifests import AMD, CHIPS, MODE, POLICY, resources, rows_key
from tests.sandbox.oracle import SOFT, Ask, Host, Resident, Rows, Shape
from tests.sandbox.plugins import Grant, format_rows, parse_rows

SCHEDULER = "bench"
SUPER_POD = "huawei.com/topotree.superpodid"

_HANDSHAKES = ("", "-biren", "-dcu", "-va", "-xpu", *(f"-{chip}" for chip in CHIPS if chip != AMD))
CONTAINER = {
    "image": "registry.example/models/server:2.4.1",
    "args": ["serve", "--model=/models/current", "--port=8000"],
    "env": [{"name": "LOG_LEVEL", "value": "info"}, {"name": "MAX_BATCH_SIZE", "value": "32"}],
    "volumeMounts": [{"name": "models", "mountPath": "/models"}],
}


def node(host: Host) -> dict:
    labels = {} if host.chip == AMD else {"hami-vnpu-core": str(host.soft).lower()}
    return with_handshakes(host.manifest(labels=labels))


def with_handshakes(manifest: dict) -> dict:
    # HAMi would write these one by one at its first start, and no plugin ever answers them.
    asked = time.strftime("Requesting_%Y-%m-%d %H:%M:%S")
    for suffix in _HANDSHAKES:
        manifest["metadata"]["annotations"].setdefault(f"hami.io/node-handshake{suffix}", asked)
    return manifest


def pod(name: str, shape: Shape, namespace: str, annotations: dict[str, str] | None = None) -> dict:
    """As admission leaves it."""
    annotations = dict(annotations or {})
    if shape.mode:
        annotations[MODE] = shape.mode
    if shape.mutex:
        annotations[POLICY] = "mutex"
    if shape.avoid:
        key = "amd.com/nouse-gpu-uuid" if shape.chip == AMD else f"hami.io/no-use-{shape.chip}-uuid"
        annotations[key] = ",".join(sorted(shape.avoid))
    selector = {} if shape.chip == AMD else {"ascend": "on"}
    return manifests.pod(
        name,
        *(_limits(shape.chip, ask) | {"kind": ask.kind, "with": CONTAINER} for ask in shape.asks),
        namespace=namespace,
        annotations=annotations,
        labels={"app.kubernetes.io/name": "server", "app.kubernetes.io/instance": name},
        schedulerName=SCHEDULER,
        nodeSelector=selector | ({"hami-vnpu-core": "true"} if shape.mode == SOFT else {}),
        volumes=[{"name": "models", "emptyDir": {}}],
    )


def gang(name: str, size: int, block: int = 0) -> dict[str, str]:
    """The annotations of a member. `block` is in nodes of 16 dies."""
    annotations = {"npugate.io/gang": name, "npugate.io/gang-size": str(size)}
    return annotations | ({"sp-block": str(16 * block)} if block else {})


def _limits(chip: str, ask: Ask) -> dict[str, int]:
    amounts = (ask.count, ask.memory or (0 if chip == AMD else CHIPS[chip][0]), ask.cores)
    return {name: amount for name, amount in zip(resources(chip), amounts, strict=True) if amount}


def bound_pod(host: Host, resident: Resident, namespace: str) -> dict:
    """Served by the device plugin. With no bind time, nothing takes it for a pod that is being started."""
    name, shape, rows = resident
    grants = [
        [Grant(host.uuid(index), host.chip, *host.grant(ask)) for index in row]
        for ask, row in zip(shape.asks, rows, strict=True)
    ]
    annotations = {
        "hami.io/vgpu-node": host.name,
        "hami.io/vgpu-time": "1767225600",
        "hami.io/bind-phase": "success",
        rows_key(host.chip): format_rows(grants),
        rows_key(host.chip, "to-allocate"): ";" * len(rows),
    }
    if host.chip != AMD:
        slices = [{"UUID": grant.uuid, "memory": grant.memory} for row in grants for grant in row]
        annotations[f"huawei.com/{host.chip}"] = json.dumps(slices)
    manifest = pod(name, shape, namespace, annotations)
    manifest["metadata"]["labels"]["hami.io/vgpu-node"] = manifest["spec"]["nodeName"] = host.name
    return manifest


def granted_rows(manifest: dict, chip: str) -> Rows:
    rows = parse_rows(manifests.annotations_of(manifest)[rows_key(chip)])
    return tuple(tuple(int(grant.uuid.rpartition("-")[2]) for grant in row) for row in rows if row)
