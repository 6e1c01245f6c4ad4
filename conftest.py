import os

import pytest
from hypothesis import HealthCheck, settings

from tests.sandbox import ControlPlane, Unavailable
from tests.sandbox.process import leads_to_a_cluster

settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")

for _variable in list(filter(leads_to_a_cluster, os.environ)):
    del os.environ[_variable]


@pytest.fixture(scope="module")
def control_plane():
    """An empty cluster, shared by the tests of one file."""
    with ControlPlane() as plane:
        yield plane


def _skip_without_the_sandbox():
    try:
        return (yield)
    except Unavailable as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"NOT TESTED, the sandbox cannot run here: {error}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    return (yield from _skip_without_the_sandbox())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from _skip_without_the_sandbox())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        for plane in ControlPlane.running:
            report.sections += [
                (f"end of {name}", text) for name, text in plane.logs(last=15).items() if text
            ]
    return report
