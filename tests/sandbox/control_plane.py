"""A real Kubernetes control plane on loopback."""

import base64
import contextlib
import itertools
import json
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.sandbox import manifests
from tests.sandbox.binaries import CHOSEN_VERSION, DEFAULT_VERSION, binary
from tests.sandbox.client import Client
from tests.sandbox.process import Process, free_port, isolated_env, wait_for

RBAC = "rbac.authorization.k8s.io"

# Not the node controllers: simulated nodes send no heartbeats, and would be tainted and drained.
_CONTROLLERS = (
    "deployment,replicaset,statefulset,daemonset,job,garbagecollector,namespace,resourcequota,disruption"
)
_TENANT_RULES = [
    {"apiGroups": [""], "resources": ["pods", "pods/status", "pods/binding", "bindings"], "verbs": ["*"]},
    {"apiGroups": ["apps", "batch"], "resources": ["*"], "verbs": ["*"]},
]


class ControlPlane:
    """etcd and kube-apiserver, and whatever else is spawned beside them. Use it in a `with` block.

    `api` is an admin's client and `kubeconfig` an admin's file. `etcd` and `apiserver` are Processes, and
    keep their ports and data over a restart. `version` chooses a release of Kubernetes, such as "1.30.3".
    """

    running = []  # noqa: RUF012 - shared on purpose: a failed test shows the logs of all of them

    def __init__(self, apiserver_args=(), version=CHOSEN_VERSION):
        self.version = version or DEFAULT_VERSION
        self._chosen = version
        self._apiserver_args = apiserver_args
        self._serial = itertools.count(1)
        self._controllers = None
        self._exits = contextlib.ExitStack()
        self.processes = []

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="npugate-sandbox-"))
        self.running.append(self)
        try:
            self._start_apiserver(self._start_etcd())
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        try:
            self._exits.close()
        finally:
            for process in reversed(self.processes):
                process.kill()
            self.running.remove(self)
            shutil.rmtree(self.folder, ignore_errors=True)

    def enter(self, context):
        """Enters a Kubelet, a Proxy or the like, which then ends with the control plane."""
        return self._exits.enter_context(context)

    def new_path(self, name):
        """An unused path in the sandbox's folder."""
        return self.folder / f"{next(self._serial)}-{name}"

    def process(self, name, args, **options):
        """A Process, not yet started, that ends with the control plane."""
        self.processes.append(Process(name, args, self.new_path(f"{name}.log"), **options))
        return self.processes[-1]

    def logs(self, last=40):
        return {process.log_path.name: process.log(last) for process in self.processes}

    def start_controllers(self):
        """Starts kube-controller-manager, for workloads, quotas and disruption budgets, if need be."""
        if not self._controllers:
            args = [
                binary("kube-controller-manager", self._chosen),
                f"--kubeconfig={self.kubeconfig}",
                f"--controllers={_CONTROLLERS}",
                "--secure-port=0",
                "--leader-elect=false",
                "--kube-api-qps=500",
                "--kube-api-burst=1000",
            ]
            self._controllers = self.process("kube-controller-manager", args)
        return self._controllers.start()

    def start_scheduler(self, config, args=(), api=None, hostname=None):
        """Starts kube-scheduler with this KubeSchedulerConfiguration, as `api`'s user or the admin."""
        connection = config.get("clientConnection", {}) | {
            "kubeconfig": str(self.write_kubeconfig(api or self.api))
        }
        path = self.new_path("kube-scheduler.json")
        path.write_text(json.dumps(config | {"clientConnection": connection}))
        command = [binary("kube-scheduler", self._chosen), *args, f"--config={path}", "--secure-port=0"]
        return self.process("kube-scheduler", command, hostname=hostname).start()

    def kubectl(self, *args, stdin=None, kubeconfig=None):
        """Runs kubectl, and returns the CompletedProcess whatever its exit status."""
        own = [f"--kubeconfig={kubeconfig or self.kubeconfig}", f"--cache-dir={self.folder / 'kubectl'}"]
        return _run([binary("kubectl", self._chosen), *own, *args], stdin)

    def helm(self, *args, stdin=None):
        """Runs helm against this cluster, and returns the CompletedProcess whatever its exit status."""
        homes = {f"HELM_{kind}_HOME": str(self.folder / "helm") for kind in ("CACHE", "CONFIG", "DATA")}
        return _run([binary("helm"), f"--kubeconfig={self.kubeconfig}", *args], stdin, **homes)

    def namespace(self, name, labels=None):
        self.api.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels or {}}}
        )
        return name

    def priority_class(self, name, value, **fields):
        """Returns its name once pods may use it, which takes the API server a moment."""
        kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
        self.api.apply(kind | {"metadata": {"name": name}, "value": value} | fields)
        probe = manifests.pod("probe", {}, priorityClassName=name)
        wait_for(lambda: self.api.submit(probe, dry_run=True).ok, f"the PriorityClass {name}")
        return name

    def define_resource(self, group, kind, version="v1", scope="Namespaced", has_status=False):
        """Defines a custom resource that takes any content."""
        plural = f"{kind.lower()}s"
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        served = {"name": version, "served": True, "storage": True, "schema": schema}
        served |= {"subresources": {"status": {}}} if has_status else {}
        names = {"kind": kind, "plural": plural}
        definition = {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {
                "name": f"{plural}.{group}",
                "annotations": {"api-approved.kubernetes.io": "unapproved"},
            },
            "spec": {"group": group, "scope": scope, "names": names, "versions": [served]},
        }
        self.api.apply(definition)
        wait_for(
            lambda: kind in self.api.request("GET", f"/apis/{group}/{version}").text, f"{kind} to be served"
        )

    def service_account(self, namespace, name):
        """A client with a real token of this service account, which is created if need be."""
        account = {
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "metadata": {"namespace": namespace, "name": name},
        }
        if not self.api.answers(self.api.path(account)):
            self.api.create(account)
        request = {"spec": {"expirationSeconds": 7 * 24 * 3600}}
        issued = self.api.request("POST", f"{self.api.path(account)}/token", request).checked()
        return Client(self.url, issued["status"]["token"], self.ca_file)

    def tenant(self, namespace):
        """A client of the user `tenant`, who may now do anything to pods and workloads in this namespace."""
        self.grant({"kind": "User", "name": "tenant"}, _TENANT_RULES, namespace)
        client = Client(self.url, self._tokens["tenant"], self.ca_file)
        wait_for(lambda: client.answers(f"/api/v1/namespaces/{namespace}/pods"), "the tenant's rights")
        return client

    def grant(self, subject, rules, namespace=None):
        """Gives an RBAC subject these rules, in one namespace or in all."""
        kind = "Role" if namespace else "ClusterRole"
        name = f"sandbox-{subject['name']}"
        common = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": name, "namespace": namespace or ""}}
        self.api.apply(common | {"kind": kind, "rules": rules})
        role = {"apiGroup": RBAC, "kind": kind, "name": name}
        self.api.apply(common | {"kind": f"{kind}Binding", "subjects": [subject], "roleRef": role})

    def write_kubeconfig(self, client, url=None):
        """Writes a kubeconfig for a client's user. `url` points it at a proxy instead."""
        cluster = {"server": url or self.url}
        if cluster["server"].startswith("https:"):
            cluster["certificate-authority-data"] = base64.b64encode(self.ca_file.read_bytes()).decode()
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": {"token": client.token}}],
        }
        path = self.new_path("kubeconfig")
        path.touch(mode=0o600)
        path.write_text(json.dumps(config))
        return path

    def _start_etcd(self):
        url, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        args = [
            binary("etcd"),
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={url}",
            f"--advertise-client-urls={url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            # A lone member still waits out an election before it serves.
            "--heartbeat-interval=20",
            "--election-timeout=200",
            "--unsafe-no-fsync",
            # Otherwise a watch with no resourceVersion on a quiet resource times out.
            "--experimental-watch-progress-notify-interval=1s",
        ]
        probe = Client(url)
        self.etcd = self.process("etcd", args, ready=lambda: probe.answers("/health")).start()
        return url

    def _start_apiserver(self, etcd_url):
        port = free_port()
        self.url = f"https://127.0.0.1:{port}"
        self.ca_file = self.folder / "apiserver.crt"
        self._tokens = {user: secrets.token_hex(16) for user in ("admin", "tenant")}
        users, key = self.folder / "users.csv", self.folder / "service-accounts.key"
        users.write_text(
            "{admin},admin,admin,system:masters\n{tenant},tenant,tenant\n".format(**self._tokens)
        )
        key.write_bytes(_signing_key())
        args = [
            binary("kube-apiserver", self._chosen),
            f"--etcd-servers={etcd_url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={port}",
            f"--cert-dir={self.folder}",
            f"--token-auth-file={users}",
            "--authorization-mode=RBAC",
            f"--service-account-issuer={self.url}",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--endpoint-reconciler-type=none",
            "--allow-privileged",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            *self._apiserver_args,
        ]
        # It writes its own certificate, and then the key.
        self.apiserver = self.process(
            "kube-apiserver", args, ready=(self.folder / "apiserver.key").exists
        ).start()
        self.api = Client(self.url, self._tokens["admin"], self.ca_file)
        self.kubeconfig = self.write_kubeconfig(self.api)
        self.apiserver.ready = lambda: (
            self.api.answers("/readyz") and self.api.answers("/api/v1/namespaces/default")
        )
        self.apiserver.wait_ready()


def _run(args, stdin, **env):
    return subprocess.run(
        args, input=stdin or "", capture_output=True, text=True, env=isolated_env(**env), timeout=120
    )


def _signing_key():
    return ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
