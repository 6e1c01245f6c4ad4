"""The programs that the user builds, and the isolation without which they are not run."""

import os
import socket
from pathlib import Path

import pytest

VARIABLES = ("ASCEND_PLUGIN", "AMD_PLUGIN", "HAMI", "HAMI_CHART")


def peer(variable):
    """The path in an environment variable. Without one, the test is listed as not tested, in CI too."""
    if not os.environ.get(variable):
        pytest.skip(f"NOT TESTED, it needs `make conformance {variable}=path`")
    # The real programs listen on every address.
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("NOT TESTED, only `make conformance` runs the real programs, with no network around them")
    return Path(os.environ[variable])
