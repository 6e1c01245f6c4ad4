"""HTTP serving with bounds on size and time, so that no client can starve the others."""

import asyncio
import math
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple, cast

import httptools
import uvicorn
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from webhook.model.errors import InputError

# Longer than Go keeps an idle connection, or its next request would race our close.
_KEEP_ALIVE_SECONDS = 120
_HEADER_SECONDS = 10
_BODY_SECONDS = 10
# An early answer would be lost if the connection closed under a client that is still sending.
_LINGER_SECONDS = 5
_LONGEST_HEADERS = 64 * 2**10
_HEADERS_TOO_LONG = (
    b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\n\r\nThe request's headers are too long."
)
_SWEEP_SECONDS = 0.5
_FINISH_SECONDS = 25
# Bodies past this size share one budget; smaller ones, which is nearly all, never wait for them.
LARGE_BODY = 256 * 2**10
# Marks the scope of a request that is here in full, as most are, so that reading it needs no timer.
_ARRIVED = "npugate.arrived"

_Ends = tuple[object, object]  # The client's address and ours, as in an ASGI scope.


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
        declared = int(dict(request.scope["headers"]).get(b"content-length", 0))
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


class _Connection(asyncio.Protocol):
    """Passes a connection on to uvicorn, which has no setting that bounds headers or a refused body.

    A second parser tells how far each request has got, so uvicorn is used only as an asyncio protocol.
    """

    def __init__(self, peers: dict[_Ends, "_Connection"], **for_uvicorn: Any) -> None:
        self._peers = peers
        self._http: asyncio.Protocol = HttpToolsProtocol(**for_uvicorn)
        self._header_bytes = 0  # Since the request last got further, so trailers count too.
        self.in_body = False
        # Go dials ahead of need, and may leave a new connection idle as long as a used one.
        self.deadline = time.monotonic() + _KEEP_ALIVE_SECONDS

    def close_within(self, seconds: float) -> None:
        self.deadline = min(self.deadline, time.monotonic() + seconds)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._parser = httptools.HttpRequestParser(self)
        client, server = (transport.get_extra_info(end) for end in ("peername", "sockname"))
        self._ends = (client and client[:2], server and server[:2])
        self._peers[self._ends] = self
        self._http.connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._peers.get(self._ends) is self:
            del self._peers[self._ends]
        del self._parser  # It refers back to us.
        # Told of an error, uvicorn would keep the connection and its TLS buffers until it timed out.
        self._http.connection_lost(None)

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        try:  # noqa: SIM105  (suppress costs a microsecond a request)
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            pass  # uvicorn answers these.
        self._http.data_received(data)
        if self._header_bytes > _LONGEST_HEADERS and not self.transport.is_closing():
            self.transport.write(_HEADERS_TOO_LONG)
            self.transport.close()
        elif self._header_bytes and not self.in_body:
            self.close_within(_HEADER_SECONDS)

    def on_headers_complete(self) -> None:
        self.in_body, self._header_bytes, self.deadline = True, 0, math.inf

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0

    def on_message_complete(self) -> None:
        self.in_body, self._header_bytes = False, 0
        if self.deadline < math.inf:  # Answered already, and uvicorn times idleness only from an answer.
            self.deadline = time.monotonic() + _KEEP_ALIVE_SECONDS


class Listener(uvicorn.Server):
    """A server that binds its port at once, so that a taken one is an error at start-up."""

    def __init__(
        self, app: ASGIApp, address: Address, tls: ssl.SSLContext | None = None, drain: float = 0
    ) -> None:
        self._app = app
        self._peers: dict[_Ends, _Connection] = {}
        super().__init__(
            uvicorn.Config(
                self._answer,
                interface="asgi3",
                http=partial(_Connection, self._peers),  # type: ignore[arg-type]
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
        async with asyncio.TaskGroup() as tasks:
            sweeping = tasks.create_task(self._sweep())
            await self.serve([self._socket])
            sweeping.cancel()

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = self._peers.get((scope["client"], scope["server"]))
        if connection and not connection.in_body:
            scope[_ARRIVED] = True
        await self._app(scope, receive, send)
        if connection and connection.in_body:
            connection.close_within(_LINGER_SECONDS)

    async def _sweep(self) -> None:
        """Checks every connection's deadline on one timer, so that a request pays for none."""
        while True:
            closing = [each for each in self._peers.values() if each.transport.is_closing()]
            await asyncio.sleep(_SWEEP_SECONDS)
            # Closing TLS waits for the peer's goodbye, which an idle client may never send.
            for connection in closing if self.should_exit else ():
                connection.transport.abort()
            now = time.monotonic()
            for connection in list(self._peers.values()):
                if connection.deadline < now and not connection.transport.is_closing():
                    connection.transport.close()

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
