import copy
import json

from hypothesis import given, settings

from tests.admission.strategies import PODS
from tests.offline import DEFAULTS, admit
from tests.sandbox.manifests import MODE
from webhook.admission.editor import patched
from webhook.admission.review import Stage

MUTATE, VALIDATE = Stage(mutates=True), Stage(validates=True)
CHANGEABLE_ANNOTATIONS = (MODE, "npugate.io/original-request", "hami.io/vgpu-node")


def what_no_rule_names(manifest):
    rest = copy.deepcopy(manifest)
    metadata, spec = rest.setdefault("metadata", {}), rest["spec"]
    annotations = metadata.get("annotations") or {}
    metadata["annotations"] = {key: annotations[key] for key in annotations.keys() - CHANGEABLE_ANNOTATIONS}
    selector = spec.get("nodeSelector") or {}
    spec["nodeSelector"] = dict(selector.items() - {("ascend", "on"), ("hami-vnpu-core", "true")})
    spec["schedulerName"] = spec.get("schedulerName") == "volcano"
    for container in (spec.get("initContainers") or []) + spec["containers"]:
        container["env"] = [
            each for each in container.get("env") or [] if each["name"] != "ASCEND_VISIBLE_DEVICES"
        ]
        resources = container["resources"] or {}
        container["resources"] = {
            (section, name): amount
            for section in resources
            for name, amount in (resources[section] or {}).items()
            if name not in DEFAULTS.catalogue.resources
        }
    return rest


@given(PODS)
@settings(max_examples=500)
def test_mutation_is_narrow_final_and_valid(manifest):
    verdict, stored = admit(manifest, stage=MUTATE)
    assert what_no_rule_names(stored) == what_no_rule_names(manifest)
    if not verdict.allowed:
        assert verdict.patch == []
        return
    again, _ = admit(stored, stage=MUTATE)
    assert (again.allowed, again.patch) == (True, [])
    assert admit(stored, stage=VALIDATE)[0].allowed
    for batch in verdict.pods:
        for container in batch.pod.spec.containers:
            limits, requests = (
                getattr(container.resources, key, None) or {} for key in ("limits", "requests")
            )
            for name in limits.keys() & requests.keys():
                assert limits[name] == requests[name]


@given(PODS)
@settings(max_examples=300)
def test_a_patch_is_applied_as_the_library_does_and_to_a_copy(manifest):
    written = json.dumps(manifest)
    verdict, stored = admit(json.loads(written))
    # As text, so that the order of keys counts.
    assert json.dumps(patched(manifest, verdict.patch)) == json.dumps(stored)
    assert json.dumps(manifest) == written
