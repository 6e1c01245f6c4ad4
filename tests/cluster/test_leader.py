"""Only the replica whose kube-scheduler holds the Lease does the work that goes by the clock."""

import time

import pytest

from tests.cluster.gangs import WHOLE, end, gang, nodes, placed
from tests.offline import C910
from tests.sandbox import wait_for
from tests.sandbox.manifests import annotations_of
from tests.sandbox.release import NAMESPACE
from webhook.wire.keys import PLAN

VALUES = {"scheduler": {"reserveAfter": "1s", "gangTimeout": "3s"}}
LEASE = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/npugate-scheduler"


@pytest.fixture(scope="module", autouse=True)
def kube_scheduler(release, extender_process):
    return release.start_kube_scheduler(extender_process)


def test_a_replica_that_nobody_has_called_leads_and_reports_a_partial_gang(site, extender, extender_process):
    nodes(site, extender, None, None)
    pods = gang(site, "g", 2)
    placed(site, pods)
    extender_process.kill()
    end(site, pods[1])
    extender_process.start()
    assert "has only 1 of 2 members bound" in site.event(pods[0], "GangPartial")["message"]
    assert "npugate_extender_requests_total{" not in extender_process.status.request("GET", "/metrics").text


def test_a_replica_that_is_called_reserves_nothing_while_another_holds_the_lease(
    site, extender, extender_process, kube_scheduler
):
    [name] = nodes(site, extender, None)
    site.served(site.pod({C910: 2}))
    kube_scheduler.kill()

    def hold(identity):
        site.api.patch(LEASE, {"spec": {"holderIdentity": identity, "leaseDurationSeconds": 600}})

    def is_reserved():
        return PLAN in annotations_of(site.api.refresh(waiter))

    hold("another-pod_1")
    time.sleep(3)  # The Lease is read every 2 s.
    waiter = site.pod(WHOLE)
    assert extender.refusal(waiter, name)
    with pytest.raises(TimeoutError):
        wait_for(is_reserved, "a reservation", 4)
    hold(f"{extender_process.hostname}_1")
    wait_for(is_reserved, "a reservation, now that it leads")
