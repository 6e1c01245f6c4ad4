import json
import re

import pytest

from tests import cases
from tests.offline import B3, C910, SOFT, admit, rules, settings_from, sliced
from tests.sandbox.manifests import CHIPS, MODE, containers_of, pod, resource
from tests.sandbox.release import ROOT
from webhook.admission.review import Stage
from webhook.admission.rules import RULES
from webhook.model.quantity import parse_quantity

POLICY = "huawei.com/schedule_policy"
VALIDATE = Stage(validates=True)
ORIGINAL = "npugate.io/original-request"
ONE_CHIP = """
vnpus:
  {top}
  configs:
  - commonWord: Ascend910C
    resourceName: huawei.com/Ascend910C
    resourceMemoryName: huawei.com/Ascend910C-memory
    resourceCoreName: huawei.com/Ascend910C-core
    memoryAllocatable: 65536
    templates: [{{name: half, memory: 32768}}, {{name: quarter, memory: 16500}}]
    {chip}
"""


def one_chip(folder, top="", chip="", policy=None):
    return settings_from(folder, policy, ONE_CHIP.format(top=top, chip=chip))


def limits(manifest, position=0):
    written = containers_of(manifest)[position]["resources"]["limits"]
    return {name.removeprefix("huawei.com/"): parse_quantity(value) for name, value in written.items()}


@pytest.mark.parametrize("case", cases.load("admission"), ids=lambda case: case["name"])
def test_case_verdicts(case):
    verdict, _ = admit(cases.admission_pod(case))
    assert verdict.allowed == ("denied" not in case)
    for fragment in case.get("denied", []):
        assert fragment in verdict.denial_message


GANG_SIZE = "npugate.io/gang-size"
LEADER = {"topologyKey": "rack", "labelSelector": {"matchLabels": {"role": "leader"}}}
NEAR_LEADER = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [LEADER]}}
# One pod for each rule, so that a new rule cannot go without a test.
BREACHES = {
    "odd-count": pod("p", {C910: 3}),
    "count-too-large": pod("p", {C910: 18}),
    "invalid-amount": pod("p", {B3: "500m"}),
    "request-differs": pod(
        "p", {"with": {"resources": {"limits": {resource(B3): 2}, "requests": {resource(B3): 1}}}}
    ),
    "missing-count": pod("p", {"amd.com/gpumem": 100}),
    "cores-out-of-range": pod("p", sliced(100, 101)),
    "memory-too-large": pod("p", sliced("2Ti", 10)),
    "unknown-mode": pod("p", {B3: 1}, annotations={MODE: "soft"}),
    "cores-in-template-mode": pod("p", sliced(65536, 10), annotations={MODE: "template"}),
    "multi-device-slice": pod("p", sliced(16384) | {B3: 2}),
    "no-grant": pod("p", {B3: 1}, nodeName="n", schedulerName="other"),
    "unpaired-dies": pod("p", {C910: 2}, schedulerName="volcano"),
    "node-name": pod("p", {B3: 1}, nodeName="n"),
    "privileged": pod("p", {B3: 1, "with": {"securityContext": {"privileged": True}}}),
    "malformed-policy": pod(
        "p", {B3: 1}, annotations={"hami.io/device-scoring-weights": "slot=1,slot=1,core=1"}
    ),
    "allocation-annotations": pod("p", {}, annotations={"hami.io/bind-time": "1"}),
    "unknown-resource": pod("p", {"Ascend910X": 1}),
    "visible-devices-env": pod(
        "p", {B3: 1, "with": {"env": [{"name": "ASCEND_VISIBLE_DEVICES", "value": "0"}]}}
    ),
    "unequal-slices": pod("p", sliced(16384), sliced(32768)),
    "second-amd-container": pod("p", {"amd.com/gpu": 1}, {"amd.com/gpu": 1}),
    "selector-conflict": pod("p", {B3: 1}, nodeSelector={"ascend": "off"}),
    "count-rounded": pod("p", {C910: 1}),
    "memory-in-bytes": pod("p", sliced("16Gi")),
    "memory-rounded": pod("p", sliced(100)),
    "allocation-removed": pod("p", {}, labels={"hami.io/vgpu-node": "n"}),
    "cores-without-memory": pod("p", {"amd.com/gpu": 1, "amd.com/gpucores": 20}),
    "mindcluster-count": pod("p", {"npu": 3}, annotations={POLICY: "chip2-node16"}),
    "sp-block": pod("p", {"Ascend910": 16}, annotations={"sp-block": "2"}),
    "unknown-schedule-policy": pod("p", {"npu": 2}, annotations={POLICY: "chip2"}),
    "misplaced-annotation": pod("p", {B3: 1}, labels={MODE: "template"}),
    "unknown-annotation": pod("p", {B3: 1}, annotations={"hami.io/vnpu-mode": "template"}),
    "misplaced-resources": {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "spec": {"template": pod("p", {"with": {"resources": {resource(B3): 1}}})},
    },
    "unenforced-quota": {"kind": "ResourceQuota", "spec": {"hard": {resource(B3): 1}}},
    "malformed-gang": pod("p", {B3: 1}, annotations={"npugate.io/gang": "g", GANG_SIZE: "many"}),
    "gang-too-large": {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "spec": {"parallelism": 2, "template": pod("p", {B3: 1}, annotations={GANG_SIZE: "3"})},
    },
    "kueue-topology": pod("p", {B3: 1}, annotations={"kueue.x-k8s.io/podset-required-topology": "rack"}),
    "gang-deadlock": {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": {"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}},
        "spec": {
            "replicatedJobs": [
                {
                    "template": {
                        "spec": {
                            "parallelism": 2,
                            "template": pod("p", {B3: 1}, annotations={GANG_SIZE: "2"}),
                        }
                    }
                }
            ]
        },
    },
    "gang-affinity": {
        "apiVersion": "leaderworkerset.x-k8s.io/v1",
        "kind": "LeaderWorkerSet",
        "spec": {
            "leaderWorkerTemplate": {
                "size": 2,
                "leaderTemplate": pod("p", {B3: 1}, labels={"role": "leader"}),
                "workerTemplate": pod("p", {B3: 1}, affinity=NEAR_LEADER),
            }
        },
    },
}


def test_the_docs_list_every_rule_as_the_code_has_it():
    page = (ROOT / "docs/admission.md").read_text()
    rows = re.findall(r"^\| `([a-z-]+)` \| (deny|warn|off) \| (.*) \|$", page, re.MULTILINE)
    assert sorted(rows) == sorted((rule.name, rule.default, rule.finds) for rule in RULES.values())


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("action", ["deny", "warn", "off"])
def test_the_policy_sets_each_rule_by_namespace(tmp_path, rule, action):
    settings = settings_from(tmp_path, f"namespaces: {{lab: {{rules: {{{rule}: {action}}}}}}}")
    stage = {"stage": VALIDATE} if rule == "allocation-annotations" else {}
    for namespace, expected in ("lab", action), ("other", RULES[rule].default):
        verdict, _ = admit(BREACHES[rule], settings, namespace=namespace, **stage)
        assert rules(verdict.denials) == [rule] * (expected == "deny")
        assert rules(verdict.warnings) == [rule] * (expected == "warn")


def test_a_denial_gives_container_field_value_and_fix():
    verdict, _ = admit(pod("p", {C910: 3, "kind": "init"}, {C910: 5}))
    assert verdict.denial_message.splitlines() == [
        "2 faults:",
        '- container "c0": huawei.com/Ascend910C is 3, but its dies only work in pairs; ask for 2 or 4 '
        "(odd-count, at spec.initContainers[0].resources.limits[huawei.com/Ascend910C])",
        '- container "c1": huawei.com/Ascend910C is 5, but its dies only work in pairs; ask for 4 or 6 '
        "(odd-count, at spec.containers[0].resources.limits[huawei.com/Ascend910C])",
    ]


def test_validation_denies_a_single_die_that_escaped_mutation():
    verdict, _ = admit(pod("p", {C910: 1}), stage=VALIDATE)
    assert (rules(verdict.denials), verdict.patch) == (["odd-count"], [])


@pytest.mark.parametrize("chip", [chip for chip in CHIPS if chip != "AMD"])
def test_memory_defaults_to_the_whole_device(chip):
    verdict, stored = admit(pod("p", {chip: 2}))
    assert (limits(stored), verdict.warnings) == ({chip: 2, f"{chip}-memory": CHIPS[chip][0]}, [])
    assert ORIGINAL not in stored["metadata"]["annotations"]


@pytest.mark.parametrize(
    ("written", "mebibytes"),
    [(2**20 - 1, 2**20 - 1), (2**20, 1), (2**20 + 1, 2), ("1.1Gi", 1127), ("16G", 15259), ("1e4", 10000)],
)
def test_memory_of_2_to_the_20_or_more_is_bytes(written, mebibytes):
    _, stored = admit(pod("p", sliced(written), annotations=SOFT))
    assert limits(stored)[f"{B3}-memory"] == mebibytes


def test_a_request_with_no_limit_becomes_the_limit():
    _, stored = admit(pod("p", {"with": {"resources": {"requests": {resource(C910): 1, "cpu": 1}}}}))
    both = {resource(C910): "2", resource(f"{C910}-memory"): "65536"}
    assert stored["spec"]["containers"][0]["resources"] == {"limits": both, "requests": both | {"cpu": 1}}


def test_the_original_request_survives_a_second_invocation():
    _, first = admit(pod("p", {C910: 1}))
    first["spec"]["containers"] += pod("p", {}, sliced("10Gi"))["spec"]["containers"][1:]
    _, second = admit(first)
    assert json.loads(second["metadata"]["annotations"][ORIGINAL]) == {
        "c0": {resource(C910): "1"},
        "c1": {resource(f"{B3}-memory"): "10Gi"},
    }


@pytest.mark.parametrize(
    ("policy", "top", "container", "mode"),
    [
        ("defaultMode: hami-core", "", {C910: 2}, "hami-core"),
        (
            "{defaultMode: hami-core, namespaces: {default: {defaultMode: template}}}",
            "",
            {C910: 2},
            "template",
        ),
        ("defaultMode: none", "hamiVnpuCore: true", {C910: 2}, None),
        ("defaultMode: none", "", sliced(100, 10, C910), "hami-core"),
        ("{defaultMode: enpu, extraModes: [enpu]}", "", {C910: 2}, "enpu"),
        ("", "hamiVnpuCore: true", sliced(100, 0, C910), "hami-core"),
        ("", "hamiVnpuCore: true", sliced("64Gi", 0, C910), "template"),
    ],
)
def test_the_mode_is_the_first_that_applies(tmp_path, policy, top, container, mode):
    verdict, stored = admit(pod("p", container), one_chip(tmp_path, top, policy=policy))
    assert (verdict.allowed, stored["metadata"]["annotations"].get(MODE)) == (True, mode)


def test_separated_dies_take_single_slices(tmp_path):
    _, stored = admit(pod("p", sliced(100, 0, C910)), one_chip(tmp_path, chip="superPod: false"))
    assert limits(stored) == {C910: 1, f"{C910}-memory": 16500, f"{C910}-core": 0}


def test_a_memory_factor_rounds_once_and_for_all(tmp_path):
    settings = one_chip(tmp_path, chip="superPod: false\n    memoryFactor: 1024")
    _, stored = admit(pod("p", sliced(3, 0, C910)), settings)
    assert limits(stored)[f"{C910}-memory"] == 16
    assert admit(stored, settings)[0].patch == []


@pytest.mark.parametrize("where", ["top", "chip"])
def test_the_runtime_class_comes_from_the_device_config(tmp_path, where):
    settings = one_chip(tmp_path, **{where: "runtimeClassName: ascend"})
    assert admit(pod("p", {C910: 2}), settings)[1]["spec"]["runtimeClassName"] == "ascend"
    assert (
        admit(pod("p", {C910: 2}, runtimeClassName="own"), settings)[1]["spec"]["runtimeClassName"] == "own"
    )


def test_selectors_go_by_chip_mode_and_namespace(tmp_path):
    policy = """
    nodeSelectors:
    - {chips: [Ascend910C], labels: {pool: a3}}
    - {vendors: [amd], labels: {pool: amd}}
    - {modes: [template], namespaces: [lab], labels: {lab: yes}}
    """
    settings = settings_from(tmp_path, policy)

    def selector(container, namespace):
        return admit(pod("p", container, namespace=namespace), settings)[1]["spec"].get("nodeSelector")

    assert selector({C910: 2}, "lab") == {"pool": "a3", "lab": "yes"}
    assert selector({"amd.com/gpu": 1}, "lab") == {"pool": "amd"}
    assert selector({B3: 1}, "default") is None


@pytest.mark.parametrize(
    ("top", "annotations", "blanked"),
    [
        ("overwriteEnv: true", {}, ["c1", "c2"]),
        ("overwriteEnv: true", {"hami.io/overwrite-env": "false"}, []),
        ("", {"hami.io/overwrite-env": "true", "hami.io/overwrite-env-containers": '{"c1":"false"}'}, ["c2"]),
        ("", {"hami.io/overwrite-env-containers": "{broken"}, []),
    ],
)
def test_overwrite_env_blanks_once_where_there_is_no_npu(tmp_path, top, annotations, blanked):
    settings, blank = one_chip(tmp_path, top), [{"name": "ASCEND_VISIBLE_DEVICES", "value": ""}]
    greedy = {"with": {"env": [{"name": "ASCEND_VISIBLE_DEVICES", "value": "0-15"}]}}
    _, stored = admit(pod("p", {C910: 2}, {}, greedy, annotations=annotations), settings)
    assert [each["name"] for each in stored["spec"]["containers"] if each.get("env") == blank] == blanked
    assert admit(stored, settings)[0].patch == []


def test_another_scheduler_is_spared_only_the_placement_denials():
    privileged = {"with": {"securityContext": {"privileged": True}}}
    assert admit(pod("p", {C910: 2} | privileged, schedulerName="volcano", nodeName="n"))[0].allowed
    assert rules(admit(pod("p", {C910: 3}, schedulerName="volcano"))[0].denials) == ["odd-count"]


def test_users_text_stays_on_one_line():
    hostile = "\x1b[2J\nx\u202e" * 50
    manifest = pod(
        "p", {B3: 1, f"Ascend{hostile}": 1, "with": {"name": hostile}}, annotations={MODE: hostile}
    )
    verdict, _ = admit(manifest)
    texts = [verdict.denial_message, verdict.warnings[0].message, verdict.warnings[0].field]
    assert all(text.isprintable() and "\\x1b" in text for text in texts)


@pytest.mark.parametrize(
    ("user", "groups", "allowed"),
    [
        ("alice", ["system:authenticated"], False),
        ("system:serviceaccount:team:kube-system", [], False),
        ("system:serviceaccount:kube-system-2:plugin", [], False),
        ("system:serviceaccount:kube-system:plugin", [], True),
        ("system:serviceaccount:npugate-system:extender", [], True),
        ("system:node:n", ["system:nodes"], True),
    ],
)
def test_only_trusted_accounts_change_an_allocation(user, groups, allowed):
    old = pod("p", {C910: 3}, annotations={"huawei.com/Ascend910C": "[]", MODE: "template"})
    for annotations in {MODE: "template"}, old["metadata"]["annotations"] | SOFT:
        assert (
            admit(pod("p", {C910: 3}, annotations=annotations), old=old, user=user, groups=groups)[0].allowed
            == allowed
        )
    other_change = pod("p", {C910: 3}, annotations=old["metadata"]["annotations"] | {"note": "x"})
    assert admit(other_change, old=old, user=user, groups=groups) == (admit(pod("p", {}))[0], other_change)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("ascend910c", C910),
        ("Ascend901C", C910),
        ("Ascend910B3-mem", f"{B3}-memory"),
        ("Ascend310P3", "Ascend310P"),
    ],
)
def test_the_nearest_resource_is_named(typed, meant):
    assert admit(pod("p", {typed: 1}))[0].warnings[0].fix == f"the nearest is {resource(meant)}"


@pytest.mark.parametrize(
    ("ask", "policy", "warns"),
    [({C910: 2}, "", True), ({C910: 2}, "allocateFor: [volcano]", False), ({B3: 2}, "", False)],
)
def test_volcanos_paired_dies_get_a_warning_unless_npugate_allocates_them(tmp_path, ask, policy, warns):
    verdict, _ = admit(pod("p", ask, schedulerName="volcano"), settings_from(tmp_path, policy))
    fixes = [each.fix for each in verdict.warnings if each.rule == "unpaired-dies"]
    assert fixes == ["add volcano to allocateFor in npugate's policy"] * warns
