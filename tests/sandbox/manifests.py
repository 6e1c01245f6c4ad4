"""Builders of simulated nodes, as their device plugins register them, and of pods."""

import json
import time

MODE = "huawei.com/vnpu-mode"
POLICY = "hami.io/gpu-scheduler-policy"
LOCK = "hami.io/mutex.lock"
AMD = "AMD"

# Memory in MiB, cores, and slots of one device.
CHIPS = {
    "Ascend910A": (32768, 30, 15),
    "Ascend910B2": (65536, 24, 8),
    "Ascend910B3": (65536, 20, 4),
    "Ascend910B4-1": (65536, 20, 4),
    "Ascend910B4": (32768, 20, 4),
    "Ascend310P": (21527, 8, 7),
    "Ascend910C": (65536, 20, 4),
    AMD: (65536, 64, 10),
}


def resource(name):
    """Spells out a resource name, where one without a slash is short for huawei.com/<name>."""
    return name if "/" in name or name in ("cpu", "memory") else f"huawei.com/{name}"


def resources(chip):
    """The names of a chip's count, memory and cores."""
    if chip == AMD:
        return "amd.com/gpu", "amd.com/gpumem", "amd.com/gpucores"
    return f"huawei.com/{chip}", f"huawei.com/{chip}-memory", f"huawei.com/{chip}-core"


def inventory_key(chip):
    return "hami.io/node-amd-register" if chip == AMD else f"hami.io/node-register-{chip}"


def rows_key(chip, suffix="allocated"):
    return f"hami.io/{'amd' if chip == AMD else chip}-devices-{suffix}"


def pin_key(chip):
    return "amd.com/use-gpu-uuid" if chip == AMD else f"hami.io/use-{chip}-uuid"


def node(
    name,
    chip,
    devices,
    *,
    soft=False,
    unhealthy=(),
    network=True,
    devmem=None,
    devcore=None,
    slots=None,
    labels=None,
):
    """A Ready node. `devices` is a count or a list of indexes, and a device's UUID is <name>-<index>."""
    memory, cores, count = CHIPS[chip]
    inventory = []
    for index in range(devices) if isinstance(devices, int) else devices:
        device = {
            "id": f"{name}-{index}",
            "index": index,
            "count": slots or count,
            "devmem": devmem or memory,
            "devcore": devcore or (100 if soft else cores),
            "type": "AMD Instinct MI210" if chip == AMD else chip,
            "health": index not in unhealthy,
            "custominfo": _topology(chip, index) if network else None,
        }
        # Go leaves zero values out.
        always = {"devicevendor": "amd"} if chip == AMD else {"devicepairscore": {}}
        inventory.append({key: value for key, value in device.items() if value} | always)

    labels = {"kubernetes.io/hostname": name} | (labels or {})
    annotations = {inventory_key(chip): json.dumps(inventory, separators=(",", ":"))}
    if chip != AMD:
        labels["ascend"] = "on"
        annotations["hami-vnpu-core"] = "true" if soft else "false"
        annotations[f"hami.io/node-handshake-{chip}"] = time.strftime("Reported_%Y.%m.%d %H:%M:%S")
    healthy_slots = sum(device["count"] for device in inventory if device.get("health"))
    capacity = {"cpu": "192", "memory": "1536Gi", "pods": "250"}
    capacity["amd.com/gpu" if chip == AMD else resource(chip)] = str(healthy_slots)
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels, "annotations": annotations},
        "status": {
            "capacity": capacity,
            "allocatable": capacity,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def _topology(chip, index):
    if chip == AMD:
        return {"pciBDF": f"0000:{index + 1:02x}:00.0"}
    if chip.startswith("Ascend910"):
        return {"NetworkID": int(chip != "Ascend910C" and index > 3)}
    return None


def pod(name, *containers, namespace="default", annotations=None, labels=None, **spec):
    """A pod with containers c0, c1, ... Each is given as its limits, beside two optional keys.

    `kind` is init or sidecar, and `with` holds more container fields.
    """
    for position, given in enumerate(containers):
        limits = {resource(key): str(value) for key, value in given.items() if key not in ("kind", "with")}
        container = {"name": f"c{position}", "image": "busybox", "resources": {"limits": limits}}
        kind = given.get("kind", "app")
        if kind == "sidecar":
            container["restartPolicy"] = "Always"
        spec.setdefault("containers" if kind == "app" else "initContainers", []).append(
            container | given.get("with", {})
        )
    metadata = {
        "name": name,
        "namespace": namespace,
        "annotations": dict(annotations or {}),
        "labels": dict(labels or {}),
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def containers_of(pod):
    """In the order of the annotation rows: init containers first."""
    return pod["spec"].get("initContainers", []) + pod["spec"]["containers"]


def annotations_of(manifest):
    return manifest["metadata"].get("annotations", {})
