"""Why a gang has no room, in words that name no pod outside it."""

from msgspec.structs import replace

from webhook.filter.options import Options
from webhook.filter.placing import Placer, parts_of, place_group
from webhook.filter.quota import QuotaLeft
from webhook.filter.simulation import Simulation
from webhook.filter.super_pods import most_copies
from webhook.model.group import Group, Member
from webhook.model.node import node_state
from webhook.model.reasons import Reason
from webhook.model.text import counted, printable
from webhook.report.wording import closeness, describe
from webhook.wire.reservations import reserved_until


def gang_shortage(simulation: Simulation, group: Group, free: str = " free") -> str:
    """Why a group has no room. It names no pod outside the gang, and puts `free` after a count of nodes."""
    if words := _about_reservations(simulation, group):
        return words
    pods = [member.pod for member in group.members]
    if over := QuotaLeft(simulation, pods[0]).refuses_together(pods):
        words = describe(over, pods[0].demand, simulation.cache.settings.catalogue)
        return f"needs {over.shortfalls[0].needed} in all, and {words}"
    if group.within:
        return printable(f"needs room for all its pods on nodes with one value of {group.within}")
    start, placer = simulation.mark(), Placer(simulation, group)
    parts = parts_of(group)
    part = next((part for part in parts if not placer.place(part)), parts[-1])
    blocks = len({member.block for member in group.members} - {None})
    done = len({member.block for each in parts[: parts.index(part)] for member in each} - {None})
    text = _about_part(simulation, group, placer, part, free)
    simulation.roll_back(start)
    return printable(
        f"{text}, once {done} of its {blocks} blocks {'has' if done == 1 else 'have'} room" if done else text
    )


def _about_reservations(simulation: Simulation, group: Group) -> str | None:
    """Says so if the group would fit but for the room that is reserved for other pods."""
    start, reserved = simulation.mark(), simulation.reserved()
    if not reserved:
        return None
    # Only the room for members that do not exist counts against a namespace's share.
    all_made = replace(group, members=[replace(each, absent=False) for each in group.members])
    if all_made != group and place_group(simulation, all_made):
        simulation.roll_back(start)
        own = [each for each in reserved if each.allocation.namespace == group.members[0].pod.namespace]
        until = reserved_until(own or reserved)
        return (
            f"must wait, since its namespace has as much room reserved as it may, until {until} at the latest"
        )
    for each in reserved:
        simulation.remove(each.allocation)
    nodes = {each.allocation.node for each in place_group(simulation, group)}
    simulation.roll_back(start)
    in_way = [each for each in reserved if each.allocation.node in nodes] or reserved
    return f"needs room that is reserved for other pods until {reserved_until(in_way)}" if nodes else None


def _about_part(simulation: Simulation, group: Group, placer: Placer, part: list[Member], free: str) -> str:
    if not part[0].pod.demand.chips:
        return f"has no node for {part[0].pod.name}{_why(Options(simulation, part[0]))}"
    spreads, anchor = placer.super_pods.may_spread(part), group.anchors.get(part[0].block)
    if not spreads and not any(placer.super_pods.nodes):
        return (
            f"needs a SuperPod, and no node has the label {simulation.cache.settings.policy.super_pod_label}"
        )
    needed, room = placer.super_pods.room(part)
    homes = [home for home in room if spreads or (home and anchor in (None, home))]
    most = sum(room.values()) if spreads else max((room[home] for home in homes), default=0)
    why = ""
    if most >= needed or (spreads and not most):  # Something else than a count of free devices is short.
        domain = None if spreads else placer.super_pods.nodes[max(homes, key=room.__getitem__)]
        needed, most = len(part), len(placer.as_many_as_fit(part, domain))
        unplaced = part[min(most, needed - 1)]
        why = _why(Options(simulation, unplaced, unplaced.offered & domain if domain else None))
    is_whole = _takes_a_node(simulation, part[0])
    wanted = counted(needed, "node") if is_whole else f"room for {counted(needed, 'pod')}"
    has = f"{most}{free}{why}" if is_whole else f"room for {most}{why}"
    if spreads:
        return f"needs {wanted}; the cluster has {has}"
    if anchor:
        return f"needs {wanted} in SuperPod {anchor}, where the rest of its block is; that has {has}"
    return f"needs {wanted} in one SuperPod; the best has {has}"


def _takes_a_node(simulation: Simulation, member: Member) -> bool:
    builds = {node.build: node for name in member.offered if (node := simulation.cache.nodes.get(name))}
    copies = [most_copies(node_state(node, ()), member.pod.demand) for node in builds.values()]
    return max(copies, default=0) == 1


def _why(options: Options) -> str:
    refusals = {why for node in options.nodes if (why := options.refusal(node))}
    if options.over_quota:
        refusals = {options.over_quota}
    if not refusals:
        return ""
    closest = max(refusals, key=lambda why: (not why.permanent, closeness(why), why.text))
    words = describe(closest, options.pod.demand, options.simulation.cache.settings.catalogue, brief=True)
    return (
        f" ({words})" if closest.shortfalls[0].reason == Reason.QUOTA else f" (on the closest node, {words})"
    )
