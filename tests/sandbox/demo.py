"""Shows npugate admitting and scheduling the examples on a real control plane."""

import argparse
import json
import shlex
import signal
import subprocess
import sys
import textwrap

import yaml

from tests.sandbox import ControlPlane, Kubelet, Release, Unavailable, binary, manifests, wait_for
from tests.sandbox.plugins import report_health
from tests.sandbox.process import isolated_env
from tests.sandbox.release import NPUGATE, ROOT

NODES = [
    manifests.node("a3", "Ascend910C", 16, unhealthy=[3]),
    manifests.node("a2-hard", "Ascend910B3", 8),
    manifests.node("a2-soft", "Ascend910B3", 8, soft=True),
    manifests.node("mi210", manifests.AMD, 2),
]
SUPER_POD_NODES = ["sp1-a", "sp1-b", "sp1-c", "sp2-a", "sp2-b"]
JOBS = ["train-a", "train-b"]
PODS = "/api/v1/namespaces/default/pods"
# Four pods, and a Deployment of two.
EXAMPLE_PODS = 6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", action="store_true", help="leave the cluster up until Ctrl-C")
    keep = parser.parse_args().keep
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("Starting a real Kubernetes control plane on loopback. Nodes and device plugins are simulated.")
    try:
        with ControlPlane() as plane:
            kubelet, extender = start(plane)
            for name in "910c-module", "soft-slice", "refused/odd-count", "huawei/wrong-block":
                show_dry_run(plane, name)
            show_scheduling(plane, kubelet)
            show_reports(plane)
            show_gangs(plane, kubelet)
            show_replacement(plane)
            if keep:
                stay_up(plane, extender)
    except Unavailable as error:
        sys.exit(f"The demo cannot run here: {error}")
    except KeyboardInterrupt:
        print("\nStopped.")


def start(plane):
    release = Release(plane, {"amd": {"enabled": True}, "scheduler": {"replaceFailed": True}})
    for node in NODES:
        plane.api.create(node)
    plane.define_resource("mindxdl.gitee.com", "AscendJob")
    plane.start_controllers()
    extender = release.start_extender()
    release.start_kube_scheduler(extender)
    release.start_admission()
    probe = manifests.pod("probe", {"Ascend910B3": 1, "Ascend910B3-core": 1})
    wait_for(
        lambda: "fits now" in str(plane.api.submit(probe, dry_run=True).warnings), "the nodes to be seen"
    )
    return plane.enter(Kubelet(plane)), extender


def show_dry_run(plane, name):
    print(f"\n$ kubectl apply --dry-run=server -f examples/{name}.yaml")
    result = plane.kubectl(
        "apply", "--dry-run=server", "-o=json", "-f=-", stdin=(ROOT / f"examples/{name}.yaml").read_text()
    )
    _print_wrapped(result.stderr.replace('error when creating "STDIN": ', "").splitlines())
    if result.returncode == 0:
        pod = json.loads(result.stdout)
        print(f"  limits:       {_pairs(pod['spec']['containers'][0]['resources']['limits'])}")
        print(f"  vnpu-mode:    {pod['metadata']['annotations'][manifests.MODE]}")
        print(f"  nodeSelector: {_pairs(pod['spec']['nodeSelector'])}")


def show_scheduling(plane, kubelet):
    print("\n$ kubectl apply -f examples/")
    result = plane.kubectl("apply", "-f", ROOT / "examples")
    if result.returncode:
        sys.exit(result.stderr)

    def running():
        pods = plane.api.items(PODS, fieldSelector="status.phase=Running")
        return len(pods) == EXAMPLE_PODS and pods

    rows = [("POD", "NODE", "WHAT THE DEVICE PLUGIN GAVE IT")]
    for pod in wait_for(running, "the examples to run", timeout=120):
        (given,) = kubelet.given[pod["metadata"]["uid"]].values()
        rows.append((pod["metadata"]["name"], pod["spec"]["nodeName"], _pairs(given.env)))
    width = max(len(row[0]) for row in rows)
    for name, node, env in rows:
        print(f"  {name:{width}}  {node:7}  {env}")
    print("Die 3 of node a3 is unhealthy, which takes out its whole module: dies 2 and 3.")


def show_reports(plane):
    waiting = "examples/waiting/three-modules.yaml"
    show_dry_run(plane, "waiting/three-modules")
    for words in ["top"], ["explain", "-f", waiting]:
        print(f"\n$ npugate {' '.join(words)}")
        command = [NPUGATE, *words, "--kubeconfig", plane.kubeconfig]
        subprocess.run(command, cwd=ROOT, env=isolated_env(), check=True, timeout=120)


def show_gangs(plane, kubelet):
    print("\nFive more 910C nodes join, in two SuperPods. Two jobs each need four, in blocks of two.")
    for name in SUPER_POD_NODES:
        plane.api.create(manifests.node(name, "Ascend910C", 16, labels={manifests.SUPER_POD: name[2]}))
    text = (ROOT / "examples/gangs/indexed-job.yaml").read_text()
    first, second = (yaml.safe_load(text.replace("name: train", f"name: {name}")) for name in JOBS)
    first["metadata"]["namespace"] = second["metadata"]["namespace"] = "default"
    wait_for(lambda: "fits now" in str(plane.api.submit(first, dry_run=True).warnings), "the new nodes")

    def members(job):
        pods = plane.api.items(PODS, labelSelector=f"job-name={job}")
        return sorted(pods, key=lambda pod: pod["metadata"]["name"])

    def until_running(job):
        wait_for(lambda: [pod["status"]["phase"] for pod in members(job)] == ["Running"] * 4, f"{job} to run")

    def show():
        for job in JOBS:
            pods = members(job)
            places = " ".join(pod["spec"].get("nodeName", "-") for pod in pods)
            print(f"  {job}  {pods[0]['status']['phase']:9}  ranks 0 to 3 on: {places}")

    print(f"\n$ kubectl apply -f examples/gangs/indexed-job.yaml    # as {JOBS[0]}, and then as {JOBS[1]}")
    plane.api.create(first)
    until_running(JOBS[0])
    _print_wrapped(f"Warning: {each}" for each in plane.api.submit(second).warnings)
    wait_for(lambda: "SuperPod" in str([pod["status"] for pod in members(JOBS[1])]), "its refusal")
    show()
    print(f"\n{JOBS[0]} ends, and {JOBS[1]} has its turn.")
    for pod in members(JOBS[0]):
        kubelet.finish(pod)
    until_running(JOBS[1])
    show()


def show_replacement(plane):
    def homes():
        pods = plane.api.items(
            PODS, labelSelector=f"job-name={JOBS[1]}", fieldSelector="status.phase=Running"
        )
        live = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
        return [pod["spec"]["nodeName"] for pod in sorted(live, key=lambda pod: pod["metadata"]["name"])]

    print(f"\nSuperPod 2 gets a spare node. Then a die fails under {JOBS[1]}, on sp2-a, and nobody steps in.")
    labels = {manifests.SUPER_POD: "2", "npugate.io/spare": "true"}
    plane.api.create(manifests.node("sp2-spare", "Ascend910C", 16, labels=labels))
    report_health(plane.api, "sp2-a", "Ascend910C", ["sp2-a-5"])
    wait_for(lambda: "sp2-spare" in homes(), "the job to be whole again", timeout=120)
    for reason in "DeviceFailed", "Replaced":
        selector = f"reason={reason},involvedObject.kind=Pod"
        for event in plane.api.items("/api/v1/namespaces/default/events", fieldSelector=selector):
            _print_wrapped([f"{reason}: {event['involvedObject']['name']}: {event['message']}"])
    print(f"  {JOBS[1]}  Running    ranks 0 to 3 on: {' '.join(homes())}")


def _print_wrapped(lines):
    for line in lines:
        print(textwrap.fill(line, 110, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False))


def stay_up(plane, extender):
    binary_folder = binary("kubectl").parent
    print("\nThe cluster stays up until Ctrl-C. In another terminal:")
    print(f"  export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}")
    print(f"  export PATH={shlex.quote(f'{NPUGATE.parent}:{binary_folder}')}:$PATH")
    print("Then follow docs/tutorial.md, or try:")
    print("  kubectl get pods -o wide")
    print("  npugate top")
    print(f"  curl {extender.status.url}/v1/containers    # or /v1/nodes, /metrics")
    while True:
        signal.pause()


def _pairs(mapping):
    return " ".join(f"{key}={value}" for key, value in mapping.items())


if __name__ == "__main__":
    main()
