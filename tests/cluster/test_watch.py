"""The ledger stays true through broken watches and restarts."""

import pytest

from tests.sandbox import manifests, wait_for
from tests.sandbox.kubelet import STAY
from tests.sandbox.manifests import AMD, MODE, rows_key
from tests.sandbox.site import ExtenderClient, grants, indexes

B3 = "Ascend910B3"
WHOLE = {B3: 1, f"{B3}-memory": 65536}


@pytest.fixture
def miss_changes(api, raw_site, extender):
    """Gives a function that changes the cluster, and returns one that waits for the extender to catch up."""
    site = raw_site
    freed, taken, removed = (site.node(B3, 1) for _ in range(3))
    extender.wait_for_node(removed, B3)
    leaving = site.foreign_pod(freed, {rows_key(B3): f"{freed}-0,{B3},65536,0:;"}, WHOLE)
    probe = site.pod(WHOLE)
    wait_for(lambda: extender.refusal(probe, freed), "the first pod to count")

    def change():
        api.delete(api.path(leaving), gracePeriodSeconds=0)
        site.foreign_pod(taken, {rows_key(B3): f"{taken}-0,{B3},65536,0:;"}, WHOLE)
        api.delete(f"/api/v1/nodes/{removed}")
        expected = {freed: True, taken: False, removed: False, site.node(B3, 1): True}

        def caught_up():
            return {
                node: bool(extender.filter(probe, node).get("NodeNames")) for node in expected
            } == expected

        return caught_up

    return change


BREAKS = {
    "410 event": lambda proxy: proxy.expire(),
    "410 status": lambda proxy: proxy.expire(as_http_status=True),
    "cut": lambda proxy: proxy.cut(),
    "silence": lambda proxy: proxy.silence(),
}


@pytest.mark.parametrize("how", BREAKS)
def test_changes_lost_with_a_watch_are_recovered(proxy, miss_changes, how):
    lists = proxy.requests["GET", "/api/v1/nodes"]
    proxy.freeze()
    caught_up = miss_changes()
    assert not caught_up()
    wait_for(lambda: proxy.watched >= {"/api/v1/nodes", "/api/v1/pods"}, "watches to break")
    BREAKS[how](proxy)
    proxy.heal()
    wait_for(caught_up, "the extender to catch up", timeout=120)
    if how.startswith("410"):
        assert proxy.requests["GET", "/api/v1/nodes"] > lists


def test_changes_lost_in_an_api_server_restart_are_recovered(
    control_plane, raw_site, extender, proxy, miss_changes
):
    proxy.freeze()
    caught_up = miss_changes()
    control_plane.apiserver.kill()
    proxy.cut()
    proxy.heal()
    control_plane.apiserver.start()
    wait_for(caught_up, "the extender to catch up")
    extender.place(pod := raw_site.pod(WHOLE), raw_site.node(B3, 1))
    raw_site.served(pod)


def test_an_extender_that_has_not_synced_answers_with_errors(control_plane, release, raw_site):
    node, pod = raw_site.node(B3, 1), raw_site.pod(WHOLE)
    # Starting a role takes a token from the API server, so this one is made before the pause.
    process = release.start_extender(wait=False)
    process.kill()
    control_plane.apiserver.pause()
    try:
        process.start(wait=False)
        early = ExtenderClient(process.url)
        wait_for(lambda: process.status.answers("/healthz"), "the status port")
        assert not process.ready()
        assert early.filter(pod, node)["Error"]
        assert early.bind(pod, node)
    finally:
        control_plane.apiserver.resume()
    process.wait_ready()
    assert early.refusal(pod, node) == ""
    assert process.stop() == 0


def soft(memory, core, **more):
    return {B3: 1, f"{B3}-memory": memory, f"{B3}-core": core} | more


def test_a_restart_rebuilds_the_same_ledger(raw_site, extender, extender_process):
    site, mode = raw_site, {MODE: "hami-core"}
    paired, shared, amd = (
        site.node("Ascend910C", 6),
        site.node(B3, 4, soft=True, devcore=150),
        site.node(AMD, 1),
    )

    def on(index):
        return mode | {manifests.pin_key(B3): f"{shared}-{index}"}

    module = {"Ascend910C": 2, "Ascend910C-memory": 65536}
    gpu = {"amd.com/gpu": 1, "amd.com/gpumem": 1024}
    placed = [
        (paired, site.pod(module)),
        (paired, site.pod(module)),
        (shared, site.pod(soft(1024, 100), annotations=on(0))),
        (shared, site.pod(soft(1024, 10), annotations=on(1) | {"hami.io/gpu-scheduler-policy": "mutex"})),
        (shared, site.pod(soft(60000, 10, kind="init"), soft(1024, 10), annotations=on(2) | {STAY: "Init"})),
        (shared, site.pod(soft(30000, 40, kind="sidecar"), soft(30000, 40), annotations=on(3))),
        (amd, site.pod(gpu | {"amd.com/gpucores": 50})),
    ]
    for node, pod in placed:
        extender.place(pod, node)
        site.served(pod)

    # The probes share a UID, so each takes over the reservation of the last.
    probes = [(paired, manifests.pod("p", module | {"Ascend910C": count})) for count in (2, 4)]
    probes += [
        (shared, manifests.pod("p", soft(size, 10), annotations=on(n)))
        for n in range(4)
        for size in (5536, 5537)
    ]
    probes += [(amd, manifests.pod("p", gpu | {"amd.com/gpucores": share})) for share in (50, 52)]
    for _, probe in probes:
        probe["metadata"]["uid"] = "p"

    before = [extender.refusal(probe, node) for node, probe in probes]
    assert [number for number, refusal in enumerate(before) if not refusal] == [0, 6, 8, 10]
    extender_process.restart()
    assert [extender.refusal(probe, node) for node, probe in probes] == before

    extender.place(last := site.pod(module), paired)
    holders = [site.served(pod) for pod in (placed[0][1], placed[1][1], last)]
    assert sorted(die for pod in holders for die in indexes(grants(pod, "Ascend910C")[0])) == list(range(6))
    assert "CardInsufficientMemory" in extender.refusal(site.pod(module), paired)
