import copy

import msgspec
import pytest

from tests.offline import B3, C910, NOW, Cluster, sliced
from tests.sandbox.manifests import AMD, inventory_key, node, rows_key
from webhook.wire.objects import Pod

WHOLE = f"n-0,{B3},65536,0:;"


@pytest.fixture
def cluster():
    return Cluster(node("n", B3, 1))


def is_free(cluster):
    return cluster.options(cluster.pod({B3: 1})).refusal("n") is None


@pytest.mark.parametrize(
    ("change", "free"),
    [
        (lambda pod: None, False),
        (lambda pod: pod["metadata"].update(deletionTimestamp="2026-01-01T00:00:00Z"), False),
        (lambda pod: pod["status"].update(phase="Succeeded"), True),
        (lambda pod: pod["status"].update(phase="Failed"), True),
    ],
    ids=["running", "terminating", "succeeded", "failed"],
)
def test_a_bound_pod_counts_until_it_finishes(cluster, change, free):
    pod = cluster.bind(cluster.pod({B3: 1}, schedulerName="volcano"), "n", {rows_key(B3): WHOLE})
    change(pod)
    cluster.put(pod)
    assert is_free(cluster) == free


def test_annotations_on_an_unbound_pod_count_for_nothing(cluster):
    cluster.put(cluster.pod({B3: 1}, annotations={rows_key(B3): WHOLE, "hami.io/vgpu-node": "n"}))
    assert is_free(cluster)


def test_an_older_state_of_a_pod_is_ignored(cluster):
    pod = cluster.add({B3: 1})
    older = copy.deepcopy(pod)
    older["metadata"] |= {"resourceVersion": "1", "annotations": {}}
    cluster.cache.observe_pod(msgspec.convert(older, Pod))
    assert not is_free(cluster)


def test_a_reservation_ends_in_time_or_with_its_pod(cluster):
    for end in cluster.delete, lambda pod: cluster.cache.reservations.advance(NOW + 30):
        pod = cluster.put(cluster.pod({B3: 1}))
        cluster.reserve(pod)
        assert not is_free(cluster)
        end(pod)
        assert is_free(cluster)
        assert cluster.cache.charged.of("default") == {}


def test_a_bind_is_not_assumed_once_the_watch_has_seen_the_pod_go(cluster):
    pod = cluster.put(cluster.pod({B3: 1}))
    cluster.reserve(pod)
    cluster.delete(pod)
    cluster.cache.assume_bound(pod["metadata"]["uid"], 5, NOW)
    assert is_free(cluster)


def test_only_real_changes_mark_a_node(cluster):
    other = cluster.put(node("other", B3, 1))
    version = cluster.cache.changes.version
    other["metadata"]["annotations"] |= {
        "hami.io/mutex.lock": "x",
        f"hami.io/node-handshake-{B3}": "Reported",
    }
    cluster.put(other)
    cluster.add({B3: 1}, on="n")
    assert cluster.cache.changes.since(version) == ["n"]


def test_rows_without_their_empty_ones_go_to_the_containers_that_asked():
    cluster = Cluster(node("n", AMD, 1), node("a", B3, 1))
    for name, chip, ask in ("n", AMD, {"amd.com/gpu": 1}), ("a", B3, {B3: 1}):
        pod = cluster.bind(
            cluster.pod({"kind": "init"}, {}, ask), name, {rows_key(chip): f"{name}-0,x,100,8:;"}
        )
        cluster.end_init(pod)
        assert cluster.indexes(pod) == [[], [], [0]]


def test_a_failed_init_container_keeps_its_device(cluster):
    pod = cluster.add({B3: 1, "kind": "init"}, {})
    pod["status"]["initContainerStatuses"] = [{"name": "c0", "state": {"terminated": {"exitCode": 1}}}]
    cluster.put(pod)
    assert not is_free(cluster)
    cluster.end_init(pod)
    assert is_free(cluster)


@pytest.mark.parametrize("rows", ["garbage", f"n-0,{B3},-5,0:;", f"n-0,{B3},1:;", WHOLE * 3])
def test_an_unreadable_grant_blocks_one_chip_on_one_node(rows):
    both = node("n", B3, 8)
    both["metadata"]["annotations"] |= node("c", C910, 2)["metadata"]["annotations"]
    cluster = Cluster(both, node("other", B3, 1))
    broken = cluster.bind(cluster.pod(sliced(16384)), "n", {rows_key(B3): rows})
    rejection = cluster.refusal(cluster.pod({B3: 1}))
    assert (rejection.text.partition(" ")[0], rejection.permanent) == ("PodAllocationUnreadable", False)
    assert cluster.add({B3: 1})["spec"]["nodeName"] == "other"
    assert cluster.add({C910: 2})["spec"]["nodeName"] == "n"
    cluster.delete(broken)
    assert is_free(cluster)


@pytest.mark.parametrize(
    "inventory",
    ["", "{", "{}", '[{"id": ""}]', '[{"id": "a"}, {"id": "a"}]', '[{"id": "a", "devmem": -1}]', "[" * 5000],
)
def test_an_unreadable_inventory_blocks_one_chip(inventory):
    broken = node("n", C910, 2)
    broken["metadata"]["annotations"][inventory_key(B3)] = inventory
    cluster = Cluster(broken)
    assert cluster.refusal(cluster.pod({B3: 1})).text.startswith(
        f"NodeInventoryUnreadable ({inventory_key(B3)}: "
    )
    assert cluster.place(cluster.pod({C910: 2}))


@pytest.mark.parametrize(
    ("key", "served"), [("hami.io/vgpu-devices-to-allocate", False), ("x-devices-to-allocate", True)]
)
def test_only_guarded_rows_hold_a_node_up(cluster, key, served):
    pod = cluster.add({B3: 1})
    pod["status"]["phase"] = "Pending"
    pod["metadata"]["annotations"] |= {rows_key(B3, "to-allocate"): ";", key: WHOLE}
    assert cluster.cache.bound[cluster.put(pod)["metadata"]["uid"]].plugin_status.served == served
