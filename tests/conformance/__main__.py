"""Runs these tests in a network namespace that has only loopback. Arguments go to pytest."""

import os
import shutil
import sys
from pathlib import Path

from tests.conformance.peers import VARIABLES
from tests.sandbox import Unavailable, binary
from tests.sandbox.process import isolated_env

PROGRAMS = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl", "helm")


def main():
    paths = {name: Path(os.environ[name]).absolute() for name in VARIABLES if os.environ.get(name)}
    for name, path in paths.items():
        if not path.exists():
            sys.exit(f"{name}: {path} does not exist")
    command = [sys.executable, "-m", "pytest", "--override-ini=testpaths=tests/conformance", *sys.argv[1:]]
    if paths:
        if os.geteuid():
            sys.exit("The real plugins need root: the Ascend one loads only a driver that root owns")
        if missing := [tool for tool in ("cc", "ip", "mount", "unshare") if not shutil.which(tool)]:
            sys.exit(f"The real plugins need these on PATH: {', '.join(missing)}")
        try:
            for program in PROGRAMS:  # Nothing can be downloaded once inside.
                binary(program)
        except Unavailable as error:
            sys.exit(str(error))
        command = ["unshare", "--net", "sh", "-ec", 'ip link set lo up; exec "$@"', "sh", *command]
    os.execvpe(command[0], command, isolated_env(**{name: str(path) for name, path in paths.items()}))


if __name__ == "__main__":
    main()
