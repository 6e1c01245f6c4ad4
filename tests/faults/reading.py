"""The API server's nodes and pods in the oracle's terms, read with none of npugate's code."""

import json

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


def name_of(pod):
    return "{namespace}/{name}".format_map(pod["metadata"])


def annotation(manifest, key):
    return annotations_of(manifest).get(key, "")


def has_ended(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def selects(pod, labels):
    return pod["spec"].get("nodeSelector", {}).items() <= labels.items()


def number(quantity):
    return int(quantity.replace("k", "000"))


def host_of(node):
    """Its devices must be alike, as `manifests.node` makes them."""
    (chip,) = [chip for chip in CHIPS if annotation(node, inventory_key(chip))]
    entries = json.loads(annotation(node, inventory_key(chip)))
    ((slots, memory, cores),) = {(each["count"], each["devmem"], each["devcore"]) for each in entries}
    return Host(
        node["metadata"]["name"],
        chip,
        len(entries),
        soft=annotation(node, "hami-vnpu-core") == "true",
        paired=chip == DIES,
        unhealthy=tuple(each.get("index", 0) for each in entries if not each.get("health")),
        devcore=cores,
        devmem=memory,
        devslots=slots,
    )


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


def read_grant(pod, host):
    """What a bound pod still holds, and each (rule, detail) that its rows break."""
    shape, positions = shape_of(pod)
    texts = dict(enumerate(annotation(pod, rows_key(shape.chip)).split(";")))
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
