"""Upgrades and restarts under traffic."""

import pytest

from tests.deploy.installed import HelmRelease, Traffic, ca_bundles
from tests.sandbox import manifests, wait_for
from tests.sandbox.release import NAMESPACE
from webhook.tls import certs

QUICK = {"admission": {"drainSeconds": 2}}


@pytest.fixture
def install(control_plane):
    releases = []

    def install(values):
        releases.append(HelmRelease(control_plane, values, balanced=True))
        return releases[-1]

    yield install
    for release in releases:
        release.remove()


def test_an_upgrade_and_a_rolling_restart_fail_no_request(install):
    release = install(QUICK)
    api = release.plane.api
    old = [release.start_admission() for _ in range(2)]
    bundles = ca_bundles(api)
    with Traffic(release) as traffic:
        release.upgrade(QUICK | {"amd": {"enabled": True}, "logLevel": "debug"})
        for replica in old:
            release.start_admission()
            traffic.flows()
            assert replica.stop() == 0
            traffic.flows()
    assert ca_bundles(api) == bundles
    assert len(set(traffic.served)) == 1
    assert api.create(manifests.pod("amd", {"amd.com/gpu": 1}))["spec"]["schedulerName"] == "npugate"


def test_the_users_secret_and_the_config_reload_and_bad_ones_leave_the_last_good(install, control_plane):
    api = control_plane.api
    ca, certificate, key = certs.development_pair(["127.0.0.1"])
    next_ca, next_certificate, next_key = certs.development_pair(["127.0.0.1"])
    control_plane.namespace(NAMESPACE)
    data = {"ca.crt": ca + next_ca, "tls.crt": certificate, "tls.key": key}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": NAMESPACE, "name": "mine"}}
    api.create(secret | {"stringData": {name: pem.decode() for name, pem in data.items()}})
    values = {"certificates": {"mode": "secret", "secretName": "mine"}}
    release = install(values | {"policy": {"rules": {"privileged": "warn"}}})
    replica = release.start_admission()
    config = f"/api/v1/namespaces/{NAMESPACE}/configmaps/npugate"
    privileged = manifests.pod("p", {"Ascend910C": 2, "with": {"securityContext": {"privileged": True}}})

    def change(path, body, logged):
        seen = len(replica.log())
        api.patch(path, body)
        release.sync_volumes()
        wait_for(lambda: logged in replica.log()[seen:], f"{logged} in the log")

    with Traffic(release) as traffic:
        change(api.path(secret), {"stringData": {"tls.crt": next_certificate.decode()}}, "last good")
        change(config, {"data": {"policy.yaml": "rulez: {}"}}, "rulez")
        change(config, {"data": {"device-config.yaml": "vnpus: ["}}, "device-config.yaml")
        traffic.flows()
        assert certs.to_pem(list(set(traffic.served))) == certificate
        assert api.submit(privileged, dry_run=True).ok

        api.patch(api.path(secret), {"stringData": {"tls.key": next_key.decode()}})
        release.upgrade(values, "--force-conflicts")
        traffic.until(lambda: certs.to_pem(traffic.served[-1:]) == next_certificate, "the new pair")
        traffic.until(
            lambda: "privileged" in api.submit(privileged, dry_run=True).json().get("message", ""),
            "the new policy",
        )
