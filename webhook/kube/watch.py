"""List, then watch, one resource of any API group, through expired versions, silence and restarts."""

import asyncio
import logging
import random
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import aclosing
from functools import cache
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw, Struct

from webhook.kube.api import Api, ApiError, Query, resource_path
from webhook.kube.isolation import isolated
from webhook.model.errors import InputError
from webhook.state.store import Store
from webhook.wire.limits import TooDeep, decode_json, without_deep_values
from webhook.wire.objects import Object, version_number

T = TypeVar("T", bound=Object)

# The server ends every watch after this long, so one that outlasts it is dead.
WATCH_SECONDS = 10
_SILENCE_SECONDS = 5
PAGE_SIZE = 500
_LIST_SECONDS = 60
_OBJECTS_BETWEEN_PAUSES = 50
_LONGEST_BACKOFF = 2.0

log = logging.getLogger(__name__)


class _ListMetadata(Struct, rename="camel"):
    resource_version: str = ""
    next: str | None = msgspec.field(name="continue", default=None)


class Page(Struct, Generic[T]):
    metadata: _ListMetadata
    items: list[T] | None = None

    @property
    def version(self) -> int:
        return version_number(self.metadata.resource_version)


class _RawPage(Struct):
    metadata: _ListMetadata
    items: list[Raw] | None = None


class _Event(Struct):
    type: str
    object: Raw


class _Status(Struct):
    code: int = 0
    message: str = ""


_EVENTS = msgspec.json.Decoder(_Event)
_RAW_PAGES = msgspec.json.Decoder(_RawPage)
_STATUSES = msgspec.json.Decoder(_Status)
_METADATA = msgspec.json.Decoder(Object)


async def pages(api: Api, path: str, kind: type[T], query: Query | None = None) -> AsyncIterator[Page[T]]:
    decoder = msgspec.json.Decoder(Page[kind])  # type: ignore[valid-type]
    # A list at a given version is served from the API server's cache, which does not page.
    paging: Query = {} if query and "resourceVersion" in query else {"limit": PAGE_SIZE}

    async def read(place: Query) -> Page[T]:
        body = await api.request(
            "GET", path, query={**(query or {}), **paging, **place}, timeout=_LIST_SECONDS
        )
        try:
            page: Page[T] = decode(body, decoder)
        except ApiError:
            # A custom resource with no schema can hold anything, and must not hide the others.
            raw = decode(body, _RAW_PAGES)
            page = Page(
                raw.metadata, list(filter(None, (_decode_item(each, kind) for each in raw.items or ())))
            )
        return page

    page = await read({})
    while page.metadata.next:
        # The API server writes the next page while the caller works through this one.
        coming = asyncio.create_task(read({"continue": page.metadata.next}))
        try:
            yield page
            page = await coming
        finally:
            coming.cancel()
    yield page


async def list_all(api: Api, path: str, kind: type[T], query: Query | None = None) -> list[T]:
    return [item async for page in pages(api, path, kind, query) for item in page.items or ()]


D = TypeVar("D")


def decode(body: bytes | Raw, decoder: "msgspec.json.Decoder[D]") -> D:
    what = "an answer from a Kubernetes API server"
    try:
        try:
            return decode_json(body, decoder, what)
        except TooDeep:
            # Any tenant can store such a pod, in managedFields, and no field that we read is deep.
            return decode_json(without_deep_values(bytes(body)), decoder, what)
    except InputError as error:
        raise ApiError(0, str(error)) from None


def _decode_item(raw: Raw, kind: type[T]) -> T | None:
    """The object, or None with a line in the log if its fields are not of the types that its kind has."""
    with isolated(f"reading a {kind.__name__}"):
        item: T = decode(raw, _decoder_of(kind))
        return item
    return None


@cache
def _decoder_of(kind: type[T]) -> "msgspec.json.Decoder[T]":
    return msgspec.json.Decoder(kind)


class Sink(Struct, Generic[T]):
    """Where the objects of a watch go."""

    kind: type[T]
    identity: Callable[[T], Any]
    observe: Callable[[T], None]
    forget: Callable[[Any], None]  # By identity.
    known: Callable[[int], Iterable[Any]]  # Those that are gone if a list at this version lacks them.


def sink_of(kind: type[T], store: Store[T]) -> Sink[T]:
    return Sink(
        kind, lambda item: (item.namespace, item.name), store.observe, store.forget, lambda _: store.items
    )


class Watch(Generic[T]):
    def __init__(
        self,
        api: Api,
        plural: str,
        sink: Sink[T],
        progressed: Callable[[], None],
        group: str = "api/v1",
        query: Query | None = None,
        optional: bool = False,
    ) -> None:
        """Sets a watch up. An `optional` resource counts as empty while it is absent or may not be read."""
        self.served = False
        self._optional = optional
        self.plural = plural
        self.version = 0
        self.synced = False
        self.problem: str | None = None
        self._api = api
        self._path = resource_path(plural, group=group)
        self._sink = sink
        self._progressed = progressed
        self._query = dict(query or {})
        self._heard = _steady_time()
        self._listed = False

    @property
    def lag(self) -> float:
        """Seconds since the API server last gave a sign of life on this watch."""
        return _steady_time() - self._heard

    @property
    def current(self) -> bool:
        return (
            (self._listed or (self._optional and not self.served))
            and self.problem is None
            and self.lag < WATCH_SECONDS + 2
        )

    async def run(self) -> None:
        backoff = 0.05
        while True:
            started = _steady_time()
            try:
                if not self._listed:
                    await self._list()
                await self._follow()
            except ApiError as error:
                if self._optional and error.status in (403, 404):
                    await self._do_without()
                    continue
                # 410: our version is too old. 504: too new for this API server's cache.
                if error.status in (410, 504):
                    self._listed = False
                if str(error) != self.problem:
                    log.warning("watch interrupted", extra={"resource": self.plural, "cause": str(error)})
                self.problem = str(error)
            if _steady_time() - started > _LONGEST_BACKOFF:
                backoff = 0.05
            else:
                await asyncio.sleep(backoff * random.uniform(0.5, 1))
                backoff = min(2 * backoff, _LONGEST_BACKOFF)

    async def _do_without(self) -> None:
        for identity in list(self._sink.known(self.version)):
            self._sink.forget(identity)
        self.synced, self.served, self._listed = True, False, False
        self._hear()
        await asyncio.sleep(_LONGEST_BACKOFF)

    async def _list(self) -> None:
        seen = set()
        async for page in pages(self._api, self._path, self._sink.kind, self._query):
            for item in page.items or ():
                with isolated(f"taking in {self.plural}", item.name):
                    self._sink.observe(item)
                seen.add(self._sink.identity(item))
                if len(seen) % _OBJECTS_BETWEEN_PAUSES == 0:
                    await asyncio.sleep(0)
        self.version = page.version
        for identity in set(self._sink.known(page.version)) - seen:
            self._sink.forget(identity)
        self._listed = self.synced = self.served = True
        self._hear()

    async def _follow(self) -> None:
        query: Query = self._query | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self.version,
            "timeoutSeconds": WATCH_SECONDS,
        }
        batches = self._api.stream(self._path, query, WATCH_SECONDS + _SILENCE_SECONDS)
        async with aclosing(batches):
            async for lines in batches:
                for number, line in enumerate(lines, 1):
                    self._apply(decode(line, _EVENTS))
                    if number % _OBJECTS_BETWEEN_PAUSES == 0:
                        await asyncio.sleep(0)
                self._hear()

    def _apply(self, event: _Event) -> None:
        if event.type == "ERROR":
            status = decode(event.object, _STATUSES)
            raise ApiError(status.code, status.message)
        if event.type == "BOOKMARK":
            self.version = decode(event.object, _METADATA).version
            return
        readable = _decode_item(event.object, self._sink.kind)
        item: Any = readable or decode(event.object, _METADATA)
        with isolated(f"taking in {self.plural}", item.name):
            if readable and event.type != "DELETED":
                self._sink.observe(item)
            else:
                self._sink.forget(self._sink.identity(item))
        self.version = item.version

    def _hear(self) -> None:
        self._heard = _steady_time()
        self.problem = None
        self._progressed()


def _steady_time() -> float:
    return asyncio.get_running_loop().time()
