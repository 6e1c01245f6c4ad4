"""The forecast in server dry runs, against what the real kube-scheduler then does."""

import random
from collections import Counter

import pytest

from tests.filter.samples import random_host, random_job
from tests.offline import C910
from tests.sandbox import Proxy, wait_for
from tests.sandbox.manifests import pod, rows_key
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
