"""check --snapshot and explain."""

import json

import pytest

from tests.offline import B3, C910, Cluster, run, sliced
from tests.sandbox.manifests import node, pin_key, pod


@pytest.fixture
def cluster():
    """Six idle healthy dies, but only one whole module."""
    cluster = Cluster(node("a3", C910, 12, unhealthy=[3, 5, 7, 9]), node("a2", B3, 2))
    cluster.add({C910: 2}, name="batch", namespace="other", annotations={pin_key(C910): "a3-0,a3-1"})
    return cluster


@pytest.fixture
def ask(cluster, tmp_path, capsys):
    def ask(command, manifest, *flags, exits=0):
        (tmp_path / "pod.json").write_text(json.dumps(manifest))
        words = [
            *command.split(),
            tmp_path / "pod.json",
            "--snapshot",
            cluster.save(tmp_path / "cluster.json"),
        ]
        status, out, err = run(capsys, *words, *flags)
        assert (status, err) == (exits, "")
        return out

    return ask


def deployment(replicas, *containers):
    spec = {"replicas": replicas, "template": pod("p", *containers)}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "d"}, "spec": spec}


def forecast(ask, manifest, *flags):
    return json.loads(ask("check", manifest, "-o", "json", *flags))["items"][0]["forecast"]


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (pod("p", {C910: 1}), "fits now: 1 of 1 replicas fit"),
        (deployment(8, sliced(16000)), "fits now: 8 of 8 replicas fit"),
        (
            deployment(9, sliced(16000)),
            "must wait: 8 of 9 replicas fit; on the closest node, 2 devices have no free slot",
        ),
        (
            pod("p", {C910: 4}),
            "must wait: 0 of 1 replicas fit; on the closest node, "
            "6 dies are free, but only 1 whole module; it needs 2",
        ),
        (
            pod("p", {C910: 14}),
            "never fits: 0 of 1 replicas fit; even on an empty node, "
            "it needs 14 Ascend910C, and the node has 12",
        ),
        (pod("p", {"amd.com/gpu": 1}), "never fits: 0 of 1 replicas fit; no node has AMD"),
        (
            pod("p", {B3: 1}, nodeSelector={"zone": "b"}),
            "never fits: 0 of 1 replicas fit; no node with Ascend910B3 matches",
        ),
    ],
)
def test_the_forecast_gives_the_reason_and_how_many_fit(ask, manifest, expected):
    assert forecast(ask, manifest).startswith(expected)


@pytest.mark.parametrize(
    "manifest", [pod("p", {}), pod("p", {C910: 2}, schedulerName="volcano"), deployment(0, {B3: 1})]
)
def test_no_forecast_for_what_npugate_will_not_schedule(ask, manifest):
    assert forecast(ask, manifest) is None


def test_the_forecast_judges_quota_and_cordons(ask, cluster):
    cluster.quota({f"limits.huawei.com/{B3}-memory": 40000})
    assert forecast(ask, deployment(3, sliced(16384))).startswith(
        "must wait: 2 of 3 replicas fit; the namespace's quota"
    )
    assert forecast(ask, pod("p", {B3: 1})).startswith("never fits")
    cluster.put(node("a2", B3, 2) | {"spec": {"unschedulable": True}})
    assert forecast(ask, pod("p", sliced(16384))).endswith("every node that could take it is cordoned")


def test_the_forecast_says_when_a_pod_would_preempt_but_not_whom(ask):
    urgent = pod("p", {C910: 4}, priority=9)
    assert forecast(ask, urgent, "--preemption").endswith("it would preempt 1 pod of lower priority")
    assert "preempt" not in forecast(ask, urgent)


def test_explain_goes_node_by_node_and_names_whose_ending_would_do(ask, cluster):
    cluster.objects["PriorityClass", "urgent"] = {
        "kind": "PriorityClass",
        "metadata": {"name": "urgent"},
        "value": 9,
    }
    assert ask("explain -f", pod("p", {C910: 4}, priorityClassName="urgent"), "--preemption").splitlines()[
        1:
    ] == [
        "  a3: must wait: 6 dies are free, but only 1 whole module; it needs 2. "
        "Of the rest, 4 dies are unhealthy, 2 dies are full",
        "    It fits once other/batch ends.",
        "  a2: never fits: it needs 4 Ascend910C, and the node has none",
        "It would preempt other/batch on a3, if disruption budgets allow.",
    ]
    assert "a3: fits now: it would get a3-10, a3-11" in ask("explain -f", pod("p", {C910: 1}))
    assert ask("explain -f", pod("p", {C910: 3}), exits=1).startswith("default/p: denied: ")


def test_explain_shows_what_a_bound_pod_holds_and_where_to_find_one(cluster, tmp_path, capsys):
    snapshot = cluster.save(tmp_path / "cluster.json")
    _, out, _ = run(capsys, "explain", "pod/batch", "-n", "other", "--snapshot", snapshot)
    assert out.startswith("other/batch: bound: it is on a3\n")
    assert "a3-0,a3-1" in out
    error = 'npugate: there is no pod "batch" in namespace default; try -n other\n'
    assert run(capsys, "explain", "batch", "--snapshot", snapshot) == (2, "", error)


def test_explain_gives_what_was_needed_and_what_was_free(ask, cluster):
    for memory in 32768, 32768:
        cluster.add(sliced(memory), annotations={"hami.io/gpu-scheduler-policy": "spread"})
    assert "2 devices lack memory (65536 MiB needed, at most 32768 free)" in ask(
        "explain -f", pod("p", {B3: 1})
    )


def test_a_trial_that_is_cut_short_promises_nothing(ask, monkeypatch):
    monkeypatch.setattr("webhook.report.forecast.IN_A_COMMAND", 4)
    assert forecast(ask, deployment(4, sliced(16384))) == "fits now: 4 of 4 replicas fit"
    assert forecast(ask, deployment(9, sliced(16384))).startswith("undecided: the first 4 of 9 replicas fit")


def test_the_forecast_judges_the_api_servers_own_quota(ask, cluster):
    key = f"requests.huawei.com/{B3}"
    cluster.put(cluster.quota({key: 3}) | {"status": {"used": {key: "1"}}})
    assert forecast(ask, deployment(2, sliced(16384))) == "fits now: 2 of 2 replicas fit"
    assert forecast(ask, deployment(3, sliced(16384))) == (
        f"must wait: 2 of 3 replicas fit; the namespace's quota is short of {key}: each needs 1, 2 of 3 left"
    )
    assert forecast(ask, pod("p", *[sliced(16384)] * 4)).startswith("never fits")
    tasks = [{"template": pod("p", *[sliced(16384)] * count)} for count in (1, 2)]
    job = {"apiVersion": "example.com/v1", "kind": "Job", "metadata": {"name": "j"}, "spec": {"tasks": tasks}}
    assert forecast(ask, job).startswith("must wait: 1 of 2 replicas fit")


@pytest.mark.parametrize(
    ("container", "spec", "summary"),
    [
        ({B3: 1, f"{B3}-cores": 10}, {"schedulerName": "npugate"}, f"the nearest is huawei.com/{B3}-core"),
        (
            {"amd.com/gpu": 1, "amd.com/gpu-memory": 1},
            {"schedulerName": "npugate"},
            "the nearest is amd.com/gpumem",
        ),
        ({"Ascend910B": 1}, {}, "is not in the catalogue"),
        ({B3: 1}, {"schedulerName": "volcano"}, "its scheduler is volcano, so npugate will not place it"),
    ],
)
def test_no_promise_for_a_pod_that_something_else_will_stop(
    ask, cluster, tmp_path, capsys, container, spec, summary
):
    assert (forecast(ask, pod("p", container, **spec)) or "never fits").startswith("never fits")
    cluster.put(pod("p", container, **spec))
    _, out, _ = run(capsys, "explain", "p", "--snapshot", cluster.save(tmp_path / "cluster.json"))
    assert summary in out.splitlines()[0]
