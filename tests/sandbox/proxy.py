"""A loopback proxy in front of the real API server, which breaks watches and Bindings on demand."""

import collections
import contextlib
import json
import select
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from tests.sandbox.client import NO_ANSWER, ApiError, Client
from tests.sandbox.process import free_port


def _failure(code, reason):
    return {
        "kind": "Status",
        "apiVersion": "v1",
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": reason,
    }


class Trap:
    """Catches one Binding. `caught` is set once it is held, and `status` is the API server's answer to it."""

    def __init__(self, kind, status=None):
        self.kind = kind
        self.status = status
        self.caught = threading.Event()
        self.released = threading.Event()
        self.sender = select.poll()

    def is_abandoned(self):
        """Whether the sender of the held Binding has hung up."""
        return bool(self.sender.poll(0))

    def release(self):
        self.released.set()


class _Watch:
    def __init__(self, path):
        self.path = path
        self.events = collections.deque()
        self.changed = threading.Event()
        self.fate = None

    def meet(self, fate):
        self.fate = fate
        self.changed.set()


class Proxy:
    """Passes requests on with the caller's own token. Use it in a `with` block.

    Set `lag` to deliver every watch event that many seconds late. `requests` counts (method, path) pairs,
    with WATCH as a method.
    """

    def __init__(self, plane):
        self.lag = 0.0
        self.requests = collections.Counter()
        self.url = f"http://127.0.0.1:{(port := free_port())}"
        self._plane = plane
        self._clients = {}
        self._frozen = False
        self._watches = set()
        self._expired = set()
        self._armed, self._held = collections.deque(), set()
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.proxy = self

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        self.heal()
        self.cut()

    @property
    def watched(self):
        """The paths of the watches that are open."""
        return {watch.path for watch in list(self._watches) if not watch.fate}

    def freeze(self):
        """Holds back the events of all watches, new ones too, until `heal`."""
        self._frozen = True

    def heal(self):
        """Ends lag and freezing, and lets go of every Binding."""
        self._frozen, self.lag = False, 0.0
        self._armed.clear()
        for trap in list(self._held):
            trap.release()

    def cut(self):
        """Breaks the open watches. Events that were held back are lost."""
        self._end_watches("cut")

    def silence(self):
        """The open watches never send again, and never close. New ones work."""
        self._end_watches("silent")

    def expire(self, as_http_status=False):
        """Ends the open watches with a 410 event, or breaks them and gives their successors HTTP 410."""
        self._expired = self.watched if as_http_status else set()
        self._end_watches("cut" if as_http_status else "expired")

    def fail_binding(self, status=500):
        """Refuses the next Binding, which never reaches the API server."""
        return self._arm(Trap("fail", status))

    def withhold_answer(self, late=False):
        """Lets the next Binding land. On release its sender gets the answer if `late`, else nothing."""
        return self._arm(Trap("answer late" if late else "never answer"))

    def delay_binding(self):
        """Breaks the next Binding's connection at once, and delivers that Binding on release."""
        return self._arm(Trap("deliver late"))

    def _arm(self, trap):
        self._armed.append(trap)
        return trap

    def _hold(self, trap):
        self._held.add(trap)
        trap.caught.set()
        trap.released.wait()
        self._held.discard(trap)

    def _end_watches(self, fate):
        for watch in list(self._watches):
            watch.meet(fate)

    def _upstream(self, authorization):
        if authorization not in self._clients:
            token = authorization.partition(" ")[2]
            self._clients[authorization] = Client(self._plane.url, token, self._plane.ca_file, timeout=900)
        return self._clients[authorization]


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        # If either side goes away, the other sees a broken connection, as it would with no proxy.
        with contextlib.suppress(*NO_ANSWER):
            super().handle()

    def do_GET(self):
        self.proxy = self.server.proxy
        self.api = self.proxy._upstream(self.headers.get("Authorization", ""))
        path, _, query = self.path.partition("?")
        query = dict(parse_qsl(query))
        watching = query.pop("watch", "").lower() in ("true", "1")
        self.proxy.requests["WATCH" if watching else self.command, path] += 1
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
        if watching:
            self._watch(path, query)
        elif path.endswith(("/binding", "/bindings")) and (trap := self._next_trap()):
            self._spring(trap, body)
        else:
            answer = self._forward(body)
            self._answer(answer.status, answer.content)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def _next_trap(self):
        with contextlib.suppress(IndexError):
            return self.proxy._armed.popleft()

    def _forward(self, body):
        return self.api.request(self.command, self.path, body, content_type=self.headers.get("Content-Type"))

    def _answer(self, status, content):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def _spring(self, trap, body):
        if trap.kind == "fail":
            trap.caught.set()
            self._answer(trap.status, json.dumps(_failure(trap.status, "refused by the proxy")).encode())
            return
        self.close_connection = True
        if trap.kind == "deliver late":
            self.connection.shutdown(socket.SHUT_RDWR)
            self.proxy._hold(trap)
            trap.status = self._forward(body).status
            return
        answer = self._forward(body)
        trap.status = answer.status
        trap.sender.register(self.connection, select.POLLIN)
        self.proxy._hold(trap)
        if trap.kind == "answer late":
            self._answer(answer.status, answer.content)

    def _watch(self, path, query):
        if path in self.proxy._expired:
            self.proxy._expired.discard(path)
            self._answer(410, json.dumps(_failure(410, "Expired")).encode())
            return
        self.close_connection = True
        watch = _Watch(path)
        self.proxy._watches.add(watch)
        try:
            self.send_response(200)
            for header in (
                ("Content-Type", "application/json"),
                ("Transfer-Encoding", "chunked"),
                ("Connection", "close"),
            ):
                self.send_header(*header)
            self.end_headers()
            threading.Thread(target=self._read_events, args=[watch, path, query], daemon=True).start()
            self._relay(watch)
        finally:
            watch.fate = "cut"
            self.proxy._watches.discard(watch)

    def _read_events(self, watch, path, query):
        def queue(item):
            watch.events.append((time.monotonic(), item))
            watch.changed.set()

        try:
            for event in self.api.watch(path, **query):
                if watch.fate:
                    return
                queue(event)
            queue("end")
        except ApiError as error:
            queue({"type": "ERROR", "object": _failure(error.status, error.message)})
            queue("end")
        except NO_ANSWER:
            queue("break")

    def _relay(self, watch):
        hangup = select.poll()
        hangup.register(self.connection, select.POLLIN)
        while watch.fate != "cut" and not hangup.poll(0):
            if watch.fate == "expired":
                self._send_event({"type": "ERROR", "object": _failure(410, "Expired")})
                item = "end"
            elif self._is_due(watch):
                item = watch.events.popleft()[1]
            else:
                watch.changed.wait(0.05)
                watch.changed.clear()
                continue
            if item == "end":
                self.wfile.write(b"0\r\n\r\n")
            if item in ("end", "break"):
                return
            self._send_event(item)

    def _is_due(self, watch):
        if watch.fate or self.proxy._frozen or not watch.events:
            return False
        return watch.events[0][0] + self.proxy.lag <= time.monotonic()

    def _send_event(self, event):
        line = json.dumps(event).encode() + b"\n"
        self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
