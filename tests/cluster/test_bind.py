"""The bind protocol: the node lock, the plugins' limits, and Bindings that go wrong."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from tests.faults.rig import Gate, Replica
from tests.sandbox import wait_for
from tests.sandbox.kubelet import STAY
from tests.sandbox.manifests import AMD, LOCK, annotations_of, rows_key
from tests.sandbox.site import ExtenderClient, grants

B3 = "Ascend910B3"
WHOLE = {B3: 1, f"{B3}-memory": 65536}
GPU = {"amd.com/gpu": 1}


@pytest.fixture
def site(raw_site):
    return raw_site


@pytest.fixture
def node(site, extender):
    """A node with room for one pod."""
    extender.wait_for_node(name := site.node(B3, 1), B3)
    return name


@pytest.fixture
def background():
    with ThreadPoolExecutor() as pool:
        yield pool.submit


@pytest.fixture
def second_extender(release):
    started = []

    def start(*args, proxy):
        started.append(release.start_extender(*args, proxy=proxy))
        return ExtenderClient(started[-1].url)

    yield start
    for process in started:
        process.kill()


def assert_served_its_own(site, kubelet, pod, chip):
    uid = pod["metadata"]["uid"]
    rows = [[grant.uuid for grant in row] for row in grants(site.served(pod), chip) if row]
    assert [(given.source, given.devices) for given in kubelet.given[uid].values()] == [
        (uid, row) for row in rows
    ]


def assert_keeps_waiting(proxy, node, placing):
    """A bind that waits looks at the node or its pods again and again. One that does not is done by then."""

    def looks():
        return proxy.requests["GET", f"/api/v1/nodes/{node}"] + proxy.requests["GET", "/api/v1/pods"]

    before = looks()
    wait_for(lambda: placing.done() or looks() >= before + 4, "the bind to look again")
    assert not placing.done(), placing.exception()


def test_a_binding_carries_all_that_the_plugin_reads(api, site, extender, kubelet, node):
    kubelet.stall(node)
    extender.place(pod := site.pod({}, WHOLE), node)
    pod = api.refresh(pod)
    written = annotations_of(pod)
    assert written[rows_key(B3)] == written[rows_key(B3, "to-allocate")] == f";{node}-0,{B3},65536,0:;"
    assert (written["hami.io/vgpu-node"], written["hami.io/bind-phase"]) == (node, "allocating")
    assert all(written[key].isdigit() for key in ("hami.io/vgpu-time", "hami.io/bind-time", "predicate-time"))
    assert site.lock(node).split(",")[1:] == [site.name, pod["metadata"]["name"]]
    wait_for(
        lambda: api.refresh(pod)["metadata"]["labels"].get("hami.io/vgpu-node") == node, "the node label"
    )
    kubelet.resume(node)
    site.served(pod)
    assert site.lock(node) is None


@pytest.mark.parametrize("status", [403, 429, 500])
def test_a_failed_bind_leaves_no_reservation_and_no_lock(site, extender, proxy, node, status):
    pod = site.pod(WHOLE)
    assert extender.refusal(pod, node) == ""
    proxy.fail_binding(status)
    assert "refused by the proxy" in extender.bind(pod, node)
    assert (site.node_of(pod), site.lock(node)) == (None, None)
    assert extender.refusal(site.pod(WHOLE), node) == ""
    assert "refused by the proxy" in site.event(pod, "BindingFailed")["message"]


def test_a_binding_that_conflicts_is_tried_again(site, extender, kubelet, proxy, node):
    trap = proxy.fail_binding(409)
    extender.place(pod := site.pod(WHOLE), node)
    assert trap.caught.is_set()
    assert_served_its_own(site, kubelet, pod, B3)


def test_a_binding_that_landed_unanswered_keeps_its_device_and_its_lock(site, extender, kubelet, proxy, node):
    pod, rival = site.pod(WHOLE), site.pod(WHOLE)
    kubelet.stall(node)
    proxy.freeze()
    proxy.withhold_answer().release()
    assert extender.refusal(pod, node) == ""
    extender.bind(pod, node)
    assert site.node_of(pod) == node
    assert site.lock(node).endswith(pod["metadata"]["name"])
    assert "CardInsufficientMemory" in extender.refusal(rival, node)
    kubelet.resume(node)
    assert_served_its_own(site, kubelet, pod, B3)


def test_a_binding_delivered_after_it_was_given_up_cannot_land(site, extender, proxy, node):
    late, successor = site.pod(WHOLE), site.pod(WHOLE)
    trap = proxy.delay_binding()
    assert extender.refusal(late, node) == ""
    assert extender.bind(late, node)
    extender.place(successor, node)
    trap.release()
    assert wait_for(lambda: trap.status, "the late Binding") == 409
    assert (site.node_of(late), site.node_of(successor)) == (None, node)


def test_an_extender_killed_mid_bind_finds_the_booking(
    site, extender, extender_process, proxy, node, background
):
    pod, rival = site.pod(WHOLE), site.pod(WHOLE)
    trap = proxy.withhold_answer()
    background(extender.place, pod, node)
    assert trap.caught.wait(60)
    extender_process.restart()
    assert "CardInsufficientMemory" in extender.refusal(rival, node)
    site.served(pod)


def test_bind_fits_again_on_state_that_the_watch_has_missed(site, extender, proxy, node):
    pod = site.pod(WHOLE)
    proxy.freeze()
    site.foreign_pod(node, {rows_key(B3): f"{node}-0,{B3},65536,0:;"}, WHOLE)
    assert extender.refusal(pod, node) == ""
    assert "CardInsufficientMemory" in extender.bind(pod, node)
    assert (site.node_of(pod), site.lock(node)) == (None, None)


def test_bind_needs_no_reservation(site, extender, kubelet, node):
    pod = site.pod(WHOLE)
    assert extender.bind(pod, node) == ""
    assert_served_its_own(site, kubelet, pod, B3)


def test_a_new_pod_of_the_same_name_is_not_bound(api, site, extender, node):
    old = site.pod(WHOLE, name="web-0")
    assert extender.refusal(old, node) == ""
    api.delete(api.path(old))
    new = site.pod(WHOLE, name="web-0")
    assert extender.bind(old, node)
    assert (site.node_of(new), site.lock(node)) == (None, None)


@pytest.mark.parametrize("landed", [False, True], ids=["on its way", "landed"])
@pytest.mark.parametrize("write", ["lock", "Binding"])
def test_two_extenders_that_both_lead_book_a_device_once(
    control_plane, site, extender, second_extender, node, background, write, landed
):
    gate, first, second = Gate(write, landed), site.pod(WHOLE), site.pod(WHOLE)
    gated = Replica(SimpleNamespace(plane=control_plane, lock=threading.Lock(), gate=gate))
    overtaken = second_extender(proxy=control_plane.enter(gated))
    overtaken.wait_for_node(node, B3)
    assert overtaken.refusal(first, node) == extender.refusal(second, node) == ""
    held = background(overtaken.bind, first, node)
    try:
        wait_for(gate.caught.is_set, f"the first {write}")
        error = extender.bind(second, node)
    finally:
        gate.opened.set()
    wait_for(gate.passed.is_set, f"the answer to the first {write}")
    wins = [True, False] if (write, landed) == ("Binding", True) else [False, True]
    assert [not held.result(), not error] == wins
    assert [site.node_of(pod) == node for pod in (first, second)] == wins


@pytest.mark.parametrize("holder", ["gone", "finished", "served", "unreadable"])
def test_a_dead_lock_is_taken_over_at_once(site, extender, kubelet, holder):
    node = site.node(B3, 2)
    if holder in ("finished", "served"):
        extender.place(earlier := site.pod(WHOLE, name=holder, annotations={STAY: "Pending"}), node)
        site.served(earlier)
        if holder == "finished":
            kubelet.finish(earlier)
    site.set_lock(node, holder)
    if holder == "unreadable":
        site.annotate_node(node, {LOCK: "yesterday,,,"})
    extender.place(pod := site.pod(WHOLE), node)
    assert_served_its_own(site, kubelet, pod, B3)


def test_a_pod_takes_back_the_lock_of_its_own_broken_attempt(site, extender, node):
    pod = site.pod(WHOLE, name="again")
    site.set_lock(node, "again")
    extender.place(pod, node)
    site.served(pod)


def test_a_plugin_that_dies_holding_the_lock_stalls_nothing(site, extender, kubelet, proxy, node):
    proxy.freeze()  # Or the extender could sweep the lock away before we see it.
    kubelet.crash_plugin(node)
    extender.place(victim := site.pod(WHOLE), node)
    wait_for(lambda: victim["metadata"]["uid"] in kubelet.failed, "the plugin to die")
    assert site.lock(node)
    proxy.heal()
    extender.place(pod := site.pod(WHOLE), node)
    assert_served_its_own(site, kubelet, pod, B3)


def test_a_live_lock_is_taken_over_only_after_the_timeout(
    api, site, kubelet, proxy, second_extender, background
):
    impatient = second_extender("--node-lock-timeout=3m", proxy=proxy)
    kubelet.stall(node := site.node(B3, 2))
    stuck, following = site.pod(WHOLE, name="stuck"), site.pod(WHOLE, name="following")
    impatient.place(stuck, node)
    # Past the flag's timeout, and short of the default.
    overdue = datetime.now(UTC) - timedelta(minutes=3, seconds=1)
    bound_then = {"hami.io/bind-time": str(int(overdue.timestamp()))}
    api.patch(api.path(stuck), {"metadata": {"annotations": bound_then}})
    placing = background(impatient.place, following, node)
    assert_keeps_waiting(proxy, node, placing)
    site.annotate_node(node, {LOCK: f"{overdue:%Y-%m-%dT%H:%M:%SZ},{site.name},stuck"})
    placing.result()
    assert site.lock(node).endswith(",following")


@pytest.mark.parametrize(
    ("chip", "containers", "hold_at"),
    [
        (B3, [WHOLE], ("allocate", "c0")),
        (B3, [WHOLE, WHOLE], ("allocate", "c1")),
        (AMD, [GPU], ("erased", "c0")),
    ],
    ids=["before Allocate", "after the early release of the lock", "before AMD checks the lock"],
)
def test_the_next_bind_waits_for_the_plugin(
    site, extender, kubelet, proxy, background, monkeypatch, chip, containers, hold_at
):
    node, first, second = site.node(chip, 3), site.pod(*containers), site.pod(containers[0])
    held, go_on = threading.Event(), threading.Event()

    def hold(step, pod, container):
        if (step, container) == hold_at and not held.is_set():
            held.set()
            go_on.wait()

    monkeypatch.setattr(kubelet, "on_step", hold)
    try:
        extender.place(first, node)
        wait_for(held.is_set, "the plugin to be held")
        placing = background(extender.place, second, node)
        assert_keeps_waiting(proxy, node, placing)
    finally:
        go_on.set()
    placing.result()
    for pod in first, second:
        assert_served_its_own(site, kubelet, pod, chip)
