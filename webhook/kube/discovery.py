"""Finds any kind of object by the names that kubectl takes, and follows objects to their controllers."""

import asyncio
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from webhook.kube.api import Api, ApiError, resource_path
from webhook.kube.watch import decode
from webhook.model.errors import InputError
from webhook.model.text import quoted
from webhook.wire.objects import Object

_OBJECTS = msgspec.json.Decoder(dict[str, Any])
_MOST_CONTROLLERS = 8  # In one chain, which could otherwise be a circle.


class Resource(Struct, rename="camel"):
    name: str
    kind: str
    namespaced: bool
    short_names: list[str] = []
    api_version: str = ""

    def path(self, namespace: str, name: str = "") -> str:
        return resource_path(self.name, namespace, name, _prefix(self.api_version))

    def is_called(self, word: str) -> bool:
        name, _, group = word.lower().partition(".")
        is_in_group = not group or f"{self.api_version.rpartition('/')[0]}.".startswith(f"{group}.")
        return is_in_group and name in (self.name, self.kind.lower(), *self.short_names)


class _Resources(Struct):
    resources: list[Resource]


class Discovery:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._resources: dict[str, list[Resource]] = {}
        self._controllers: dict[str, Object | None] = {}

    async def called(self, word: str) -> Resource:
        """The first kind with this name, and so Kubernetes' own before a custom one."""
        groups = decode(await self._api.request("GET", "/apis"), _OBJECTS)["groups"]
        versions = ["v1", *(group["preferredVersion"]["groupVersion"] for group in groups)]
        for resources in await asyncio.gather(*map(self._served_by, versions)):
            if found := next((each for each in resources if each.is_called(word)), None):
                return found
        raise InputError(f"the cluster has no kind {quoted(word)} in namespaces; see kubectl api-resources")

    async def of_kind(self, api_version: str, kind: str) -> Resource | None:
        return next((each for each in await self._served_by(api_version) if each.kind == kind), None)

    async def is_under(self, item: Object | None, uid: str) -> bool:
        """Whether the object with this UID controls `item`, or one of its controllers that may be read."""
        for _ in range(_MOST_CONTROLLERS):
            if item is None or (owner := item.controller) is None or owner.uid is None:
                return False
            if owner.uid == uid:
                return True
            if owner.uid not in self._controllers:
                self._controllers[owner.uid] = None
                if resource := await self.of_kind(owner.api_version or "", owner.kind or ""):
                    with suppress(ApiError):
                        body = await self._api.request("GET", resource.path(item.namespace, owner.name or ""))
                        self._controllers[owner.uid] = decode(body, msgspec.json.Decoder(Object))
            item = self._controllers[owner.uid]
        return False

    async def _served_by(self, api_version: str) -> list[Resource]:
        if api_version not in self._resources:
            listed: list[Resource] = []
            with suppress(ApiError):  # An aggregated API may be down.
                body = await self._api.request("GET", f"/{_prefix(api_version)}")
                listed = decode(body, msgspec.json.Decoder(_Resources)).resources
            for each in listed:
                each.api_version = api_version
            self._resources[api_version] = [
                each for each in listed if each.namespaced and "/" not in each.name
            ]
        return self._resources[api_version]


def _prefix(api_version: str) -> str:
    return f"apis/{api_version}" if "/" in api_version else f"api/{api_version}"
