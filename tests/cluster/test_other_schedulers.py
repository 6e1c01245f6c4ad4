"""Admission alone, before a scheduler whose Bindings say nothing of their pods, with the rule no-grant on."""

import pytest

from tests.sandbox import wait_for
from tests.sandbox.manifests import pod
from tests.sandbox.release import NAMESPACE
from tests.sandbox.site import OPT_OUT, binding, grants, indexes

C = "Ascend910C"
VALUES = {
    "scheduler": {"enabled": False},
    "amd": {"enabled": True},
    "policy": {"allocateFor": ["bare"], "rules": {"no-grant": "deny"}},
}


def bind(site, stored, node):
    return site.api.request("POST", f"{site.api.path(stored)}/binding", binding(stored, node, {}))


def known(site, node):
    """Waits until admission has seen the node, which it labels when no scheduler role does."""
    wait_for(
        lambda: "hami-vnpu-core" in site.api.get(f"/api/v1/nodes/{node}")["metadata"]["labels"], "the label"
    )
    return node


def test_a_pod_that_names_no_scheduler_goes_to_the_listed_one_and_gets_a_module(site, kubelet):
    node, stored = known(site, site.node(C, 4, unhealthy=[1])), site.pod({C: 1})
    assert stored["spec"]["schedulerName"] == "bare"
    assert bind(site, stored, node).ok
    assert indexes(grants(site.served(stored), C)[0]) == [2, 3]


@pytest.mark.parametrize(
    ("options", "fix"),
    [({"schedulerName": "stray"}, 'add "stray" to allocateFor'), ({"labels": OPT_OUT}, "create it again")],
)
def test_any_other_device_pod_is_refused_its_binding(site, options, fix):
    node, stored = known(site, site.node(C, 2)), site.pod({C: 2}, **options)
    assert fix in bind(site, stored, node).message
    assert "has no grant" in site.event(stored, "BindingFailed")["message"]


def test_nor_can_it_name_its_node(site):
    assert "no-grant" in site.api.submit(pod("p", {C: 2}, schedulerName="stray", nodeName="n"), True).message


def test_pods_that_hamis_plugin_does_not_serve_pass(site):
    node = known(site, site.node(C, 2))
    for ask in {}, {"amd.com/gpu": 1}, {"Ascend910": 2}:
        assert bind(site, site.pod(ask, schedulerName="stray"), node).ok


def test_the_rights_go_with_the_key(control_plane, release, admission):
    def may(verb, resource):
        account = f"--as=system:serviceaccount:{NAMESPACE}:npugate-admission"
        return control_plane.kubectl("auth", "can-i", verb, resource, account).returncode == 0

    assert may("patch", "nodes")
    assert may("patch", "pods")
    release.upgrade(VALUES | {"policy": {}})
    wait_for(lambda: not may("patch", "nodes"), "the rights to go")
    assert not any([may("patch", "pods"), may("get", "pods"), may("create", "events")])
    release.upgrade(VALUES)


def test_a_plain_pod_is_bound_while_npugate_is_down(site, admission):
    node, stored = site.node(C, 2), site.pod({}, schedulerName="bare")
    admission.kill()
    assert bind(site, stored, node).ok
    admission.start()
