import pytest

from tests.conformance.kubelet import GrpcKubelet
from tests.conformance.trial import Trial


@pytest.fixture(scope="module")
def kubelet(control_plane):
    return control_plane.enter(GrpcKubelet(control_plane))


@pytest.fixture(scope="module")
def extender():
    """A file whose pods npugate schedules overrides this."""


@pytest.fixture(params=["simulated", "real"])
def trial(request, control_plane, kubelet, extender):
    with Trial(control_plane, kubelet, request.param == "real", extender) as trial:
        yield trial
