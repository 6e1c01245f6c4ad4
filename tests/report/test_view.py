"""The view, and the metrics and command line that are told from it."""

import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.offline import B3, C910, SOFT, Cluster, run, sliced
from tests.sandbox.manifests import AMD, inventory_key, node, rows_key
from webhook.report.metrics import families, node_series, quota_series
from webhook.report.view import container_views, node_view

HOSTILE = 'a"} 1\nfake_metric 9\\\x1b[2J\x9b\u202e'


def samples(cluster, name="n"):
    cache = cluster.cache
    series = node_series(cache, name, "legacy") | quota_series(cache, "legacy")
    text = "".join(heading + series.get(family, "") for family, heading in families("legacy").items())
    assert text.replace("\n", "").isprintable()
    return {family.name: family.samples for family in text_string_to_metric_families(text)}


def values(cluster, metric):
    return [sample.value for sample in samples(cluster)[metric]]


def test_half_an_amd_card_reads_50_and_32_in_legacy():
    cluster = Cluster(node("n", AMD, 1))
    cluster.add(
        {"kind": "init"}, {"amd.com/gpu": 1, "amd.com/gpumem": 1024, "amd.com/gpucores": 50}, name="p"
    )
    found = samples(cluster)
    device = {"node": "n", "device_uuid": "n-0", "device_index": "0", "device_type": "AMD Instinct MI210"}
    container = {
        "namespace": "default",
        "node": "n",
        "pod": "p",
        "container_index": "1",
        "device_uuid": "n-0",
    }
    assert found["hami_gpu_core_allocated_ratio"][0][1:3] == (device | {"zone": "vGPU"}, 50)
    assert found["hami_vgpu_core_allocated_ratio"][0][1:3] == (container | {"zone": "vGPU"}, 50)
    assert found["hami_container_vcore_allocated"][0].labels["container_pod_uuid"] == "c1:uid-p"
    assert {name: each[0].value for name, each in found.items() if "core" in name.lower()} == {
        "npugate_namespace_cores": 50,
        "npugate_node_booked_cores": 50,
        "npugate_node_cores": 100,
        "hami_gpu_core_limit_ratio": 100,
        "hami_gpu_core_allocated_ratio": 50,
        "hami_vgpu_core_allocated_ratio": 50,
        "hami_container_vcore_allocated": 50,
        "GPUDeviceCoreLimit": 64,
        "GPUDeviceCoreAllocated": 32,
        "vGPUCoreAllocated": 32,
    }
    assert values(cluster, "hami_vgpu_memory_allocated_bytes") == [2**30]


@pytest.mark.parametrize(
    ("manifest", "container", "each", "device"),
    [
        (
            node("n", AMD, 1, devcore=304),
            {"amd.com/gpu": 1, "amd.com/gpumem": 1, "amd.com/gpucores": 1},
            1,
            7,
        ),
        (
            node("n", AMD, 1, devcore=60),
            {"amd.com/gpu": 1, "amd.com/gpumem": 1, "amd.com/gpucores": 1},
            2,
            12,
        ),
        (node("n", "Ascend310P", 1), sliced(3072, chip="Ascend310P"), 14, 99),
    ],
)
def test_a_devices_share_is_summed_before_it_is_rounded(manifest, container, each, device):
    cluster = Cluster(manifest)
    for _ in range(7):
        cluster.add(container)
    assert values(cluster, "hami_vgpu_core_allocated_ratio") == [each] * 7
    assert values(cluster, "hami_gpu_core_allocated_ratio") == [device]


def test_a_finished_init_container_holds_nothing():
    cluster = Cluster(node("n", B3, 2, soft=True, devcore=150))
    pod = cluster.add(sliced(1024, 80, kind="init"), sliced(32768), annotations=SOFT)
    assert values(cluster, "hami_vgpu_core_allocated_ratio") == [80, 50]
    assert (
        values(cluster, "hami_gpu_core_allocated_ratio"),
        values(cluster, "hami_gpu_core_limit_ratio"),
    ) == ([80, 50], [150, 150])
    cluster.end_init(pod)
    assert values(cluster, "hami_vgpu_core_allocated_ratio") == [50]
    assert values(cluster, "hami_gpu_core_allocated_ratio") == [0, 50]


def test_an_unknown_total_leaves_the_share_out():
    manifest = node("n", AMD, 1)
    manifest["metadata"]["annotations"][inventory_key(AMD)] = '[{"id": "n-0", "devmem": 100}]'
    cluster = Cluster(manifest)
    cluster.bind(cluster.pod({"amd.com/gpu": 2}), "n", {rows_key(AMD): "n-0,x,10,32:gone,x,10,32:;"})
    [container] = container_views(cluster.cache.bound_state("n"))
    assert (container.allocated_cores, container.allocated_mem) == (None, 20)
    assert (
        values(cluster, "hami_vgpu_core_allocated_ratio")
        == values(cluster, "hami_gpu_core_limit_ratio")
        == []
    )
    assert values(cluster, "npugate_node_unknown_grants") == [2]


def test_reports_leave_reservations_out():
    cluster = Cluster(node("n", B3, 1))
    cluster.quota({f"limits.huawei.com/{B3}-memory": 50000})
    cluster.add(sliced(16384))
    cluster.reserve(cluster.pod(sliced(16384)))
    assert values(cluster, "hami_gpu_shared_count") == [1]
    assert (values(cluster, "hami_resource_quota_used"), values(cluster, "hami_resource_quota_limit")) == (
        [16384],
        [50000],
    )


def test_free_modules_and_stranded_dies():
    [chip] = node_view(
        Cluster(node("n", C910, [0, 1, 2, 3, 4, 6, 7], unhealthy=[3])).cache.bound_state("n"), ""
    ).chips
    assert (chip.free_modules, chip.stranded_dies, chip.unhealthy_devices) == (2, 2, 1)


def test_top_draws_modules_slices_health_and_holders(tmp_path, capsys):
    cluster = Cluster(node("a3", C910, 6, unhealthy=[3]), node("soft", B3, 2, soft=True))
    cluster.add({C910: 2}, name="train")
    cluster.add(sliced(1024, 30), name="serve", namespace="web", annotations=SOFT)
    snapshot = cluster.save(tmp_path / "cluster.json")
    lines = [line.split() for line in run(capsys, "top", "--snapshot", snapshot)[1].splitlines()]
    assert (
        " ".join(lines[7]) == "a3 Ready - Ascend910C template [##][.x][..] 33% 33% 1 module, 1 die stranded"
    )
    assert " ".join(lines[8]) == "soft Ready - Ascend910B3 hami-core 3. 0% 15% 1 device"
    assert " ".join(lines[-2]) == "a3 0,1 default train c0 128 GiB 2 dies"
    assert " ".join(lines[-1]) == "soft 0 web serve c0 1 GiB 30% of 1 device"
    listed = json.loads(run(capsys, "top", "--snapshot", snapshot, "-n", "web", "-o", "json")[1])
    assert ([each["pod"] for each in listed["containers"]], len(listed["nodes"])) == (["serve"], 2)


def test_hostile_text_breaks_no_metric_line_and_no_terminal(tmp_path, capsys):
    manifest = node("n", AMD, 1)
    device = {"id": HOSTILE, "type": HOSTILE, "count": 1, "devmem": 9, "devcore": 9, "health": True}
    manifest["metadata"]["annotations"] |= {
        inventory_key(AMD): json.dumps([device]),
        "hami.io/mutex.lock": HOSTILE,
    }
    cluster = Cluster(manifest, node(HOSTILE, B3, 1))
    cluster.add({"amd.com/gpu": 1, "with": {"name": HOSTILE}}, name=HOSTILE, namespace=HOSTILE)
    cluster.bind(cluster.pod({B3: 1}, name=f"b{HOSTILE}"), HOSTILE, {rows_key(B3): HOSTILE})
    cluster.put(cluster.pod({"amd.com/gpu": 1}, name="waiting", nodeSelector={HOSTILE: HOSTILE}))
    cluster.put(cluster.pod({"amd.com/gpu": 1}, name="blocked"))
    assert samples(cluster).keys() == families("legacy").keys()
    assert values(cluster, "hami_container_vgpu_allocated") == [1]
    snapshot = cluster.save(tmp_path / "cluster.json")
    for words in (
        ["top"],
        ["audit"],
        ["explain", "waiting"],
        ["explain", "blocked"],
        ["explain", HOSTILE, "-A"],
    ):
        for form in "text", "json":
            out = run(capsys, *words, "--snapshot", snapshot, "-o", form)[1]
            assert "fake_metric" in out
            assert out.replace("\n", "").isprintable()
            assert "\nfake_metric" not in out
