import json

import pytest

from tests.offline import B3, C910, NOW, SOFT, Cluster, run, sliced
from tests.sandbox.manifests import AMD, LOCK, inventory_key, node, rows_key
from webhook.wire.times import write_time

OURS = {"schedulerName": "npugate"}
VOUCHED = {"npugate.io/whole-modules": "true"}


@pytest.fixture
def cluster():
    """Healthy, with a pod of ours, one that HAMi placed, and one that opted out."""
    cluster = Cluster(node("a3", C910, 16), node("soft", B3, 2, soft=True, devcore=150))
    cluster.add(sliced(40000, 20), name="ours", annotations=SOFT, **OURS)
    cluster.add({C910: 2}, name="adopted", schedulerName="hami-scheduler")
    cluster.put(cluster.pod({C910: 3}, labels={"hami.io/webhook": "ignore"}))
    return cluster


def annotated(cluster, name, annotations):
    cluster.objects["Node", name]["metadata"]["annotations"] |= annotations


def granted(cluster, name, container, rows, **options):
    chip = next(iter(container))
    cluster.bind(cluster.pod(container, **OURS, **options), name, {rows_key(chip): rows})


def granted_later(cluster):
    rows = {rows_key(B3): "soft-1,x,1,0:;", "hami.io/vgpu-time": str(NOW + 1)}
    cluster.bind(cluster.pod({B3: 1}, schedulerName="hami-scheduler"), "soft", rows)


PLANTS = [
    ("missed-webhook", "admission would deny it", lambda c: c.put(c.pod({C910: 3}, **OURS))),
    ("missed-webhook", "admission would change it", lambda c: c.put(c.pod({C910: 1}, **OURS))),
    ("missed-webhook", '"default-scheduler"', lambda c: c.put(c.pod({C910: 2}))),
    ("missed-webhook", "has no grant", lambda c: c.bind(c.pod({C910: 2}, **OURS), "a3", {})),
    ("overbooked", "105536 of 65536 MiB", lambda c: granted(c, "soft", {B3: 1}, "soft-0,x,65536,0:;")),
    ("overbooked", "must have it alone", lambda c: granted(c, "soft", sliced(1, 100), "soft-0,x,1,100:;")),
    ("unknown-device", '"gone"', lambda c: granted(c, "soft", {B3: 1}, "gone,x,1,0:;")),
    ("unknown-device", '"x-0"', lambda c: granted(c, "deleted-node", {B3: 1}, "x-0,x,1,0:;")),
    ("half-module", "module 1", lambda c: granted(c, "a3", {C910: 2}, "a3-2,x,1,0:;")),
    ("unreadable", "is not uuid,type", lambda c: granted(c, "soft", {B3: 1}, "junk")),
    ("unreadable", "not a list of devices", lambda c: annotated(c, "a3", {inventory_key(C910): "{"})),
    ("odd-inventory", "3 Ascend910C dies", lambda c: c.put(node("odd", C910, 3))),
    ("partial-inventory", "14 Ascend910C dies", lambda c: c.put(node("some", C910, 14))),
    ("odd-inventory", "15 Ascend910C dies", lambda c: c.put(node("odd", C910, 15, labels=VOUCHED))),
    ("failed-device", "a3-1 has failed", lambda c: c.put(node("a3", C910, 16, unhealthy=[1]))),
    ("second-allocator", "stop one of the two", granted_later),
    ("stale-lock", "is gone", lambda c: annotated(c, "a3", {LOCK: f"{write_time(0)},default,gone"})),
    ("stale-lock", "s old", lambda c: annotated(c, "a3", {LOCK: f"{write_time(0)},default,adopted"})),
    ("stale-lock", "cannot be read", lambda c: annotated(c, "a3", {LOCK: "junk"})),
]


def test_a_snapshot_with_no_settings_says_that_the_defaults_apply(tmp_path, capsys):
    (path := tmp_path / "cluster.json").write_text('{"kind": "List", "items": []}')
    assert (
        "using the default settings, since the snapshot holds none"
        in run(capsys, "audit", "--snapshot", path)[2]
    )


def test_a_healthy_cluster_has_no_findings(cluster, tmp_path, capsys):
    cluster.put(node("filtered", C910, 14, labels=VOUCHED))
    result = run(capsys, "audit", "--snapshot", cluster.save(tmp_path / "cluster.json"))
    assert result == (0, "No findings in 3 nodes and 2 pods with devices.\n", "")


@pytest.mark.parametrize(("check", "words", "plant"), PLANTS, ids=[plant[1] for plant in PLANTS])
def test_each_fault_is_found_and_exits_1(cluster, tmp_path, capsys, check, words, plant):
    plant(cluster)
    status, out, _ = run(capsys, "audit", "--snapshot", cluster.save(tmp_path / "cluster.json"), "-o", "json")
    [fault] = json.loads(out)["items"]
    assert (status, fault["check"]) == (1, check)
    assert words in fault["message"]


def test_a_volcano_pod_with_halves_of_two_modules_is_told_the_fix_once(cluster, tmp_path, capsys):
    rows = {rows_key(C910): "a3-13,x,65536,0:a3-9,x,65536,0:;"}
    cluster.bind(cluster.pod({C910: 2}, schedulerName="volcano"), "a3", rows)
    out = run(capsys, "audit", "--snapshot", cluster.save(tmp_path / "cluster.json"), "-o", "json")[1]
    assert [fault["message"] for fault in json.loads(out)["items"]] == [
        'container "c0" has one die of Ascend910C modules 6, 4, which cannot work alone; '
        "add volcano to allocateFor in npugate's policy, and create the pod again"
    ]


def test_a_pod_of_amds_stock_plugin_is_not_ours_to_accuse(cluster, tmp_path, capsys):
    stock = node("stock", AMD, 1)
    stock["metadata"]["annotations"] = {}
    cluster.put(stock)
    cluster.bind(cluster.pod({"amd.com/gpu": 1}), "stock", {})
    waiting = cluster.put(cluster.pod({"amd.com/gpu": 1}))
    assert run(capsys, "audit", "--snapshot", cluster.save(tmp_path / "cluster.json"))[0] == 0
    cluster.put(node("hami", AMD, 1))
    out = run(capsys, "audit", "--snapshot", cluster.save(tmp_path / "cluster.json"), "-o", "json")[1]
    assert [fault["pod"] for fault in json.loads(out)["items"]] == [waiting["metadata"]["name"]]


@pytest.mark.parametrize(("name", "promised"), [("a3", True), ("nvidia", False)])
def test_only_a_lock_that_the_caretaker_sweeps_is_promised_to_go(cluster, tmp_path, capsys, name, promised):
    cluster.put({"kind": "Node", "metadata": {"name": "nvidia", "annotations": {}}})
    annotated(cluster, name, {LOCK: "junk"})
    out = run(capsys, "audit", "--snapshot", cluster.save(tmp_path / "cluster.json"))[1]
    assert ("extender clears it" in out, "remove that annotation" in out) == (promised, not promised)
