"""The forecast in server dry runs, against what the real kube-scheduler then does."""

import random
from collections import Counter

import pytest

from tests.filter.samples import random_host, random_job
from tests.offline import C910
from tests.sandbox import Proxy, wait_for
from tests.sandbox.manifests import node, pod, rows_key
from tests.sandbox.site import SITE_LABEL, Site

OUTLOOKS = ("fits now", "must wait", "never fits")


@pytest.fixture(scope="module")
def admission_proxy(control_plane):
    return control_plane.enter(Proxy(control_plane))


@pytest.fixture(scope="module")
def admission(release, admission_proxy, extender_process):
    release.start_kube_scheduler(extender_process)
    return release.start_admission(proxy=admission_proxy)


def forecasts(site, manifest, dry_run=True):
    manifest["metadata"]["namespace"] = site.name
    manifest["spec"].get("template", manifest)["spec"]["nodeSelector"] = {SITE_LABEL: site.name}
    answer = site.api.submit(manifest, dry_run=dry_run)
    assert answer.ok, answer.message
    return [warning for warning in answer.warnings if warning.startswith(OUTLOOKS)]


def wait_until_seen(site, manifest, start):
    wait_for(
        lambda: any(each.startswith(start) for each in forecasts(site, manifest)), f"a forecast of {start}"
    )


def let_admission_catch_up(site):
    """Watches are ordered, so once it has seen this node and pod it has seen all before them."""
    marker, ask = site.node("Ascend910A", 1), {"Ascend910A": 1}
    wait_until_seen(site, pod("probe", ask), "fits now")
    site.foreign_pod(marker, {rows_key("Ascend910A"): f"{marker}-0,Ascend910A,32768,0:;"}, ask)
    wait_until_seen(site, pod("probe", ask), "must wait")


def test_a_dry_run_gets_one_warning_and_a_real_apply_only_bad_news(site):
    site.node(C910, 4)
    wait_until_seen(site, pod("p", {C910: 1}), "fits now")
    for _ in range(3):
        assert forecasts(site, pod("p", {C910: 4})) == ["fits now: 1 of 1 replicas fit"]
    template = pod("p", {C910: 1}, labels={"app": "a"})
    spec = {
        "replicas": 3,
        "selector": {"matchLabels": {"app": "a"}},
        "template": {key: template[key] for key in ("metadata", "spec")},
    }
    [warning] = forecasts(
        site, {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "d"}, "spec": spec}
    )
    assert warning.startswith("must wait: 2 of 3 replicas fit")
    assert forecasts(site, pod("fits", {C910: 2}), dry_run=False) == []
    assert forecasts(site, pod("huge", {C910: 16}), dry_run=False)[0].startswith("never fits")


def test_no_forecast_while_the_watches_are_behind(site, admission_proxy):
    site.node(C910, 2)
    wait_until_seen(site, pod("p", {C910: 2}), "fits now")
    admission_proxy.freeze()
    try:
        wait_for(lambda: not forecasts(site, pod("p", {C910: 2})), "the forecast to be left out")
    finally:
        admission_proxy.heal()
    wait_until_seen(site, pod("p", {C910: 2}), "fits now")


def test_fits_now_agrees_with_the_scheduler_on_random_clusters(control_plane, admission, extender):
    outcomes = Counter()
    for seed in range(5):
        rng = random.Random(seed)
        with Site(control_plane) as site:
            shapes = [random_host(rng, name=site.node_name())]
            shapes.append(random_host(rng, shapes[0].chip, name=site.node_name()))
            chip = shapes[0].chip
            if seed % 2:
                site.quota({"limits.amd.com/gpucores": 300, f"limits.huawei.com/{chip}-core": 300})
            for shape in shapes:
                node = shape.manifest()
                node["metadata"]["labels"]["hami-vnpu-core"] = "true"
                extender.wait_for_node(site.add_node(node), chip)
            for number in range(8):
                manifest = random_job(rng, chip, 1 if chip == "AMD" else 2).manifest(f"p{number}")
                del manifest["spec"]["priority"]
                let_admission_catch_up(site)
                [warning] = forecasts(site, manifest)
                created = site.add_pod(manifest)
                if warning.startswith("fits now"):
                    site.served(created)
                else:
                    site.unschedulable(created, "nodes are available")
                    site.api.delete(site.api.path(created))
                outcomes[warning.startswith("fits now")] += 1
    assert min(outcomes[True], outcomes[False]) >= 8


def deployment(site, replicas, container):
    template = pod("p", container, labels={"app": "a"}, nodeSelector={SITE_LABEL: site.name})
    template["metadata"] = {"labels": {"app": "a"}}
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": {"app": "a"}},
        "template": {key: template[key] for key in ("metadata", "spec")},
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "d", "namespace": site.name},
        "spec": spec,
    }


def test_kubectl_scale_and_a_stalling_rollout_are_warned_of(control_plane, site):
    controllers = control_plane.start_controllers()
    site.node(C910, 2)
    made = site.api.create(deployment(site, 1, {C910: 2}))
    wait_until_seen(site, pod("p", {C910: 2}), "must wait")

    def kubectl(*words):
        done = control_plane.kubectl(*words, "-n", site.name)
        assert done.returncode == 0, done.stderr
        return done.stderr

    assert "will stall: the rollout will stall" in kubectl(
        "set", "image", "deployment/d", "c0=newer", "--dry-run=server"
    )
    assert "must wait: 0 of 2 replicas fit" in kubectl("scale", "deployment/d", "--replicas=3")
    assert kubectl("scale", "deployment/d", "--replicas=0") == ""
    site.api.delete(site.api.path(made))
    controllers.kill()


def random_template(rng):
    zone = {"matchExpressions": [{"key": "zone", "operator": rng.choice(["In", "NotIn"]), "values": ["a"]}]}
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [zone]}}
    }
    return pod(
        "p",
        {C910: rng.choice([2, 2, 4, 8, 16]), "cpu": rng.choice([1, 1, 40, 100])},
        annotations={"hami.io/node-scheduler-policy": rng.choice(["binpack", "spread"])},
        affinity=affinity if rng.random() < 0.3 else None,
        tolerations=[{"operator": "Exists"}] * (rng.random() < 0.5),
    )


def test_whatever_is_said_to_fit_now_the_scheduler_binds(control_plane, admission, extender):
    control_plane.define_resource("example.com", "Job")
    outcomes = Counter()
    for seed in range(8):
        rng = random.Random(seed)
        with Site(control_plane) as site:
            for _ in range(3):
                host = node(site.node_name(), C910, 16, labels={"zone": rng.choice("ab")})
                host["spec"] = {"taints": [{"key": "kept", "effect": "NoSchedule"}] * (rng.random() < 0.3)}
                extender.wait_for_node(name := site.add_node(host), C910)
                site.foreign_pod(name, {}, {"cpu": rng.choice([1, 100, 160])})
            for number in range(4):
                tasks = [
                    {"replicas": rng.randint(1, 2), "template": random_template(rng)}
                    for _ in range(rng.randint(1, 3))
                ]
                for task in tasks:
                    task["template"]["spec"]["nodeSelector"] = {SITE_LABEL: site.name}
                job = {
                    "apiVersion": "example.com/v1",
                    "kind": "Job",
                    "metadata": {"name": "j"},
                    "spec": {"tasks": tasks},
                }
                let_admission_catch_up(site)
                [said] = [
                    each for each in site.api.submit(job, dry_run=True).warnings if each.startswith(OUTLOOKS)
                ]
                outcomes[said.startswith("fits now")] += 1
                for place, task in enumerate(tasks if said.startswith("fits now") else ()):
                    for replica in range(task["replicas"]):
                        task["template"]["metadata"]["name"] = f"p{number}-{place}-{replica}"
                        site.served(site.add_pod(task["template"]))
    assert min(outcomes[True], outcomes[False]) >= 8
