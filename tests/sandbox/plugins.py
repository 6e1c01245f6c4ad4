"""Allocate() as HAMi's Ascend and AMD device plugins do it, faults included.

It shares no code with the product, so that a misreading of the annotations cannot cancel out.
"""

import json
from datetime import datetime
from typing import NamedTuple

from tests.sandbox.client import ApiError
from tests.sandbox.manifests import AMD, LOCK, MODE, annotations_of, inventory_key, rows_key

PHASE = "hami.io/bind-phase"
CU_PICKS = "hami.io/amd-cu-allocated"


class AllocateError(Exception):
    """Allocate returned an error, which makes the kubelet fail its pod."""


class PluginDied(Exception):
    """The plugin crashed inside Allocate, and so cleaned nothing up."""


class Grant(NamedTuple):
    uuid: str
    type: str
    memory: int
    cores: int


class Given(NamedTuple):
    """What a container got. `source` is the UID of the pod whose annotations it came from."""

    source: str
    devices: list[str]
    env: dict[str, str]


def parse_rows(text):
    """Splits as the plugins do: the text after the last semicolon is one more, empty, row."""
    rows = []
    for row in text.split(";"):
        fields = [entry.split(",") for entry in row.split(":") if "," in entry]
        rows.append([Grant(uuid, kind, int(memory), int(cores)) for uuid, kind, memory, cores, *_ in fields])
    return rows


def format_rows(rows):
    return "".join("".join(",".join(map(str, grant)) + ":" for grant in row) + ";" for row in rows)


def pod_path(pod):
    return "/api/v1/namespaces/{namespace}/pods/{name}".format_map(pod["metadata"])


class Plugin:
    """One Allocate call. The kubelet says how many devices it wants, but not for which pod."""

    waiting_phases: tuple[str, ...]

    def __init__(self, call, node, chip, on_erased, slow=False):
        self._call = call
        self._slow = slow
        self._node = node
        self._name = node["metadata"]["name"]
        self._chip = chip
        self._on_erased = on_erased

    def allocate(self, count):
        try:
            pod = self._find_pod()
        except (ApiError, ValueError) as error:
            raise AllocateError(f"cannot find the pending pod: {error}") from error
        try:
            row, env = self._serve(pod, count)
        except (AllocateError, ApiError, KeyError, TypeError, ValueError) as error:
            self._conclude(pod, "failed")
            raise AllocateError(repr(error)) from error
        # Both plugins conclude after one container, however many rows are left.
        self._conclude(pod, "success")
        return Given(pod["metadata"]["uid"], [grant.uuid for grant in row], env)

    def _serve(self, pod, count):
        raise NotImplementedError

    def _find_pod(self):
        if (lock := annotations_of(self._node).get(LOCK)) is not None:
            since, namespace, name = lock.split(",") if "," in lock else (lock, "", "")
            datetime.fromisoformat(since)  # A lock with no readable time fails the call.
            if namespace and name:
                return self._call("GET", pod_path({"metadata": {"namespace": namespace, "name": name}}))
        for pod in self._pods_here():
            annotations = annotations_of(pod)
            if (
                pod["status"]["phase"] == "Pending"
                and "hami.io/bind-time" in annotations
                and annotations.get(PHASE) in self.waiting_phases
                and annotations.get("hami.io/vgpu-node") == self._name
            ):
                return pod
        raise AllocateError(f"no pod is being bound to {self._name}")

    def _pods_here(self):
        return self._call("GET", "/api/v1/pods", query={"fieldSelector": f"spec.nodeName={self._name}"})[
            "items"
        ]

    def _devices(self):
        return {
            device["id"]: device
            for device in json.loads(annotations_of(self._node)[inventory_key(self._chip)])
        }

    def _take_row(self, rows, count):
        position = next((position for position, row in enumerate(rows) if row), None)
        if position is None:
            raise AllocateError("no row is left to allocate")
        row, rows[position] = rows[position], []
        if len(row) != count:
            raise AllocateError(f"the row has {len(row)} devices and the container asks for {count}")
        return row

    def _write_rows(self, pod, rows):
        self._annotate(pod, {rows_key(self._chip, "to-allocate"): format_rows(rows)})
        self._on_erased()

    def _annotate(self, pod, annotations):
        self._call("PATCH", pod_path(pod), {"metadata": {"annotations": annotations}})

    def _node_locked_by(self, pod):
        node = self._call("GET", f"/api/v1/nodes/{self._name}")
        return node if self._holds_lock(pod, node) else None

    def _holds_lock(self, pod, node):
        return annotations_of(node).get(LOCK, "").endswith(",{namespace},{name}".format_map(pod["metadata"]))

    def _conclude(self, pod, phase):
        try:
            self._annotate(pod, {PHASE: phase})
        except ApiError:
            return  # And the lock stays.
        # An instant plugin need not read the node again unless it has changed.
        if not self._slow and self._holds_lock(pod, self._node) and self._unlock(self._node):
            return
        # The owner is checked only once, so a lock that is taken over after this is removed all the same.
        if self._node_locked_by(pod):
            while not self._unlock(self._call("GET", f"/api/v1/nodes/{self._name}")):
                pass

    def _unlock(self, node):
        """False if the node has changed since it was read."""
        release = {"annotations": {LOCK: None}, "resourceVersion": node["metadata"]["resourceVersion"]}
        try:
            self._call("PATCH", f"/api/v1/nodes/{self._name}", {"metadata": release})
        except ApiError as error:
            if error.status != 409:
                raise
            return False
        return True


class AscendPlugin(Plugin):
    waiting_phases = ("allocating", "success")

    def _serve(self, pod, count):
        annotations = annotations_of(pod)
        # Keyed by UUID, so the last entry for a device wins.
        runtime = {entry.get("UUID"): entry for entry in json.loads(annotations[f"huawei.com/{self._chip}"])}
        rows = parse_rows(annotations[rows_key(self._chip, "to-allocate")])
        row = self._take_row(rows, count)
        devices = self._devices()
        env = {"ASCEND_VISIBLE_DEVICES": ",".join(self._physical_id(devices[grant.uuid]) for grant in row)}
        soft = annotations.get(MODE) == "hami-core"
        variables = (
            {"memory": "NPU_MEM_QUOTA", "core": "NPU_PRIORITY"} if soft else {"temp": "ASCEND_VNPU_SPECS"}
        )
        for grant in row:
            for field, value in runtime.get(grant.uuid, {}).items():
                if field in variables and value != "":
                    env.setdefault(variables[field], str(value))
        self._write_rows(pod, rows)
        return row, env

    def _physical_id(self, device):
        """Not the index, once devices are filtered out. A simulated device's UUID is <node>-<physical ID>."""
        number = device["id"].removeprefix(f"{self._name}-")
        return number if number.isdigit() else str(device.get("index", 0))

    def _holds_lock(self, pod, node):
        """An old HAMi's lock is only a time, and counts as anyone's."""
        return "," not in annotations_of(node).get(LOCK, ",") or super()._holds_lock(pod, node)


class AmdPlugin(Plugin):
    waiting_phases = ("allocating",)

    def _serve(self, pod, count):
        taken = self._taken_units()
        rows = [row for row in parse_rows(annotations_of(pod)[rows_key(AMD, "to-allocate")]) if row]
        row = self._take_row(rows, count)
        devices = self._devices()
        totals = [devices[grant.uuid]["devcore"] for grant in row]
        self._write_rows(pod, rows)

        picks = {}
        for grant, total in zip(row, totals, strict=True):
            free = [unit for unit in range(total) if (grant.uuid, unit) not in taken]
            if not 0 < grant.cores <= len(free):
                raise AllocateError(f"{grant.uuid} has {len(free)} free compute units, for {grant.cores}")
            picks[grant.uuid] = _format_units(free[: grant.cores])
        if not self._node_locked_by(pod):
            raise AllocateError("the pod does not hold the node lock")
        self._annotate(pod, {CU_PICKS: json.dumps(picks)})
        return row, {
            "ROCR_VISIBLE_DEVICES": ",".join(picks),
            "HSA_CU_MASK": ";".join(f"{position}:{units}" for position, units in enumerate(picks.values())),
            "HIP_DEVICE_MEMORY_LIMIT": f"{row[0].memory}m",
        }

    def _taken_units(self):
        return {
            (uuid, unit)
            for pod in self._pods_here()
            if pod["status"]["phase"] not in ("Succeeded", "Failed")
            for uuid, units in json.loads(annotations_of(pod).get(CU_PICKS, "{}")).items()
            for unit in _parse_units(units)
        }


def report_health(api, node, chip, unhealthy, restarted=False):
    """One report of the Ascend plugin, on a node where the devices with these UUIDs are broken.

    It reads the driver again only at its start or while a device is broken, so it misses the last recovery.
    """
    if not unhealthy and not restarted:
        return
    path = f"/api/v1/nodes/{node}"
    devices = json.loads(annotations_of(api.get(path))[inventory_key(chip)])
    for device in devices:
        device.pop("health", None)
        if device["id"] not in unhealthy:
            device["health"] = True
    slots = sum(device["count"] for device in devices if "health" in device)
    api.patch(f"{path}/status", {"status": {"allocatable": {f"huawei.com/{chip}": str(slots)}}})
    api.patch(path, {"metadata": {"annotations": {inventory_key(chip): json.dumps(devices)}}})


def report_ready(api, node, is_ready):
    """Writes the condition and the taint of a node that is heard from again, or no longer."""
    path = f"/api/v1/nodes/{node}"
    conditions = [{"type": "Ready", "status": "True" if is_ready else "Unknown"}]
    api.patch(f"{path}/status", {"status": {"conditions": conditions}})
    taints = None if is_ready else [{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]
    api.patch(path, {"spec": {"taints": taints}})


def _parse_units(text):
    for span in text.split(","):
        first, _, last = span.partition("-")
        yield from range(int(first), int(last or first) + 1)


def _format_units(units):
    starts = [unit for unit in units if unit - 1 not in units]
    ends = [unit for unit in units if unit + 1 not in units]
    return ",".join(
        str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends, strict=True)
    )
