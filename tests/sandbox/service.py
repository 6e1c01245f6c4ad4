"""A stand-in for a Service: spreads TCP connections over the replicas that are ready."""

import contextlib
import itertools
import selectors
import socket
import socketserver
import threading


class Service(socketserver.ThreadingTCPServer):
    """`replicas` is a list that may grow. As with kube-proxy, open connections stay with their replica."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, port, replicas):
        super().__init__(("127.0.0.1", port), _Connection)
        self._replicas = replicas
        self._turn = itertools.count()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def pick(self):
        ready = [replica for replica in self._replicas if replica.running and replica.ready()]
        return ready[next(self._turn) % len(ready)] if ready else None


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        if replica := self.server.pick():
            with (
                contextlib.suppress(OSError),
                socket.create_connection(("127.0.0.1", replica.port)) as backend,
            ):
                _splice(self.request, backend)


def _splice(first, second):
    with selectors.DefaultSelector() as selector:
        for source, sink in (first, second), (second, first):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(source, selectors.EVENT_READ, sink)
        while True:
            for key, _ in selector.select():
                if not (data := key.fileobj.recv(65536)):
                    return
                key.data.sendall(data)
