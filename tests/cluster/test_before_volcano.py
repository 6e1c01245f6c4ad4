"""The install that docs/huawei.md gives for a cluster that Volcano schedules."""

import pytest
import yaml

from tests.sandbox.manifests import pod
from tests.sandbox.release import CHART, ROOT

VALUES = yaml.safe_load((CHART / "values-volcano.yaml").read_text())
VALUES["policy"]["aliases"] = {"huawei.com/ascend-1980": "Ascend910C"}
WRITTEN_BY_VOLCANO = {"predicate-time": "1", "huawei.com/Ascend310P": "Ascend310P-0"}


def test_a_wrong_job_is_refused_and_a_right_one_stored_as_written(control_plane, admission):
    control_plane.define_resource("mindxdl.gitee.com", "AscendJob")
    job = yaml.safe_load((ROOT / "examples/huawei/wrong-block.yaml").read_text())
    assert "does not divide the job's 64 dies" in control_plane.api.submit(job).message
    job["metadata"]["annotations"]["sp-block"] = "32"
    assert control_plane.api.create(job)["spec"] == job["spec"]


@pytest.mark.parametrize("ask", [{}, {"Ascend310P": 1}, {"Ascend910": 1}, {"amd.com/gpu": 1}], ids=str)
def test_nothing_else_is_touched(control_plane, admission, ask):
    privileged = {"with": {"securityContext": {"privileged": True}}}
    written = pod("p", ask | privileged, annotations=WRITTEN_BY_VOLCANO)
    stored = control_plane.api.submit(written, dry_run=True).checked()
    control_plane.namespace("unjudged", {"hami.io/webhook": "ignore"})
    written["metadata"]["namespace"] = "unjudged"
    assert stored["spec"] == control_plane.api.submit(written, dry_run=True).checked()["spec"]
    assert stored["metadata"]["annotations"] == WRITTEN_BY_VOLCANO


def test_only_aliased_pods_wait_for_the_webhook(control_plane, release, admission):
    assert ("Deployment", "npugate-scheduler") not in release.objects
    admission.stop()
    odd = pod("p", {"Ascend910": 3}, annotations={"huawei.com/schedule_policy": "chip2-node16"})
    assert control_plane.api.submit(odd, dry_run=True).ok
    aliased = control_plane.api.submit(pod("p", {"ascend-1980": 2}), dry_run=True)
    assert "failed calling webhook" in aliased.message
