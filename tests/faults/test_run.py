"""A short fault run. `make faults` is the long one."""

import pytest

from tests.faults.run import Run


@pytest.mark.timeout(600)
def test_no_fault_breaks_a_rule(control_plane):
    run = Run(control_plane, binds=150, gangs=30, seed=1, preemption=True, say=print).run()
    assert not run.findings, run.summary()
    assert len(run.fired) == 15
    assert len(run.played) == 12
    assert run.checker.counts["sets after which it ran"]
    assert run.checker.counts["partial gangs evicted"]
    for kind in ("Jobs", "StatefulSets", "OrderedReady StatefulSets"):
        assert run.checker.counts[f"gangs of {kind}"], kind
    assert run.checker.counts["probes"]
    assert run.checker.counts["binds on a spare"]
    assert run.checker.counts["binds by another scheduler"]
    for exercised in ("gangs with blocks", "gangs mended", "waiters with a reservation", "containers served"):
        assert run.checker.counts[exercised], exercised
