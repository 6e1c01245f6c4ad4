"""Runs the real Kueue and job operators, which the user builds, on a sandbox.

Each program lies somewhere in its own source tree, from which its CRDs and webhooks are read.
They need a network namespace with only loopback, since not every port of theirs can be bound to that.
"""

import base64
import json
import subprocess
from dataclasses import dataclass

import yaml

from tests.sandbox.client import Client
from tests.sandbox.process import free_port, isolated_env, wait_for
from tests.sandbox.release import NPUGATE


@dataclass(frozen=True)
class _Project:
    name: str
    config: str  # The folder with its CRDs and webhooks.
    config_version: str
    pod_label: str = ""  # Its webhooks on pods get only those with this label.


_PROJECTS = {
    "KUEUE": _Project("kueue", "config/components", "config.kueue.x-k8s.io/v1beta2"),
    "LWS": _Project("lws", "config", "config.lws.x-k8s.io/v1alpha1", "leaderworkerset.sigs.k8s.io/name"),
    "JOBSET": _Project(
        "jobset", "config/components", "config.jobset.x-k8s.io/v1alpha1", "jobset.sigs.k8s.io/jobset-name"
    ),
}
_FRAMEWORKS = {
    "LWS": "leaderworkerset.x-k8s.io/leaderworkerset",
    "JOBSET": "jobset.x-k8s.io/jobset",
    "MPI_OPERATOR": "kubeflow.org/mpijob",
}
VARIABLES = ("KUEUE", *_FRAMEWORKS)
# Kueue reads a pair for its metrics from a fixed path, so it gets an /etc of its own.
_WITH_METRICS_PAIR = (
    'mount -t tmpfs none /etc; mkdir -p /etc/kueue/metrics; ln -s "$0" /etc/kueue/metrics/certs; exec "$@"'
)


def start_operators(plane, programs, kueue_config=None):
    """Starts the programs, which are given by their variables, and then kube-controller-manager."""
    for variable, program in programs.items():
        folder = _PROJECTS[variable].config + "/crd/bases" if variable in _PROJECTS else "manifests/base"
        for path in sorted((source_tree(program) / folder).glob("*.*_*.yaml")):
            define_crd(plane, yaml.load(path.read_text(), yaml.CSafeLoader))
    plane.start_controllers()
    frameworks = ["batch/job", "pod", "deployment", "statefulset"]
    frameworks += [_FRAMEWORKS[variable] for variable in programs if variable in _FRAMEWORKS]
    of_kueue = {
        "integrations": {"frameworks": frameworks},
        "featureGates": {"VisibilityOnDemand": False},
        "clientConnection": {"qps": 300, "burst": 500},
    }
    started = {}
    for variable, program in sorted(programs.items(), key=lambda each: each[0] == "KUEUE"):
        if variable in _PROJECTS:
            own = of_kueue | (kueue_config or {}) if variable == "KUEUE" else {}
            started[variable] = _start_manager(plane, _PROJECTS[variable], program, own)
        else:
            args = [
                program,
                f"--kubeConfig={plane.kubeconfig}",
                "--lock-namespace=default",
                "--kube-api-qps=100",
            ]
            started[variable] = plane.process("mpi-operator", args).start()
    return started


def source_tree(program):
    tree = next((folder for folder in program.parents if (folder / "go.mod").exists()), None)
    if tree is None:
        raise FileNotFoundError(f"{program} is not in its source tree; build it into that tree's bin/")
    return tree


def define_crd(plane, definition):
    created = plane.api.create(definition)

    def is_served():
        conditions = plane.api.refresh(created)["status"].get("conditions") or ()
        return any((each["type"], each["status"]) == ("Established", "True") for each in conditions)

    wait_for(is_served, f"{created['metadata']['name']} to be served")


def _start_manager(plane, project, program, own_config):
    port, probe_port, certs = free_port(), free_port(), plane.new_path(f"{project.name}-certs")
    subprocess.run(
        [NPUGATE, "certs", f"--out={certs}"], check=True, capture_output=True, env=isolated_env(), timeout=60
    )
    config = {
        "apiVersion": project.config_version,
        "kind": "Configuration",
        "health": {"healthProbeBindAddress": f"127.0.0.1:{probe_port}"},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": "127.0.0.1", "port": port, "certDir": str(certs)},
        "leaderElection": {"leaderElect": False},
        "internalCertManagement": {"enable": False},
    }
    (path := plane.new_path(f"{project.name}.json")).write_text(json.dumps(config | own_config))
    args = [program, f"--config={path}", f"--kubeconfig={plane.kubeconfig}"]
    if project.name == "kueue":
        args = ["unshare", "--mount", "sh", "-ec", _WITH_METRICS_PAIR, certs, *args]
    probe = Client(f"http://127.0.0.1:{probe_port}", timeout=10)
    process = plane.process(project.name, args, ready=lambda: probe.answers("/readyz")).start()
    manifests = (source_tree(program) / project.config / "webhook/manifests.yaml").read_text()
    for configuration in filter(None, yaml.safe_load_all(manifests)):
        configuration["metadata"] = {"name": f"{project.name}-{configuration['metadata']['name']}"}
        for webhook in configuration["webhooks"]:
            webhook["clientConfig"] = {
                "url": f"https://127.0.0.1:{port}{webhook['clientConfig']['service']['path']}",
                "caBundle": base64.b64encode((certs / "ca.crt").read_bytes()).decode(),
            }
            if project.pod_label and webhook["rules"][0]["resources"] == ["pods"]:
                webhook["objectSelector"] = {
                    "matchExpressions": [{"key": project.pod_label, "operator": "Exists"}]
                }
        plane.api.create(configuration)
    return process
