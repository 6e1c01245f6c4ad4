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

    def __init__(self, port, replicas, target_port="port"):
        super().__init__(("127.0.0.1", port), _Connection)
        self._replicas, self._target_port = replicas, target_port
        self._turn = itertools.count()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def pick(self):
        """The port of the next ready replica."""
        ready = [replica for replica in self._replicas if replica.running and replica.ready()]
        return getattr(ready[next(self._turn) % len(ready)], self._target_port) if ready else None


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        if port := self.server.pick():
            with (
                contextlib.suppress(OSError),
                socket.create_connection(("127.0.0.1", port)) as backend,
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
