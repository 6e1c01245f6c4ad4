"""The chart and the plain manifests, with real helm and kubectl against a real API server."""

import shutil

import pytest
import yaml

from tests.deploy.chart import MANIFESTS, render
from tests.deploy.installed import CONFIGURATIONS, SECRET, HelmRelease, ca_bundles, on_loopback, succeeded
from tests.sandbox import Kubelet, free_port, wait_for
from tests.sandbox.manifests import node, pod
from tests.sandbox.release import NAMESPACE

RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}
OUR_PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"


@pytest.fixture
def release(control_plane):
    release = HelmRelease(control_plane)
    yield release
    release.remove()


def wait_until_refused(api, manifest):
    wait_for(lambda: "failed calling webhook" in api.submit(manifest, dry_run=True).message, "a refusal")


def wait_until_admitted(api, manifest):
    wait_for(lambda: api.submit(manifest, dry_run=True).ok, "the pod to be admitted")
    return api.submit(manifest, dry_run=True).checked()


def test_a_cold_start_needs_no_operator_and_an_uninstall_leaves_nothing(control_plane, release):
    api = control_plane.api
    control_plane.namespace(NAMESPACE, RESTRICTED)
    device_pod = pod("first", {"Ascend910C": 1})
    wait_until_refused(api, device_pod)
    wait_for(
        lambda: "PodSecurity" in api.submit(pod("lax", {}, namespace=NAMESPACE), dry_run=True).message,
        "pod security",
    )
    assert api.submit(pod("plain", {}), dry_run=True).ok

    # The webhooks are registered, nothing answers, and restricted pod security is enforced.
    controllers = control_plane.start_controllers()
    wait_for(lambda: len(api.items(OUR_PODS)) == 4, "two pods of each role")
    assert {each["spec"]["schedulerName"] for each in api.items(OUR_PODS)} == {"default-scheduler"}

    with Kubelet(control_plane) as kubelet:
        api.create(node("n1", "Ascend910C", 16))
        release.start_admission()
        extender = release.start_extender()
        scheduler = release.start_kube_scheduler(extender)
        api.create(device_pod)
        wait_for(lambda: api.refresh(device_pod)["status"]["phase"] == "Running", "the pod to run")
        assert not kubelet.failed
    for process in scheduler, extender, *release.admissions:
        assert "forbidden" not in process.log().lower()
    scheduler.kill()
    extender.kill()

    # The admission replica is still running, as it would be while it drains.
    succeeded(release.helm("uninstall", "npugate"))
    assert not any(map(api.answers, CONFIGURATIONS))
    wait_for(lambda: not api.answers(SECRET) and not api.items(OUR_PODS), "the garbage collector")
    kinds = (
        "clusterroles,clusterrolebindings,roles,rolebindings,serviceaccounts,configmaps,services,deployments"
    )
    assert not succeeded(control_plane.kubectl("get", kinds, "-A", "-l", "app.kubernetes.io/name=npugate"))
    wait_until_admitted(api, pod("second", {"Ascend910C": 3}))
    controllers.kill()


@pytest.mark.parametrize("server_side", ["true", "false"])
def test_an_upgrade_keeps_the_ca_bundle_with_no_replica_to_restore_it(release, server_side):
    api = release.plane.api
    release.start_admission().kill()
    (bundle,) = ca_bundles(api)
    release.upgrade({"amd": {"enabled": True}}, f"--server-side={server_side}")
    wait_until_refused(api, pod("amd", {"amd.com/gpu": 1}))
    assert ca_bundles(api) == {bundle}


def test_admission_only_hands_pods_to_another_scheduler(release):
    api = release.plane.api
    release.upgrade({"scheduler": {"enabled": False}})
    assert not [key for key in release.objects if "scheduler" in key[1]]
    release.start_admission()
    soft = pod("soft", {"Ascend910B3": 1, "Ascend910B3-memory": 8192, "Ascend910B3-core": 25})
    spec = wait_until_admitted(api, soft)["spec"]
    assert spec["schedulerName"] == "hami-scheduler"
    assert spec["nodeSelector"] == {"ascend": "on"}


def test_the_plugins_config_map_is_the_catalogue(release):
    api = release.plane.api
    values = {"deviceConfig": {"existingConfigMap": {"name": "hami-scheduler-device"}}}
    assert (
        "cannot look up the ConfigMap kube-system/hami-scheduler-device" in release.try_upgrade(values).stderr
    )
    metadata = {"namespace": "kube-system", "name": "hami-scheduler-device"}
    config_map = api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    assert "has nothing under device-config.yaml" in release.try_upgrade(values).stderr

    def chip(word, memory):
        names = {"resourceName": f"huawei.com/{word}", "resourceMemoryName": f"huawei.com/{word}-memory"}
        return {"commonWord": word, "memoryAllocatable": memory, **names}

    release.start_admission()
    kept = chip("Ascend910B3", 65536)
    for word, vnpus in (
        ("NpuOld", [kept, chip("NpuOld", 4096)]),
        ("NpuNew", {"configs": [kept, chip("NpuNew", 4096)]}),
    ):
        text = yaml.safe_dump({"vnpus": vnpus, "amd": {"resourceCountName": "amd.com/gpu"}})
        api.patch(api.path(config_map), {"data": {"device-config.yaml": text}})
        release.upgrade(values)
        wait_for(
            lambda word=word: (
                f'"huawei.com/{word}-memory":"4096"' in api.submit(pod("p", {word: 1}), dry_run=True).text
            ),
            "the new chip's default memory",
        )
        amd = wait_until_admitted(api, pod("p", {"amd.com/gpu": 1}))
        assert amd["spec"]["schedulerName"] == "default-scheduler"


def test_each_account_has_only_the_rights_of_its_role(control_plane, release):
    def can(account, verb, resource, namespace=NAMESPACE, **more):
        review = {"resourceAttributes": {"verb": verb, "resource": resource, "namespace": namespace, **more}}
        review["user"] = f"system:serviceaccount:{NAMESPACE}:npugate-{account}"
        manifest = {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SubjectAccessReview",
            "metadata": {},
            "spec": review,
        }
        return control_plane.api.create(manifest)["status"]["allowed"]

    wait_for(lambda: can("admission", "get", "secrets", name="npugate-certificates"), "the roles to apply")
    assert not can("admission", "get", "secrets", name="other")
    assert not can("admission", "create", "secrets", "kube-system")
    assert not can("admission", "patch", "pods", "default")
    webhooks = {"group": "admissionregistration.k8s.io", "name": "other"}
    assert not can("admission", "update", "mutatingwebhookconfigurations", "", **webhooks)
    assert not can("scheduler", "get", "secrets", name="npugate-certificates")
    assert not can("scheduler", "create", "pods", "default", subresource="eviction")
    release.upgrade({"scheduler": {"preemption": True}})
    wait_for(
        lambda: can("scheduler", "create", "pods", "default", subresource="eviction"), "the right to evict"
    )


def test_the_plain_manifests_apply_keep_the_ca_bundle_and_delete(control_plane):
    api, kubectl = control_plane.api, control_plane.kubectl
    control_plane.namespace(NAMESPACE)
    # As shipped, in a dry run, which registers no webhook.
    succeeded(kubectl("apply", "--dry-run=server", "--validate=strict", "-k", MANIFESTS))
    folder = shutil.copytree(MANIFESTS, control_plane.new_path("manifests"))
    file = folder / "npugate.yaml"
    file.write_text(on_loopback(file.read_text(), free_port()))
    succeeded(kubectl("apply", "-k", folder))
    assert all(api.answers(api.path(manifest)) for manifest in render().values())

    # As a replica would.
    for configuration in map(api.get, CONFIGURATIONS):
        for webhook in configuration["webhooks"]:
            webhook["clientConfig"]["caBundle"] = "Y2E="
        api.request("PUT", api.path(configuration), configuration).checked()
    for timeout, options in (9, []), (8, ["--server-side"]):
        file.write_text(
            file.read_text().replace(f"timeoutSeconds: {timeout + 1}", f"timeoutSeconds: {timeout}")
        )
        succeeded(kubectl("apply", *options, "-k", folder))
        assert api.get(CONFIGURATIONS[0])["webhooks"][0]["timeoutSeconds"] == timeout
        assert ca_bundles(api) == {b"ca"}

    succeeded(kubectl("delete", "-f", file))
    assert not any(map(api.answers, CONFIGURATIONS))
