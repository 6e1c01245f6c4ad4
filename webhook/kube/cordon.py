"""Cordons and uncordons single devices, in their node's annotations."""

from collections.abc import Collection
from contextlib import suppress

import msgspec

from webhook.kube.api import Api, ApiError, resource_path
from webhook.kube.watch import decode
from webhook.wire import keys
from webhook.wire.objects import Node
from webhook.wire.preferences import comma_list

_NODES, _REASONS = msgspec.json.Decoder(Node), msgspec.json.Decoder(dict[str, str])
_MOST_CONFLICTS = 10


async def get_node(api: Api, name: str) -> Node:
    return decode(await api.request("GET", resource_path("nodes", name=name)), _NODES)


async def set_cordon(api: Api, name: str, ids: Collection[str], reason: str | None) -> None:
    """Cordons these devices for a reason, which may be empty, or with None uncordons them."""
    for _ in range(_MOST_CONFLICTS):
        node, reasons = await get_node(api, name), {}
        with suppress(msgspec.DecodeError):
            reasons = _REASONS.decode(node.annotations.get(keys.CORDON_REASONS, "{}"))
        listed = dict.fromkeys([*comma_list(node.annotations.get(keys.DEVICE_CORDON, "")), *ids])
        kept = [each for each in listed if reason is not None or each not in ids]
        reasons |= dict.fromkeys(ids, reason) if reason else {}
        reasons = {each: reasons[each] for each in kept if each in reasons}
        annotations = {
            keys.DEVICE_CORDON: ",".join(kept) or None,
            keys.CORDON_REASONS: msgspec.json.encode(reasons).decode() if reasons else None,
        }
        patch = {"metadata": {"resourceVersion": node.meta.resource_version, "annotations": annotations}}
        try:
            await api.request("PATCH", resource_path("nodes", name=name), patch)
            return
        except ApiError as error:
            if error.status != 409:
                raise
    raise ApiError(409, f"the node {name} keeps changing")
