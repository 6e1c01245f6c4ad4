"""The shipped chart, installed in a sandbox, with local processes in place of its pods."""

import base64
import json
import os
import sys
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from tests.sandbox import manifests
from tests.sandbox.client import Client
from tests.sandbox.process import Process, free_port, wait_for
from tests.sandbox.service import Service

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/helm/npugate"
NAMESPACE = "npugate-system"
NPUGATE = Path(sys.executable).with_name("npugate")


class Replica(Process):
    """A running role. `url` is what it serves, and `status` a client of its status port."""

    def __init__(self, name, args, log_path, port, status_port):
        self.port, self.status_port = port, status_port
        self.url = f"{'https' if name == 'admission' else 'http'}://127.0.0.1:{port}"
        self.status = Client(f"http://127.0.0.1:{status_port}", timeout=10)
        # An extender knows its kube-scheduler's Lease by the hostname that they share.
        hostname = f"npugate-scheduler-{port}" if name == "extender" else None
        super().__init__(name, args, log_path, lambda: self.status.answers("/readyz"), hostname=hostname)


class Release:
    """Applies all that the chart renders from `values` but its Deployments, whose containers `start_*` run.

    Only addresses, mount paths and --in-cluster are translated. The webhooks point straight at the first
    admission replica or, if `balanced`, at a stand-in for the Service, which spreads over the ready ones.
    """

    def __init__(self, plane, values=None, balanced=False):
        self.plane = plane
        self.admissions = []
        self._volumes = {}
        self._port = free_port()
        self._service = plane.enter(Service(self._port, self.admissions)) if balanced else None
        plane.namespace(NAMESPACE)
        self.upgrade(values)

    def upgrade(self, values=None):
        """Renders and applies the chart again, and updates the mounts. Running roles keep their args."""
        options = [
            f"--namespace={NAMESPACE}",
            f"--kube-version={self.plane.version}",
            "--values=-",
            "--skip-tests",
        ]
        values = {"image": {"repository": "localhost/npugate"}} | (values or {})
        rendered = self.plane.helm("template", "npugate", CHART, *options, stdin=json.dumps(values))
        if rendered.returncode:
            raise RuntimeError(f"helm template failed: {rendered.stderr}")
        self.objects = {
            (each["kind"], each["metadata"]["name"]): each
            for each in yaml.safe_load_all(rendered.stdout)
            if each
        }
        for (kind, _), manifest in self.objects.items():
            for webhook in manifest.get("webhooks", []):
                address = webhook["clientConfig"]
                address["url"] = f"https://127.0.0.1:{self._port}{address.pop('service')['path']}"
            if kind != "Deployment":
                self.plane.api.apply(manifest)
        self.sync_volumes()

    def start_admission(self, *args, proxy=None, wait=True):
        """Starts one more admission replica, with `args` after the chart's, and behind `proxy` if given."""
        port = free_port() if self._service or self.admissions else self._port
        replica = self._replica("npugate-admission", "admission", port, args, proxy)
        self.admissions.append(replica)
        replica.start(wait)
        if wait:
            self.wait_for_webhooks()
        return replica

    def start_extender(self, *args, proxy=None, wait=True):
        """Starts one more extender. Nothing calls it until it has a kube-scheduler."""
        return self._replica("npugate-scheduler", "extender", free_port(), args, proxy).start(wait)

    def start_kube_scheduler(self, extender, **overrides):
        """Starts the kube-scheduler of an extender's pod. `overrides` replace keys of its config."""
        args = self._args("npugate-scheduler", "kube-scheduler")
        path = next(arg for arg in args if arg.startswith("--config="))
        config = yaml.safe_load(Path(path.partition("=")[2]).read_text()) | overrides
        for entry in config["extenders"]:
            entry["urlPrefix"] = extender.url + urlsplit(entry.get("urlPrefix", "")).path
        args.remove(path)
        return self.plane.start_scheduler(config, args, self._account("npugate-scheduler"), extender.hostname)

    def wait_for_webhooks(self):
        """Waits until the API server both calls the webhooks and trusts their certificate."""
        probe = manifests.pod("probe", {"Ascend910B3": 1}, annotations={"hami.io/vgpu-node": "probe"})

        def called():
            answer = self.plane.api.submit(probe, dry_run=True)
            if answer.ok:  # With no vendor on, the probe is only warned of.
                return answer.warnings or "hami.io/vgpu-node" not in manifests.annotations_of(answer.json())
            return answer.status < 500  # Denied, or changed into a pod that this cluster refuses.

        wait_for(called, "the API server to reach the webhooks")

    def sync_volumes(self):
        """Copies ConfigMaps and Secrets from the cluster to their mounts, as a kubelet does now and then."""
        for (plural, name), folder in self._volumes.items():
            for key, value in self.plane.api.get(f"/api/v1/namespaces/{NAMESPACE}/{plural}/{name}")[
                "data"
            ].items():
                (folder / ".next").write_bytes(
                    base64.b64decode(value) if plural == "secrets" else value.encode()
                )
                os.replace(folder / ".next", folder / key)

    def _replica(self, deployment, container, port, extra, proxy):
        status_port = free_port()
        kubeconfig = self.plane.write_kubeconfig(self._account(deployment), proxy and proxy.url)
        translations = {
            "--listen": f"--listen=127.0.0.1:{port}",
            "--status-listen": f"--status-listen=127.0.0.1:{status_port}",
            "--in-cluster": f"--kubeconfig={kubeconfig}",
            "--tls-host": "--tls-host=127.0.0.1",
        }
        args = [translations.get(arg.partition("=")[0], arg) for arg in self._args(deployment, container)]
        log_path = self.plane.new_path(f"{container}.log")
        self.plane.processes.append(Replica(container, [NPUGATE, *args, *extra], log_path, port, status_port))
        return self.plane.processes[-1]

    def _pod_spec(self, deployment):
        return self.objects["Deployment", deployment]["spec"]["template"]["spec"]

    def _account(self, deployment):
        return self.plane.service_account(NAMESPACE, self._pod_spec(deployment)["serviceAccountName"])

    def _args(self, deployment, name):
        spec = self._pod_spec(deployment)
        container = next(each for each in spec["containers"] if each["name"] == name)
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        args = container["args"]
        for mount in container["volumeMounts"]:
            if folder := self._folder(volumes[mount["name"]]):
                args = [arg.replace(f"={mount['mountPath']}/", f"={folder}/") for arg in args]
        return args

    def _folder(self, volume):
        if "configMap" in volume:
            source = "configmaps", volume["configMap"]["name"]
        elif "secret" in volume:
            source = "secrets", volume["secret"]["secretName"]
        else:
            return None
        if source not in self._volumes:
            self._volumes[source] = self.plane.new_path(source[1])
            self._volumes[source].mkdir()
            self.sync_volumes()
        return self._volumes[source]
