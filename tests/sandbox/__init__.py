"""A real control plane on loopback, with simulated nodes. See docs/sandbox.md."""

from tests.sandbox.binaries import Unavailable, binary
from tests.sandbox.client import ApiError, Client
from tests.sandbox.control_plane import ControlPlane
from tests.sandbox.kubelet import Kubelet
from tests.sandbox.process import Process, free_port, wait_for
from tests.sandbox.proxy import Proxy
from tests.sandbox.release import Release

__all__ = [
    "ApiError",
    "Client",
    "ControlPlane",
    "Kubelet",
    "Process",
    "Proxy",
    "Release",
    "Unavailable",
    "binary",
    "free_port",
    "wait_for",
]
