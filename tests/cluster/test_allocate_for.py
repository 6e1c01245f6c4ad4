"""Another scheduler chooses the node, and npugate the devices. A stand-in posts its Bindings."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.offline import run
from tests.sandbox import Client, Release, wait_for
from tests.sandbox.kubelet import REAL_PACE, STAY
from tests.sandbox.manifests import MODE, annotations_of, pod, rows_key
from tests.sandbox.other_scheduler import ALLOCATED, NAME, RELEASING, OtherScheduler, predicate
from tests.sandbox.release import NAMESPACE
from tests.sandbox.site import OPT_OUT, binding, grants, indexes

C, B3 = "Ascend910C", "Ascend910B3"
VALUES = {"policy": {"allocateFor": [NAME]}}


@pytest.fixture(scope="module")
def release(control_plane):
    return Release(control_plane, VALUES, balanced=True)


@pytest.fixture(scope="module")
def admission(release):
    release.start_admission()
    return release.start_admission()


@pytest.fixture(scope="module")
def other(control_plane, kubelet):
    return OtherScheduler(control_plane)


def theirs(site, *containers, **options):
    return site.pod(*containers, schedulerName=NAME, **options)


def dies(site, pod):
    return indexes(grants(site.served(pod), C)[0])


def calls(release):
    """How many Bindings the replicas have been asked about."""
    lines = [
        line
        for each in release.admissions
        for line in each.status.request("GET", "/metrics").text.split("\n")
    ]
    prefix = 'npugate_admission_duration_seconds_count{route="/mutate/bindings"}'
    return sum(float(line.split()[-1]) for line in lines if line.startswith(prefix))


def test_its_pods_get_the_defaults_and_rules_and_keep_their_scheduler(site):
    stored = theirs(site, {C: 1})
    assert stored["spec"]["schedulerName"] == NAME
    assert stored["spec"]["containers"][0]["resources"]["limits"] == {f"huawei.com/{C}": "2"}
    assert stored["spec"]["nodeSelector"]["ascend"] == "on"
    assert annotations_of(stored)[MODE] == "template"
    assert "node-name" in site.api.submit(pod("p", {C: 2}, schedulerName=NAME, nodeName="n"), True).message


@pytest.mark.parametrize("resource", ["pods/binding", "bindings"])
def test_the_grant_of_a_binding_is_overwritten_with_a_whole_module(site, other, kubelet, resource):
    node, stored = site.node(C, 4, unhealthy=[0]), theirs(site, {C: 2})
    split = f"{node}-1,{C},65536,0:{node}-2,{C},65536,0:;"
    rows = {rows_key(C): split, rows_key(C, "to-allocate"): split}
    wait_for(lambda: other.bind(stored, node, rows, resource).ok, "the Binding")
    assert dies(site, stored) == [2, 3]
    assert kubelet.given[stored["metadata"]["uid"]]["c0"].source == stored["metadata"]["uid"]


def test_a_pod_that_missed_admission_is_known_by_volcanos_rows(site, other):
    node, stored = site.node(C, 2), theirs(site, {C: 2}, labels=OPT_OUT)
    wait_for(lambda: other.bind(stored, node, {rows_key(C): ";"}).ok, "the Binding")
    assert dies(site, stored) == [0, 1]


def test_a_binding_that_does_not_fit_is_refused_with_the_reason_and_locks_nothing(site, other):
    node, stored = site.node(C, 4, unhealthy=[0, 3]), theirs(site, {C: 2})
    wait_for(lambda: "CardNotHealth" in other.bind(stored, node).message, "the refusal")
    assert f"does not fit on {node}" in site.event(stored, "BindingFailed")["message"]
    assert site.api.refresh(stored)["metadata"]["resourceVersion"] == stored["metadata"]["resourceVersion"]
    assert site.lock(node) is None


def test_a_dry_run_is_judged_and_writes_nothing(site, other):
    node, small, large = site.node(C, 2), theirs(site, {C: 2}), theirs(site, {C: 4})
    version = site.api.get(f"/api/v1/nodes/{node}")["metadata"]["resourceVersion"]
    wait_for(lambda: other.bind(small, node, dry_run=True).ok, "the dry run")
    assert "does not fit" in other.bind(large, node, dry_run=True).message
    assert [site.api.refresh(each) for each in (small, large)] == [small, large]
    assert site.api.get(f"/api/v1/nodes/{node}")["metadata"]["resourceVersion"] == version
    assert site.api.items(f"/api/v1/namespaces/{site.name}/events") == []


def test_a_binding_that_is_refused_later_frees_its_lock_and_its_devices(site, other):
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "no-binding"}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
    check = {"expression": "request.name != 'refused'", "message": "refused later"}
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}
    site.api.create(kind | {"kind": "ValidatingAdmissionPolicy", "spec": spec})
    enforced = {"policyName": "no-binding", "validationActions": ["Deny"]}
    site.api.create(kind | {"kind": "ValidatingAdmissionPolicyBinding", "spec": enforced})
    node, refused = site.node(C, 2), theirs(site, {C: 2}, name="refused")
    wait_for(lambda: "refused later" in other.bind(refused, node, dry_run=True).message, "the policy")
    assert "refused later" in other.bind(refused, node).message
    assert site.lock(node).endswith(",refused")
    wait_for(lambda: site.lock(node) is None, "the lock to go")
    other.place(following := theirs(site, {C: 2}), node)
    assert dies(site, following) == [0, 1]
    assert rows_key(C) not in annotations_of(site.api.refresh(refused))


def test_the_answer_is_fenced_so_that_a_late_binding_cannot_land(site, other, admission):
    node, late = site.node(C, 2), theirs(site, {C: 2})
    held = binding(late, node, annotations_of(late))
    wait_for(lambda: other.bind(late, node, dry_run=True).ok, "the node to be known")
    held["metadata"] |= patch_of(admission, site, held)
    other.place(following := theirs(site, {C: 2}), node)
    assert dies(site, following) == [0, 1]
    # npugate's own scheduler is not sent to the webhook, so this is the answer as it was given.
    ours = site.api.impersonating(f"system:serviceaccount:{NAMESPACE}:npugate-scheduler")
    assert ours.request("POST", f"{site.api.path(late)}/binding", held).status == 409


def patch_of(admission, site, posted):
    """The fields of a Binding's metadata that a replica sets, though the API server never hears of it."""
    secret = site.api.get(f"/api/v1/namespaces/{NAMESPACE}/secrets/npugate-certificates")
    ca = admission.log_path.with_suffix(".crt")
    ca.write_bytes(base64.b64decode(secret["data"]["ca.crt"]))
    request = {
        "uid": "1",
        "namespace": site.name,
        "object": posted,
        "userInfo": {"groups": ["system:masters"]},
    }
    answer = (
        Client(admission.url, ca_file=ca).request("POST", "/mutate/bindings", {"request": request}).json()
    )
    patch = json.loads(base64.b64decode(answer["response"]["patch"]))
    return {each["path"].rpartition("/")[2]: each["value"] for each in patch}


def test_two_schedulers_that_race_for_one_node_give_no_die_twice(site, other, extender, kubelet):
    node = site.node(C, 16)
    extender.wait_for_node(node, C)
    ours, others = [site.pod({C: 2}) for _ in range(6)], [theirs(site, {C: 2}) for _ in range(6)]

    def post(each):
        def is_settled():
            answer = other.bind(each, node)
            return answer.ok or "fit" in answer.message

        wait_for(is_settled, "an answer")

    with ThreadPoolExecutor(12) as pool:
        racing = [pool.submit(extender.bind, each, node) for each in ours] + [
            pool.submit(post, each) for each in others
        ]
        for each in racing:
            each.result()
    bound = [each for each in ours + others if site.node_of(each)]
    assert sorted(dies(site, each) for each in bound) == [[first, first + 1] for first in range(0, 16, 2)]
    assert all(kubelet.given[uid]["c0"].source == uid for uid in (each["metadata"]["uid"] for each in bound))


def test_a_burst_that_outlasts_the_webhooks_time_all_starts(site, other, kubelet):
    node = site.node(B3, 5)
    burst = [theirs(site, {B3: 1, f"{B3}-memory": 16384}) for _ in range(20)]
    kubelet.pace = REAL_PACE
    try:
        with ThreadPoolExecutor(len(burst)) as pool:
            list(pool.map(lambda each: other.place(each, node, 180), burst))
        served = [site.served(each)["metadata"]["uid"] for each in burst]
    finally:
        kubelet.pace = 0
    assert [kubelet.given[uid]["c0"].source for uid in served] == served


def test_an_untrusted_account_is_told_the_fix(control_plane, site):
    node, stored = site.node(C, 2), theirs(site, {C: 2})
    posted = binding(stored, node, annotations_of(stored))
    answer = control_plane.tenant(site.name).request("POST", f"{site.api.path(stored)}/binding", posted)
    assert "lists it under trusted" in answer.message
    assert site.lock(node) is None


def test_the_predicate_counts_volcanos_choices_and_changes_nothing(site, other, admission):
    node, broken = site.node(C, 4), site.node(C, 4, unhealthy=[1, 2])
    first, second, third = (theirs(site, {C: 2}, annotations={STAY: "Terminating"}) for _ in range(3))

    def ask(*args):
        return predicate(admission.status, *args)

    wait_for(lambda: "CardNotHealth" in ask(first, broken).get("status", ""), "the nodes to be known")
    assert [ask(each, node) for each in (first, second, third)] == [{}] * 3
    assert ask(third, node, [(first, ALLOCATED)]) == {}
    assert ask(third, node, [(first, ALLOCATED), (second, ALLOCATED)])["code"] == 2
    assert ask(theirs(site, {C: 8}), node)["code"] == 3
    assert ask(site.pod({C: 8}, schedulerName="unlisted"), node) == ask(theirs(site, {}), node) == {}
    assert site.api.refresh(first) == first
    for each in first, second:
        other.place(each, node)
    wait_for(lambda: ask(third, node), "the node to be full")
    assert ask(third, node, [(first, RELEASING)]) == {}
    assert "not a predicate call" in admission.status.request("POST", "/volcano/predicate", b"[]").text


def test_the_reports_speak_for_its_pods(capsys, control_plane, site, other):
    node, first = site.node(C, 16), theirs(site, {C: 16})
    other.place(first, node)
    site.served(first)
    urgent = control_plane.priority_class("urgent", 1000)
    waiting = theirs(site, {C: 2}, priorityClassName=urgent)
    copy = pod("p", {C: 2}, schedulerName=NAME, nodeSelector=waiting["spec"]["nodeSelector"])
    wait_for(lambda: "must wait" in "".join(site.api.submit(copy, True).warnings), "the forecast")
    cluster = "--kubeconfig", control_plane.kubeconfig
    _, out, _ = run(capsys, "explain", waiting["metadata"]["name"], "-n", site.name, "--preemption", *cluster)
    assert "must wait" in out
    assert "volcano chooses its node, and npugate its devices there" in out
    assert "evict" not in out
    findings = json.loads(run(capsys, "audit", "-o", "json", *cluster)[1])["items"]
    assert [each["check"] for each in findings] == ["no-scheduler"]  # This file starts no kube-scheduler.


def test_other_bindings_never_reach_npugate(site, other, release):
    node, before = site.node(C, 2), calls(release)
    plain, huaweis, unlisted = (
        theirs(site, {}),
        theirs(site, {"Ascend910": 2}),
        site.pod({}, schedulerName="x"),
    )
    waiting = theirs(site, {C: 2})
    for each in release.admissions:
        each.pause()
    try:
        assert other.bind(plain, node).ok
        assert other.bind(huaweis, node, {"huawei.com/Ascend910": "Ascend910-0", "predicate-time": "1"}).ok
        assert other.bind(unlisted, node).ok
    finally:
        for each in release.admissions:
            each.resume()
    assert calls(release) == before
    other.place(waiting, node)
    assert calls(release) > before
