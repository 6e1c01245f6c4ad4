"""npugate cordon: keeps new pods off some devices of a node."""

import argparse
from functools import partial

from webhook.cli.flags import settings_from
from webhook.cli.source import add_cluster_flags, ask_cluster
from webhook.kube.api import Api
from webhook.kube.cordon import get_node, set_cordon
from webhook.kube.installed import read_installed
from webhook.model.errors import InputError
from webhook.model.node import NodeInfo
from webhook.model.text import printable, quoted
from webhook.wire import keys
from webhook.wire.inventory import read_node
from webhook.wire.preferences import comma_list


def add_devices(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("node", metavar="NODE")
    parser.add_argument("devices", metavar="DEVICE", nargs="+", help="an id, or an index as top shows it")


def configure(parser: argparse.ArgumentParser) -> None:
    add_devices(parser)
    parser.add_argument("--reason", metavar="TEXT", default="", help="kept on the node, beside the cordon")
    add_cluster_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    ask_cluster(arguments, partial(_change, arguments))
    return 0


async def _change(arguments: argparse.Namespace, api: Api) -> None:
    name, reason = arguments.node.removeprefix("node/"), arguments.reason
    catalogue = settings_from(arguments, await read_installed(api, arguments.installed_in)).catalogue
    node = await get_node(api, name)
    listed, info = comma_list(node.annotations.get(keys.DEVICE_CORDON, "")), read_node(node, catalogue)
    words = [word for each in arguments.devices for word in comma_list(each)]
    ids = list(dict.fromkeys(word if word in listed else _id_of(word, info) for word in words or [""]))
    await set_cordon(api, name, ids, reason)
    after = read_node(await get_node(api, name), catalogue)
    out = [each.id for chip in after.inventories.values() for each in chip.devices if each.cordoned]
    state = "uncordoned" if reason is None else "cordoned"
    for each in ids:
        was_so = (each in listed) == (reason is not None)
        print(printable(f"{each} {'already ' * was_so}{state}."))
    print(
        printable(
            f"No new pod gets {', '.join(out)}; running pods stay." if out else f"{name} has no cordon."
        )
    )


def _id_of(word: str, node: NodeInfo) -> str:
    devices = [device for each in node.inventories.values() for device in each.devices]
    found = [each.id for each in devices if each.id == word] or [
        each.id for each in devices if str(each.index) == word
    ]
    if len(found) > 1:
        raise InputError(f"the index {word} is that of {', '.join(found)}; give the id")
    if not found:
        known = (
            f"its indexes are {', '.join(str(each.index) for each in devices)}"
            if devices
            else "it lists none"
        )
        raise InputError(f"the node {node.name} has no device {quoted(word)}; {known}")
    return found[0]
