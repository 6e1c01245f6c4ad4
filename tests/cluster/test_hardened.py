"""values-hardened.yaml as a tenant meets it, and helm test, with real helm on a real API server."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tests.deploy.installed import CONFIGURATIONS, HelmRelease
from tests.offline import C910
from tests.sandbox import Kubelet, manifests, wait_for
from tests.sandbox.plugins import report_health
from tests.sandbox.process import isolated_env
from tests.sandbox.release import CHART, NAMESPACE, NPUGATE
from tests.sandbox.site import OPT_OUT

MODULE = {C910: 2}
TEST_POD = f"/api/v1/namespaces/{NAMESPACE}/pods/npugate-test"


@pytest.fixture(scope="module")
def release(control_plane, tmp_path_factory):
    """No cert-manager runs here, so the certificate is in a Secret, as the file's comment advises."""
    pki = tmp_path_factory.mktemp("pki")
    subprocess.run([NPUGATE, "certs", "--out", pki, "--host", "127.0.0.1"], check=True, timeout=60)
    control_plane.namespace(NAMESPACE, {"pod-security.kubernetes.io/enforce": "restricted"})
    files = [f"--from-file={pki / name}" for name in ("tls.crt", "tls.key", "ca.crt")]
    control_plane.kubectl("create", "secret", "generic", "tls", f"--namespace={NAMESPACE}", *files)
    values = yaml.safe_load((CHART / "values-hardened.yaml").read_text())
    assert values["certificates"]["mode"] != "selfManaged"
    return HelmRelease(control_plane, values | {"certificates": {"mode": "secret", "secretName": "tls"}})


@pytest.fixture(scope="module")
def extender(control_plane, release, admission):
    control_plane.enter(Kubelet(control_plane))
    control_plane.api.create(manifests.node("n", C910, 4))
    extender = release.start_extender()
    extender.kube_scheduler = release.start_kube_scheduler(extender)
    return extender


@pytest.fixture(scope="module")
def tenant(control_plane, admission):
    tenant = control_plane.tenant("default")
    opted_out = manifests.pod("p", {}, labels=OPT_OUT)
    wait_for(lambda: not tenant.submit(opted_out, dry_run=True).ok, "the policy to be in force")
    return tenant


@pytest.mark.parametrize(
    ("pod", "refusal"),
    [
        (manifests.pod("p", MODULE), ""),
        (manifests.pod("p", {}, schedulerName="other"), ""),
        (manifests.pod("p", MODULE, labels=OPT_OUT, schedulerName="npugate"), "remove the label"),
        (manifests.pod("p", MODULE, schedulerName="other"), "must be placed by npugate"),
        (manifests.pod("p", MODULE, nodeName="n"), "nodeName"),
    ],
)
def test_a_tenant_cannot_go_round_npugate(tenant, pod, refusal):
    answer = tenant.submit(pod, dry_run=True)
    assert (answer.ok, refusal in answer.message) == (not refusal, True), answer.message


def test_neither_role_may_change_a_webhook_configuration(control_plane, release):
    for role in "admission", "scheduler":
        account = control_plane.service_account(NAMESPACE, f"npugate-{role}")
        for path in CONFIGURATIONS:
            assert account.request("PUT", path, control_plane.api.get(path)).status == 403


def test_the_status_port_names_no_pod_and_no_gang(control_plane, tenant, extender):
    running = tenant.create(manifests.pod("secret-pod", MODULE))
    tenant.create(
        manifests.pod("secret-member", MODULE, annotations=manifests.membership("secret-gang", 2, 0))
    )
    wait_for(lambda: tenant.refresh(running)["status"]["phase"] == "Running", "the pod to run")
    report_health(control_plane.api, "n", C910, ["n-0", "n-2"])

    def scrape():
        text = extender.status.request("GET", "/metrics").text
        return "npugate_pod_failed_devices{" in text and "npugate_gang_wait_seconds{" in text and text

    assert "secret-" not in wait_for(scrape, "the failure and the gang to be counted")
    for route in "nodes", "containers", "gangs", "kept":
        assert extender.status.request("GET", f"/v1/{route}").status == 404


def helm_test(release):
    """Runs helm test, and plays the kubelet for its pod. Returns whether it passed, and the pod's log."""
    plane = release.plane
    plane.api.delete(TEST_POD)
    with ThreadPoolExecutor() as pool:
        helm = pool.submit(release.helm, "test", "npugate")
        pod = wait_for(lambda: plane.api.answers(TEST_POD) and plane.api.get(TEST_POD), "the test's pod")
        account = plane.service_account(NAMESPACE, pod["spec"]["serviceAccountName"])
        wait_for(lambda: account.answers(f"/api/v1/namespaces/{NAMESPACE}/configmaps/npugate"), "its rights")
        own = f"--kubeconfig={plane.write_kubeconfig(account)}"
        args = [own if arg == "--in-cluster" else arg for arg in pod["spec"]["containers"][0]["args"]]
        done = subprocess.run(
            [NPUGATE, *args], capture_output=True, text=True, env=isolated_env(), timeout=90
        )
        plane.api.patch(
            f"{TEST_POD}/status", {"status": {"phase": "Failed" if done.returncode else "Succeeded"}}
        )
        return helm.result().returncode == 0, done.stdout + done.stderr


def test_helm_test_passes_only_while_both_roles_work_and_leaves_no_rights(release, extender):
    wait_for(lambda: "npugate_reporting 1.0" in extender.status.request("GET", "/metrics").text, "the lease")
    assert helm_test(release) == (True, "Admission answers, and a scheduler leads.\n")
    extender.kube_scheduler.stop()
    passed, log = helm_test(release)
    assert (passed, "no-scheduler" in log) == (False, True), log
    binding = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{NAMESPACE}/rolebindings/npugate-test"
    assert not release.plane.api.answers(binding)
