"""What may share a device, worked out from the API server's objects with none of npugate's code."""

import itertools
import json
from collections import Counter, defaultdict
from typing import NamedTuple

AMD = "amd"
PAIRED = "Ascend910C"
MODE = "huawei.com/vnpu-mode"
POLICY = "hami.io/gpu-scheduler-policy"

# The count, memory and core resources of each chip.
RESOURCES = {AMD: ("amd.com/gpu", "amd.com/gpumem", "amd.com/gpucores")} | {
    chip: tuple(f"huawei.com/{chip}{suffix}" for suffix in ("", "-memory", "-core"))
    for chip in (PAIRED, "Ascend910B3")
}


class Device(NamedTuple):
    id: str
    node: str
    chip: str
    index: int
    healthy: bool
    soft: bool
    slots: int
    memory: int
    cores: int


class Ask(NamedTuple):
    position: int
    kind: str
    chip: str
    count: int
    memory: int
    percent: int


class Booking(NamedTuple):
    """One pod's share of one device."""

    pod: str
    slots: int
    memory: int
    cores: int
    alone: bool


def name_of(pod):
    return "{namespace}/{name}".format_map(pod["metadata"])


def annotation(manifest, key):
    return manifest["metadata"].get("annotations", {}).get(key, "")


def has_ended(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def number(quantity):
    return int(quantity.replace("k", "000"))


def devices_of(node):
    soft = annotation(node, "hami-vnpu-core") == "true"
    for chip in RESOURCES:
        key = "hami.io/node-amd-register" if chip == AMD else f"hami.io/node-register-{chip}"
        for entry in json.loads(annotation(node, key) or "[]"):
            place = node["metadata"]["name"], chip, entry.get("index", 0), entry.get("health", False), soft
            cores = max(100, entry["devcore"]) if soft else entry["devcore"]
            yield Device(entry["id"], *place, entry["count"], entry["devmem"], cores)


def asks_of(pod):
    early = pod["spec"].get("initContainers", [])
    asks = []
    for position, container in enumerate(early + pod["spec"]["containers"]):
        is_init = position < len(early)
        kind = "sidecar" if container.get("restartPolicy") == "Always" else "init" if is_init else "app"
        limits = container["resources"].get("limits", {})
        for chip, names in RESOURCES.items():
            count, memory, percent = (number(limits.get(name, "0")) for name in names)
            if count and chip == AMD:
                asks.append(Ask(position, "app", chip, count, memory, percent or 100))
            elif count:
                asks.append(Ask(position, kind, chip, count, memory, percent))
    return asks


def share(ask, device):
    """The memory and cores that a container is due on each of its devices."""
    cores = max(1, device.cores * ask.percent // 100) if ask.chip == AMD else ask.percent
    return ask.memory or device.memory, cores


def suits(pod, ask, device):
    if not device.healthy or device.chip != ask.chip:
        return False
    pinned = annotation(pod, "amd.com/use-gpu-uuid" if ask.chip == AMD else f"hami.io/use-{ask.chip}-uuid")
    if pinned and device.id not in pinned.split(","):
        return False
    if annotation(pod, MODE) == "hami-core":
        return device.soft
    return not (device.soft and annotation(pod, MODE) == "template" and 0 < ask.memory < device.memory)


def is_whole_modules(devices):
    return set(Counter(device.index // 2 for device in devices).values()) == {2}


def read_grant(pod, devices):
    """A bound pod's (ask, device) pairs, and each (rule, detail) that they break."""
    grant, broken = [], []
    for ask in asks_of(pod):
        rows = annotation(pod, f"hami.io/{ask.chip}-devices-allocated").split(";")
        row = rows[ask.position] if ask.position < len(rows) else ""
        cells = [cell.split(",") for cell in row.split(":") if cell]
        given = [devices[cell[0]] for cell in cells if cell[0] in devices]
        if not len(cells) == len(set(given)) == ask.count:
            broken.append(("wrong count", f"asks {ask.count} and has {row!r}"))
            continue
        for device, (_, _, memory, cores) in zip(given, cells, strict=True):
            if device.node != pod["spec"]["nodeName"] or not suits(pod, ask, device):
                broken.append(("wrong device", f"cannot use {device.id}"))
            if (int(memory), int(cores)) != share(ask, device):
                broken.append(("wrong amount", f"is due {share(ask, device)} and has {row!r}"))
        if ask.chip == PAIRED and not is_whole_modules(given):
            broken.append(("half module", f"has {row!r}"))
        grant += [(ask, device) for device in given]
    return grant, broken


def _peak(pod, amounts):
    """The largest sum of (ask, amount) pairs over the moments of the pod's life that are still to come."""
    ended = {
        position
        for position, status in enumerate(pod["status"].get("initContainerStatuses", []))
        if status["state"].get("terminated", {}).get("exitCode") == 0
    }
    inits = {ask.position for ask, _ in amounts if ask.kind == "init"}
    moments = [sum(amount for ask, amount in amounts if ask.kind != "init")]
    for position in inits - ended:
        moments.append(
            sum(
                amount
                for ask, amount in amounts
                if ask.position == position or (ask.kind == "sidecar" and ask.position < position)
            )
        )
    return max(moments)


def bookings_of(pod, grant):
    by_device = defaultdict(list)
    for ask, device in grant:
        by_device[device].append((ask, (1, *share(ask, device))))
    bookings = {}
    for device, shares in by_device.items():
        slots, memory, cores = (_peak(pod, [(ask, each[i]) for ask, each in shares]) for i in range(3))
        alone = "mutex" in annotation(pod, POLICY) or (device.chip != AMD and cores >= 100)
        if slots:
            bookings[device] = Booking(name_of(pod), slots, memory, cores, alone)
    return bookings


def charges_of(pod, grant):
    """What a quota counts, by its key."""
    amounts = defaultdict(list)
    for ask, device in grant:
        _, memory, cores = RESOURCES[ask.chip]
        amounts[f"limits.{memory}"].append((ask, share(ask, device)[0]))
        amounts[f"limits.{cores}"].append((ask, ask.percent))
    return Counter({key: _peak(pod, each) for key, each in amounts.items()})


def left_on(device, bookings):
    return {
        budget: getattr(device, budget) - sum(getattr(booking, budget) for booking in bookings)
        for budget in ("slots", "memory", "cores")
    }


def free_memory(device, bookings):
    """As much as one more pod could have."""
    left = left_on(device, bookings)
    is_open = device.healthy and min(left.values()) > 0 and not any(each.alone for each in bookings)
    return left["memory"] if is_open else 0


def conflicts(device, bookings):
    """The rules that these bookings break together."""
    broken = [f"past its {budget}" for budget, left in left_on(device, bookings).items() if left < 0]
    if len(bookings) > 1 and any(booking.alone for booking in bookings):
        broken.append("exclusive but shared")
    return broken


def possible_grants(pod, devices, booked):
    """Tries every way to give a pod some of one node's devices, and yields those that fit."""

    def choices(ask):
        usable = [
            device
            for device in devices
            if suits(pod, ask, device) and (ask.percent or left_on(device, booked[device])["cores"] > 0)
        ]
        return [
            [(ask, device) for device in chosen]
            for chosen in itertools.combinations(usable, ask.count)
            if ask.chip != PAIRED or is_whole_modules(chosen)
        ]

    for parts in itertools.product(*map(choices, asks_of(pod))):
        grant = list(itertools.chain(*parts))
        bookings = bookings_of(pod, grant).items()
        if not any(conflicts(device, [*booked[device], booking]) for device, booking in bookings):
            yield grant
