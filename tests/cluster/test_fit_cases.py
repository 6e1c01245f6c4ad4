"""The extender's /filter and /bind, called as kube-scheduler calls them, on a real API server."""

import json

import pytest

from tests import cases
from tests.sandbox import manifests, wait_for
from tests.sandbox.kubelet import STAY
from tests.sandbox.manifests import AMD, MODE, inventory_key, rows_key
from tests.sandbox.site import grants, indexes

B3 = "Ascend910B3"
WHOLE = {B3: 1, f"{B3}-memory": 65536}
QUARTER = {B3: 1, f"{B3}-memory": 16384}


@pytest.mark.parametrize("case", cases.load("fit"), ids=lambda case: case["name"])
def test_case(raw_site, extender, extender_process, kubelet, case):
    site, chip = raw_site, case["node"]["chip"]
    node = site.add_node(cases.fit_node(case, site.node_name()))
    extender.wait_for_node(node, chip)
    pods = []
    for number, step in enumerate(case["steps"]):
        pod = cases.fit_pod(case, step, f"step-{number}", node)
        if any(container.get("kind") == "init" for container in step["containers"]):
            pod["metadata"]["annotations"][STAY] = "Init"
        pods.append(pod := site.add_pod(pod))
        if "init_done" in step:
            kubelet.start(pods[step["init_done"]])
            wait_for(lambda: not holds_init(extender_process, node), "the init container to be seen ended")
        refusal = extender.refusal(pod, node)
        if "refused" in step:
            assert step["refused"] in refusal, f"step {number}"
            continue
        assert (refusal, extender.bind(pod, node)) == ("", ""), f"step {number}"
        assert_granted(step, chip, grants(site.served(pod), chip), kubelet.given[pod["metadata"]["uid"]])


def holds_init(process, node):
    containers = process.status.get("/v1/containers", node=node)["items"]
    return any(each["pod"] == "step-0" and each["container"] == "c0" for each in containers)


def assert_granted(step, chip, rows, given):
    assert [len(set(indexes(row))) for row in rows] == [each.get("count", 1) for each in step["containers"]]
    if "gets" in step:
        assert [indexes(row) for row in rows] == step["gets"]
    for position, (row, container) in enumerate(zip(rows, step["containers"], strict=True)):
        due = container | step.get("each_gets", {})
        for grant in row:
            assert grant.memory == due.get("memory", 65536)
            assert grant.cores == step.get("cores", due.get("core", 0))
        if row:
            assert given[f"c{position}"].devices == [grant.uuid for grant in row]


def test_whole_nodes_in_the_request_are_answered_in_kind(api, raw_site, extender):
    other, fitting = raw_site.node("Ascend310P", 1), raw_site.node(B3, 1)
    extender.wait_for_node(fitting, B3)
    nodes = [api.get(f"/api/v1/nodes/{name}") for name in (other, fitting)]
    pod = raw_site.pod(WHOLE)
    answer = extender.request(
        "POST", "/filter", {"Pod": pod, "Nodes": {"items": nodes}, "NodeNames": None}
    ).checked()
    assert answer["Nodes"]["items"] == nodes[1:]
    assert list(answer["FailedAndUnresolvableNodes"]) == [other]
    assert extender.bind(pod, fitting) == ""
    raw_site.served(pod)


def test_a_full_node_is_told_from_one_that_can_never_fit(raw_site, extender):
    small, full = raw_site.node(B3, 1), raw_site.node(B3, 2)
    extender.place(raw_site.pod(QUARTER), full)
    answer = extender.filter(raw_site.pod(WHOLE | {B3: 2}), small, full)
    assert not answer.get("NodeNames")
    assert "1/2 CardInsufficientMemory" in answer["FailedNodes"][full]
    assert "NodeInsufficientDevice" in answer["FailedAndUnresolvableNodes"][small]


def test_the_charts_kube_scheduler_is_spared_a_search_for_victims_unless_it_has_evicted_already(
    raw_site, extender
):
    full = raw_site.node(B3, 1)
    extender.place(raw_site.pod(QUARTER), full)
    pod = raw_site.pod(WHOLE)
    for status, kept, empty in (
        ({}, "FailedAndUnresolvableNodes", "FailedNodes"),
        ({"nominatedNodeName": full}, "FailedNodes", "FailedAndUnresolvableNodes"),
    ):
        offer = {"Pod": pod | {"status": status}, "NodeNames": [full]}
        answer = extender.request("POST", "/gangs/filter", offer).checked()
        assert (answer[kept], answer[empty]) == ({full: "1/1 CardInsufficientMemory"}, {})


@pytest.mark.parametrize(("policy", "best"), [("binpack", 0), ("spread", 1)])
def test_filter_and_prioritize_follow_the_node_policy(raw_site, extender, policy, best):
    idle, used = raw_site.node(B3, 2), raw_site.node(B3, 2)
    extender.place(raw_site.pod(WHOLE), used)
    nodes = [used, idle]
    pod = raw_site.pod(QUARTER, annotations={"hami.io/node-scheduler-policy": policy})
    answer = extender.request(
        "POST", "/prioritize", {"Pod": pod, "Nodes": None, "NodeNames": nodes}
    ).checked()
    scores = {each["Host"]: each["Score"] for each in answer}
    assert 0 <= scores[nodes[1 - best]] < scores[nodes[best]] <= 10
    assert extender.filter(pod, *nodes)["NodeNames"] == [nodes[best]]


def test_a_reservation_holds_until_its_pod_is_deleted(api, raw_site, extender):
    node = raw_site.node(B3, 1)
    extender.wait_for_node(node, B3)
    first, second = raw_site.pod(WHOLE), raw_site.pod(WHOLE)
    assert [extender.refusal(first, node) for _ in range(2)] == ["", ""]
    assert "CardInsufficientMemory" in extender.refusal(second, node)
    api.delete(api.path(first))
    wait_for(lambda: not extender.refusal(second, node), "the reservation to end", timeout=20)


@pytest.mark.parametrize("scheduler", ["hami-scheduler", "volcano"])
def test_another_schedulers_pod_is_adopted_until_it_ends(raw_site, extender, kubelet, scheduler):
    node = raw_site.node(B3, 2)
    rows = {rows_key(B3): f";{node}-1,{B3},65536,0:;"}
    foreign = raw_site.foreign_pod(node, rows, {}, WHOLE, schedulerName=scheduler)
    both = raw_site.pod(WHOLE | {B3: 2})
    wait_for(lambda: "1/2 CardInsufficientMemory" in extender.refusal(both, node), "the pod to be adopted")
    kubelet.finish(foreign)
    extender.place(both, node)


def test_hamis_amd_rows_are_adopted_though_they_skip_containers(raw_site, extender):
    node = raw_site.node(AMD, 1)
    raw_site.foreign_pod(
        node, {rows_key(AMD): f"{node}-0,MI210,1024,48:;"}, {"kind": "init"}, {}, {"amd.com/gpu": 1}
    )
    half = raw_site.pod({"amd.com/gpu": 1, "amd.com/gpumem": 1024, "amd.com/gpucores": 50})
    wait_for(lambda: "CardInsufficientCore" in extender.refusal(half, node), "the pod to be adopted")


def test_annotations_on_an_unbound_pod_book_nothing(api, raw_site, extender):
    node = raw_site.node(B3, 2)
    left_over = {"hami.io/vgpu-node": node, rows_key(B3): f"{node}-0,{B3},65536,0:;"}
    api.patch(api.path(raw_site.pod(WHOLE)), {"metadata": {"annotations": left_over}})
    # Once the extender has seen this later pod, it has seen the first.
    raw_site.foreign_pod(node, {rows_key(B3): f"{node}-1,{B3},65536,0:;"}, WHOLE)
    both = raw_site.pod(WHOLE | {B3: 2})
    wait_for(lambda: "1/2 CardInsufficientMemory" in extender.refusal(both, node), "the bound pod to count")
    extender.place(raw_site.pod(WHOLE), node)


def test_a_terminating_pod_keeps_its_device(api, raw_site, extender):
    node = raw_site.node(B3, 1)
    leaving, waiting = raw_site.pod(WHOLE, annotations={STAY: "Terminating"}), raw_site.pod(WHOLE)
    extender.place(leaving, node)
    api.delete(api.path(raw_site.served(leaving)))
    assert "CardInsufficientMemory" in extender.bind(waiting, node)
    api.delete(api.path(leaving), gracePeriodSeconds=0)
    extender.place(waiting, node)


@pytest.fixture
def two_chip_node(raw_site, extender):
    node = manifests.node(raw_site.node_name(), B3, 2)
    other = manifests.node(node["metadata"]["name"], "Ascend310P", [8])
    node["metadata"]["annotations"] |= other["metadata"]["annotations"]
    node["status"]["allocatable"] |= other["status"]["allocatable"]
    extender.wait_for_node(name := raw_site.add_node(node), B3)
    return name


def assert_only_one_chip_is_out(site, extender, node):
    pod, bystander = site.pod(QUARTER), site.node(B3, 1)
    assert "Unreadable" in wait_for(lambda: extender.refusal(pod, node), "the chip to be taken out")
    assert extender.bind(pod, node)
    extender.place(site.pod({"Ascend310P": 1, "Ascend310P-memory": 3072}), node)
    extender.place(pod, bystander)


DEVICE = {"id": "u", "count": 4, "devmem": 65536, "devcore": 20, "type": B3, "health": True}
BAD_INVENTORIES = {
    "cut short": json.dumps([DEVICE])[:-9],
    "not a list": json.dumps(DEVICE),
    "text for a number": json.dumps([DEVICE | {"devmem": "lots"}]),
    "negative memory": json.dumps([DEVICE | {"devmem": -1}]),
    "one UUID twice": json.dumps([DEVICE, DEVICE | {"index": 1}]),
    "deeply nested": "[" * 50_000,
}


@pytest.mark.parametrize("text", BAD_INVENTORIES.values(), ids=BAD_INVENTORIES)
def test_a_malformed_inventory_takes_out_only_its_chip(raw_site, extender, two_chip_node, text):
    raw_site.annotate_node(two_chip_node, {inventory_key(B3): text})
    assert_only_one_chip_is_out(raw_site, extender, two_chip_node)


@pytest.mark.parametrize(
    "row", ["garbage", "{}-0,Ascend910B3:;", "{}-0,Ascend910B3,lots,0:;", "{}-0,Ascend910B3,-65536,0:;"]
)
def test_a_malformed_grant_takes_out_only_its_chip_until_its_pod_goes(
    api, raw_site, extender, two_chip_node, row
):
    culprit = raw_site.foreign_pod(two_chip_node, {rows_key(B3): row.format(two_chip_node)}, WHOLE)
    assert_only_one_chip_is_out(raw_site, extender, two_chip_node)
    api.delete(api.path(culprit), gracePeriodSeconds=0)
    extender.place(raw_site.pod(QUARTER), two_chip_node)


@pytest.mark.parametrize("key", ["node-scheduler-policy", "gpu-scheduler-policy", "device-scoring-weights"])
def test_a_malformed_preference_that_escaped_admission_is_ignored(raw_site, extender, key):
    node = raw_site.node(B3, 1)
    extender.place(pod := raw_site.pod(WHOLE, annotations={f"hami.io/{key}": "nonsense"}), node)
    assert indexes(grants(raw_site.served(pod), B3)[0]) == [0]


def filter_request(*containers, **options):
    pod = manifests.pod("p", *containers, **options)
    pod["metadata"]["uid"] = "p"
    return {"Pod": pod, "NodeNames": ["n1"]}


BAD_REQUESTS = {
    "not JSON": ("/filter", b"{not json", "JSON"),
    "no pod": ("/filter", {"NodeNames": ["n1"]}, "Pod"),
    "names of the wrong type": ("/filter", filter_request(WHOLE) | {"NodeNames": "n1"}, "NodeNames"),
    "a count that is no quantity": ("/filter", filter_request({B3: "many"}), "many"),
    "a negative amount": ("/filter", filter_request(WHOLE | {f"{B3}-memory": -5}), "-5"),
    "cores above 100": (
        "/filter",
        filter_request(WHOLE | {f"{B3}-core": 120}, annotations={MODE: "hami-core"}),
        "120",
    ),
    "a bind that is a list": ("/bind", [], "object"),
    "a bind with no node": ("/bind", {"PodName": "p", "PodNamespace": "default", "PodUID": "p"}, "Node"),
}


@pytest.mark.parametrize(("route", "body", "cause"), BAD_REQUESTS.values(), ids=BAD_REQUESTS)
def test_a_malformed_request_gets_an_error_that_names_the_cause(
    extender, extender_process, route, body, cause
):
    answer = extender.request("POST", route, body).checked()
    assert cause in answer["Error"]
    assert not answer.get("NodeNames")
    assert extender_process.ready()
