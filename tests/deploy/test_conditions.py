"""Which requests each webhook is sent, as a real API server judges its matchConditions.

No server runs. Only the webhook under test is registered, failing closed, so a request that it matches
is refused for want of an answer.
"""

import itertools

import pytest

from tests.deploy.chart import EVERY_VENDOR, by_name, template
from tests.deploy.installed import on_loopback
from tests.sandbox import free_port, wait_for
from tests.sandbox.manifests import MODE, pod
from webhook.admission.guard import is_trusted
from webhook.config import load_settings
from webhook.model.policy import Policy, Settings, Trusted
from webhook.wire import keys

CATALOGUE = load_settings().catalogue
USER = 'ops "lead" \\ 运维'
VALUES = {"amd": {"enabled": True}, "policy": {"vendors": EVERY_VENDOR, "trusted": {"users": [USER]}}}
OPT_OUT = {"hami.io/webhook": "ignore"}
FORGED = {"hami.io/vgpu-node": "n1"}
# Every key that the product has a name for, so that a new one cannot be guarded on one side only.
KEYS = sorted(
    {
        value
        for name, value in vars(keys).items()
        if name.isupper() and isinstance(value, str) and "-" not in (value[0], value[-1])
    }
    | {key for chip in CATALOGUE.chips.values() for key in (chip.keys.to_allocate, chip.keys.allocated)}
    | CATALOGUE.runtime_keys
    | {"hami.io/new-chip-devices-allocated", "example.com/x-devices-allocated", "huawei.com/Ascend910"}
)
_serial = itertools.count()


def sent(response):
    if "failed calling webhook" in response.message:
        return True
    assert response.ok, response.message
    return False


@pytest.fixture(scope="module")
def register(control_plane):
    api = control_plane.api
    objects = by_name(on_loopback(template(VALUES), free_port()))
    webhooks = {hook["name"]: (each, hook) for each in objects.values() for hook in each.get("webhooks", [])}
    control_plane.namespace("opted-out", OPT_OUT)
    rules = [{"apiGroups": [""], "resources": ["*"], "verbs": ["*"]}]
    control_plane.grant({"kind": "Group", "name": "system:authenticated"}, rules)

    registered = []

    def only(name, probe, *beside):
        """`probe` is a manifest that the webhook matches. Those `beside` it are registered too."""
        if registered:
            configuration, old_probe = registered.pop()
            api.delete(api.path(configuration))
            wait_for(lambda: api.submit(old_probe, dry_run=True).ok, "the last webhook to go")
        configuration, _ = webhooks[f"{name}.npugate.io"]
        closed = [webhooks[f"{each}.npugate.io"][1] | {"failurePolicy": "Fail"} for each in (name, *beside)]
        api.create(configuration | {"webhooks": closed})
        registered.append((configuration, probe))
        wait_for(lambda: not api.submit(probe, dry_run=True).ok, name)
        return lambda manifest: sent(api.submit(manifest, dry_run=True))

    return only


@pytest.mark.parametrize("name", ["devices.mutate", "devices.validate"])
def test_device_pods_and_no_others_fail_closed(register, control_plane, name):
    matches = register(name, pod("p", {"Ascend910C": 2}))
    for resource in CATALOGUE.resources:
        assert matches(pod("p", {"cpu": 1}, {resource: 1})), resource
    for kind in "init", "sidecar":
        assert matches(pod("p", {"kind": kind, "Ascend310P": 1}, {}))
    if name == "devices.mutate":  # The API server refuses a request with no limit before it validates.
        assert matches(pod("p", {"with": {"resources": {"requests": {"amd.com/gpu": "1"}}}}))

    for ask in {}, {"Ascend910C": 0}, {"Ascend910C-memory": "0Gi"}, {"Ascend910": 1}, {"nvidia.com/gpu": 1}:
        assert not matches(pod("p", ask)), ask
    assert not matches(pod("p", {"Ascend910C": 2}, labels=OPT_OUT))
    assert not matches(pod("p", {"Ascend910C": 2}, namespace="opted-out"))
    assert "spec.containers: Required" in control_plane.api.submit(pod("empty")).message


def test_near_misses_are_sent_for_a_warning(register):
    matches = register("others.mutate", pod("p", {"Ascend910": 1}))
    assert matches(pod("p", {"ASCEND910c": 1}))
    assert matches(pod("p", {"npu": 1}))
    for key in keys.OVERWRITE_ENV, keys.OVERWRITE_ENV_CONTAINERS:
        assert matches(pod("p", {}, annotations={key: "true"}))
    assert not matches(pod("p", {"Ascend910C": 2}))
    assert not matches(pod("p", {"nvidia.com/gpu": 1}))


@pytest.mark.parametrize("stage", ["mutate", "validate"])
def test_a_new_pod_with_an_allocation_is_sent_whoever_creates_it(register, stage):
    opted_out = f"opted-out-pods.{stage}", f"opted-out-namespaces.{stage}"
    matches = register(f"devices.{stage}", pod("p", {}, annotations=FORGED), *opted_out)
    for key in KEYS:
        is_guarded = keys.is_allocation(key, CATALOGUE)
        assert matches(pod("p", {}, annotations={key: "1"}, labels=OPT_OUT)) == is_guarded, key
        is_sent = is_guarded or key in (keys.GANG, keys.GANG_SIZE, keys.WORKLOAD_GANG)
        assert matches(pod("p", {}, annotations={key: "1"})) == is_sent, key
    for labels, namespace in itertools.product(({}, OPT_OUT), ("default", "opted-out")):
        assert matches(pod("p", {}, labels=FORGED | labels, namespace=namespace)), (labels, namespace)
        assert not matches(pod("p", {}, labels=labels, namespace=namespace)), (labels, namespace)
    assert not matches(pod("p", {}, annotations={f"hami.io/k{number}": "" for number in range(5000)}))


@pytest.fixture
def update(control_plane, register):
    """Whether a change to the metadata of a pod that has `annotations` is sent."""
    api = control_plane.api
    register("devices.validate", pod("p", {}, annotations=FORGED), "allocations.validate")

    def attempt(metadata, annotations=None, client=None, subresource=""):
        path = api.path(api.create(pod(f"p{next(_serial)}", {})))
        api.patch(path, {"metadata": {"annotations": annotations or {}}})
        client = client or api.impersonating("tenant")
        return sent(client.request("PATCH", path + subresource, {"metadata": metadata}))

    return attempt


def test_an_untrusted_update_is_sent_only_if_it_changes_a_guarded_key(update):
    for key in KEYS:
        guarded = keys.is_allocation(key, CATALOGUE) or key == MODE
        assert update({"annotations": {key: "1"}}) == guarded, key
    for key in "hami.io/bind-phase", "hami.io/amd-devices-allocated":
        for subresource, value in itertools.product(("", "/status"), ("2", "", None)):
            assert update({"annotations": {key: value}}, {key: "1"}, subresource=subresource)
        assert update({"annotations": None}, {key: "1"})
        assert not update(
            {"annotations": {"note": "x"}, "labels": {"a": "b"}, "finalizers": None}, {key: "1"}
        )
    assert update({"labels": FORGED | OPT_OUT})


def test_the_api_server_and_the_webhook_trust_the_same_accounts(control_plane, update):
    settings = Settings(CATALOGUE, Policy(trusted=Trusted(users=(USER,))))
    accounts = [(USER, "staff"), ("ops", "staff"), ("kube-system", "system:nodes2")]
    accounts += [("someone", group) for group in Trusted().groups]
    namespaces = [*Trusted().service_account_namespaces, "npugate-system", "kube-system-2", "default"]
    accounts += [(f"system:serviceaccount:{namespace}:a", "staff") for namespace in namespaces]
    for user, group in accounts:
        client = control_plane.api.impersonating(user.encode(), group)
        assert update({"annotations": FORGED}, client=client) != is_trusted(user, [group], settings), user


@pytest.mark.parametrize("path", ["pods/{}/binding", "bindings"])
def test_an_untrusted_binding_is_sent_only_if_it_carries_a_guarded_key(control_plane, register, path):
    api = control_plane.api
    register("devices.validate", pod("p", {}, annotations=FORGED), "allocations.validate")

    def bind(client, **metadata):
        name = api.create(pod(f"p{next(_serial)}", {}))["metadata"]["name"]
        binding = {"metadata": {"name": name, **metadata}, "target": {"kind": "Node", "name": "n1"}}
        return sent(client.request("POST", f"/api/v1/namespaces/default/{path.format(name)}", binding))

    tenant = api.impersonating("tenant")
    assert bind(tenant, annotations=FORGED)
    assert bind(tenant, annotations={MODE: "hami-core"})
    assert bind(tenant, labels=FORGED)
    assert not bind(tenant)
    assert not bind(api.impersonating("system:serviceaccount:npugate-system:a"), annotations=FORGED)


def test_workloads_are_sent_when_their_spec_is_new(control_plane, register):
    api = control_plane.api
    pods = {"metadata": {"labels": {"a": "b"}}, "spec": pod("p", {})["spec"]}
    spec = {"selector": {"matchLabels": {"a": "b"}}, "template": pods}

    def manifest(version, kind, **body):
        return {"apiVersion": version, "kind": kind, "metadata": {"name": f"w{next(_serial)}"}, **body}

    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "group": "jobset.x-k8s.io",
        "scope": "Namespaced",
        "names": {"kind": "JobSet", "plural": "jobsets"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    crd = manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", spec=definition)
    api.create(crd | {"metadata": {"name": "jobsets.jobset.x-k8s.io"}})
    wait_for(lambda: api.answers("/apis/jobset.x-k8s.io/v1"), "the custom resource")
    existing = api.path(api.create(manifest("apps/v1", "Deployment", spec=spec)))

    matches = register("workloads.validate", manifest("apps/v1", "Deployment", spec=spec))
    assert matches(manifest("jobset.x-k8s.io/v1", "JobSet", spec=spec))
    assert not matches(manifest("jobset.x-k8s.io/v1", "JobSet"))
    assert not matches(manifest("coordination.k8s.io/v1", "Lease", spec={"holderIdentity": "a"}))
    assert not matches(manifest("v1", "ConfigMap"))
    assert sent(api.request("PATCH", existing, {"spec": {"template": {"spec": {"hostname": "h"}}}}))
    assert not sent(api.request("PATCH", existing, {"metadata": {"labels": {"a": "b"}}}))
    assert not sent(api.request("PATCH", existing, {"metadata": {"annotations": {"a": "b"}}}))
    assert sent(api.request("PATCH", existing, {"metadata": {"annotations": {"sp-block": "32"}}}))
    assert matches(manifest("v1", "ResourceQuota", spec={"hard": {"pods": 1}}))


def test_only_an_update_that_kubernetes_would_refuse_is_sent_to_be_mended(control_plane, register):
    api = control_plane.api
    register("others.mutate", pod("p", {"Ascend910": 1}))
    gated = {"nodeSelector": {"ascend": "on"}, "schedulingGates": [{"name": "example.com/queue"}]}
    device, plain = (
        api.path(api.create(pod(f"p{next(_serial)}", ask, **gated))) for ask in ({"Ascend910C": 2}, {})
    )
    objects = by_name(on_loopback(template(VALUES), free_port()))
    configuration = objects["MutatingWebhookConfiguration", "npugate"]
    [hook] = [each for each in configuration["webhooks"] if each["name"] == "reapply.mutate.npugate.io"]
    assert hook["failurePolicy"] == "Ignore"
    api.create(
        configuration | {"metadata": {"name": "reapply"}, "webhooks": [hook | {"failurePolicy": "Fail"}]}
    )

    def is_sent(path, change):
        answer = api.request(
            "PATCH", path, change, {"dryRun": "All"}, "application/strategic-merge-patch+json"
        )
        return "failed calling webhook" in answer.message

    unselected = {"spec": {"nodeSelector": None}}
    wait_for(lambda: is_sent(device, unselected), "the webhook")
    assert not is_sent(plain, unselected)
    for valid in (
        {"metadata": {"labels": {"a": "b"}, "annotations": {"a": "b"}}},
        {"spec": {"containers": [{"name": "c0", "image": "newer"}]}},
        {"spec": {"nodeSelector": {"zone": "a"}, "schedulingGates": None}},
    ):
        assert not is_sent(device, valid), valid
