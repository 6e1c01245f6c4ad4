import re
import subprocess
import sys
from pathlib import Path

from tests.sandbox import Process, binary
from tests.sandbox.process import isolated_env
from tests.sandbox.release import ROOT


def test_the_demo_admits_and_schedules_and_the_tutorial_goes_on_from_it(tmp_path):
    for program in "etcd", "kube-apiserver", "kubectl", "helm":
        binary(program)  # Skips the test, as any other, where there is no control plane.
    command = [sys.executable, "-m", "tests.sandbox.demo", "--keep"]
    demo = Process("demo", command, tmp_path / "log", env={"PYTHONPATH": str(ROOT)})
    demo.ready = lambda: "get pods" in demo.log()

    def follow(commands):
        script = "\n".join([*re.findall(r"export .*", output), "exec 2>&1", commands])
        env = isolated_env() | {"HOME": str(tmp_path)}
        done = subprocess.run(["sh", "-c", script], cwd=ROOT, env=env, capture_output=True, timeout=180)
        return done.stdout.decode()

    try:
        output = demo.start().log()
        kubeconfig = Path(re.search(r"export KUBECONFIG=(\S+)", output)[1])
        pods = follow("kubectl get pods")
        steps = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
        cleared, tried, served, waiting, started, planned = map(follow, steps)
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

    assert "No pod waits" in cleared
    assert "train-" not in cleared.partition("CHIP")[2]
    assert "fits now" in tried
    assert tried.count("ask for 2 or 4") == 2
    assert re.search(r"a3 +\d+,\d+ +default +vllm-", served)
    assert waiting.count("needs 4 nodes in one SuperPod; the best has 3") == 2
    assert sorted(re.findall(r"Running .* (sp.-.) ", started)) == ["sp1-a", "sp1-b", "sp1-c", "sp2-b"]
    assert "No new pod gets sp1-a-2, sp1-a-3" in planned
    assert "would break 1 gang" in planned
