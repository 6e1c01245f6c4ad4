"""Finds the control plane's programs, and installs the missing ones from conda-forge."""

import asyncio
import fcntl
import functools
import os
import shutil
import sys
from pathlib import Path

DEFAULT_VERSION = "1.34.3"
# The oldest Kubernetes that the docs promise.
OLDEST_VERSION = "1.30.3"
CHOSEN_VERSION = os.environ.get("SANDBOX_KUBERNETES") or None
KUBERNETES_VERSION = CHOSEN_VERSION or DEFAULT_VERSION

_PACKAGES = {
    "etcd": "etcd=3.4.16",
    "kube-apiserver": "kubernetes-server={version}",
    "kube-controller-manager": "kubernetes-server={version}",
    "kube-scheduler": "kubernetes-server={version}",
    "kubectl": "kubernetes-client={version}",
    "helm": "kubernetes-helm=4.2.0",
    "prometheus": "prometheus=2.34.0",
}
_INSTALL_TIMEOUT = 240


class Unavailable(Exception):
    """A program that the sandbox needs is not on this machine and could not be installed."""


@functools.cache
def binary(name, version=CHOSEN_VERSION):
    """The path of a program: from KUBEBUILDER_ASSETS, else PATH, else the cache.

    A chosen `version` of Kubernetes always comes from the cache, since a program found elsewhere may be any.
    """
    assets = os.environ.get("KUBEBUILDER_ASSETS")
    found = (assets and shutil.which(name, path=assets)) or shutil.which(name)
    if found and not (version and name.startswith("kube")):
        return Path(found).absolute()
    package = _PACKAGES[name].format(version=version or DEFAULT_VERSION)
    try:
        return _installed(package) / "bin" / name
    except Exception as error:  # rattler's errors have no common base
        raise Unavailable(
            f"{name} needs {package}, which could not be installed from conda-forge: "
            f"{str(error) or type(error).__name__}"
        ) from error


def _installed(package):
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "npugate-sandbox"
    prefix = cache / package.replace("=", "-")
    complete = prefix / ".complete"
    if not complete.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with open(cache / ".lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                print(f"Installing {package} from conda-forge into {cache}", file=sys.stderr)
                asyncio.run(asyncio.wait_for(_install(package, prefix), _INSTALL_TIMEOUT))
                complete.touch()
    return prefix


async def _install(package, prefix):
    import rattler

    records = await rattler.solve(
        ["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=False)
