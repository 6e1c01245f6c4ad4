"""Slow, endless and huge requests must not starve ordinary reviews, nor grow the server without bound."""

import contextlib
import http.client
import json
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.faults.run import resident_mebibytes
from tests.offline import C910, review_body
from tests.sandbox import Client, manifests
from tests.server.serving import serving

LIMIT = 7 * 2**20
DEADLINE = 90
# What the API server allows a webhook at most.
REVIEW_SECONDS = 30
# Half of the chart's memory limit.
MOST_MEBIBYTES = 512

START = b"POST /webhook HTTP/1.1\r\nHost: npugate\r\n"
CHUNKED = START + b"Transfer-Encoding: chunked\r\n\r\n"

DEVICES = {"resources": {"limits": {f"huawei.com/{C910}": 1}}}
POD = {"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [DEVICES, "MORE"]}}
TEMPLATE = {"spec": {"containers": [DEVICES]}}
WORKLOAD = {"apiVersion": "example.com/v1", "kind": "Fleet", "spec": {"roles": ["MORE"]}}


def sized(length, start=START):
    return start + b"Content-Length: %d\r\n\r\n" % length


@pytest.fixture
def server(tmp_path):
    yield from serving(tmp_path)


def connect(server):
    context = ssl.create_default_context(cafile=server.folder / "ca.crt")
    plain = socket.create_connection(("127.0.0.1", server.port), DEADLINE)
    return context.wrap_socket(plain, server_hostname="127.0.0.1")


def send_until_cut_off(server, opening, more, pause):
    """Goes on sending whatever the server says. Returns what it said before it closed the connection."""
    said, deadline = b"", time.monotonic() + DEADLINE
    with connect(server) as connection, contextlib.suppress(ConnectionError, ssl.SSLEOFError):
        connection.sendall(opening)
        while True:
            assert time.monotonic() < deadline, f"never cut off: {opening[:100]!r} got {said[:100]!r}"
            connection.settimeout(pause)
            with contextlib.suppress(TimeoutError, ssl.SSLWantReadError):
                said += (heard := connection.recv(4096))
                if not heard:
                    break
            connection.settimeout(DEADLINE)
            connection.sendall(more)
    return said


def post(server, body):
    """The status, or None if the server closed the connection first."""
    with connect(server) as connection, contextlib.suppress(ConnectionError, ssl.SSLEOFError):
        connection.sendall(sized(len(body)) + body)
        with http.client.HTTPResponse(connection) as answer:
            answer.begin()
            answer.read()
            return answer.status
    return None


def beside_ordinary_reviews(server, function, calls):
    """Makes all the calls at once, while reviews on new connections must go on being answered."""
    ordinary = review_body(manifests.pod("ordinary", {C910: 1}))
    with ThreadPoolExecutor(len(calls)) as pool:
        running = [pool.submit(function, server, *args) for args in calls]
        while True:
            client = Client(server.client.url, ca_file=server.client.ca_file, timeout=REVIEW_SECONDS)
            assert client.request("POST", "/webhook", ordinary).checked()["response"]["patch"]
            if not wait(running, timeout=0.1).not_done:
                break
    assert resident_mebibytes(server, "VmHWM") < MOST_MEBIBYTES
    assert "Traceback" not in server.log()
    return [each.result() for each in running]


def filled_with(manifest, item, size):
    """A review of exactly this size, with as many items as fit in place of MORE."""
    frame, each = review_body(manifest), json.dumps(item, separators=(",", ":")).encode()
    return frame.replace(b'"MORE"', b",".join([each] * ((size - len(frame)) // (len(each) + 1)))).ljust(size)


def test_slow_and_endless_requests_are_cut_off(server):
    slow = [
        (START + b"X-Slow: ", b"a"),
        (b"", b"\r\n"),
        (sized(10_000), b" "),
        (sized(LIMIT) + b" " * 200_000, b" "),
        (sized(LIMIT + 1), b" "),
        (sized(10_000, b"POST /elsewhere HTTP/1.1\r\n"), b" "),
        (CHUNKED, b"1\r\n \r\n"),
    ]
    endless = [
        (b"POST /", b"a" * 16384),
        (START + b"X-Endless: ", b"a" * 16384),
        (START, b"X: a\r\n" * 2048),
        (CHUNKED, b"4000\r\n" + b" " * 0x4000 + b"\r\n"),
        (CHUNKED + b"1;extension=", b"a" * 16384),
        (CHUNKED + b"0\r\n", b"X-Trailer: a\r\n" * 1024),
        (CHUNKED + b"0\r\nX-Trailer: ", b"a" * 16384),
    ]
    calls = [(*each, 0.5) for each in slow] * 25 + [(*each, 0.001) for each in endless] * 3
    for said in beside_ordinary_reviews(server, send_until_cut_off, calls):
        assert not said or said.startswith(b"HTTP/1.1 4"), said


@pytest.mark.parametrize(
    ("manifest", "item", "copies"),
    [(POD, {}, 8), (POD, DEVICES, 8), (WORKLOAD, TEMPLATE, 1)],
    ids=["empty containers", "device containers", "pod templates"],
)
def test_the_largest_reviews_are_answered_or_turned_away(server, manifest, item, copies):
    largest = filled_with(manifest, item, LIMIT)
    statuses = beside_ordinary_reviews(server, post, [(largest,)] * copies + [(largest + b" ",)] * 4)
    assert {200} <= set(statuses[:copies]) <= {200, 429}
    assert set(statuses[copies:]) == {413}


def test_many_reviews_too_small_to_be_queued_are_all_answered(server):
    body = filled_with(WORKLOAD, TEMPLATE, 250_000)
    assert set(beside_ordinary_reviews(server, post, [(body,)] * 8)) == {200}
