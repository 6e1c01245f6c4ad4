"""The API server's nodes and pods in the oracle's terms, read with none of npugate's code."""

import json
from collections import Counter
from dataclasses import replace

from tests.sandbox import oracle
from tests.sandbox.manifests import (
    AMD,
    CHIPS,
    MODE,
    POLICY,
    annotations_of,
    containers_of,
    inventory_key,
    pin_key,
    resources,
    rows_key,
)
from tests.sandbox.oracle import DIES, Ask, Host, Resident, Shape

SPARE, DEVICE_CORDON = "npugate.io/spare", "hami.io/device-cordon"


def name_of(pod):
    return "{namespace}/{name}".format_map(pod["metadata"])


def uid_of(pod):
    return pod["metadata"]["uid"]


def priority_of(pod):
    return pod["spec"].get("priority", 0)


def controller_of(pod):
    """A pod's owner reference to its controller, which is empty for a bare pod."""
    return next((each for each in pod["metadata"].get("ownerReferences", []) if each.get("controller")), {})


def annotation(manifest, key):
    return annotations_of(manifest).get(key, "")


def has_ended(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def is_live(pod):
    return not has_ended(pod) and "deletionTimestamp" not in pod["metadata"]


def is_bound(pod):
    return "nodeName" in pod["spec"]


def is_served(pod):
    return "startTime" in pod["status"] and not has_ended(pod)


def is_settled(pod):
    """Whether a pod can be deleted with no plugin in the middle of serving it."""
    return not is_bound(pod) or is_served(pod) or has_ended(pod)


def is_evicted(pod):
    return any(each["type"] == "DisruptionTarget" for each in pod["status"].get("conditions", []))


def said_to(pod):
    return [each.get("message") for each in pod["status"].get("conditions", [])]


def claims_of(pod):
    sources = (volume.get("persistentVolumeClaim") for volume in pod["spec"].get("volumes", []))
    return [source["claimName"] for source in sources if source]


def reaches(volume, labels):
    """Whether a node with these labels reaches a PersistentVolume, whose node affinity must use `In`."""
    return any(
        all(labels.get(each["key"]) in each["values"] for each in term["matchExpressions"])
        for term in volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]
    )


def selects(pod, labels):
    return pod["spec"].get("nodeSelector", {}).items() <= labels.items()


def number(quantity):
    return int(quantity.replace("k", "000"))


def is_open(node):
    """Whether any new pod may go to a node."""
    spec = node["spec"]
    return not (spec.get("unschedulable") or spec.get("taints") or SPARE in node["metadata"]["labels"])


def host_of(node):
    """Its devices must be alike, as `manifests.node` makes them."""
    (chip,) = [chip for chip in CHIPS if annotation(node, inventory_key(chip))]
    entries = json.loads(annotation(node, inventory_key(chip)))
    ((slots, memory, cores),) = {(each["count"], each["devmem"], each["devcore"]) for each in entries}
    cordoned = (annotation(node, DEVICE_CORDON) or "").split(",")
    return Host(
        node["metadata"]["name"],
        chip,
        len(entries),
        soft=annotation(node, "hami-vnpu-core") == "true",
        paired=chip == DIES,
        unhealthy=tuple(
            each.get("index", 0) for each in entries if not each.get("health") or each["id"] in cordoned
        ),
        devcore=cores,
        devmem=memory,
        devslots=slots,
    )


def emptied(host):
    return replace(host, residents=[])


def shape_of(pod):
    """What a pod asks of its one chip, if anything, and the position of each container that asks."""
    asks, inits = {}, len(pod["spec"].get("initContainers", []))
    for position, container in enumerate(containers_of(pod)):
        kind = (
            "sidecar" if container.get("restartPolicy") == "Always" else "init" if position < inits else "app"
        )
        limits = container["resources"].get("limits", {})
        for chip in CHIPS:
            count, memory, cores = (number(limits.get(name, "0")) for name in resources(chip))
            if count:
                asks.setdefault(chip, {})[position] = Ask(count, memory, cores, kind)
    if not asks:
        return None, []
    ((chip, by_position),) = asks.items()
    mode, mutex = annotation(pod, MODE) or None, "mutex" in annotation(pod, POLICY)
    only = frozenset(filter(None, annotation(pod, pin_key(chip)).split(",")))
    return Shape(chip, tuple(by_position.values()), mode, mutex, only=only), list(by_position)


def peak_devices(shape):
    """The most devices that a pod's containers ask for at one time. AMD's are never given back."""
    staying = peak = 0
    for ask in shape.asks:
        peak = max(peak, staying + ask.count)
        staying += ask.count * (ask.kind != "init" or shape.chip == AMD)
    return peak


def charges(host, shape, rows):
    """What the `limits.` keys of a quota count for a pod on these devices."""
    count = Counter({f"limits.{resources(shape.chip)[0]}": peak_devices(shape)})
    return oracle.charges(host, shape, rows) | count


def requests_of(pods):
    """What the API server counts against a quota when these pods are made."""
    total = Counter()
    for pod in pods:
        total["pods"] += 1
        if shape := shape_of(pod)[0]:
            total[f"requests.{resources(shape.chip)[0]}"] += peak_devices(shape)
    return total


def read_allocation(pod, host, annotations=None):
    """What a pod's annotations, or else these, still allocate to it, and each (rule, detail) they break."""
    shape, positions = shape_of(pod)
    texts = dict(enumerate((annotations or annotations_of(pod)).get(rows_key(shape.chip), "").split(";")))
    indexes = {host.uuid(index): index for index in host.indexes}
    ended = ended_inits(pod, shape.chip)
    asks, rows, broken = [], [], []
    written = tuple(
        tuple(indexes.get(cell.partition(",")[0], -1) for cell in texts.get(position, "").split(":") if cell)
        for position in positions
    )
    for position, ask, row in zip(positions, oracle.given(host, shape, written), written, strict=True):
        text = texts.get(position, "")
        cells = [cell.split(",") for cell in text.split(":") if cell]
        rules = oracle.flaws(host, shape, ask, row)
        if any((int(memory), int(cores)) != host.grant(ask) for _, _, memory, cores in cells):
            rules.append("wrong amount")
        broken += [(rule, f"is due {ask.count} of {host.grant(ask)} and has {text!r}") for rule in rules]
        if not (ask.kind == "init" and position in ended):
            asks.append(ask)
            rows.append(tuple(index for index in row if index >= 0))
    return Resident(name_of(pod), shape._replace(asks=tuple(asks)), tuple(rows)), broken


def ended_inits(pod, chip):
    """The positions of those whose share is free again. The AMD plugin never takes one back."""
    return {
        position
        for position, status in enumerate(pod["status"].get("initContainerStatuses", []))
        if chip != AMD and status["state"].get("terminated", {}).get("exitCode") == 0
    }
