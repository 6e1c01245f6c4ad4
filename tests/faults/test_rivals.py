"""Races between two extenders that a fault run meets too seldom to be relied on."""

import json
from concurrent.futures import ThreadPoolExecutor
from threading import Lock
from types import SimpleNamespace

import pytest

from tests.cluster.gangs import gang
from tests.faults.reservations import PLAN
from tests.faults.rig import B3, Gate, Replica
from tests.sandbox import Kubelet, Release, wait_for
from tests.sandbox.manifests import node, rows_key
from tests.sandbox.site import ExtenderClient, Site


def test_a_held_binding_cannot_pass_a_quota_that_a_rival_has_since_used_on_another_node(control_plane):
    gate = Gate("Binding", landed=False)
    proxy = control_plane.enter(Replica(SimpleNamespace(plane=control_plane, lock=Lock(), gate=gate)))
    release = Release(control_plane)
    with Kubelet(control_plane), Site(control_plane, admit=False) as site, ThreadPoolExecutor() as pool:
        site.quota({f"limits.huawei.com/{B3}-memory": "65536"})
        # The first name is too long for the hami.io/vgpu-node label.
        long_named = node(f"{'n' * 40}.{'n' * 40}", B3, 1, labels={"kubernetes.io/hostname": "n"})
        nodes = [site.add_node(long_named), site.node(B3, 1)]
        first, second = (site.pod({B3: 1}) for _ in nodes)
        old, new = release.start_extender(proxy=proxy, wait=False), release.start_extender()
        pool.submit(ExtenderClient(old.wait_ready().url).place, first, nodes[0])
        wait_for(gate.caught.is_set, "the first Binding")
        old.kill()
        ExtenderClient(new.url).place(second, nodes[1])
        gate.opened.set()
        wait_for(gate.passed.is_set, "the first Binding's answer")
        assert (site.node_of(first), site.node_of(second)) == (None, nodes[1])
        new.kill()


def test_a_held_binding_cannot_take_the_room_of_a_gang_that_a_rival_has_since_begun(control_plane):
    gate = Gate("Binding", landed=False)
    proxy = control_plane.enter(Replica(SimpleNamespace(plane=control_plane, lock=Lock(), gate=gate)))
    release = Release(control_plane)
    with Kubelet(control_plane), Site(control_plane, admit=False) as site, ThreadPoolExecutor() as pool:
        nodes, lone = [site.node(B3, 1) for _ in range(2)], site.pod({B3: 1})
        old, new = release.start_extender(proxy=proxy, wait=False), release.start_extender()
        pool.submit(ExtenderClient(old.wait_ready().url).place, lone, nodes[0])
        wait_for(gate.caught.is_set, "the lone pod's Binding")
        old.kill()
        pods, rival = gang(site, "g", 2, {B3: 1}, schedulerName="npugate"), ExtenderClient(new.url)
        errors = pool.map(rival.bind, pods, plan_of(rival, pods, nodes))
        wait_for(lambda: any(map(site.node_of, pods)), "the gang's first Binding")
        gate.opened.set()
        wait_for(gate.passed.is_set, "the lone pod's answer")
        assert (site.node_of(lone), list(errors)) == (None, ["", ""])
        new.kill()


def plan_of(extender, pair, nodes):
    """The nodes that a gang of two is given, in the order of its pods."""
    extender.filter(pair[0], *nodes)
    [second] = wait_for(lambda: extender.filter(pair[1], *nodes).get("NodeNames"), "a plan")
    return [*extender.filter(pair[0], *nodes)["NodeNames"], second]


@pytest.fixture
def extender(control_plane):
    process = Release(control_plane, {"scheduler": {"reserveAfter": "1s"}}).start_extender()
    yield ExtenderClient(process.url)
    process.kill()


def rows_on(name):
    return {rows_key(B3): f"{name}-0,{B3},65536,0:;"}


def test_a_turn_that_is_written_while_a_gang_gathers_does_not_undo_its_plan(control_plane, extender):
    with Site(control_plane, admit=False) as site, ThreadPoolExecutor() as pool:
        nodes = [site.node(B3, 1) for _ in range(2)]
        extender.wait_for_node(nodes[1], B3)
        pods = gang(site, "g", 2, {B3: 1}, schedulerName="npugate")
        planned = plan_of(extender, pods, nodes)
        record = {"node": nodes[0], "victims": [], "until": 2**32, "allocation": rows_on(nodes[0])}
        written = {PLAN: json.dumps(record | {"purpose": "turn"})}
        site.api.patch(site.api.path(pods[0]), {"metadata": {"annotations": written}})
        assert list(pool.map(extender.bind, pods, planned)) == ["", ""]
