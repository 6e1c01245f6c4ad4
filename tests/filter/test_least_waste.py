"""The policy least-waste, and the mix of requests that it goes by."""

import random

import pytest

from tests.offline import B3, C910, SOFT, Cluster, sliced
from tests.sandbox.manifests import AMD, POLICY, node

NODE_POLICY = "hami.io/node-scheduler-policy"


def soft(name, devices, cpu="192"):
    made = node(name, B3, devices, soft=True, slots=100, network=False)
    made["status"]["allocatable"] = made["status"]["allocatable"] | {"cpu": cpu}
    return made


def share(percent, chip=B3, cpu=0):
    if chip == AMD:
        return {"amd.com/gpu": 1, "amd.com/gpumem": 65536 * percent // 100, "amd.com/gpucores": percent}
    return sliced(65536 * percent // 100, percent, cpu=cpu)


def stored(cluster, container, **annotations):
    """A pod whose requests are its limits, as the API server leaves it."""
    pod = cluster.pod(container, annotations=(SOFT if f"{B3}-core" in container else {}) | annotations)
    resources = pod["spec"]["containers"][0]["resources"]
    resources["requests"] = resources["limits"]
    return pod


def add(cluster, container, on=(), **annotations):
    """The node and the devices that a new pod gets."""
    pod = stored(cluster, container, **annotations)
    return cluster.place(pod, *on).node, cluster.indexes(pod)[0]


@pytest.mark.parametrize("chip", [B3, AMD])
@pytest.mark.parametrize(("usual", "device"), [(40, 1), (None, 0)], ids=["slices of 40 are usual", "no mix"])
def test_a_slice_leaves_room_that_the_usual_slices_can_use(chip, usual, device):
    cluster = Cluster(
        *(
            soft(*each) if chip == B3 else node(each[0], AMD, each[1], devcore=100)
            for each in (("n", 2), ("other", 8))
        )
    )
    for _ in range(8 * bool(usual)):
        add(cluster, share(usual, chip), ["other"])
    for percent in 55, 35:
        add(cluster, share(percent, chip), ["n"], **{POLICY: "spread"})
    # Of 45 and 65 free, best fit leaves 25 and 65, with room for one usual slice. The other way leaves two.
    assert add(cluster, share(20, chip), ["n"]) == ("n", [device])


def test_cpu_is_weighed_so_that_no_device_is_stranded():
    cluster = Cluster(soft("lean", 2, cpu="16"), soft("rich", 2, cpu="96"), soft("other", 8))
    for _ in range(8):
        add(cluster, share(100, cpu=8), ["other"])
    add(cluster, share(10, cpu=1), ["lean"])
    add(cluster, share(5, cpu=1), ["rich"])
    assert add(cluster, share(50, cpu=14))[0] == "rich"
    add(cluster, share(10, cpu=1), ["lean"])
    assert add(cluster, share(50, cpu=1))[0] == "lean"


def test_a_pod_with_no_device_changes_the_ranking_at_once():
    cluster = Cluster(soft("a", 2, cpu="32"), soft("b", 2, cpu="32"), soft("other", 8))
    for _ in range(8):
        add(cluster, share(100, cpu=8), ["other"])
    waiting = stored(cluster, share(100, cpu=16))
    assert cluster.options(waiting).best().node == "a"
    cluster.bind(cluster.pod({"with": {"resources": {"requests": {"cpu": "14"}}}}), "a", {})
    assert cluster.options(waiting).best().node == "b"


@pytest.mark.parametrize(("policy", "nodes"), [("least-waste", 1), ("binpack", 1), ("spread", 4)])
def test_whole_nodes_are_kept_for_large_jobs_unless_a_pod_says_spread(policy, nodes):
    cluster = Cluster(*(node(name, C910, 16) for name in "abcd"))
    assert len({add(cluster, {C910: 2}, **{NODE_POLICY: policy})[0] for _ in range(8)}) == nodes


@pytest.mark.parametrize(("cpu", "idle"), [(24, 5), (32, 4)], ids=["just fed", "short of CPU"])
def test_light_pods_do_not_break_up_every_idle_node(cpu, idle):
    cluster = Cluster(*(node(f"n{number}", C910, 16) for number in range(8)))
    taken = {add(cluster, {C910: 2, "cpu": each})[0] for each in [cpu] * 8 + [1] * 12}
    assert 8 - len(taken) == idle


def test_a_module_is_taken_where_it_leaves_the_usual_jobs_their_room():
    cluster = Cluster(
        node("eight-free", C910, 16), node("ten-free", C910, 16), *(node(f"n{n}", C910, 16) for n in range(4))
    )
    for number in range(8):
        add(cluster, {C910: 8}, [f"n{number // 2}"])
    add(cluster, {C910: 8}, ["eight-free"])
    add(cluster, {C910: 6}, ["ten-free"])
    assert (
        cluster.options(cluster.pod({C910: 2}, annotations={NODE_POLICY: "binpack"})).best().node
        == "eight-free"
    )
    assert add(cluster, {C910: 2})[0] == "ten-free"


def test_a_new_reader_of_the_cluster_chooses_as_one_that_has_followed_it():
    chance, cluster, pods = (
        random.Random(1),
        Cluster(*(soft(f"n{n}", 4, cpu=str(32 + 16 * n)) for n in range(8))),
        [],
    )
    for step in range(400):
        pod = stored(cluster, share(chance.choice([10, 25, 25, 40, 100]), cpu=chance.choice([1, 2, 6])))
        if step % 20 == 0:
            afresh = Cluster(
                *chance.sample([dict(each) for each in cluster.objects.values()], len(cluster.objects))
            )
            assert afresh.cache.mix.of(B3) == cluster.cache.mix.of(B3)
            assert afresh.options(pod).best() == cluster.options(pod).best(), step
        if cluster.place(pod):
            pods.append(pod)
        while len(pods) > 60:
            cluster.delete(pods.pop(chance.randrange(len(pods))))
    assert len(cluster.cache.mix.of(B3).sizes) >= 2
