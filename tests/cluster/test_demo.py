import re
import subprocess
import sys
from pathlib import Path

from tests.sandbox import Process, binary
from tests.sandbox.release import ROOT


def test_the_demo_admits_schedules_and_cleans_up(tmp_path):
    for program in "etcd", "kube-apiserver", "kubectl", "helm":
        binary(program)  # Skips the test, as any other, where there is no control plane.
    command = [sys.executable, "-m", "tests.sandbox.demo", "--keep"]
    demo = Process("demo", command, tmp_path / "log", env={"PYTHONPATH": str(ROOT)})
    demo.ready = lambda: "get pods" in demo.log()
    try:
        output = demo.start().log()
        kubeconfig = Path(re.search(r"export KUBECONFIG=(\S+)", output)[1])
        kubectl = [binary("kubectl"), f"--kubeconfig={kubeconfig}", f"--cache-dir={tmp_path}", "get", "pods"]
        pods = subprocess.run(kubectl, capture_output=True, text=True, check=True, timeout=60).stdout
    finally:
        status = demo.stop()

    assert "huawei.com/Ascend910C=2" in output
    assert "denied the request" in output
    assert "does not divide the job's 64 dies" in " ".join(output.split())
    assert "5 dies are free, but only 2 whole modules" in output
    assert "2 modules, 1 die stranded" in output
    dies = [die for row in re.findall(r" a3 +ASCEND_VISIBLE_DEVICES=(\S+)", output) for die in row.split(",")]
    assert len(set(dies) - {"2", "3"}) == 10
    turns = re.findall(r"(train-.) +(\w+) +ranks 0 to 3 on: (.*)", output)
    assert [phase for _, phase, _ in turns] == ["Running", "Pending", "Succeeded", "Running", "Running"]
    assert turns[1][2] == "- - - -"
    assert re.fullmatch(r"(sp.)-. \1-. (sp.)-. \2-.", turns[3][2])
    assert turns[4][2] == turns[3][2].replace("sp2-a", "sp2-spare")
    assert pods.count("Running") == 10
    assert status == 0
    assert not kubeconfig.parent.exists()
