"""The programs that the user builds, and the isolation without which they are not run."""

import os
from pathlib import Path

import pytest

from tests.sandbox import operators
from tests.sandbox.process import has_only_loopback

VARIABLES = (
    "ASCEND_PLUGIN",
    "ASCEND_SOURCE",
    "AMD_PLUGIN",
    "HAMI",
    "HAMI_CHART",
    "VOLCANO",
    *operators.VARIABLES,
)


def peer(variable):
    """The path in an environment variable. Without one, the test is listed as not tested, in CI too."""
    if not os.environ.get(variable):
        pytest.skip(f"NOT TESTED, it needs `make conformance {variable}=path`")
    # The real programs listen on every address.
    if not has_only_loopback():
        pytest.skip("NOT TESTED, only `make conformance` runs the real programs, with no network around them")
    return Path(os.environ[variable])


def given_operators(*variables):
    """The paths of those of these programs that are given."""
    return {variable: peer(variable) for variable in variables if os.environ.get(variable)}
