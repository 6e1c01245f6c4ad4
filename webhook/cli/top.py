"""npugate top: every node's devices, and who holds them."""

import argparse
from itertools import groupby

from webhook.cli.source import add_source_flags, read_cluster
from webhook.cli.terminal import paint, print_as_json, print_section, print_table
from webhook.model.catalogue import Catalogue
from webhook.model.device import FULL_CORES
from webhook.model.errors import InputError
from webhook.model.text import counted, printable, quoted
from webhook.report.gangs import GangView, ReservationView, gang_views, reservation_views
from webhook.report.totals import Total, Waiter, totals, waiters
from webhook.report.view import ChipView, ContainerView, DeviceView, NodeView, container_views, node_view

LEGEND = (
    "# full   1-9 tenths allocated   . free   x unhealthy   ! unhealthy and in use   c cordoned   [..] module"
)
_MOST_WAITERS = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("nodes", metavar="NODE", nargs="*", help="show only these nodes")
    add_source_flags(parser, "list only this namespace's containers (default: all)", ("text", "json"))


def run(arguments: argparse.Namespace) -> int:
    snapshot, settings, _ = read_cluster(arguments)
    cache = snapshot.cache(settings)
    for name in arguments.nodes:
        if name not in cache.nodes:
            raise InputError(f"there is no node {quoted(name)}; leave it out to see them all")
    names = list(dict.fromkeys(arguments.nodes)) or cache.occupied_nodes()
    states = [cache.bound_state(node) for node in names]
    nodes = [node_view(state, cache.super_pod_of(state.info.name)) for state in states if state.loads]
    waiting = [each for each in waiters(cache) if arguments.namespace in (None, each.namespace)]
    containers = [
        view
        for state in states
        for view in container_views(state)
        if arguments.namespace in (None, view.namespace)
    ]
    gangs = [view for view in gang_views(cache) if arguments.namespace in (None, view.namespace)]
    reserved = [
        view
        for view in reservation_views(cache)
        if arguments.namespace in (None, view.namespace) and view.node in (arguments.nodes or [view.node])
    ]
    if arguments.output == "json":
        lists = {"nodes": nodes, "containers": containers, "gangs": gangs, "kept": reserved}
        print_as_json(lists | {"totals": totals(cache, names), "waiting": waiting})
    elif not nodes and not containers:
        print("No node has registered a device of the catalogue. Are HAMi's device plugins running?")
    else:
        _print_totals(totals(cache, names), settings.catalogue)
        _print_waiting(waiting, gangs, settings.catalogue)
        print()
        print_nodes(nodes)
        print(paint(LEGEND, "dim"))
        if containers:
            print()
            print_containers(containers, nodes, settings.catalogue)
        _print_reservations(reserved, nodes)
    return 0


def _print_totals(sums: list[Total], catalogue: Catalogue) -> None:
    rows = [
        (
            each.chip,
            "all" if each.super_pod is None else printable(each.super_pod or "none"),
            counted(each.usable - each.reserved, catalogue.chips[each.chip].noun),
            f"{each.free_nodes} of {each.nodes}",
            *map(str, (each.used, each.reserved, each.stranded, each.spare, each.unavailable)),
        )
        for each in sums
    ]
    print_table(
        ("CHIP", "SUPERPOD", "FREE", "FREE NODES", "USED", "RESERVED", "STRANDED", "SPARE", "UNAVAILABLE"),
        rows,
    )


def _print_waiting(waiting: list[Waiter], gangs: list[GangView], catalogue: Catalogue) -> None:
    members = {(view.namespace, view.name): f", {view.bound} of {view.size or '?'} bound" for view in gangs}
    rows = [
        (
            each.namespace,
            each.pod or f"gang {each.gang}",
            ", ".join(
                f"{counted(n, catalogue.chips[chip].noun)} of {chip}" for chip, n in each.devices.items()
            )
            or "-",
            str(each.priority),
            each.since or "-",
            each.state + members.get((each.namespace, each.gang or ""), ""),
        )
        for each in waiting[:_MOST_WAITERS]
    ]
    print_section(("NAMESPACE", "WAITING", "FOR", "PRIORITY", "SINCE", "STATE"), rows)
    if len(waiting) > _MOST_WAITERS:
        print(f"and {len(waiting) - _MOST_WAITERS} more; -o json lists them all")
    elif not waiting:
        print("\nNo pod waits.")


def _print_reservations(reserved: list[ReservationView], nodes: list[NodeView]) -> None:
    indexes = _indexes(nodes)
    rows = [
        (
            view.node,
            ",".join(indexes.get((view.node, each), each) for each in view.device_ids),
            view.namespace,
            view.pod or f"gang {view.gang}",
            view.purpose,
            view.until,
        )
        for view in reserved
    ]
    print_section(("NODE", "DEVICES", "NAMESPACE", "RESERVED FOR", "PURPOSE", "UNTIL"), rows)


def print_nodes(nodes: list[NodeView]) -> None:
    header = ("NODE", "STATUS", "SUPERPOD", "CHIP", "MODE", "DEVICES", "MEMORY", "CORES", "FREE")
    print_table(header, [_node_row(node, chip) for node in nodes for chip in node.chips])


def _indexes(nodes: list[NodeView]) -> dict[tuple[str, str], str]:
    return {(node.name, device.id): str(device.index) for node in nodes for device in node.devices}


def print_containers(containers: list[ContainerView], nodes: list[NodeView], catalogue: Catalogue) -> None:
    """Prints who holds what. A device goes by its index if its node is given, else by its id."""
    indexes = _indexes(nodes)
    rows = [
        (
            view.node,
            ",".join(indexes.get((view.node, device), device) for device in view.device_ids),
            view.namespace,
            view.pod,
            view.container,
            f"{view.allocated_mem / 1024:.2f}".rstrip("0").rstrip(".") + " GiB",
            _cores(view, catalogue),
        )
        for view in containers
    ]
    header = ("NODE", "DEVICES", "NAMESPACE", "POD", "CONTAINER", "MEMORY", "CORES")
    print_table(header, [[printable(cell) for cell in row] for row in rows])


def _cores(view: ContainerView, catalogue: Catalogue) -> str:
    """A container's cores, as whole devices or as its share of each."""
    shares, noun = {each.allocated_cores for each in view.devices}, catalogue.chips[view.devices[0].chip].noun
    if None in shares:
        return "?"
    if shares == {FULL_CORES}:
        return counted(len(view.devices), noun)
    if len(shares) == 1:
        return f"{shares.pop()}% of {counted(len(view.devices), noun)}"
    return ", ".join(f"{each.allocated_cores}%" for each in view.devices)


def _node_row(node: NodeView, chip: ChipView) -> list[str]:
    devices = [device for device in node.devices if device.chip == chip.chip]
    if chip.free_modules is None:
        picture = "".join(map(_glyph, devices))
    else:
        picture = "".join(
            f"[{''.join(map(_glyph, dies))}]" for _, dies in groupby(devices, lambda die: die.module)
        )
    memory = _percent(
        sum(device.allocated_mem for device in devices), sum(device.memory for device in devices)
    )
    cores = _percent(
        sum(device.allocated_cores or 0 for device in devices),
        sum(device.core_limit or 0 for device in devices),
    )
    status = (node.status if node.status == "Ready" else paint(node.status, "red")) + ",Spare" * node.spare
    about = printable(node.name), status, printable(node.super_pod or "-"), chip.chip, chip.mode or "-"
    return [*about, picture or "-", memory, cores, _free(chip, devices)]


def _free(chip: ChipView, devices: list[DeviceView]) -> str:
    if chip.fault:
        return paint(printable(f"blocked: {chip.fault}"), "red")
    if chip.stranded_dies is None:
        return counted(chip.usable_devices, "device")
    idle = sum(not device.allocated_slots for device in devices)
    stranded = idle - chip.usable_devices - chip.spare_devices - chip.unavailable_devices
    return counted(chip.usable_modules or 0, "module") + f", {counted(stranded, 'die')} stranded" * bool(
        stranded
    )


def _glyph(device: DeviceView) -> str:
    if not device.healthy:
        return paint("!" if device.allocated_slots else "x", "red")
    if device.cordoned:
        return paint("c", "red")
    if not device.allocated_slots:
        return paint(".", "green")
    booked = max(
        device.allocated_mem / (device.memory or 1), (device.allocated_cores or 0) / (device.core_limit or 1)
    )
    if booked >= 1 or device.allocated_slots >= device.slots:
        return paint("#", "cyan")
    return paint(str(min(max(round(10 * booked), 1), 9)), "yellow")


def _percent(part: int, whole: int) -> str:
    return f"{100 * part // whole}%" if whole else "?"
