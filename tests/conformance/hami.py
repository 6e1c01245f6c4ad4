"""HAMi's own chart, installed by Helm, with the user's scheduler binary in place of its image."""

import base64
import json
import subprocess

import yaml

from tests.deploy.installed import succeeded
from tests.sandbox import Client, free_port
from tests.sandbox.process import isolated_env
from tests.sandbox.release import NPUGATE

NAMESPACE = "kube-system"
_WEBHOOK = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/hami-webhook"


class HamiRelease:
    """Only addresses and mount paths are changed. The chart's two certificate Jobs are done here instead."""

    def __init__(self, plane, program, chart):
        self._plane, self._program = plane, program
        self._port = free_port()
        self._certs = plane.new_path("hami-certs")
        issue = [NPUGATE, "certs", f"--out={self._certs}"]
        subprocess.run(issue, check=True, capture_output=True, env=isolated_env(), timeout=60)

        address = {"enabled": True, "host": "127.0.0.1", "port": self._port, "path": "/webhook"}
        values = {
            "devices": {"ascend": {"enabled": True}},
            "scheduler": {"admissionWebhook": {"customURL": address}},
        }
        options = [f"--namespace={NAMESPACE}", "--no-hooks", "--values=-"]
        succeeded(plane.helm("install", "hami", chart, *options, stdin=json.dumps(values)))
        webhooks = plane.api.get(_WEBHOOK)["webhooks"]
        for webhook in webhooks:
            webhook["clientConfig"]["caBundle"] = base64.b64encode(
                (self._certs / "ca.crt").read_bytes()
            ).decode()
        plane.api.patch(_WEBHOOK, {"webhooks": webhooks})

    @property
    def device_config(self):
        return self._config_map("hami-scheduler-device")["device-config.yaml"]

    def start_pod(self, pod):
        """Starts the extender and the kube-scheduler of one pod, under its service account."""
        plane, url = self._plane, f"https://127.0.0.1:{self._port}"
        account = plane.service_account(NAMESPACE, pod["spec"]["serviceAccountName"])
        devices = plane.new_path("device-config.yaml")
        devices.write_text(self.device_config)
        local = {
            "--http_bind": f"127.0.0.1:{self._port}",
            "--metrics-bind-address": f"127.0.0.1:{free_port()}",
            "--cert_file": self._certs / "tls.crt",
            "--key_file": self._certs / "tls.key",
            "--device-config-file": devices,
        }
        container = next(each for each in pod["spec"]["containers"] if each["name"] != "kube-scheduler")
        flags = {arg.partition("=")[0]: arg for arg in container["command"][1:]}
        flags |= {flag: f"{flag}={value}" for flag, value in local.items()}
        env = {each["name"]: each["value"] for each in container["env"] if "value" in each} | {
            "POD_NAME": pod["metadata"]["name"],
            "POD_NAMESPACE": NAMESPACE,
            "KUBECONFIG": str(plane.write_kubeconfig(account)),
        }
        probe = Client(url, ca_file=self._certs / "ca.crt", timeout=10)
        extender = plane.process(
            "hami", [self._program, *flags.values()], ready=lambda: probe.answers("/readyz"), env=env
        )
        config = yaml.safe_load(self._config_map("hami-scheduler")["config.yaml"])
        for entry in config["extenders"]:
            entry["urlPrefix"] = url
        return [extender.start(wait=False), plane.start_scheduler(config, api=account)]

    def _config_map(self, name):
        return self._plane.api.get(f"/api/v1/namespaces/{NAMESPACE}/configmaps/{name}")["data"]
