"""The kubelet's side of the device plugin API, v1beta1, over real gRPC on Unix sockets.

Every field that is used is a string or a message, so protobuf is written out here and needs no compiler.
"""

import collections
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

from tests.sandbox.plugins import AllocateError


class PluginLink:
    """Serves Register in a folder, and follows the plugin that calls it. Use it in a `with` block.

    `on_devices(resource, healthy, total)` is called for each list that the plugin sends.
    """

    def __init__(self, folder, on_devices):
        self._folder, self._on_devices = folder, on_devices
        self._channel = None
        self._healthy = []
        self._pool = ThreadPoolExecutor(1)
        self._server = grpc.server(self._pool)
        self._followers = []

    def __enter__(self):
        handlers = {"Register": grpc.unary_unary_rpc_method_handler(self._register)}
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler("v1beta1.Registration", handlers)]
        )
        self._server.add_insecure_port(f"unix:{self._folder}/kubelet.sock")
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(0).wait(10)
        self._pool.shutdown()
        if self._channel:
            self._channel.close()
        for follower in self._followers:
            follower.join(10)

    def allocate(self, count):
        """The environment for one container. HAMi's plugins count the slots offered, and ignore which."""
        if count > len(self._healthy):
            raise AllocateError(f"{count} slots are asked for, and {len(self._healthy)} are healthy")
        request = _field(1, b"".join(_field(1, slot) for slot in self._healthy[:count]))
        try:
            answer = self._channel.unary_unary("/v1beta1.DevicePlugin/Allocate")(request, timeout=60)
        except grpc.RpcError as error:
            raise AllocateError(f"{error.code().name}: {error.details()}") from error
        (container,) = _fields(answer)[1]
        entries = map(_fields, _fields(container)[1])
        return {entry[1][0].decode(): b"".join(entry[2]).decode() for entry in entries}

    def _register(self, request, _):
        endpoint, resource = (_fields(request)[number][0].decode() for number in (2, 3))
        if self._channel:
            self._channel.close()
        # A restarted plugin must not inherit the old connection's back-off.
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.default_authority", "localhost")]
        self._channel = grpc.insecure_channel(f"unix:{self._folder}/{endpoint}", options)
        self._followers.append(threading.Thread(target=self._follow, args=[self._channel, resource]))
        self._followers[-1].start()
        return b""

    def _follow(self, channel, resource):
        """The stream stays open, or the Ascend plugin's health loop blocks."""
        watch = channel.unary_stream("/v1beta1.DevicePlugin/ListAndWatch")
        with contextlib.suppress(grpc.RpcError):
            for answer in watch(b"", wait_for_ready=True):
                slots = [_fields(slot) for slot in _fields(answer)[1]]
                self._healthy = [slot[1][0] for slot in slots if slot[2] == [b"Healthy"]]
                self._on_devices(resource, len(self._healthy), len(slots))


def _field(number, content):
    size, encoded = len(content), bytearray([number << 3 | 2])
    while size > 0x7F:
        encoded.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*encoded, size]) + content


def _fields(message):
    """The values of each field, by its number."""
    found, rest = collections.defaultdict(list), iter(message)
    for tag in rest:
        assert tag & 0x87 == 2, f"the tag {tag} is not that of a string or a message"
        size = 0
        for position, byte in enumerate(rest):
            size |= (byte & 0x7F) << 7 * position
            if byte < 0x80:
                break
        found[tag >> 3].append(bytes(next(rest) for _ in range(size)))
    return found
