"""The checker must catch the evictions, reservations and waits that are planted for it, and no others."""

import contextlib
import time

import pytest

from tests.faults.controlled import JOB, MISSPELT, ORDERED, PARALLEL
from tests.faults.planting import NODES, Planter, furnish
from tests.sandbox import wait_for

LONG = 600


@pytest.fixture(scope="module")
def api(control_plane):
    furnish(control_plane)
    return control_plane.api


@pytest.fixture
def planter(api):
    with contextlib.ExitStack() as stack:
        yield lambda **bounds: stack.enter_context(Planter(api, **bounds))


def full(by):
    return [by.pod(node=node) for node in NODES]


@pytest.mark.parametrize(("priority", "rules"), [(None, ["wrong eviction"]), ("high", [])])
def test_only_a_pod_of_higher_priority_may_evict(planter, priority, rules):
    by = planter()
    by.preempt(beneficiary := by.pod(priority), by.pod(node="n1"), "n1")
    by.bind(beneficiary, "n1")
    assert by.found() == rules


def test_an_eviction_with_no_nomination(planter):
    by = planter()
    by.evict(by.pod(node="n1"))
    assert by.found() == ["wrong eviction"]


def strike(by):
    with by.checker.clock.stopped():
        pass


def fail_a_device(by, node):
    with by.checker.outage(node, 0):
        pass


CHANGES = {
    "none": (lambda by: None, False),
    "a higher priority is nominated there": (lambda by: by.reserve(by.pod("high"), "n1"), True),
    "a higher priority is nominated elsewhere": (lambda by: by.reserve(by.pod("high"), "n3"), False),
    "an equal priority is nominated there": (lambda by: by.reserve(by.pod("middle"), "n1"), False),
    "a device fails there": (lambda by: fail_a_device(by, "n1"), True),
    "a device fails elsewhere": (lambda by: fail_a_device(by, "n3"), False),
    "a fault strikes": (strike, True),
}


@pytest.mark.parametrize(("change", "explains"), CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("rule", ["wasted eviction", "repeated eviction"])
def test_a_beneficiary_that_loses_its_room(planter, rule, change, explains):
    by = planter()
    first, second, _ = full(by)
    by.preempt(beneficiary := by.pod("middle"), first, "n1")
    change(by)
    by.pod(node="n1")
    if rule == "repeated eviction":
        by.preempt(beneficiary, second, "n2")
        by.bind(beneficiary, "n2")
    assert by.found() == ([] if explains else [rule])


@pytest.mark.parametrize(("sets", "rules"), [(3, []), (4, ["repeated eviction"])])
def test_rivals_explain_no_more_than_three_sets(planter, sets, rules):
    by = planter(wait=LONG)
    beneficiary = by.pod("middle")
    for _ in range(sets):
        by.preempt(beneficiary, by.pod(node="n1"), "n1")
        by.delete(by.pod("high", "n1"))
    assert by.found() == rules


@pytest.mark.parametrize(("soon", "rules"), [(LONG, []), (0, ["wasted eviction"])])
def test_a_deletion_explains_only_if_it_comes_soon(planter, soon, rules):
    by = planter(wait=LONG, soon=soon)
    by.preempt(beneficiary := by.pod("high"), by.pod(node="n1"), "n1")
    by.delete(beneficiary)
    assert by.found() == rules


@pytest.mark.parametrize(("members", "rules"), [(2, []), (1, ["wasted eviction"])])
def test_all_of_a_gang_must_run(planter, members, rules):
    by = planter()
    member = by.workload(ORDERED, 2, priority="high")
    by.preempt(first := member(0), by.pod(node="n1"), "n1")
    by.bind(first, "n1")
    if members == 2:
        member(1, "n2")
    assert by.found() == rules


def test_nothing_explains_an_eviction_for_what_could_never_run(planter):
    by = planter(wait=LONG, soon=LONG)
    first = by.workload(ORDERED, 2, priority="high", claim="on-n1")(0)
    with by.checker.clock.stopped():
        by.preempt(first, by.pod(node="n1"), "n1")
        by.delete(first)
    assert by.found() == ["futile reservation", "futile eviction"]


@pytest.mark.parametrize(
    ("is_partial", "evicted", "rules"),
    [(True, 2, []), (True, 1, ["gang evicted in part"]), (False, 1, ["wrong eviction"])],
)
def test_a_partial_gang_is_evicted_whole(planter, is_partial, evicted, rules):
    by = planter(wait=LONG, notice=0.2)
    member = by.workload(PARALLEL, 3)
    pods = [by.bind(pod, node) for pod, node in zip(list(map(member, range(3))), NODES, strict=True)]
    if is_partial:
        by.delete(pods.pop())
        by.pod(node="n3")
        member(2)
    by.checker.catch_up()
    time.sleep(0.3)
    for pod in pods[:evicted]:
        by.evict(pod)
    assert by.found() == rules


def test_a_partial_gang_is_not_evicted_while_the_rest_fits(planter):
    by = planter(wait=LONG, notice=0.2)
    first, _ = map(by.workload(PARALLEL, 2), range(2))
    by.bind(first, "n1")
    assert by.found() == []
    time.sleep(0.3)
    by.evict(first)
    assert by.found() == ["wrong eviction"]


@pytest.mark.parametrize("purpose", ["turn", "seat"])
@pytest.mark.parametrize(
    ("size", "design", "could_run"),
    [
        (3, {}, True),
        (4, {}, False),
        (1, {"claim": "on-n1"}, True),
        (2, {"claim": "on-n1"}, False),
        (1, {"claim": MISSPELT}, False),
        (2, {"namespace": "single"}, False),
        (2, {"namespace": "capped"}, True),
        (3, {"namespace": "capped"}, False),
        (2, {"namespace": "counted"}, False),
    ],
)
def test_a_reservation_must_be_for_what_could_run(planter, purpose, size, design, could_run):
    by = planter(wait=LONG)
    full(by)
    by.reserve(by.workload(ORDERED, size, **design)(0), "n1", purpose)
    assert by.found() == ([] if could_run else ["futile reservation"])


@pytest.mark.parametrize(
    ("phase", "seconds", "rules"),
    [("Pending", LONG, ["overdue reservation"]), ("Pending", -1, []), ("Running", LONG, [])],
)
def test_room_for_later_members_lasts_only_if_the_first_starts(planter, phase, seconds, rules):
    by = planter(notice=0)
    by.reserve(by.bind(by.workload(ORDERED, 2)(0), "n1", phase), "n2", "seat", seconds)
    assert by.found() == rules


@pytest.mark.parametrize(("wait", "rules"), [(0, ["waited too long"]), (LONG, [])])
def test_a_pod_that_fits_waits_no_longer_than_the_bound(planter, wait, rules):
    by = planter(wait=wait)
    occupant, *_ = full(by)
    by.pod()
    assert by.found() == []
    by.delete(occupant)
    assert by.found() == rules


def test_a_wait_is_timed_unasked_but_not_during_a_fault(planter):
    by = planter(wait=0.2, period=0.05)
    with by.checker.clock.stopped():
        by.pod()
        time.sleep(1)
        assert by.found() == []
    wait_for(lambda: by.checker.findings, "the checker to look")
    assert by.found() == ["waited too long"]


@pytest.mark.parametrize(
    ("purpose", "seconds", "rules"),
    [("turn", LONG, []), ("seat", LONG, []), ("turn", -1, ["waited too long"])],
)
def test_another_s_reservation_excuses_a_wait_until_it_ends(planter, purpose, seconds, rules):
    by = planter()
    for node in NODES[1:]:
        by.pod(node=node)
    by.reserve(by.workload(PARALLEL, 2)(0), "n1", purpose, seconds)
    by.pod()
    assert by.found() == rules


def test_its_own_reservation_does_not_excuse_a_wait(planter):
    by = planter()
    for node in NODES[1:]:
        by.pod(node=node)
    by.reserve(by.pod(), "n1")
    assert by.found() == ["waited too long"]


@pytest.mark.parametrize(("phase", "rules"), [("Succeeded", ["waited too long"]), ("Failed", [])])
def test_a_retry_need_not_wait_for_a_rank_that_has_succeeded_and_gone(planter, phase, rules):
    by = planter()
    member = by.workload(JOB, 2)
    pods = [by.bind(pod, node) for pod, node in zip([member(0), member(1)], NODES, strict=False)]
    by.report(pods[0], phase)
    by.delete(*pods)
    member(1)
    assert by.found() == rules


@pytest.mark.parametrize(
    ("size", "namespace", "rules"),
    [(3, "default", ["waited too long"]), (4, "default", []), (3, "capped", [])],
)
def test_an_ordered_gang_fits_only_with_the_members_not_yet_made(planter, size, namespace, rules):
    by = planter()
    by.workload(ORDERED, size, namespace=namespace)(0)
    assert by.found() == rules
