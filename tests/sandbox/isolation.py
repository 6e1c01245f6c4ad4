"""Runs a command in a network namespace that has only loopback, as other projects' programs must be."""

import os
import shutil
import sys

from tests.sandbox.binaries import Unavailable, binary

_PROGRAMS = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl", "helm")


def without_network(command, tools=()):
    """The command that does so. It exits with the cause if that cannot be done on this machine."""
    if os.geteuid():
        sys.exit("The real programs need root, for their namespaces and the Ascend plugin's driver")
    if missing := [tool for tool in (*tools, "ip", "mount", "unshare") if not shutil.which(tool)]:
        sys.exit(f"The real programs need these on PATH: {', '.join(missing)}")
    try:
        for program in _PROGRAMS:  # Nothing can be downloaded once inside.
            binary(program)
    except Unavailable as error:
        sys.exit(str(error))
    return ["unshare", "--net", "sh", "-ec", 'ip link set lo up; exec "$@"', "sh", *command]
