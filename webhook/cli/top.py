"""npugate top: every node's devices, and who holds them."""

import argparse
from itertools import groupby

from webhook.cli.source import add_source_flags, read_cluster
from webhook.cli.terminal import paint, print_as_json, print_section, print_table
from webhook.model.errors import InputError
from webhook.model.text import counted, printable, quoted
from webhook.report.gangs import GangView, ReservationView, gang_views, reservation_views
from webhook.report.view import ChipView, ContainerView, DeviceView, NodeView, container_views, node_view

LEGEND = "# full   1-9 tenths allocated   . free   x unhealthy   ! unhealthy and in use   [..] module"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("nodes", metavar="NODE", nargs="*", help="show only these nodes")
    add_source_flags(parser, "list only this namespace's containers (default: all)", ("text", "json"))


def run(arguments: argparse.Namespace) -> int:
    snapshot, settings, _ = read_cluster(arguments)
    cache = snapshot.cache(settings)
    for name in arguments.nodes:
        if name not in cache.nodes:
            raise InputError(f"there is no node {quoted(name)}; leave it out to see them all")
    states = [cache.bound_state(node) for node in arguments.nodes or cache.occupied_nodes()]
    nodes = [node_view(state) for state in states if state.loads]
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
        print_as_json({"nodes": nodes, "containers": containers, "gangs": gangs, "kept": reserved})
    elif not nodes and not containers:
        print("No node has registered a device of the catalogue. Are HAMi's device plugins running?")
    else:
        print_nodes(nodes)
        print(paint(LEGEND, "dim"))
        if containers:
            print()
            print_containers(containers, nodes)
        _print_gangs([view for view in gangs if view.state != "bound"])
        _print_reservations(reserved, nodes)
    return 0


def _print_gangs(gangs: list[GangView]) -> None:
    rows = [
        (
            view.namespace,
            view.name,
            view.state,
            f"{view.bound} of {view.size or '?'}",
            str(view.waiting),
            view.waiting_since or "-",
        )
        for view in gangs
    ]
    print_section(("NAMESPACE", "GANG", "STATE", "BOUND", "WAITING", "SINCE"), rows)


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
    header = ("NODE", "CHIP", "MODE", "DEVICES", "MEMORY", "CORES", "FREE")
    print_table(header, [_node_row(node, chip) for node in nodes for chip in node.chips])


def _indexes(nodes: list[NodeView]) -> dict[tuple[str, str], str]:
    return {(node.name, device.id): str(device.index) for node in nodes for device in node.devices}


def print_containers(containers: list[ContainerView], nodes: list[NodeView]) -> None:
    """Prints who holds what. A device goes by its index if its node is given, else by its id."""
    indexes = _indexes(nodes)
    rows = [
        (
            view.node,
            ",".join(indexes.get((view.node, device), device) for device in view.device_ids),
            view.namespace,
            view.pod,
            view.container,
            f"{view.allocated_mem} MiB",
            "?" if view.allocated_cores is None else f"{view.allocated_cores}%",
        )
        for view in containers
    ]
    header = ("NODE", "DEVICES", "NAMESPACE", "POD", "CONTAINER", "MEMORY", "CORES")
    print_table(header, [[printable(cell) for cell in row] for row in rows])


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
    return [printable(node.name), chip.chip, chip.mode or "-", picture or "-", memory, cores, _free(chip)]


def _free(chip: ChipView) -> str:
    if chip.fault:
        return paint(printable(f"blocked: {chip.fault}"), "red")
    if chip.stranded_dies is None:
        return counted(chip.free_devices, "device")
    stranded = f", {counted(chip.stranded_dies, 'die')} stranded" if chip.stranded_dies else ""
    return counted(chip.free_modules or 0, "module") + stranded


def _glyph(device: DeviceView) -> str:
    if not device.healthy:
        return paint("!" if device.allocated_slots else "x", "red")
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
