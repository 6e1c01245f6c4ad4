import itertools
import json

import pytest
from msgspec.structs import replace

from tests import cases
from tests.offline import B3, C910, DEFAULTS, SOFT, Cluster, sliced
from tests.sandbox.manifests import AMD, inventory_key, node, pin_key, rows_key
from webhook.filter.assign import MOST_STEPS_IN_ALL, Assigner, SearchBudget
from webhook.filter.options import Options
from webhook.filter.simulation import Simulation
from webhook.model.catalogue import Catalogue
from webhook.model.errors import InputError
from webhook.model.reasons import Reason, Shortfall

GPU = {"amd.com/gpu": 1}
DEVICE_POLICY = "hami.io/gpu-scheduler-policy"
SEPARATED = replace(DEFAULTS, catalogue=Catalogue([replace(DEFAULTS.catalogue.chips[C910], paired=False)]))
SPREAD = SOFT | {DEVICE_POLICY: "spread"}


def with_inventory(manifest, chip, change):
    devices = json.loads(manifest["metadata"]["annotations"][inventory_key(chip)])
    manifest["metadata"]["annotations"][inventory_key(chip)] = json.dumps(
        [each | change(each) for each in devices]
    )
    return manifest


@pytest.mark.parametrize("case", cases.load("fit"), ids=lambda case: case["name"])
def test_case(case):
    cluster, pods = Cluster(cases.fit_node(case, "n")), []
    for number, step in enumerate(case["steps"]):
        if "init_done" in step:
            cluster.end_init(pods[step["init_done"]])
        pods.append(pod := cases.fit_pod(case, step, f"p{number}", "n"))
        if "refused" in step:
            assert step["refused"] in cluster.refusal(pod).text
            continue
        allocation = cluster.place(pod)
        assert allocation
        assert "gets" not in step or cluster.indexes(pod) == step["gets"]
        assert "cores" not in step or {grant.cores for grant in allocation.shares} == {step["cores"]}


def test_a_refusal_carries_what_was_needed_and_what_was_free():
    cluster = Cluster(node("n", B3, 4, soft=True, unhealthy=[3]))
    for memory in 60000, 50000, 40000:
        cluster.add(sliced(memory), annotations=SOFT)
    rejection = cluster.refusal(cluster.pod(sliced(30000), annotations=SOFT))
    assert (rejection.text, rejection.permanent) == ("3/4 CardInsufficientMemory, 1/4 CardNotHealth", False)
    assert rejection.shortfalls[0] == Shortfall(Reason.MEMORY, needed=30000, free=25536, devices=3)


@pytest.mark.parametrize(
    ("container", "annotations", "text"),
    [
        ({"Ascend910B4-1": 1}, {}, "NodeInsufficientDevice"),
        ({C910: 6}, {}, "NodeInsufficientDevice"),
        ({C910: 3}, {}, "4/4 AllocatedCardsInsufficientRequest"),
        ({C910: 2}, SOFT, "ModeNotFit"),
        ({C910: 2, f"{C910}-memory": 70000}, {}, "4/4 CardInsufficientMemory"),
        (
            {C910: 2},
            {pin_key(C910): "n-1, n-2"},
            "2/4 CardUuidMismatch, 2/4 AllocatedCardsInsufficientRequest",
        ),
    ],
)
def test_what_no_ending_can_cure_is_permanent(container, annotations, text):
    cluster = Cluster(node("n", C910, 4))
    rejection = cluster.refusal(cluster.pod(container, annotations=annotations))
    assert (rejection.text, rejection.permanent) == (text, True)


def test_types_match_exactly():
    cluster = Cluster(
        with_inventory(node("n", "Ascend910B4", 1), "Ascend910B4", lambda _: {"type": "Ascend910B4-1"})
    )
    assert cluster.refusal(cluster.pod({"Ascend910B4": 1})).text == "1/1 CardTypeMismatch"


def test_a_dead_plugins_devices_are_not_granted():
    dead = node("n", B3, 1)
    dead["status"]["allocatable"] = {f"huawei.com/{B3}": "0"}
    assert Cluster(dead).refusal(Cluster().pod({B3: 1})).text == "1/1 CardNotHealth"


def test_a_pod_that_missed_admission_books_the_template_that_it_will_get():
    cluster = Cluster(node("n", B3, 1))
    pod = cluster.add(sliced("5Gi"))
    annotations = pod["metadata"]["annotations"]
    assert annotations[rows_key(B3)] == annotations[rows_key(B3, "to-allocate")] == f"n-0,{B3},16384,0:;"
    assert json.loads(annotations[f"huawei.com/{B3}"]) == [
        {"UUID": "n-0", "temp": "vir05_1c_16g", "memory": 16384}
    ]


@pytest.mark.parametrize("container", [sliced(100, 101), {B3: "500m"}, sliced(-1)])
def test_an_impossible_amount_is_an_error(container):
    cluster = Cluster(node("n", B3, 1))
    with pytest.raises(InputError, match=r"spec\.containers\[0\]"):
        cluster.place(cluster.pod(container))


@pytest.mark.parametrize(
    ("policy", "index"),
    [("spread", 1), ("binpack", 0), ("mutex,binpack", 1), ("least-waste", 0), ("nonsense", 0)],
)
def test_the_device_policy_chooses(policy, index):
    cluster = Cluster(node("n", B3, 2))
    cluster.add(sliced(16384))
    assert cluster.indexes(cluster.add(sliced(16384), annotations={DEVICE_POLICY: policy})) == [[index]]


@pytest.mark.parametrize(("weights", "index"), [("slot=0,core=1,memory=0", 0), ("slot=0,core=0,memory=1", 1)])
def test_weights_choose(weights, index):
    cluster = Cluster(node("n", B3, 2, soft=True))
    cluster.add(sliced(40000, 10), annotations=SOFT)
    cluster.add(sliced(1000, 60), annotations=SPREAD)
    pod = cluster.add(sliced(1000, 10), annotations=SPREAD | {"hami.io/device-scoring-weights": weights})
    assert cluster.indexes(pod) == [[index]]


@pytest.mark.parametrize(("policy", "best"), [("binpack", "b"), ("spread", "a")])
def test_the_node_policy_chooses_and_ties_go_by_name(policy, best):
    cluster = Cluster(*(node(name, B3, 2) for name in "cba"))
    cluster.add({B3: 1}, on="b")
    pod = cluster.add({B3: 1}, annotations={"hami.io/node-scheduler-policy": policy})
    assert pod["spec"]["nodeName"] == best


@pytest.mark.parametrize("policy", ["binpack", "spread"])
def test_better_topology_is_better_under_either_policy(policy):
    cluster = Cluster(node("a", B3, [2, 3, 4, 5]), node("b", B3, 4))
    assert (
        cluster.add({B3: 4}, annotations={"hami.io/node-scheduler-policy": policy})["spec"]["nodeName"] == "b"
    )


def test_the_numa_policy_keeps_a_container_on_one_socket():
    cluster = Cluster(with_inventory(node("n", AMD, 4), AMD, lambda each: {"numa": each.get("index", 0) % 2}))
    assert cluster.indexes(cluster.add({"amd.com/gpu": 2}, annotations={DEVICE_POLICY: "numa"})) == [[0, 2]]


def test_a_mutex_pod_stays_alone_even_if_its_annotation_is_edited():
    cluster = Cluster(node("n", B3, 1))
    alone = cluster.add(sliced(16384), annotations={DEVICE_POLICY: "mutex"})
    del alone["metadata"]["annotations"][DEVICE_POLICY]
    cluster.put(alone)
    assert cluster.refusal(cluster.pod(sliced(16384))).text == "1/1 ExclusiveDeviceAllocateConflict"


def test_a_separated_die_prefers_a_half_used_module():
    cluster = Cluster(node("n", C910, 6), settings=SEPARATED)
    cluster.add({C910: 1}, annotations={pin_key(C910): "n-2"})
    assert [cluster.indexes(cluster.add({C910: count})) for count in (1, 3)] == [[[3]], [[0, 1, 4]]]


def test_an_app_container_reuses_its_init_containers_devices():
    cluster = Cluster(node("n", C910, 8))
    assert cluster.indexes(cluster.add({C910: 4, "kind": "init"}, {C910: 2})) == [[0, 1, 2, 3], [0, 1]]


def test_the_search_finds_what_greed_misses():
    cluster = Cluster(node("n", B3, 16, soft=True))
    halves, wholes = [sliced(32768)] * 8, [{B3: 4, f"{B3}-memory": 65536}] * 3
    assert sum(map(len, cluster.indexes(cluster.add(*halves, *wholes, annotations=SOFT)))) == 20


def test_a_pod_may_mix_vendors():
    mixed = node("n", B3, 1)
    mixed["metadata"]["annotations"] |= node("g", AMD, 1)["metadata"]["annotations"]
    annotations = Cluster(mixed).add({B3: 1}, GPU)["metadata"]["annotations"]
    assert annotations[rows_key(B3)] == f"n-0,{B3},65536,0:;;"
    assert annotations[rows_key(AMD)] == ";g-0,AMD Instinct MI210,65536,64:;"


def test_amd_rounds_to_work_groups_and_keeps_rows_readable():
    rdna = {"type": "AMD, Inc.: W7900", "devcore": 96, "custominfo": {"cuPerWGP": 2}}
    cluster = Cluster(with_inventory(node("n", AMD, 1), AMD, lambda _: rdna))
    pod = cluster.add(
        GPU | {"amd.com/gpumem": 1, "amd.com/gpucores": 1}, annotations={"amd.com/use-gputype": "w79"}
    )
    assert pod["metadata"]["annotations"][rows_key(AMD)] == "n-0,AMD  Inc.  W7900,1,2:;"
    assert (
        cluster.refusal(cluster.pod(GPU, annotations={"amd.com/nouse-gputype": "W79"})).text
        == "1/1 CardTypeMismatch"
    )


@pytest.mark.parametrize("limit", [32768, "32Gi"])
def test_a_quota_counts_reservations_and_only_its_namespace(limit):
    cluster = Cluster(node("n", B3, 2))
    cluster.quota({f"limits.huawei.com/{B3}-memory": limit, "limits.cpu": 1})
    cluster.quota({f"limits.huawei.com/{B3}-memory": 65536}, name="looser")
    cluster.add(sliced(16384))
    second = cluster.pod(sliced(16384))
    cluster.reserve(second)
    assert cluster.refusal(cluster.pod(sliced(16384))).text.startswith("ResourceQuotaNotFit")
    assert cluster.place(second)
    assert cluster.place(cluster.pod(sliced(16384), namespace="other"))


def test_a_quota_on_whole_cards_goes_by_each_nodes_cards():
    cluster = Cluster(node("big", AMD, 1, devmem=196608), node("small", AMD, 2))
    cluster.quota({"limits.amd.com/gpumem": 131072, "limits.amd.com/gpucores": 150})
    assert cluster.add(GPU)["spec"]["nodeName"] == "small"
    assert "gpumem" in cluster.refusal(cluster.pod(GPU | {"amd.com/gpucores": 50}), "big").text
    assert "gpucores: needs 100, 50 of 150 left" in cluster.refusal(cluster.pod(GPU), "small").text


def test_the_search_is_bounded_over_all_nodes(monkeypatch):
    """Nine containers that each take over half a device's cores, on nodes of eight unequal devices."""
    cluster = Cluster(*(node(f"n{number}", B3, 8, soft=True) for number in range(20)))
    for name in cluster.cache.nodes:
        for index in range(8):
            cluster.add(sliced(100 + index), on=[name], annotations=SOFT | {pin_key(B3): f"{name}-{index}"})
    steps, search = itertools.count(), Assigner._search
    monkeypatch.setattr(Assigner, "_search", lambda *arguments: (next(steps), search(*arguments))[1])
    assert (
        cluster.place(cluster.pod(*[sliced(1000, 51 + number) for number in range(9)], annotations=SOFT))
        is None
    )
    assert MOST_STEPS_IN_ALL <= next(steps) < MOST_STEPS_IN_ALL + 40


def test_a_demand_with_long_device_lists_is_not_kept():
    cluster = Cluster(node("n", B3, 1))
    cluster.add({B3: 1}, annotations={f"hami.io/no-use-{B3}-uuid": ",".join(map(str, range(300)))})
    assert not cluster.rankings._kept


def test_the_chip_that_lacks_room_is_the_one_blamed():
    mixed = node("n", B3, 1)
    mixed["metadata"]["annotations"] |= node("g", AMD, 1)["metadata"]["annotations"]
    for taken, chip in (GPU, AMD), ({B3: 1}, B3):
        cluster = Cluster(mixed)
        cluster.add(taken)
        assert cluster.refusal(cluster.pod({B3: 1}, GPU)).chip == chip


def test_spread_slices_leave_a_quarter_of_the_modules_whole_while_they_can():
    cluster, half = Cluster(node("n", C910, 16, soft=True)), sliced(32768, 10, C910) | {C910: 2}
    modules = [cluster.indexes(cluster.add(half, annotations=SPREAD))[0][0] // 2 for _ in range(16)]
    assert modules == [0, 1, 2, 3, 4, 5] * 2 + [6, 6, 7, 7]


def with_memories(name, *memories):
    sized = node(name, B3, len(memories), soft=True)
    return with_inventory(sized, B3, lambda each: {"devmem": memories[each.get("index", 0)]})


@pytest.mark.parametrize("steps", [MOST_STEPS_IN_ALL, 2000])
def test_a_search_that_is_cut_short_goes_on_in_the_next_call(steps):
    near_misses = (with_memories(f"n{number:04}", 55000 + number, 40000, 21500) for number in range(1200))
    cluster = Cluster(*near_misses, with_memories("z", 51000, 23000, 22500, 21000))
    group = cluster.group(cluster.pod(*map(sliced, (20000, 21000, 22000, 50000)), annotations=SPREAD))
    calls = [Options(Simulation(cluster.rankings, SearchBudget(steps)), group.members[0])]
    while not calls[-1].best():
        assert (calls[-1].is_settled, calls[-1].refusal("z").text, len(calls) < 9) == (
            False,
            "SearchCutShort",
            True,
        )
        calls.append(Options(Simulation(cluster.rankings, SearchBudget(steps)), group.members[0]))
    assert (calls[-1].best().node, len(calls) > 1) == ("z", steps < MOST_STEPS_IN_ALL)


def test_cores_imply_the_mode_for_a_pod_that_missed_admission():
    cluster = Cluster(node("n", B3, 1), node("soft", B3, 1, soft=True))
    assert cluster.refusal(cluster.pod(sliced(10240, 10))).text == "ModeNotFit"
    written = cluster.add(sliced(10240, 10))["metadata"]["annotations"]
    assert written.items() >= (SOFT | {rows_key(B3): f"soft-0,{B3},10240,10:;"}).items()
