"""Refusals in plain words, with their numbers. They name no pod, so any tenant may read them."""

from webhook.model.catalogue import HAMI_CORE, MIB, Catalogue, Chip
from webhook.model.demand import Demand
from webhook.model.host import ONE, SOLE, Taint
from webhook.model.reasons import Reason, Refusal, Shortfall
from webhook.model.text import counted, printable

SPARE_NODE = "the node is a spare, for a gang's lost member"
# What a device is or has, for one and for several.
_DEVICE_STATES = {
    Reason.UNHEALTHY: ("is unhealthy", "are unhealthy"),
    Reason.CORDONED: ("is cordoned", "are cordoned"),
    Reason.TYPE: ("is of another type", "are of another type"),
    Reason.UUID: ("is ruled out by its UUID lists", "are ruled out by its UUID lists"),
    Reason.SLOTS: ("has no free slot", "have no free slot"),
    Reason.EXCLUSIVE: ("is in use and cannot be shared", "are in use and cannot be shared"),
    Reason.CORES_EXHAUSTED: ("has no cores left", "have no cores left"),
    Reason.MEMORY: ("lacks memory", "lack memory"),
    Reason.CORES: ("lacks cores", "lack cores"),
    Reason.AI_CORES: ("lacks AI cores for the template", "lack AI cores for the template"),
    Reason.AI_CPUS: ("lacks AI CPUs for the template", "lack AI CPUs for the template"),
    Reason.UNEQUAL: ("cannot give each container the largest slice, as containers on one NPU need",) * 2,
}


def describe(refusal: Refusal, demand: Demand, catalogue: Catalogue, *, brief: bool = False) -> str:
    reserved = f"reserved for other pods until {refusal.reserved_until}"
    if refusal.is_only_reserved:
        return f"the room that it needs is {reserved}"
    words = _about_shortfalls(refusal, demand, catalogue, brief)
    return f"{words}; some is also {reserved}" if refusal.reserved_until else words


def _about_shortfalls(refusal: Refusal, demand: Demand, catalogue: Catalogue, brief: bool) -> str:
    chip = catalogue.chips.get(refusal.chip)
    if chip is None or not refusal.shortfalls[0].devices:
        return printable(_about_node(refusal.shortfalls[0], refusal.chip, demand))
    noun = chip.noun
    others = ", ".join(
        _about_devices(short, chip, noun)
        for short in refusal.shortfalls
        if short.reason != Reason.TOO_FEW_FIT
    )
    last = refusal.shortfalls[-1]
    if last.reason != Reason.TOO_FEW_FIT:
        return others
    return _too_few(last, chip, noun) + (f". Of the rest, {others}" if others and not brief else "")


def closeness(refusal: Refusal) -> tuple[bool, float]:
    """A key that is higher for the node that is nearer to fitting."""
    last = refusal.shortfalls[-1]
    if refusal.is_only_reserved:
        return True, 1
    if last.reason in (Reason.TOO_FEW_FIT, Reason.HOST):
        return True, last.free / last.needed
    fractions = [short.free / short.needed for short in refusal.shortfalls if short.needed]
    return last.reason != Reason.TOO_FEW_DEVICES or last.free > 0, max(fractions, default=0) - 1


def about_failed(devices: list[str]) -> str:
    have = "has" if len(devices) == 1 else "have"
    return printable(f"{', '.join(devices)} {have} failed under it; delete the pod to get other devices")


def about_dead_node(node: str) -> str:
    return (
        "its node is not ready. Once you know that the machine is off, have its pods replaced with: "
        f"kubectl taint node {node} node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"
    )


def taint_text(taint: Taint) -> str:
    return printable(f"{taint.key}{'=' * bool(taint.value)}{taint.value}:{taint.effect}")


def amount_text(resource: str, thousandths: int) -> str:
    in_bytes = resource == "memory" or resource.endswith("storage") or resource.startswith("hugepages-")
    return f"{thousandths // ONE // MIB} MiB" if in_bytes else f"{thousandths / ONE:.12g}"


def _about_node(short: Shortfall, chip: str, demand: Demand) -> str:
    match short.reason:
        case Reason.TOO_FEW_DEVICES:
            return f"it needs {short.needed} {chip}, and the node has {short.free or 'none'}"
        case Reason.MODE if demand.mode == HAMI_CORE:
            return "a hami-core pod needs a node with hami-vnpu-core on"
        case Reason.MODE:
            return "a template slice needs a node with hami-vnpu-core off"
        case Reason.QUOTA:
            return f"the namespace's quota is short of {short.detail}"
        case Reason.HOST if short.detail.startswith(SOLE):
            return f"its {short.detail.removeprefix(SOLE)} is taken"
        case Reason.HOST if short.detail == "pods":
            return "it runs as many pods as it may"
        case Reason.HOST:
            needed, free = (amount_text(short.detail, each) for each in (short.needed, short.free))
            return f"{short.detail} is short ({needed} needed, {free} free)"
        case Reason.UNDECIDED:
            return "the search for devices for its containers was cut short; give it fewer containers"
        case Reason.NOT_READY:
            return "the node is not ready"
        case Reason.SPARE:
            return SPARE_NODE
        case Reason.NOT_OFFERED:
            return "its kubelet offers fewer devices than its plugin lists, and has no more"
        case Reason.HELD_DEVICE_MISSING:
            return "a pod there holds a GPU that has gone, and until that pod ends the plugin serves no other"
        case Reason.NODE_UNKNOWN:
            return "the node is not known"
        case _:
            return f"an annotation cannot be read: {short.detail}"


def _about_devices(short: Shortfall, chip: Chip, noun: str) -> str:
    text = f"{counted(short.devices, noun)} {_DEVICE_STATES[short.reason][short.devices > 1]}"
    if short.reason not in (Reason.MEMORY, Reason.CORES):
        return text
    if not short.free and short.reason == Reason.MEMORY:
        return f"{counted(short.devices, noun)} {'are' if short.devices > 1 else 'is'} full"
    unit = " MiB" if short.reason == Reason.MEMORY else chip.vendor.core_unit
    return f"{text} ({short.needed}{unit} needed, at most {short.free} free)"


def _too_few(short: Shortfall, chip: Chip, noun: str) -> str:
    free = f"{counted(short.devices, noun)} {'are' if short.devices > 1 else 'is'} free"
    if not chip.paired:
        return f"only {free}; it needs {short.needed}"
    if short.needed % 2:
        return f"it asks for {counted(short.needed, 'die')}, and they only work in pairs"
    modules = f"only {counted(short.free // 2, 'whole module')}" if short.free else "no whole module"
    return f"{free}, but {modules}; it needs {short.needed // 2}"
