"""Against an API server that lets one write in at a time."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.offline import B3
from tests.sandbox import ControlPlane, wait_for

# Its older limiter refuses at once, where the newer one would queue for seconds first. Admins are exempt.
LIMITS = ["--enable-priority-and-fairness=false", "--max-mutating-requests-inflight=1"]


@pytest.fixture(scope="module")
def control_plane():
    with ControlPlane(LIMITS) as plane:
        yield plane


@pytest.fixture(scope="module")
def extender_process(release, kubelet):
    """With no proxy, which would drop Retry-After."""
    return release.start_extender()


def refused(api):
    counts = re.findall(
        r'^apiserver_request_total\{code="429".* (\d+)$', api.request("GET", "/metrics").text, re.M
    )
    return sum(map(int, counts))


def test_a_throttled_bind_waits_as_told_and_lands(api, raw_site, extender):
    placements = [(raw_site.pod({B3: 1}), raw_site.node(B3, 1)) for _ in range(8)]
    extender.wait_for_node(placements[-1][1], B3)
    with ThreadPoolExecutor(len(placements)) as pool:
        errors = list(pool.map(lambda each: extender.bind(*each), placements))
    assert errors == [""] * len(placements)
    assert [raw_site.node_of(pod) for pod, _ in placements] == [node for _, node in placements]
    wait_for(lambda: refused(api), "the API server to have refused a call")
