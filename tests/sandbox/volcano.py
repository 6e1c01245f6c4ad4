"""Runs the real Volcano, which the user builds, on a sandbox, and builds its Jobs."""

import json
from urllib.parse import urlsplit

import yaml

from tests.sandbox.client import Client
from tests.sandbox.operators import define_crd, source_tree
from tests.sandbox.process import wait_for
from tests.sandbox.release import CHART, ROOT
from tests.sandbox.workloads import WHOLE, template

NAMESPACE = "volcano-system"
EVERYTHING = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]
# deviceshare reads its ConfigMap only as a pod would, so it gets a /var/run of its own with a token.
_AS_A_POD = (
    "mount -t tmpfs none /var/run; mkdir -p /var/run/secrets/kubernetes.io; "
    'ln -s "$0" /var/run/secrets/kubernetes.io/serviceaccount; exec "$@"'
)


def start_volcano_controllers(plane, scheduler_program):
    """Defines Volcano's resources and its queues, and starts the controller manager next to it."""
    for path in sorted(source_tree(scheduler_program).glob("config/crd/*/bases/*.yaml")):
        define_crd(plane, yaml.load(path.read_text(), yaml.CSafeLoader))
    plane.start_controllers()
    data = {"device-config.yaml": (CHART / "files/device-config.yaml").read_text()}
    metadata = {"name": "hami-scheduler-device", "namespace": "kube-system"}
    plane.api.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
    kind = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue"}
    for name in "root", "default":
        queue = plane.api.create(kind | {"metadata": {"name": name}, "spec": {"weight": 1}})
    program = scheduler_program.with_name("vc-controller-manager")
    args = [program, f"--kubeconfig={plane.kubeconfig}", "--leader-elect=false", "--kube-api-qps=500"]
    plane.process("vc-controller-manager", args).start()
    wait_for(lambda: plane.api.refresh(queue).get("status", {}).get("state") == "Open", "Volcano's queue")


def volcano_scheduler(plane, program, status_url=None, actions=None):
    """Volcano's scheduler, not yet started, as the example configures it. With no URL it has no extender."""
    config = yaml.safe_load((ROOT / "examples/volcano/volcano-scheduler.conf").read_text())
    config["actions"] = actions or config["actions"]
    extender = config["tiers"][-1]["plugins"].pop()
    if status_url:
        arguments = extender["arguments"]
        arguments["extender.urlPrefix"] = status_url + urlsplit(arguments["extender.urlPrefix"]).path
        config["tiers"][-1]["plugins"].append(extender)
    account, folder = scheduler_account(plane), plane.new_path("volcano")
    (folder / "config").mkdir(parents=True)
    (folder / "config/scheduler.conf").write_text(json.dumps(config))
    (folder / "token").write_text(account.token)
    (folder / "ca.crt").write_bytes(plane.ca_file.read_bytes())
    command = [
        *("unshare", "--mount", "sh", "-ec", _AS_A_POD, folder, program),
        f"--scheduler-conf={folder / 'config/scheduler.conf'}",
        f"--kubeconfig={plane.write_kubeconfig(account)}",
        "--leader-elect=false",
        "--cache-dumper=false",
    ]
    address = urlsplit(plane.url)
    env = {"KUBERNETES_SERVICE_HOST": address.hostname, "KUBERNETES_SERVICE_PORT": str(address.port)}
    return plane.process("vc-scheduler", command, env=env)


def scheduler_account(plane) -> Client:
    """A client of the account that Volcano's chart gives its scheduler."""
    name = "volcano-scheduler"
    plane.grant({"kind": "ServiceAccount", "namespace": plane.namespace(NAMESPACE), "name": name}, EVERYTHING)
    account = plane.service_account(NAMESPACE, name)
    wait_for(lambda: account.answers("/api/v1/nodes?limit=1"), "the scheduler's rights")
    return account


def volcano_job(site, name, pods=1, container=WHOLE, least=None, init=None, **spec):
    """A Volcano Job with the defaults written out, since Volcano's own webhook does not run."""
    pod = template(site, container)
    pod["spec"]["restartPolicy"] = "Never"
    if init is not None:
        pod["spec"]["initContainers"] = [template(site, init)["spec"]["containers"][0] | {"name": "init"}]
    task = {"name": "worker", "replicas": pods, "template": pod}
    spec |= {"schedulerName": "volcano", "queue": "default", "minAvailable": least or pods, "tasks": [task]}
    metadata = {"name": name, "namespace": site.name}
    return {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "metadata": metadata, "spec": spec}
