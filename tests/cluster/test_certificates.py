"""Self-managed certificates on a real API server: two replicas, under their own account, with traffic."""

import base64
import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.deploy.installed import CONFIGURATIONS, SECRET, HelmRelease, Traffic, ca_bundles, handshake
from tests.sandbox import wait_for
from tests.sandbox.release import NAMESPACE
from webhook.tls import certs
from webhook.tls.rotation import Keyring

LIFETIME = timedelta(seconds=16)


@pytest.fixture
def release(control_plane):
    values = {"certificates": {"lifetime": f"{LIFETIME.seconds}s"}}
    release = HelmRelease(control_plane, values, balanced=True)
    yield release
    release.remove()


def start_together(release):
    for replica in [release.start_admission(wait=False) for _ in range(2)]:
        replica.wait_ready()
    release.wait_for_webhooks()


def stored(api, key):
    data = api.request("GET", SECRET).json().get("data", {})
    return certs.read_certificates(base64.b64decode(data.get(key, "")))


def plant(api, issued):
    """Writes the Secret and the caBundles that replicas would have left behind at that time."""
    authority = certs.issue_authority(issued, 4 * LIFETIME)
    leaf = certs.issue_leaf(authority, ["127.0.0.1"], issued, LIFETIME)
    data = Keyring([authority.certificate], authority, leaf).as_data()
    encoded = {key: base64.b64encode(value).decode() for key, value in data.items()}
    metadata = {"namespace": NAMESPACE, "name": "npugate-certificates"}
    api.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": encoded})
    set_ca_bundles(api, encoded["ca.crt"])
    return authority.certificate


def set_ca_bundles(api, bundle):
    for path in CONFIGURATIONS:
        hooks = [
            {"name": each["name"], "clientConfig": {"caBundle": bundle}} for each in api.get(path)["webhooks"]
        ]
        strategic = "application/strategic-merge-patch+json"
        api.request("PATCH", path, {"webhooks": hooks}, content_type=strategic).checked()


def served_by_all(release):
    """The leaf, if every replica serves the same one under every webhook's caBundle."""
    bundles = ca_bundles(release.plane.api)
    leaves = {handshake(replica.port, bundle) for replica in release.admissions for bundle in bundles}
    return leaves.pop() if len(leaves) == 1 else None


def test_renewal_and_ca_rotation_fail_no_request(release):
    api = release.plane.api
    start_together(release)
    with Traffic(release) as traffic:
        first = traffic.served[0]
        (old_ca,) = stored(api, "ca.crt")
        traffic.until(lambda: traffic.served[-1] != first, "a renewal")
        assert certs.signs(old_ca, traffic.served[-1])

        traffic.until(lambda: traffic.served[-1].issuer != first.issuer, "a leaf of a new CA")
        assert all(len(certs.read_certificates(bundle)) == 2 for bundle in ca_bundles(api))
        traffic.until(lambda: old_ca not in stored(api, "ca.crt"), "the old CA to go")
        assert datetime.now(UTC) < old_ca.not_valid_after_utc
        traffic.until(
            lambda: ca_bundles(api) == {certs.to_pem(stored(api, "ca.crt"))}, "the bundles to follow"
        )
        old_leaves = [leaf for leaf in traffic.served if certs.signs(old_ca, leaf)]
        assert max(leaf.not_valid_after_utc for leaf in old_leaves) <= datetime.now(UTC)


def test_a_lost_secret_heals_with_no_failed_request(release):
    api = release.plane.api
    start_together(release)
    noise = dict.fromkeys(("ca.crt", "ca.key", "tls.crt", "tls.key"), "/wA=")
    with Traffic(release) as traffic:
        for damage in (
            lambda: api.delete(SECRET),
            lambda: api.patch(SECRET, {"data": None}),
            lambda: api.patch(SECRET, {"data": noise}),
        ):
            issuers = {leaf.issuer for leaf in traffic.served}
            damage()
            traffic.until(
                lambda issuers=issuers: (leaf := served_by_all(release)) and leaf.issuer not in issuers,
                "a leaf of a new CA",
            )
            traffic.flows()


def test_everything_expired_heals_and_expiry_is_a_metric(release):
    expired = plant(release.plane.api, datetime.now(UTC) - timedelta(days=400))
    start_together(release)
    assert expired not in stored(release.plane.api, "ca.crt")

    def exported():
        text = release.admissions[0].status.request("GET", "/metrics").text
        return float(re.search(r"^npugate_certificate_expiry_timestamp_seconds (\S+)", text, re.M)[1])

    wait_for(
        lambda: (leaf := served_by_all(release)) and exported() == leaf.not_valid_after_utc.timestamp(),
        "the metric to give the served leaf's expiry",
    )
    # As helm upgrade --force-replace or kubectl replace would.
    set_ca_bundles(release.plane.api, None)
    wait_for(lambda: all(ca_bundles(release.plane.api)), "the caBundles to come back")
    release.wait_for_webhooks()
