"""A release that real helm installs, and a steady load on it."""

import base64
import itertools
import json
import re
import shutil
import socket
import ssl
import threading

from cryptography import x509

from tests.deploy.chart import IMAGE, by_name
from tests.sandbox import Release, manifests, wait_for
from tests.sandbox.release import CHART, NAMESPACE

CONFIGURATIONS = [
    f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations/npugate"
    for kind in ("mutating", "validating")
]
SECRET = f"/api/v1/namespaces/{NAMESPACE}/secrets/npugate-certificates"


def on_loopback(text, port):
    """Points the webhooks in a template or a manifest at a loopback port, since no Service works here."""
    text, count = re.subn(
        r"service: \{name: npugate-admission, .* path: (.*)\}", rf'url: "https://127.0.0.1:{port}\1"', text
    )
    assert count, "no webhook address was found"
    return text


def succeeded(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


class HelmRelease(Release):
    """Installs and upgrades with helm itself, from a copy of the chart that differs only in that address."""

    @property
    def port(self):
        return self._port

    def helm(self, *args, stdin=None):
        return self.plane.helm(*args, f"--namespace={NAMESPACE}", stdin=stdin)

    def try_upgrade(self, values=None, *options):
        chart = shutil.copytree(CHART, self.plane.new_path("chart"))
        template = chart / "templates/webhooks.yaml"
        template.write_text(on_loopback(template.read_text(), self.port))
        text = json.dumps(IMAGE | (values or {}))
        return self.helm("upgrade", "--install", "npugate", chart, "--values=-", *options, stdin=text)

    def upgrade(self, values=None, *options):
        succeeded(self.try_upgrade(values, *options))
        self.objects = by_name(succeeded(self.helm("get", "manifest", "npugate")))
        self.sync_volumes()

    def remove(self):
        """Leaves the control plane ready for another release."""
        for replica in self.admissions:
            replica.kill()
        succeeded(self.helm("uninstall", "npugate", "--ignore-not-found"))
        self.plane.api.delete(SECRET)


def ca_bundles(api):
    """The distinct caBundles of the six webhooks."""
    return {
        base64.b64decode(webhook["clientConfig"].get("caBundle", ""))
        for path in CONFIGURATIONS
        for webhook in api.get(path)["webhooks"]
    }


def handshake(port, bundle):
    """The certificate served on a new connection, verified against the bundle."""
    context = ssl.create_default_context(cadata=bundle.decode())
    with (
        socket.create_connection(("127.0.0.1", port), timeout=30) as plain,
        context.wrap_socket(plain, server_hostname="127.0.0.1") as tls,
    ):
        return x509.load_der_x509_certificate(tls.getpeercert(binary_form=True))


class Traffic:
    """Creates device pods and opens new TLS connections while in a `with` block, which fails if one fails.

    The API server keeps its connections, so pods alone would not notice a certificate that nobody trusts.
    """

    _serial = itertools.count()

    def __init__(self, release):
        self._api = release.plane.api
        self._port = release.port
        self._stopped = threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat, args=[job]) for job in (self._pod, self._connect)
        ]
        self._bundles = set()
        self.failures = []
        self.created = 0
        self.served = []

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        try:
            self.flows()
        except BaseException:
            self.__exit__(None)
            raise
        return self

    def __exit__(self, error, *_):
        try:
            if not error:
                self.flows()
        finally:
            self._stopped.set()
            for thread in self._threads:
                thread.join()
        assert not self.failures, self.failures[:5]

    def flows(self):
        """Waits for a few more requests of each kind."""
        created, served = self.created + 3, len(self.served) + 4
        self.until(lambda: self.created >= created and len(self.served) >= served, "traffic")

    def until(self, condition, what):
        wait_for(lambda: self.failures or condition(), what, timeout=120)
        assert not self.failures, self.failures[:5]

    def _repeat(self, job):
        while not self._stopped.wait(0.1):
            try:
                job()
            except Exception as error:
                self.failures.append(f"{job.__name__}: {error!r}")

    def _pod(self):
        pod = self._api.create(manifests.pod(f"traffic-{next(self._serial)}", {"Ascend910C": 1}))
        assert pod["spec"]["containers"][0]["resources"]["limits"]["huawei.com/Ascend910C"] == "2"
        self.created += 1

    def _connect(self):
        # The previous bundles too, as an API server that lags behind would have them.
        previous, self._bundles = self._bundles, ca_bundles(self._api)
        for bundle in previous | self._bundles:
            self.served.append(handshake(self._port, bundle))
