"""Child processes, loopback ports and waiting."""

import functools
import os
import random
import shlex
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

# Below the range of outgoing connections, so that a port stays free while its server restarts.
_PORTS = range(12000, 32000)
_claims = []
_UNDER_HOSTNAME = [sys.executable, "-IS", Path(__file__).with_name("hostname.py")]


def free_port():
    """A loopback TCP port that no other sandbox will pick while this process lives.

    The claim is a UDP socket with the same number, which the kernel gives to one process only.
    """
    for port in random.SystemRandom().sample(_PORTS, 200):
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.1", port))
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
        else:
            _claims.append(claim)
            return port
    raise OSError(f"no free loopback port from {_PORTS.start} to {_PORTS.stop}")


def wait_for(condition, what, timeout=60.0):
    """Polls until condition() is truthy, and returns its value."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.3, 0.2)
    return value


def leads_to_a_cluster(variable):
    return variable == "KUBECONFIG" or variable.startswith("KUBERNETES_SERVICE_")


def isolated_env(**extra):
    """This process's environment, with no way to another cluster and no proxy in front of loopback."""
    env = {name: value for name, value in os.environ.items() if not leads_to_a_cluster(name)}
    return env | {"NO_PROXY": "127.0.0.1,localhost", "no_proxy": "127.0.0.1,localhost"} | extra


@functools.cache
def _reaper():
    """Leads the process group of our children, and kills it when its pipe closes, as it does if we die."""
    return subprocess.Popen(["sh", "-c", "read _; kill -KILL 0"], stdin=subprocess.PIPE, process_group=0)


class Process:
    """A restartable child. Its output is appended to `log_path`; `ready` says when it has started."""

    def __init__(self, name, args, log_path, ready=lambda: True, env=None, hostname=None):
        self.name = name
        self.args = [str(arg) for arg in args]
        self.log_path = Path(log_path)
        self.ready = ready
        self.hostname = hostname
        self._env = env or {}
        self._child = None

    @property
    def pid(self):
        return self._child.pid

    @property
    def running(self):
        return self._child is not None and self._child.poll() is None

    def start(self, wait=True):
        if not self.running:
            with self.log_path.open("ab") as log:
                self._child = subprocess.Popen(
                    [*_UNDER_HOSTNAME, self.hostname, *self.args] if self.hostname else self.args,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd=self.log_path.parent,
                    env=isolated_env(**self._env),
                    process_group=_reaper().pid,
                )
        return self.wait_ready() if wait else self

    def wait_ready(self, timeout=120):
        try:
            wait_for(lambda: not self.running or self.ready(), f"{self.name} to be ready", timeout)
        except TimeoutError as error:
            raise TimeoutError(f"{error}\n{self.log(30)}") from None
        if not self.running:
            raise RuntimeError(f"{self.name} exited: {shlex.join(self.args)}\n{self.log(30)}")
        return self

    def stop(self, timeout=30):
        """Sends SIGTERM, then SIGKILL after the timeout, and returns the exit status."""
        if self.running:
            self._child.terminate()
            self.resume()
            try:
                self._child.wait(timeout)
            except subprocess.TimeoutExpired:
                self.kill()
        return self._child and self._child.returncode

    def kill(self):
        if self.running:
            self._child.kill()
            self._child.wait()

    def restart(self, wait=True):
        """Restarts as after a crash. For a graceful restart, call stop and start."""
        self.kill()
        return self.start(wait)

    def pause(self):
        self._child.send_signal(signal.SIGSTOP)

    def resume(self):
        self._child.send_signal(signal.SIGCONT)

    def log(self, last=None):
        text = self.log_path.read_text(errors="replace") if self.log_path.exists() else ""
        return text if last is None else "\n".join(text.splitlines()[-last:])


def has_only_loopback():
    return [name for _, name in socket.if_nameindex()] == ["lo"]
