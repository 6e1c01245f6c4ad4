"""A real Prometheus scrapes both roles, and runs the shipped dashboard and alerts."""

import json
import re

import pytest
import yaml

from tests.offline import B3, C910, SOFT, sliced
from tests.sandbox import Client, binary, free_port, wait_for
from tests.sandbox.manifests import AMD, annotations_of, inventory_key, node
from tests.sandbox.release import ROOT
from tests.sandbox.site import ExtenderClient, Site

MONITORING = ROOT / "deploy/monitoring"
PANELS = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
ALERTS = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"][0]["rules"]


@pytest.fixture(scope="module")
def replicas(release, kubelet):
    return [release.start_extender("--legacy-metrics") for _ in range(2)]


@pytest.fixture(scope="module")
def prometheus(control_plane, admission, replicas):
    targets = [role.status.url.removeprefix("http://") for role in (admission, *replicas)]
    usage = control_plane.new_path("usage.yaml")
    usage.write_text((MONITORING / "usage.yaml").read_text().replace("interval: 1m", "interval: 1s"))
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(MONITORING / "alerts.yaml"), str(usage)],
        "scrape_configs": [
            {"job_name": "npugate", "honor_labels": True, "static_configs": [{"targets": targets}]}
        ],
    }
    path, port = control_plane.new_path("prometheus.yaml"), free_port()
    path.write_text(yaml.dump(config))
    client = Client(f"http://127.0.0.1:{port}")
    args = [
        f"--config.file={path}",
        f"--web.listen-address=127.0.0.1:{port}",
        f"--storage.tsdb.path={path}.data",
    ]
    control_plane.process(
        "prometheus", [binary("prometheus"), *args], ready=lambda: client.answers("/-/ready")
    ).start()
    return client


@pytest.fixture(scope="module", autouse=True)
def busy_site(control_plane, admission, replicas):
    """Four devices' worth of memory booked, an unhealthy die, a waiting gang, and an unreadable inventory."""
    extender = ExtenderClient(replicas[0].url)
    with Site(control_plane) as site:
        site.quota({f"limits.huawei.com/{C910}-memory": 262144})
        modules, soft, amd = site.node(C910, 4, unhealthy=[3]), site.node(B3, 1, soft=True), site.node(AMD, 1)
        extender.place(site.pod({C910: 1}), modules)
        extender.place(site.pod(sliced(65536, 30), annotations=SOFT), soft)
        extender.place(site.pod({"amd.com/gpu": 1, "amd.com/gpucores": 50}), amd)
        assert extender.refusal(site.pod({C910: 2}), modules)
        site.pod({C910: 2}, annotations={"npugate.io/gang": "short", "npugate.io/gang-size": "2"})
        failed = annotations_of(node(amd, AMD, 1, unhealthy=[0]))[inventory_key(AMD)]
        site.annotate_node(amd, {inventory_key(AMD): failed})
        site.annotate_node(soft, {inventory_key("Ascend310P"): "junk"})
        yield site


def query(prometheus, expression):
    expression = expression.replace("$node", ".*").replace("$__rate_interval", "1m").replace("$__range", "1h")
    return [
        float(each["value"][1])
        for each in prometheus.get("/api/v1/query", query=expression)["data"]["result"]
    ]


def wait_for_totals(prometheus):
    totals = {
        "sum(hami_gpu_memory_allocated_bytes) / 2^36": [4],
        "sum(hami_container_vcore_allocated)": [280],
        "sum(hami_gpu_core_allocated_ratio)": [280],
        "sum(npugate_node_booked_memory_bytes) / 2^36": [4],
        "sum(npugate_namespace_memory_bytes) / 2^36": [4],
        "sum(npugate_node_booked_cores)": [280],
        "sum(npugate_namespace_cores)": [280],
        "sum(npugate_node_cores) / sum(hami_gpu_core_limit_ratio)": [1],
        "sum(npugate_node_memory_bytes) / sum(hami_gpu_memory_limit_bytes)": [1],
        "sum(npugate_node_devices) / count(hami_gpu_shared_count)": [1],
        "sum(vGPUCoreAllocated)": [62],
    }
    wait_for(
        lambda: all(query(prometheus, each) == total for each, total in totals.items()), "the true totals"
    )


def test_every_dashboard_query_has_data(prometheus):
    for expression in (target["expr"] for panel in PANELS for target in panel["targets"]):
        wait_for(lambda expression=expression: query(prometheus, expression), expression)


def test_every_alert_runs_and_only_the_true_ones_are_raised(prometheus):
    def rules():
        groups = prometheus.get("/api/v1/rules")["data"]["groups"]
        return next(group["rules"] for group in groups if group["name"] == "npugate")

    def raised():
        return {rule["name"] for rule in rules() if rule["alerts"]}

    true = {
        "NpugateUnreadableAnnotation",
        "NpugateUnhealthyDevices",
        "NpugateDoubtfulPairs",
        "NpugateDeviceFailedUnderPod",
    }
    wait_for(lambda: raised() == true, "four alerts")
    assert {rule["name"]: rule["health"] for rule in rules()} == {alert["alert"]: "ok" for alert in ALERTS}


def test_every_metric_in_an_alert_exists(prometheus, busy_site):
    busy_site.set_lock(busy_site.node(B3, 1, labels={"npugate.io/spare": "true"}), "held")
    for name in {name for alert in ALERTS for name in re.findall(r"\b(?:npugate|hami)_\w+", alert["expr"])}:
        wait_for(lambda name=name: query(prometheus, f"last_over_time({name}[5m])"), name)


def test_a_compact_scrape_has_all_that_the_dashboard_and_the_rules_use(release, replicas):
    def names(text):
        return set(re.findall(r"(?<!:)\b(?:npugate|hami)_\w+", text))

    def scraped(replica):
        text = replica.status.request("GET", "/metrics").text
        return "npugate_reporting 1.0" in text and names(text)

    compact = release.start_extender("--compact-metrics", "--metrics-lease=")
    kept = wait_for(lambda: scraped(compact), "the compact scrape")
    compact.stop()
    left_out = next(filter(None, map(scraped, replicas))) - kept
    assert {"hami_gpu_shared_count", "hami_container_vcore_allocated"} <= left_out
    assert not left_out & names("".join(path.read_text() for path in MONITORING.iterdir()))


def test_two_replicas_count_once_and_the_second_takes_over(prometheus, replicas):
    wait_for(lambda: sorted(query(prometheus, "npugate_reporting")) == [0, 1], "both replicas")
    wait_for_totals(prometheus)
    [reporter] = [
        each for each in replicas if "npugate_reporting 1.0" in each.status.request("GET", "/metrics").text
    ]
    reporter.stop()
    wait_for(lambda: query(prometheus, "npugate_reporting") == [1], "the other replica")
    wait_for_totals(prometheus)
