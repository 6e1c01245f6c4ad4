"""Runs these tests in a network namespace that has only loopback. Arguments go to pytest."""

import os
import sys
from pathlib import Path

from tests.conformance.peers import VARIABLES
from tests.sandbox.isolation import without_network
from tests.sandbox.process import isolated_env


def main():
    paths = {name: Path(os.environ[name]).absolute() for name in VARIABLES if os.environ.get(name)}
    for name, path in paths.items():
        if not path.exists():
            sys.exit(f"{name}: {path} does not exist")
    command = [sys.executable, "-m", "pytest", "--override-ini=testpaths=tests/conformance", *sys.argv[1:]]
    if paths:
        command = without_network(command, ["cc"])
    os.execvpe(command[0], command, isolated_env(**{name: str(path) for name, path in paths.items()}))


if __name__ == "__main__":
    main()
