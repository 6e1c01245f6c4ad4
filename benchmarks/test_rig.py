"""Keeps the rig working, and shows that its checks can fail. Nothing here judges a speed."""

import dataclasses
import json
from xml.etree import ElementTree

import pytest

from benchmarks import chart, cluster, differences, fleet
from benchmarks.__main__ import main, measure
from benchmarks.figures import Figure, WrongAnswer, paired_ratio, percentile
from benchmarks.filtering import Trial
from benchmarks.rig import SMALL, Rig
from benchmarks.servers import extender
from tests.sandbox import manifests
from tests.sandbox.oracle import DIES, SOFT, Ask, Host, Quirk, Resident, Shape

CARDS = fleet.CARDS


def test_every_part_runs_and_a_wrong_answer_stops_one():
    sizes = dataclasses.replace(SMALL, nodes=(2, 3, 12, 13), rounds=1, decisions=4)
    with Rig(sizes, hami=None) as rig:
        measure(rig)
        # The rig is told that a node is full, and the cluster that it has room.
        misread = dataclasses.replace(fleet.host(0), unhealthy=tuple(range(fleet.DEVICES)))
        with extender(rig, "npugate") as server, pytest.raises(WrongAnswer, match="npugate chose node-0000"):
            Trial(rig, server, [misread]).cold()
    figures = {figure.key: figure.value for figure in rig.results.figures}
    assert figures.pop("decisions.filter") == 0
    assert {key.partition(".")[0] for key in figures} == {
        *(
            "check",
            "plan",
            "preemption",
            "reviews",
            "writes",
            "packing",
            "kept-room",
            "week",
            "scrape",
            "memory",
        ),
        *cluster.PARTS,
    }
    assert all(value > 0 for key, value in figures.items() if not key.startswith("packing.modules"))
    drawn = chart.draw(json.loads(json.dumps({"raw": rig.results.raw, "figures": []})))
    assert len(ElementTree.fromstring(drawn).findall("{*}circle")) == len(sizes.nodes)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["filtre"], "'filtre' is no part"),
        (["--hami=/no/such"], "is not a program"),
        (["--volcano=/bin/sh"], "vc-controller-manager is missing"),
    ],
)
def test_bad_arguments_are_named(words, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(words)
    assert message in capsys.readouterr().err


def test_targets_and_statistics():
    assert [Figure("", "", value, least=3).met for value in (2.9, 3)] == [False, True]
    assert [Figure("", "", value, most=3).met for value in (3, 3.1)] == [True, False]
    assert [Figure("", "", 0.9, least=1, margin=margin).met for margin in (0.05, 0.2)] == [False, True]
    assert [percentile(range(1, 201), share) for share in (0.5, 0.99, 1)] == [100, 198, 200]
    assert paired_ratio([11, 13], [10, 10]) == pytest.approx((1.2, 0.2))


def test_a_filter_difference_needs_a_rule_that_turns_the_verdict():
    sliver = Shape(CARDS, (Ask(1, 1000, 10),), SOFT)

    def beside(resident):
        return Host("n", CARDS, 1, soft=True, residents=[Resident("p", resident, ((0,),))])

    exclusive, shared = beside(sliver._replace(mutex=True)), beside(sliver)
    assert differences.in_filter(exclusive, sliver, ours=False, theirs=True) == [Quirk.SHARES_EXCLUSIVE.value]
    assert differences.in_filter(exclusive, sliver, ours=True, theirs=False) is None
    assert differences.in_filter(shared, sliver, ours=False, theirs=True) is None
    assert differences.in_filter(shared, sliver, ours=True, theirs=False) is None


def test_an_admission_difference_needs_a_rule_that_fits_the_pod():
    def pod(count, memory=65536):
        return manifests.pod("p", {DIES: count, f"{DIES}-memory": memory})

    too_many = "too many (count-too-large, at spec)"
    assert differences.in_admission(pod(2), True, pod(2), pod(2)) == []
    assert len(differences.in_admission(pod(18), True, too_many, pod(18))) == 1
    assert differences.in_admission(pod(16), True, too_many, pod(16)) is None
    assert differences.in_admission(pod(18), True, f"{too_many} (privileged, at spec)", pod(18)) is None
    assert differences.in_admission(pod(3), True, pod(3), "must be 1 or 2*n") is None
    assert differences.in_admission(pod(1), True, pod(1), pod(2)) is None
    assert differences.in_admission(pod(2, 40000), True, pod(2, 40000), pod(2)) is None
