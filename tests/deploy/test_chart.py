"""What the chart renders, and that it agrees with the product."""

import base64
import json
import re
from urllib.parse import urlsplit

import pytest
import yaml

from tests.deploy.chart import EVERY_VENDOR, MANIFESTS, Rejected, by_name, container, render, webhooks
from tests.sandbox.release import CHART
from webhook import __version__
from webhook.admission.rules import RULES
from webhook.config import load_settings
from webhook.model.policy import NamespacePolicy, NodeSelector, Policy, Trusted
from webhook.tls.certs import development_pair

AMD = {"amd": {"enabled": True}}
CHIP = {
    "commonWord": "Ascend999",
    "resourceName": "example.com/npu",
    "resourceMemoryName": "example.com/npu-memory",
    "memoryAllocatable": 4096,
}
NEW_LAYOUT = yaml.safe_dump({"nvidia": {"resourceCountName": "nvidia.com/gpu"}, "vnpus": {"configs": [CHIP]}})
CONFIG_MAP = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"device-config.yaml": NEW_LAYOUT}}
DEVICE_CONFIGS = {
    "new layout": NEW_LAYOUT,
    "old layout": yaml.safe_dump({"vnpus": [CHIP]}),
    "saved on Windows": "\ufeff---\r\n" + NEW_LAYOUT.replace("\n", "\r\n"),
    "ConfigMap": yaml.safe_dump(CONFIG_MAP),
    "second document": yaml.safe_dump_all([{"kind": "Namespace"}, None, CONFIG_MAP]),
    "List in JSON": json.dumps({"kind": "List", "items": [{"kind": "ConfigMap"}, CONFIG_MAP]}),
}


@pytest.fixture
def settings_of(tmp_path):
    """What a role makes of the files that the chart mounts."""

    def load(objects):
        for name, text in objects["ConfigMap", "npugate"]["data"].items():
            (tmp_path / name).write_text(text)
        return load_settings(str(tmp_path / "policy.yaml"), str(tmp_path / "device-config.yaml"))

    return load


def scheduler_config(objects):
    return yaml.safe_load(objects["ConfigMap", "npugate-scheduler"]["data"]["config.yaml"])


def rights(objects, name):
    rules = [
        rule for kind in ("Role", "ClusterRole") for rule in objects.get((kind, name), {}).get("rules", [])
    ]
    return {(verb, resource) for rule in rules for verb in rule["verbs"] for resource in rule["resources"]}


def test_the_plain_manifests_match_the_chart():
    assert by_name((MANIFESTS / "npugate.yaml").read_text()) == render(), "run make manifests"


def test_the_chart_has_the_version_of_the_package():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__


def test_the_chart_catalogue_and_policy_are_the_built_in_ones(settings_of):
    every_vendor = settings_of(render(AMD | {"policy": {"vendors": EVERY_VENDOR}}))
    assert every_vendor.catalogue == load_settings().catalogue
    assert settings_of(render(AMD)).policy == Policy(vendors=("ascend", "amd"))


def test_the_schema_knows_every_policy_key_and_rule():
    schema = json.loads((CHART / "values.schema.json").read_text())
    policy = schema["properties"]["policy"]["properties"]
    for section, properties in {
        Policy: policy,
        Trusted: policy["trusted"]["properties"],
        NodeSelector: policy["nodeSelectors"]["items"]["properties"],
        NamespacePolicy: policy["namespaces"]["additionalProperties"]["properties"],
    }.items():
        assert set(properties) == set(section.__struct_encode_fields__)
    assert set(schema["definitions"]["rules"]["propertyNames"]["enum"]) == set(RULES)


@pytest.mark.parametrize(
    ("values", "count"),
    [
        pytest.param({}, 21, id="default"),
        pytest.param(AMD, 24, id="with AMD"),
        pytest.param(AMD | {"policy": {"vendors": ["amd"]}}, 3, id="only AMD"),
        *(
            pytest.param({"deviceConfig": {"text": text}}, 2, id=name)
            for name, text in DEVICE_CONFIGS.items()
        ),
    ],
)
def test_kubernetes_is_told_exactly_the_resources_that_the_roles_know(settings_of, values, count):
    objects = render(values)
    resources = sorted(settings_of(objects).catalogue.resources)
    assert len(resources) == count

    [fit] = scheduler_config(objects)["profiles"][0]["pluginConfig"]
    assert sorted(fit["args"]["ignoredResources"]) == resources
    for name in "devices.mutate", "others.mutate", "devices.validate":
        expression = webhooks(objects)[f"{name}.npugate.io"]["matchConditions"][0]["expression"]
        assert sorted(json.loads(re.search(r"name in (\[.*?\])", expression)[1])) == resources


@pytest.mark.parametrize(
    "vnpus",
    [
        {"configs": [CHIP]},
        {"configs": [CHIP], "overwriteEnv": True},
        [CHIP | {"overwriteEnv": True}],
        [CHIP | {"overwriteEnv": "false"}],
    ],
)
def test_every_pod_is_sent_only_under_overwrite_env(settings_of, vnpus):
    objects = render({"deviceConfig": {"text": yaml.safe_dump({"vnpus": vnpus})}})
    conditions = [each["name"] for each in webhooks(objects)["others.mutate.npugate.io"]["matchConditions"]]
    assert (conditions == ["asks-for-no-device"]) == settings_of(objects).catalogue.overwrite_env


def test_a_new_pods_annotations_are_walked_only_for_the_keys_that_have_no_fixed_name():
    hooks = webhooks(render({}))
    for name, walks in ("devices.mutate", 1), ("others.mutate", 0), ("devices.validate", 1):
        [condition] = hooks[f"{name}.npugate.io"]["matchConditions"]
        assert condition["expression"].count("annotations.exists(") == walks, name


def test_policy_values_reach_the_policy_file(settings_of):
    # False is what Helm makes of an unquoted off.
    policy = {
        "rules": {"privileged": False},
        "namespaces": {"lab": {"rules": {"odd-count": False, "privileged": "warn"}}},
        "trusted": {"groups": [], "users": ["ops"]},
    }
    loaded = settings_of(render({"policy": policy})).policy
    assert loaded.action("privileged", "default") == loaded.action("odd-count", "lab") == "off"
    assert loaded.action("privileged", "lab") == "warn"
    assert loaded.trusted == Trusted(groups=(), users=("ops",))


def test_kube_scheduler_sees_every_node_and_calls_its_own_sidecar():
    objects = render()
    config = scheduler_config(objects)
    assert config["percentageOfNodesToScore"] == 100
    assert config["clientConnection"]["qps"] > 50
    [address] = {urlsplit(each["urlPrefix"]).netloc for each in config["extenders"]}
    assert address.startswith("127.0.0.1:")
    assert f"--listen={address}" in container(objects, "npugate-scheduler", "extender")["args"]


@pytest.mark.parametrize(
    ("cluster", "tag", "longest"),
    [("1.34.3", "", 60), ("1.33.4", "", None), ("1.34.3", "v1.33.4", None), ("1.34.3", "mine", None)],
)
def test_the_back_off_is_long_only_where_an_idle_kube_scheduler_cuts_it_short(cluster, tag, longest):
    values = {"scheduler": {"kubeScheduler": {"image": {"tag": tag}}}}
    assert scheduler_config(render(values, version=cluster)).get("podMaxBackoffSeconds") == longest


def test_extra_arguments_reach_kube_scheduler():
    gates = "--feature-gates=A=true,B=false"
    objects = render({"scheduler": {"kubeScheduler": {"extraArgs": [gates]}}})
    assert container(objects, "npugate-scheduler", "kube-scheduler")["args"][-1] == gates


def test_only_allocate_for_or_the_rule_no_grant_has_bindings_sent_to_be_mutated():
    def on_bindings(policy):
        found = webhooks(render({"policy": policy}))
        return {name.partition(".")[0]: found[name]["failurePolicy"] for name in found if "bindings" in name}

    assert on_bindings({}) == {}
    assert on_bindings({"allocateFor": ["volcano"]}) == {"bindings": "Fail"}
    assert on_bindings({"allocateFor": ["other"]}) == {"bindings": "Fail", "other-bindings": "Ignore"}
    assert on_bindings({"namespaces": {"a": {"rules": {"no-grant": "deny"}}}}) == {"other-bindings": "Ignore"}


def test_a_new_catalogue_restarts_kube_scheduler():
    before, after = (render(values)["Deployment", "npugate-scheduler"] for values in ({}, AMD))
    assert before["spec"]["template"] != after["spec"]["template"]


@pytest.mark.parametrize(
    ("version", "tag"),
    [("1.31.2", "v1.31.2"), ("v1.33.4-eks-1a2b3c", "v1.33.4"), ("v1.32.1+k3s1", "v1.32.1")],
)
def test_the_kube_scheduler_image_follows_the_cluster(version, tag):
    image = container(render(version=version), "npugate-scheduler", "kube-scheduler")["image"]
    assert image.endswith(f"/kube-scheduler:{tag}")


def test_a_digest_wins_over_a_tag():
    digest = "sha256:" + "0" * 64
    objects = render({"image": {"repository": "localhost/npugate", "tag": "1", "digest": digest}})
    assert container(objects, "npugate-admission", "admission")["image"] == f"localhost/npugate@{digest}"


@pytest.mark.parametrize("on", [False, True])
def test_eviction_rights_come_only_with_preemption(on):
    objects = render({"scheduler": {"preemption": on}})
    assert (("create", "pods/eviction") in rights(objects, "npugate-scheduler")) == on
    assert ("--preemption" in container(objects, "npugate-scheduler", "extender")["args"]) == on


def test_probes_services_budgets_and_policies_find_their_pods_and_ports():
    objects = render({"serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}}})
    monitor = objects["ServiceMonitor", "npugate"]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    for name, role in ("npugate-admission", "admission"), ("npugate-scheduler", "extender"):
        deployment, service = objects["Deployment", name]["spec"], objects["Service", name]
        assert deployment["replicas"] == 2
        selector = deployment["selector"]["matchLabels"]
        assert selector.items() <= deployment["template"]["metadata"]["labels"].items()
        assert service["spec"]["selector"] == selector
        assert objects["PodDisruptionBudget", name]["spec"]["selector"]["matchLabels"] == selector
        assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()

        own = container(objects, name, role)
        ports = {port["name"]: port["containerPort"] for port in own["ports"]}
        assert {port["targetPort"] for port in service["spec"]["ports"]} == set(ports)
        assert f"--status-listen=:{ports[own['readinessProbe']['httpGet']['port']]}" in own["args"]
        assert role != "admission" or f"--listen=:{ports['https']}" in own["args"]
        policy = objects["NetworkPolicy", name]["spec"]
        assert policy["podSelector"]["matchLabels"] == selector
        assert {rule["ports"][0]["port"] for rule in policy["ingress"]} == set(ports.values())


def test_the_self_managed_certificate_names_the_service_in_any_namespace():
    objects = render(namespace="npus")
    args = container(objects, "npugate-admission", "admission")["args"]
    for webhook in webhooks(objects).values():
        assert "caBundle" not in webhook["clientConfig"]
        assert "--tls-host={name}.{namespace}.svc".format(**webhook["clientConfig"]["service"]) in args
    assert "npugate-system" not in json.dumps(list(objects.values()))


@pytest.mark.parametrize("issuer", [{}, {"kind": "ClusterIssuer", "name": "company"}])
def test_cert_manager_issues_the_secret_that_is_mounted(issuer):
    objects = render({"certificates": {"mode": "certManager", "issuerRef": issuer}})
    certificate = objects["Certificate", "npugate-tls"]["spec"]
    assert certificate["dnsNames"] == ["npugate-admission.npugate-system.svc"]
    volumes = objects["Deployment", "npugate-admission"]["spec"]["template"]["spec"]["volumes"]
    assert {"name": "tls", "secret": {"secretName": certificate["secretName"]}} in volumes
    for kind in "Mutating", "Validating":
        annotations = objects[f"{kind}WebhookConfiguration", "npugate"]["metadata"]["annotations"]
        assert annotations["cert-manager.io/inject-ca-from"] == "npugate-system/npugate-tls"
    assert certificate["issuerRef"] == (issuer or {"kind": "Issuer", "name": "npugate-ca"})
    assert (("Issuer", "npugate-ca") in objects) == (not issuer)
    assert {verb for verb, _ in rights(objects, "npugate-admission")} == {"list", "watch"}


def test_the_users_ca_goes_into_every_webhook_but_never_a_key():
    ca, _, key = development_pair(["localhost"])
    own = {"mode": "secret", "secretName": "mine"}
    objects = render({"certificates": own | {"caBundle": ca.decode()}})
    assert {base64.b64decode(each["clientConfig"]["caBundle"]) for each in webhooks(objects).values()} == {ca}
    with pytest.raises(Rejected, match="holds a private key"):
        render({"certificates": own | {"caBundle": (ca + key).decode()}})


def test_workload_groups_narrow_or_remove_the_workload_webhook():
    name = "workloads.validate.npugate.io"
    narrowed = webhooks(render({"admission": {"workloadGroups": ["apps", "ray.io"]}}))
    assert narrowed[name]["rules"][0]["apiGroups"] == ["apps", "ray.io"]
    assert set(webhooks(render({"admission": {"workloadGroups": []}}))) == set(narrowed) - {name}


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"image": {"repository": ""}}, "image.repository is not set"),
        ({"replicas": 3}, "replicas"),
        ({"admission": {"replicas": 0}}, "admission.replicas"),
        ({"amd": {"enabled": "yes"}}, "amd.enabled"),
        ({"scheduler": {"nodeLockTimeout": "5 minutes"}}, "scheduler.nodeLockTimeout"),
        ({"scheduler": {"nodePolicy": "pack"}}, "scheduler.nodePolicy"),
        ({"scheduler": {"enabled": False, "preemption": True}}, "needs scheduler.enabled"),
        ({"certificates": {"mode": "auto"}}, "certificates.mode"),
        ({"certificates": {"mode": "secret"}}, "certificates.secretName must name"),
        ({"certificates": {"mode": "secret", "secretName": "mine"}}, "no CA certificate to trust"),
        ({"policy": {"trustd": {}}}, "trustd"),
        ({"policy": {"rules": {"odd-counts": "warn"}}}, "odd-counts"),
        ({"policy": {"rules": {"odd-count": "allow"}}}, "policy.rules.odd-count"),
        ({"policy": {"vendors": ["ascend", "amd"]}}, "amd.enabled disagree"),
        ({"deviceConfig": {"text": "vnpus: ["}}, "not a YAML mapping"),
        ({"deviceConfig": {"text": "nvidia: {}"}}, "no vnpus or amd section"),
        ({"deviceConfig": {"text": "vnpus: []"}}, "no chip of these vendors"),
        ({"deviceConfig": {"text": "vnpus: many"}}, "must be a list of chips"),
        ({"deviceConfig": {"text": "vnpus: [{commonWord: X}]"}}, "needs a commonWord and a resourceName"),
        (AMD | {"deviceConfig": {"text": NEW_LAYOUT}}, "has no amd section"),
        (
            {"deviceConfig": {"existingConfigMap": {"name": "x"}}},
            "cannot look up the ConfigMap kube-system/x",
        ),
        ({"deviceConfig": {"existingConfigMap": {"name": "x"}, "text": NEW_LAYOUT}}, "both set"),
        ({"scheduler": {"legacyMetrics": True, "compactMetrics": True}}, "set only one"),
    ],
)
def test_bad_values_are_refused_with_their_cause(values, cause):
    with pytest.raises(Rejected, match=cause):
        render(values)
