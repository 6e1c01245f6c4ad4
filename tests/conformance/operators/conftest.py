"""What the files that run the real Kueue and job operators share. Each defines `operators` and VALUES."""

import pytest

from tests.sandbox import Kubelet, Release
from tests.sandbox.site import ExtenderClient, Site


@pytest.fixture(scope="module")
def kubelet(control_plane):
    return control_plane.enter(Kubelet(control_plane))


@pytest.fixture(scope="module")
def release(operators, control_plane, request):
    release = Release(control_plane, request.module.VALUES)
    release.start_admission()
    return release


@pytest.fixture(scope="module")
def extender_process(release, kubelet):
    process = release.start_extender()
    process.kube_scheduler = release.start_kube_scheduler(process)
    return process


@pytest.fixture(scope="module")
def extender(extender_process):
    return ExtenderClient(extender_process.url)


@pytest.fixture
def site(extender, control_plane):
    with Site(control_plane) as site:
        yield site
