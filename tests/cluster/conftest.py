"""Each file gets one control plane. A file's VALUES, if it has any, are the chart's values."""

import pytest

from tests.sandbox import Kubelet, Proxy, Release
from tests.sandbox.site import ExtenderClient, Site


@pytest.fixture(scope="module")
def api(control_plane):
    return control_plane.api


@pytest.fixture(scope="module")
def release(control_plane, request):
    return Release(control_plane, getattr(request.module, "VALUES", {"amd": {"enabled": True}}))


@pytest.fixture(scope="module")
def admission(release):
    return release.start_admission()


@pytest.fixture(scope="module")
def kubelet(control_plane):
    return control_plane.enter(Kubelet(control_plane))


@pytest.fixture(scope="module")
def shared_proxy(control_plane):
    return control_plane.enter(Proxy(control_plane))


@pytest.fixture
def proxy(shared_proxy):
    """The extender's way to the API server, healed after the test."""
    yield shared_proxy
    shared_proxy.heal()


@pytest.fixture(scope="module")
def extender_process(release, shared_proxy, kubelet):
    return release.start_extender(proxy=shared_proxy)


@pytest.fixture(scope="module")
def extender(extender_process):
    return ExtenderClient(extender_process.url)


@pytest.fixture
def site(control_plane, admission):
    with Site(control_plane) as site:
        yield site


@pytest.fixture
def raw_site(control_plane, release):
    """A site whose pods skip admission."""
    with Site(control_plane, admit=False) as site:
        yield site
