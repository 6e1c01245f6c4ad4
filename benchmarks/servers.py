"""Starts the servers that are compared, on loopback, and reads what they cost."""

import contextlib
import ctypes
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from benchmarks import objects
from benchmarks.figures import expect
from benchmarks.rig import PENDING, Rig
from tests.sandbox import Client, Process, free_port, manifests
from tests.sandbox.oracle import DIES, Ask, Shape
from tests.sandbox.process import isolated_env
from tests.sandbox.release import CHART, NPUGATE, ROOT

# An installed package has its bytecode, whatever this shell says.
WITH_BYTECODE = {"PYTHONDONTWRITEBYTECODE": ""}

_START_SECONDS = 300


class Server:
    """`client` calls its main port, and `status` the one with /metrics."""

    def __init__(self, side: str, ca_file: Path | None = None) -> None:
        self.side = side
        self.port, self.status_port = free_port(), free_port()
        url = f"{'https' if ca_file else 'http'}://127.0.0.1:{self.port}"
        self.client = Client(url, ca_file=ca_file, timeout=_START_SECONDS)
        self.status = Client(f"http://127.0.0.1:{self.status_port}")

    @contextlib.contextmanager
    def running(self, process: Process, probe: Client) -> Iterator[None]:
        self.process = process
        started = time.perf_counter()
        process.start(wait=False)
        try:
            # Evenly, since a poll that backs off would blur the time.
            while not probe.answers("/readyz"):
                waited = time.perf_counter() - started
                expect(process.running and waited < _START_SECONDS, f"no {self.side}:\n{process.log(10)}")
                time.sleep(0.02)
            self.seconds_to_ready = time.perf_counter() - started
            yield
        finally:
            process.stop()

    @property
    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024 / 1e6

    def filter(self, pod: dict, nodes: Sequence[str]) -> str | None:
        """The node chosen. `took` is then the round trip, without the rig's own JSON work."""
        body = msgspec.json.encode({"Pod": pod, "Nodes": None, "NodeNames": nodes})
        started = time.perf_counter()
        response = self.client.request("POST", "/filter", body)
        self.took = time.perf_counter() - started
        answer = response.checked()
        expect(not answer.get("Error"), f"{self.side}'s filter failed: {answer.get('Error')}")
        chosen = answer.get("NodeNames") or []
        expect(len(chosen) <= 1 and all(name in nodes for name in chosen), f"{self.side} chose {chosen}")
        return chosen[0] if chosen else None


def cpu_seconds(process: Process) -> float:
    """Of all its threads."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock)):
        raise OSError(error, f"cannot read the CPU clock of {process.name}")
    return time.clock_gettime(clock.value)


def device_config(rig: Rig, paired: bool = True) -> Path:
    """Both sides read the chart's own file."""
    text = (CHART / "files/device-config.yaml").read_text()
    path = rig.plane.new_path("device-config.yaml")
    path.write_text(text if paired else text.replace("superPod: true", "superPod: false"))
    return path


@contextlib.contextmanager
def extender(rig: Rig, side: str, paired: bool = True, flags: Sequence[str] = ()) -> Iterator[Server]:
    """The side may also be `empty`, which chooses no node."""
    server, config = Server(side), device_config(rig, paired)
    if side == "npugate":
        process = _npugate(rig, server, config, "scheduler", f"--kubeconfig={rig.plane.kubeconfig}", *flags)
        with server.running(process, server.status):
            yield server
        return
    if side == "empty":
        with server.running(_empty(rig, server), server.client):
            yield server
        return
    _report_inventories(rig)
    with server.running(_hami(rig, server, config), server.client):
        # It reads inventories when a node is added, or else every 15 s, and holds filter calls until then.
        rig.plane.api.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "nudge"}})
        rig.plane.api.delete("/api/v1/nodes/nudge")
        server.filter(objects.pod("ready", Shape(DIES, (Ask(2),)), PENDING), [])
        yield server


@contextlib.contextmanager
def webhook(rig: Rig, side: str, paired: bool = True) -> Iterator[Server]:
    """Serves /webhook over TLS. The side may also be `empty`."""
    folder = rig.plane.folder / "certs"
    if not folder.exists():
        issue = [NPUGATE, "certs", f"--out={folder}"]
        subprocess.run(issue, check=True, capture_output=True, env=isolated_env(), timeout=60)
    cert, key = folder / "tls.crt", folder / "tls.key"
    server, config = Server(side, folder / "ca.crt"), device_config(rig, paired)
    if side == "npugate":
        process = _npugate(rig, server, config, "admission", f"--tls-cert={cert}", f"--tls-key={key}")
    elif side == "HAMi":
        process = _hami(rig, server, config, f"--cert_file={cert}", f"--key_file={key}")
    else:
        process = _empty(rig, server, cert, key)
    with server.running(process, server.status if side == "npugate" else server.client):
        yield server


def _empty(rig: Rig, server: Server, *tls: Path) -> Process:
    return rig.plane.process("empty", [sys.executable, ROOT / "benchmarks/empty.py", server.port, *tls])


def _npugate(rig: Rig, server: Server, config: Path, role: str, *extra: str) -> Process:
    args = [
        f"--listen=127.0.0.1:{server.port}",
        f"--status-listen=127.0.0.1:{server.status_port}",
        f"--device-config-file={config}",
        f"--scheduler-name={objects.SCHEDULER}",
        "--log-level=error",
    ]
    return rig.plane.process("npugate", [NPUGATE, "serve", role, *args, *extra], env=WITH_BYTECODE)


def _hami(rig: Rig, server: Server, config: Path, *extra: str) -> Process:
    args = [
        f"--http_bind=127.0.0.1:{server.port}",
        f"--metrics-bind-address=127.0.0.1:{server.status_port}",
        f"--device-config-file={config}",
        f"--scheduler-name={objects.SCHEDULER}",
        "--enable-ascend",
        "--kube-qps=5000",
        "--kube-burst=10000",
        "--legacy_stderr_threshold_behavior=false",
        "--stderrthreshold=ERROR",
    ]
    return rig.plane.process("HAMi", [rig.hami, *args, *extra], env={"KUBECONFIG": str(rig.plane.kubeconfig)})


def _report_inventories(rig: Rig) -> None:
    """HAMi ignores a node whose handshake it has already answered, until the plugin reports again."""

    def report(node: dict) -> None:
        annotations = manifests.annotations_of(node)
        handshakes = [key.replace("-register-", "-handshake-") for key in annotations if "-register-" in key]
        answered = [key for key in handshakes if annotations[key].startswith("Requesting")]
        if answered:
            fresh = dict.fromkeys(answered, time.strftime("Reported_%Y.%m.%d %H:%M:%S"))
            rig.plane.api.patch(
                f"/api/v1/nodes/{node['metadata']['name']}", {"metadata": {"annotations": fresh}}
            )

    rig.each(report, rig.plane.api.items("/api/v1/nodes"))
