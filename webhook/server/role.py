"""What both roles share: settings and certificates that reload, probes, and a shutdown that drains."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace
from prometheus_client import (
    CollectorRegistry,
    Gauge,
    Info,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from webhook import __version__
from webhook.config import load_settings, read_file
from webhook.model.errors import InputError
from webhook.model.policy import Settings
from webhook.server.reload import Reloader
from webhook.server.transport import Address, Listener
from webhook.tls.serving import ServingPair

if TYPE_CHECKING:
    from webhook.kube.api import Api

_LARGEST_PEM = 2**20
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"

log = logging.getLogger(__name__)


class RoleOptions(Struct, kw_only=True):
    listen: Address
    status_listen: Address | None
    config: str | None
    device_config_file: str | None
    kubeconfig: str | None
    in_cluster: bool
    tls_cert: str | None
    tls_key: str | None
    drain: float
    overrides: dict[str, Any]  # The fields of Settings that flags give.


class Role:
    settings: Settings

    def __init__(self, options: RoleOptions) -> None:
        self.options = options
        self.exits = AsyncExitStack()
        self.jobs: list[Callable[[], Coroutine[Any, Any, None]]] = []
        self.registry = CollectorRegistry()
        self._stopping = asyncio.Event()
        self._new_catalogue = asyncio.Event()
        disable_created_metrics()  # type: ignore[no-untyped-call]
        ProcessCollector(registry=self.registry)
        Info("npugate_build", "The running release", registry=self.registry).info({"version": __version__})
        self._reloads = Gauge(
            "npugate_last_reload_successful",
            "0 while bad files are ignored",
            ["what"],
            registry=self.registry,
        )
        self._reload_on_change("configuration", (options.config, options.device_config_file), self._configure)

    async def connect(self) -> "Api | None":
        """Connects to the cluster, or returns None if no flag names one."""
        if not (self.options.kubeconfig or self.options.in_cluster):
            return None
        from webhook.kube.api import connect  # The client takes 50 MB that admission can do without.

        connection = connect(
            kubeconfig=self.options.kubeconfig, in_cluster=self.options.in_cluster, nearby=True
        )
        return await self.exits.enter_async_context(connection)

    def serving_pair(self, client_ca: str | None = None) -> ServingPair:
        """The serving certificate and key, loaded from --tls-cert and --tls-key if those are given."""
        pair = ServingPair(_read_pem(client_ca) if client_ca else None)
        name, meaning = "npugate_certificate_expiry_timestamp_seconds", "When the serving certificate expires"
        expiry = Gauge(name, meaning, registry=self.registry)
        expiry.set_function(lambda: pair.expires.timestamp() if pair.expires else 0)
        cert, key = self.options.tls_cert, self.options.tls_key
        if cert and key:
            self._reload_on_change(
                "certificate", (cert, key), lambda: pair.load(_read_pem(cert), _read_pem(key))
            )
        return pair

    async def for_each_catalogue(self, start: Callable[[Settings], Coroutine[Any, Any, None]]) -> None:
        """Runs `start` afresh whenever something in the files changes that bears on a cache."""
        while True:
            self._new_catalogue.clear()
            async with asyncio.TaskGroup() as tasks:
                running = tasks.create_task(start(self.settings))
                await self._new_catalogue.wait()
                running.cancel()

    async def serve(
        self,
        main: Listener,
        unready: Callable[[], str | None],
        metrics: Callable[[], AsyncIterator[bytes] | None] = lambda: None,
        routes: Sequence[Route] = (),
    ) -> None:
        """Serves until SIGTERM or SIGINT. A job that crashes ends the process, which then starts clean."""
        address = self.options.status_listen
        status = Listener(self._status_app(unready, metrics, routes), address) if address else None
        for stop in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(stop, self._stopping.set)
        async with self.exits, asyncio.TaskGroup() as tasks:
            jobs = [tasks.create_task(job()) for job in self.jobs]
            serving = tasks.create_task(main.listen())
            if status:
                tasks.create_task(status.listen())
            log.info(
                "listening", extra={"address": str(main.address), "status": status and str(status.address)}
            )
            await self._stopping.wait()
            log.info("draining", extra={"seconds": self.options.drain})
            main.should_exit = True
            await serving
            if status:
                status.should_exit = True
            for job in jobs:
                job.cancel()

    def _status_app(
        self,
        unready: Callable[[], str | None],
        metrics: Callable[[], AsyncIterator[bytes] | None],
        routes: Sequence[Route],
    ) -> Starlette:
        async def healthz(request: Request) -> Response:
            return PlainTextResponse("ok\n")

        async def readyz(request: Request) -> Response:
            reason = "shutting down" if self._stopping.is_set() else unready()
            return PlainTextResponse(f"{reason}\n", 503) if reason else PlainTextResponse("ok\n")

        async def exposition() -> AsyncIterator[bytes]:
            yield generate_latest(self.registry)
            if chunks := metrics():
                async for chunk in chunks:
                    yield chunk

        async def scrape(request: Request) -> Response:
            return StreamingResponse(exposition(), media_type=_METRICS_TYPE)

        return Starlette(
            routes=[Route("/healthz", healthz), Route("/readyz", readyz), Route("/metrics", scrape), *routes],
            middleware=[Middleware(GZipMiddleware, compresslevel=1)],
        )

    def _configure(self) -> None:
        loaded = load_settings(self.options.config, self.options.device_config_file)
        if hasattr(self, "settings") and _of_cache(loaded) != _of_cache(self.settings):
            self._new_catalogue.set()
        self.settings = replace(loaded, **self.options.overrides)

    def _reload_on_change(self, what: str, paths: Sequence[str | None], apply: Callable[[], None]) -> None:
        self.jobs.append(Reloader(what, [path for path in paths if path], apply, self._reloads).run)


def _of_cache(settings: Settings) -> object:
    return settings.catalogue, settings.policy.super_pod_label, settings.policy.allocate_for


def _read_pem(path: str) -> bytes:
    try:
        return read_file(path, _LARGEST_PEM)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
