"""Each bound on a connection, alone: the others are out of reach, so only that one can end it."""

import asyncio
import contextlib
import socket
import ssl
import struct
import threading
import weakref

import pytest
import uvloop
from starlette.requests import Request
from starlette.responses import Response

from tests.sandbox import wait_for
from webhook.server import transport
from webhook.tls.certs import development_pair
from webhook.tls.serving import ServingPair

START = b"POST / HTTP/1.1\r\nHost: npugate\r\n"
UNREAD = b"POST /unread HTTP/1.1\r\nContent-Length: 2\r\n\r\n"
TIMES = ["_KEEP_ALIVE_SECONDS", "_HEADER_SECONDS", "_BODY_SECONDS", "_LINGER_SECONDS", "_FINISH_SECONDS"]


async def app(scope, receive, send):
    status = 200
    try:
        if scope["path"] != "/unread":
            await transport.BodyReader(2**20, 2**20).read(Request(scope, receive))
    except transport.RefusedBody as error:
        status = error.status
    await Response(b"", status)(scope, receive, send)


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    for name in TIMES:
        monkeypatch.setattr(transport, name, 3600)


@contextlib.contextmanager
def connected(tls=None):
    listener = transport.Listener(app, transport.Address("127.0.0.1", 0), tls)
    thread = threading.Thread(target=lambda: uvloop.run(asyncio.wait_for(listener.listen(), 120)))
    thread.start()
    try:
        with socket.create_connection(listener.address, 60) as connection:
            yield connection, listener, thread
    finally:
        listener.should_exit = True
        thread.join()


@pytest.mark.parametrize(
    ("bound", "sent", "status"),
    [
        ("_KEEP_ALIVE_SECONDS", b"", b""),
        ("_HEADER_SECONDS", START, b""),
        ("_LINGER_SECONDS", UNREAD, b"200"),
        ("_BODY_SECONDS", START + b"Connection: close\r\nContent-Length: 2\r\n\r\n", b"408"),
        (None, (START + b"X: ").ljust(2**16 + 1, b"a"), b"400"),
    ],
    ids=["idle", "slow headers", "body after its answer", "slow body", "long headers"],
)
def test_a_bound_ends_the_connection(monkeypatch, bound, sent, status):
    if bound:
        monkeypatch.setattr(transport, bound, 0.1)
    with connected() as (connection, *_), connection.makefile("rb") as answer:
        connection.sendall(sent)
        assert answer.read()[9:12] == status


@pytest.mark.parametrize(
    ("bound", "rest"),
    [("_KEEP_ALIVE_SECONDS", b"ab"), ("_HEADER_SECONDS", START)],
    ids=["idle after a late body", "slow headers of a second request"],
)
def test_a_used_connection_is_bounded_too(monkeypatch, bound, rest):
    with connected() as (connection, *_):
        connection.sendall(UNREAD + (b"" if rest == b"ab" else b"ab"))
        assert connection.recv(4096).startswith(b"HTTP/1.1 200")
        monkeypatch.setattr(transport, bound, 0.1)
        connection.sendall(rest)
        assert connection.recv(4096) == b""


def test_a_connection_that_was_reset_is_not_kept():
    with connected() as (connection, listener, _):
        connection.sendall(UNREAD + b"ab")
        assert connection.recv(4096).startswith(b"HTTP/1.1 200")
        (kept,) = map(weakref.ref, listener.server_state.connections)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.close()
        wait_for(lambda: kept() is None, "the connection to be freed", 10)


def test_a_silent_tls_client_does_not_hold_up_the_stop():
    ca, *serving = development_pair(["localhost"])
    pair = ServingPair()
    pair.load(*serving)
    client = ssl.create_default_context(cadata=ca.decode())
    with (
        connected(pair.context) as (plain, listener, thread),
        client.wrap_socket(plain, server_hostname="localhost") as connection,
    ):
        connection.sendall(START + b"\r\n")
        assert connection.recv(4096).startswith(b"HTTP/1.1 200")
        listener.should_exit = True
        # Short of the 30 s after which the loop gives up on the goodbye by itself.
        wait_for(lambda: not thread.is_alive(), "the listener to stop", 20)
