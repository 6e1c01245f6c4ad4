"""GET /v1/nodes, /v1/containers, /v1/gangs and /v1/kept."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from webhook.kube.informers import Informers
from webhook.model.errors import InputError
from webhook.model.text import quoted
from webhook.report.gangs import gang_views, reservation_views
from webhook.report.view import container_views, node_view
from webhook.server.pacing import Pace
from webhook.state.cache import ClusterCache

_DEFAULT_LIMIT, _LARGEST_LIMIT = 500, 5000

# The matching items of one node, each with a key that orders them.
_Items = Callable[[ClusterCache, str, Mapping[str, str]], Iterator[tuple[str, object]]]


def listing_routes(informers: Callable[[], Informers]) -> list[Route]:
    return [
        _route("/v1/nodes", informers, _nodes, ("node", "chip")),
        _route(
            "/v1/containers", informers, _containers, ("node", "namespace", "pod", "container", "device_id")
        ),
        _list_route("/v1/gangs", informers, gang_views, ("namespace", "name", "state")),
        _list_route("/v1/kept", informers, reservation_views, ("node", "namespace", "purpose")),
    ]


def _nodes(cache: ClusterCache, node: str, query: Mapping[str, str]) -> Iterator[tuple[str, object]]:
    state = cache.bound_state(node)
    if state.loads and ("chip" not in query or query["chip"] in state.loads):
        yield "", node_view(state, cache.super_pod_of(node))


def _containers(cache: ClusterCache, node: str, query: Mapping[str, str]) -> Iterator[tuple[str, object]]:
    state = cache.bound_state(node)
    if not any(query.get("namespace", pod.namespace) == pod.namespace for pod in state.allocations):
        return
    for view in container_views(state):
        matches = all(
            query.get(field, getattr(view, field)) == getattr(view, field)
            for field in ("namespace", "pod", "container")
        )
        if matches and ("device_id" not in query or query["device_id"] in view.device_ids):
            yield f"{view.namespace}/{view.pod}/{view.container_index:05}", view


def _list_route(
    path: str,
    informers: Callable[[], Informers],
    views: Callable[[ClusterCache], Sequence[object]],
    filters: tuple[str, ...],
) -> Route:
    """The route of a short list, which is paged as if it were one node's."""

    def items(cache: ClusterCache, node: str, query: Mapping[str, str]) -> Iterator[tuple[str, object]]:
        for number, view in enumerate(views(cache)):
            if all(query.get(field, getattr(view, field)) == getattr(view, field) for field in filters):
                yield f"{number:09}", view

    return _route(path, informers, items, filters, by_node=False)


def _route(
    path: str,
    informers: Callable[[], Informers],
    items: _Items,
    filters: tuple[str, ...],
    by_node: bool = True,
) -> Route:
    async def handle(request: Request) -> Response:
        if reason := informers().unsynced:
            return JSONResponse({"error": f"npugate is not ready: {reason}"}, 503)
        try:
            limit = _checked_limit(request.query_params, filters)
        except InputError as error:
            return JSONResponse({"error": str(error)}, 400)
        cache, query = informers().cache, request.query_params
        nodes = [query["node"]] if "node" in query else cache.occupied_nodes() if by_node else [""]
        page = await _page(cache, nodes, items, query, limit)
        return Response(msgspec.json.encode(page), media_type="application/json")

    return Route(path, handle)


def _checked_limit(query: Mapping[str, str], filters: tuple[str, ...]) -> int:
    known = (*filters, "limit", "continue")
    for name in query:
        if name not in known:
            raise InputError(f"there is no parameter {quoted(name)}; use {', '.join(known)}")
    limit = query.get("limit", str(_DEFAULT_LIMIT))
    if not (limit.isdecimal() and len(limit) < 10 and 1 <= int(limit) <= _LARGEST_LIMIT):
        raise InputError(f"limit is {quoted(limit)}; give a number from 1 to {_LARGEST_LIMIT}")
    return int(limit)


async def _page(
    cache: ClusterCache, nodes: list[str], items: _Items, query: Mapping[str, str], limit: int
) -> dict[str, Any]:
    """One page of items. Its token is the last item's key, so a change skips and repeats no other."""
    after_node, _, after_key = query.get("continue", "").partition("/")
    pace, token = Pace(), ""
    found: list[msgspec.Raw] = []
    for node in nodes:
        if node < after_node:
            continue
        for key, item in sorted(items(cache, node, query), key=lambda entry: entry[0]):
            if node == after_node and key <= after_key:
                continue
            if len(found) == limit:
                return {"items": found, "continue": token}
            found.append(msgspec.Raw(msgspec.json.encode(item)))
            token = f"{node}/{key}"
        await pace.give_way()
    return {"items": found}
