"""HTTP serving with bounds on size and time, so that no client can starve the others."""

import asyncio
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import uvicorn
from starlette.requests import Request
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from webhook.model.errors import InputError

# Longer than Go keeps an idle connection, or its next request would race our close.
_KEEP_ALIVE_SECONDS = 120
_HEADER_SECONDS = 10
_BODY_SECONDS = 10
# An early answer would be lost if the connection closed under a client that is still sending.
_LINGER_SECONDS = 5
_LONGEST_HEADERS = 64 * 2**10
_FINISH_SECONDS = 25
# Bodies past this size share one budget; smaller ones, which is nearly all, never wait for them.
LARGE_BODY = 256 * 2**10
# Marks the scope of a request that is here in full, as most are, so that reading it needs no timer.
_ARRIVED = "npugate.arrived"


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class RefusedBody(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class BodyReader:
    def __init__(self, limit: int, budget: int) -> None:
        self._limit = limit
        self._budget = budget

    async def read(self, request: Request) -> bytes:
        declared = next(
            (int(value) for name, value in request.scope["headers"] if name == b"content-length"), 0
        )
        chunks: list[bytes] = []
        size = drawn = 0
        try:
            async with nullcontext() if _ARRIVED in request.scope else asyncio.timeout(_BODY_SECONDS):
                while max(declared, size) <= self._limit:
                    message = await request.receive()
                    if message["type"] != "http.request":
                        raise RefusedBody(400, "the client left before its request was complete")
                    chunks.append(message["body"])
                    size += len(chunks[-1])
                    if size > LARGE_BODY:
                        self._budget -= size - drawn
                        drawn = size
                        if self._budget < 0:
                            raise RefusedBody(429, "too many large requests at once; try again shortly")
                    if not message.get("more_body") and size <= self._limit:
                        return b"".join(chunks)
            raise RefusedBody(413, f"the body is too large: the limit is {self._limit // 2**20} MiB")
        except TimeoutError:
            raise RefusedBody(408, f"the body did not arrive within {_BODY_SECONDS} s") from None
        finally:
            self._budget += drawn


class _BoundedHeaders(HttpToolsProtocol):
    """uvicorn itself would wait for headers, trailers or a refused body for ever, however long they grew."""

    _cutoff: asyncio.TimerHandle | None = None
    _header_bytes = 0  # Since the request last got further, so trailers count too.
    _in_headers = True

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # Go dials ahead of need, and may leave a new connection idle as long as a used one.
        self._await_next_request()

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > _LONGEST_HEADERS:
            self.send_400_response("The request's headers are too long.")
        elif self._header_bytes and self._in_headers and self._cutoff is None:
            self._cutoff = self.loop.call_later(_HEADER_SECONDS, self.transport.close)

    def on_headers_complete(self) -> None:
        self._in_headers, self._header_bytes = False, 0
        self._stop_cutoff()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._in_headers, self._header_bytes = True, 0
        self.scope[_ARRIVED] = True  # type: ignore[literal-required]
        self._stop_cutoff()
        if self.cycle and self.cycle.response_complete:
            self._await_next_request()
        super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if not self._in_headers and self._cutoff is None:
            self._cutoff = self.loop.call_later(_LINGER_SECONDS, self.transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_cutoff()
        self._unset_keepalive_if_required()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        super().shutdown()
        if self.transport.is_closing():
            # Closing TLS waits for the peer's goodbye, which an idle client may never send.
            self.loop.call_later(1, self.transport.abort)

    def _await_next_request(self) -> None:
        self.timeout_keep_alive_task = self.loop.call_later(
            _KEEP_ALIVE_SECONDS, self.timeout_keep_alive_handler
        )

    def _stop_cutoff(self) -> None:
        if self._cutoff is not None:
            self._cutoff.cancel()
            self._cutoff = None


class Listener(uvicorn.Server):
    """Binds at once, so that a taken port is an error at start-up. Signals are the role's business."""

    def __init__(
        self, app: ASGIApp, address: Address, tls: ssl.SSLContext | None = None, drain: float = 0
    ) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                http=_BoundedHeaders,
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                date_header=False,
                timeout_keep_alive=_KEEP_ALIVE_SECONDS,
                timeout_lame_duck=drain,  # type: ignore[arg-type]
                timeout_graceful_shutdown=_FINISH_SECONDS,
                ssl_context_factory=(lambda *_: tls) if tls else None,
            )
        )
        self._socket = _bind(address)
        self.address = Address(address.host, self._socket.getsockname()[1])

    async def listen(self) -> None:
        await self.serve([self._socket])

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


def _bind(address: Address) -> socket.socket:
    try:
        if address.host in ("", "::") and socket.has_dualstack_ipv6():
            return socket.create_server(("", address.port), family=socket.AF_INET6, dualstack_ipv6=True)
        return socket.create_server(
            address, family=socket.AF_INET6 if ":" in address.host else socket.AF_INET
        )
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise InputError(f"cannot listen on {address}: {cause}; choose another address") from None
