"""What is out of service is never given, and never called free."""

import json

import msgspec
import pytest

from tests.offline import B3, C910, SOFT, Cluster, in_gang, in_super_pod, run, sliced
from tests.sandbox.manifests import AMD, SUPER_POD, node, resource
from webhook.filter.simulation import command_simulation
from webhook.report.metrics import node_series
from webhook.report.totals import waiting_for_room
from webhook.wire.jobs import Job

CORDON, SPARE, GPU = "hami.io/device-cordon", {"npugate.io/spare": "true"}, {"amd.com/gpu": 1}


def cordoned(manifest, ids):
    manifest["metadata"]["annotations"][CORDON] = ids
    return manifest


def dead(manifest):
    manifest["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    return manifest


def offering(manifest, chip, slots):
    manifest["status"]["allocatable"][resource(chip)] = str(slots)
    return manifest


@pytest.fixture
def npugate(capsys, tmp_path):
    def said(cluster, *words, manifest=None):
        (tmp_path / "new.json").write_text(json.dumps(manifest))
        file = ["-f", tmp_path / "new.json"] if manifest else []
        _, out, err = run(capsys, *words, *file, "--snapshot", cluster.save(tmp_path / "cluster.json"))
        return json.loads(out) if "json" in words else out + err

    return said


@pytest.mark.parametrize(
    ("chip", "ask", "ids", "given"),
    [
        (C910, {C910: 2}, "n-1", [2, 3]),
        (B3, {B3: 1}, " n-0 , n-1,n-3,gone", [2]),
        (AMD, GPU, "n-0,n-2,n-3", [1]),
    ],
)
def test_nothing_new_goes_on_a_cordoned_device_or_its_module(chip, ask, ids, given):
    cluster = Cluster(cordoned(node("n", chip, 4), ids))
    assert cluster.indexes(cluster.add(ask)) == [given]
    refusal = cluster.refusal(cluster.pod(ask))
    assert ("CardCordoned" in refusal.text, refusal.permanent) == (True, False)


def test_no_more_is_bound_than_the_kubelet_offers():
    cluster = Cluster(offering(node("n", B3, 8), B3, 7 * 4))
    for _ in range(7):
        cluster.add({B3: 1})
    assert "KubeletOffersTooFew" in cluster.refusal(cluster.pod({B3: 1})).text


def test_a_held_gpu_that_has_gone_closes_its_node_until_its_pod_ends(npugate):
    cluster = Cluster(node("n", AMD, 2))
    holder = cluster.add(GPU)
    cluster.put(node("n", AMD, [1 - cluster.indexes(holder)[0][0]]))
    assert "HeldDeviceMissing" in cluster.refusal(cluster.pod(GPU)).text
    assert "the plugin fails every new pod there" in npugate(cluster, "audit")
    cluster.delete(holder)
    assert cluster.place(cluster.pod(GPU))


@pytest.fixture
def ailing():
    def in_one(name, **options):
        return node(name, C910, 4, labels={SUPER_POD: "1"} | options.pop("labels", {}), **options)

    return Cluster(
        in_one("well"),
        dead(in_one("dead")),
        in_one("drained") | {"spec": {"unschedulable": True}},
        cordoned(in_one("fenced"), "fenced-0"),
        in_one("broken", unhealthy=[0]),
        in_one("spare", labels=SPARE),
        offering(node("short", C910, 4, labels={SUPER_POD: "2"}), C910, 3 * 4),
    )


def test_each_idle_device_is_counted_once_and_released_fields_keep_their_meaning(ailing, npugate):
    top = npugate(ailing, "top", "-o", "json")
    fields = "free_modules", "usable_modules", "usable_devices", "spare_devices", "unavailable_devices"
    assert {each["name"]: (each["status"], *map(each["chips"][0].get, fields)) for each in top["nodes"]} == {
        "well": ("Ready", 2, 2, 4, 0, 0),
        "dead": ("NotReady", 2, 0, 0, 0, 4),
        "drained": ("Cordoned", 2, 0, 0, 0, 4),
        "fenced": ("Ready", 2, 1, 2, 0, 2),
        "broken": ("Ready", 1, 1, 2, 0, 1),
        "spare": ("Ready", 2, 0, 0, 4, 0),
        "short": ("Ready", 2, 1, 2, 0, 2),
    }
    fields = "super_pod", "free_nodes", "usable", "stranded", "spare", "unavailable"
    assert [tuple(map(each.get, fields)) for each in top["totals"]] == [
        (None, 1, 10, 1, 4, 13),
        ("1", 1, 8, 1, 4, 11),
        ("2", 0, 2, 0, 0, 2),
    ]
    assert (
        sum(
            bool(ailing.place(ailing.pod({C910: 2}), *ailing.cache.nodes.keys() - {"drained"}))
            for _ in range(9)
        )
        == 5
    )


def test_the_metrics_say_what_is_usable_and_whether_a_spare_is_left(ailing):
    def series(name):
        return "".join(node_series(ailing.cache, name, "compact").values())

    assert 'npugate_node_usable_modules{node="dead",chip="Ascend910C"} 0' in series("dead")
    assert 'npugate_node_idle_devices{node="broken",chip="Ascend910C",state="stranded"} 1' in series("broken")
    assert 'npugate_node_spare_ready{node="spare",super_pod="1"} 1' in series("spare")
    ailing.put(node("spare", C910, 4, labels={SUPER_POD: "1"} | SPARE, unhealthy=[1]))
    assert 'npugate_node_spare_ready{node="spare",super_pod="1"} 0' in series("spare")


def test_only_pods_that_more_nodes_would_start_count_as_waiting():
    cluster = Cluster(node("n", C910, 4), node("soft", B3, 1, soft=True))
    cluster.quota({f"limits.{resource(C910)}": "0"}, "capped")
    for pod in (
        cluster.pod({C910: 4}),
        cluster.pod(sliced(16384, 10), annotations=SOFT),
        cluster.pod({C910: 8}),
        cluster.pod({C910: 2}, namespace="capped"),
        cluster.pod({C910: 2}, schedulingGates=[{"name": "later"}]),
        in_gang("lacks-one", 2, 0, 2),
    ):
        cluster.put(pod)
    assert waiting_for_room(command_simulation(cluster.cache)) == {C910: 4, B3: 0.25}


def test_the_first_screen_says_what_is_free_and_who_waits(npugate):
    cluster = Cluster(*(in_super_pod(f"n{number:02}", str(number // 16 + 1)) for number in range(32)))
    for _ in range(31):
        cluster.add({C910: 16})
    for rank in range(4):
        cluster.put(in_gang("train", 4, rank, 16))
    cluster.put(cluster.pod({C910: 2}, name="urgent", priority=9))
    lines = [" ".join(line.split()) for line in npugate(cluster, "top").splitlines()]
    assert lines[1:4] == [
        "Ascend910C all 16 dies 1 of 32 496 0 0 0 0",
        "Ascend910C 1 0 dies 0 of 16 256 0 0 0 0",
        "Ascend910C 2 16 dies 1 of 16 240 0 0 0 0",
    ]
    assert lines[6].startswith("default urgent 2 dies of Ascend910C 9")
    assert lines[7].startswith("default gang train 64 dies of Ascend910C 0")
    assert lines[7].endswith("waiting, 0 of 4 bound")
    assert lines[-1].endswith("1024 GiB 16 dies")


def test_audit_and_explain_name_a_dead_node_and_a_failed_device(npugate):
    cluster = Cluster(node("a", C910, 2), node("b", C910, 2))
    for name in "ab":
        cluster.add({C910: 2}, name=f"on-{name}", on=[name])
    cluster.put(dead(node("a", C910, 2)))
    cluster.put(node("b", C910, 2, unhealthy=[1]))
    found = {each["check"]: each for each in npugate(cluster, "audit", "-o", "json")["items"]}
    assert (found["dead-node"]["pod"], found["failed-device"]["pod"]) == ("on-a", "on-b")
    assert "kubectl taint node a node.kubernetes.io/out-of-service" in found["dead-node"]["message"]
    assert "its node is not ready" in npugate(cluster, "explain", "on-a")
    assert "b-1 has failed under it" in npugate(cluster, "explain", "on-b")


@pytest.mark.parametrize(
    ("host", "held", "asked", "annotations", "largest"),
    [
        (node("n", C910, 16), {C910: 10}, {C910: 12}, None, "6 dies"),
        (node("n", B3, 8), {B3: 7}, {B3: 4}, None, "1 device"),
        (node("n", B3, 1), sliced(32768), sliced(65536), None, "32768 MiB"),
        (
            node("n", B3, 1, soft=True, labels={"hami-vnpu-core": "true"}),
            sliced(50000, 10),
            sliced(30000, 10),
            SOFT,
            "15360 MiB",
        ),
    ],
)
def test_a_pod_that_must_wait_is_told_the_largest_that_would_start(
    npugate, host, held, asked, annotations, largest
):
    cluster = Cluster(host)
    cluster.add(held, annotations=annotations)
    [answer] = npugate(
        cluster, "explain", "-o", "json", manifest=cluster.pod(asked, annotations=annotations)
    )["items"]
    assert (answer["outlook"], answer["summary"].rpartition("; ")[2]) == (
        "must wait",
        f"{largest} would start now",
    )


def test_a_gang_is_explained_in_a_few_lines_that_spare_its_own_members(npugate):
    cluster = Cluster(*(in_super_pod(f"n{number:02}", "1") for number in range(32)))
    for rank in range(15):
        cluster.place(in_gang("train", 16, rank, 16))
    for _ in range(17):
        cluster.add({C910: 16})
    cluster.put(in_gang("train", 16, 15, 16))
    lines = npugate(cluster, "explain", "train-15").splitlines()
    assert (
        lines[0] == "default/train-15: must wait: its gang needs 1 node; "
        "the cluster has 0 free (on the closest node, 16 dies are full)"
    )
    assert lines[1:] == [
        "  n00, n01, n02 and 29 more: 16 dies are full",
        "Its gang, train, has 15 of 16 members bound, and 1 waiting.",
    ]
    [answer] = npugate(cluster, "explain", "train-15", "-o", "json")["items"]
    assert sum(bool(each["fits_after"]) for each in answer["nodes"]) == 17


@pytest.mark.parametrize(
    ("selector", "nodes"),
    [
        (f"{SUPER_POD}=1", "a"),
        (f"{SUPER_POD} in (1, 2),ascend", "a, b"),
        (f"{SUPER_POD}!=1,{SUPER_POD}", "b"),
        (f"!{SUPER_POD}", "c"),
    ],
)
def test_a_drain_takes_a_selector(npugate, selector, nodes):
    cluster = Cluster(in_super_pod("a", "1"), in_super_pod("b", "2"), in_super_pod("c", None))
    assert npugate(cluster, "plan", "drain", "-l", selector).startswith(f"draining {nodes}: feasible")


@pytest.mark.parametrize(
    ("words", "fault"),
    [
        (["-l", "a=b"], "no node matches"),
        (["-l", "a b"], "not a label selector"),
        (["-l", ""], "not a label"),
        ([], "or give -l"),
    ],
)
def test_a_drain_of_nothing_is_refused(npugate, words, fault):
    assert fault in npugate(Cluster(in_super_pod("a", "1")), "plan", "drain", *words)


def test_a_drains_summary_says_that_a_gang_would_break(npugate):
    cluster = Cluster(in_super_pod("a", "1"), in_super_pod("b", "1"))
    for rank in range(2):
        cluster.place(in_gang("train", 2, rank, 16))
    assert "It would break 1 gang" in npugate(cluster, "plan", "drain", "a", "-o", "json")["summary"]


IGNORE = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}


def on_exit(action, operator, *codes):
    return {"action": action, "onExitCodes": {"operator": operator, "values": codes}}


@pytest.mark.parametrize(
    ("rules", "status", "left"),
    [
        ([], {"failed": 1, "terminating": 2}, 3),
        ([on_exit("FailJob", "NotIn", 0), IGNORE], {}, 0),
        ([IGNORE, on_exit("FailJob", "NotIn", 0)], {}, None),
        ([on_exit("FailJob", "In", 42), IGNORE], {}, None),
        ([on_exit("Ignore", "In", 143)], {}, 6),
    ],
)
def test_the_evictions_that_a_job_survives(rules, status, left):
    job = msgspec.convert({"spec": {"podFailurePolicy": {"rules": rules}}, "status": status}, Job)
    assert job.evictions_left() == left
