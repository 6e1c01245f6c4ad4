"""A short fault run. `make faults` is the long one."""

import pytest

from tests.faults.run import Run


@pytest.mark.timeout(600)
def test_no_fault_breaks_a_rule(control_plane):
    run = Run(control_plane, binds=150, gangs=30, seed=1, preemption=True, say=print).run()
    assert not run.findings, run.summary()
    assert len(run.fired) == 13
    assert run.checker.counts["evictions"]
    assert run.checker.counts["probes"]
    for exercised in ("gangs with blocks", "gangs mended", "turns", "containers served"):
        assert run.checker.counts[exercised], exercised
