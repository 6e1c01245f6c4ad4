"""What is booked is what the Ascend plugin and driver really hand out."""

import json

import pytest

from tests.offline import B3, SOFT, Cluster, run, sliced
from tests.sandbox.manifests import MODE, node
from webhook.report.wording import describe

TEMPLATE = {MODE: "template"}


def given(pod):
    """The plugin keeps the last entry for each device."""
    entries = json.loads(pod["metadata"]["annotations"][f"huawei.com/{B3}"])
    last = {entry["UUID"]: entry for entry in entries}
    return [(last[entry["UUID"]]["memory"], last[entry["UUID"]].get("core", 0)) for entry in entries]


@pytest.mark.parametrize("kind", ["init", "sidecar", "app"])
@pytest.mark.parametrize(
    ("devices", "expected"), [(1, [(30000, 40)] * 2), (2, [(30000, 10), (2000, 40)])], ids=["shared", "apart"]
)
def test_no_container_gets_less_than_it_asked(kind, devices, expected):
    cluster = Cluster(node("n", B3, devices, soft=True))
    assert given(cluster.add(sliced(30000, 10, kind=kind), sliced(2000, 40), annotations=SOFT)) == expected


def test_slices_that_must_share_waste_the_least():
    cluster = Cluster(node("n", B3, 2, soft=True))
    pod = cluster.add(sliced(20000), sliced(2000), sliced(3000), annotations=SOFT)
    assert [memory for memory, _ in given(pod)] == [20000, 3000, 3000]


def test_the_refusal_says_why():
    cluster = Cluster(node("n", B3, 1))
    cluster.add(sliced(16384), annotations=TEMPLATE)
    pod = cluster.pod(sliced(16384), sliced(32768), annotations=TEMPLATE)
    demand = cluster.options(pod).pod.demand
    assert describe(cluster.refusal(pod), demand, cluster.cache.settings.catalogue) == (
        "1 device cannot give each container the largest slice, as containers on one NPU need"
    )


def test_a_container_on_several_devices_is_never_raised_on_one():
    cluster = Cluster(node("n", B3, 2, soft=True))
    wide, large = sliced(1000) | {B3: 2}, sliced(2000)
    assert cluster.refusal(cluster.pod(wide, large, annotations=SOFT)).text == "2/2 CardSlicesUnequal"
    assert given(cluster.add(wide, sliced(500), annotations=SOFT)) == [(1000, 0)] * 3


def test_a_quota_counts_the_raised_slices():
    cluster = Cluster(node("n", B3, 1, soft=True))
    cluster.quota({f"limits.huawei.com/{B3}-memory": "5000"})
    pod = cluster.pod(sliced(3000), sliced(1000), annotations=SOFT)
    assert "needs 6000, 5000 of 5000 left" in cluster.refusal(pod).text


def test_a_running_pod_with_unequal_slices_is_booked_as_served_and_found(capsys, tmp_path):
    cluster = Cluster(node("n", B3, 1, soft=True))
    pod = cluster.pod(sliced(4096, 10), sliced(30000, 40), name="old", annotations=SOFT)
    cluster.bind(pod, "n", {f"hami.io/{B3}-devices-allocated": f"n-0,{B3},4096,10:;n-0,{B3},30000,40:;"})
    assert cluster.refusal(cluster.pod(sliced(6000), annotations=SOFT)).text == "1/1 CardInsufficientMemory"
    status, out, _ = run(capsys, "audit", "-o", "json", "--snapshot", cluster.save(tmp_path / "all.json"))
    [finding] = json.loads(out)["items"]
    assert (status, finding["check"], finding["pod"]) == (1, "unequal-slices", "old")
    assert finding["message"].startswith('container "c0" was granted 4096 MiB and 10 % of the cores, but')


@pytest.mark.parametrize("whole_first", [True, False])
@pytest.mark.parametrize("soft", [True, False])
def test_nothing_shares_a_whole_device_that_is_oversold(soft, whole_first):
    cluster = Cluster(node("n", B3, 1, devmem=131072, soft=soft))
    whole = cluster.pod(sliced(65536), annotations=TEMPLATE)
    part = cluster.pod(sliced(16384), annotations=SOFT if soft else TEMPLATE)
    first, second = (whole, part) if whole_first else (part, whole)
    assert cluster.place(first)
    assert cluster.refusal(second).text == "1/1 ExclusiveDeviceAllocateConflict"


def test_templates_run_out_of_ai_cores_where_memory_is_oversold():
    cluster = Cluster(node("n", B3, 1, devmem=131072))
    for _ in range(2):
        cluster.add(sliced(32768), annotations=TEMPLATE)
    assert cluster.refusal(cluster.pod(sliced(16384))).text == "1/1 CardInsufficientAICore"
