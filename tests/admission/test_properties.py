import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.admission.strategies import PODS
from tests.offline import DEFAULTS, admit, review_body
from tests.sandbox.manifests import MODE
from webhook.admission.editor import patched
from webhook.admission.review import BOTH, Stage, review_request
from webhook.model.errors import InputError
from webhook.wire.review import PodCreation, read_review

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


@given(PODS, st.sampled_from([{}, {}, {"operation": "DELETE"}, {"kind": {"group": "a.io", "kind": "Pod"}}]))
@settings(max_examples=200)
def test_a_pod_decoded_with_its_review_gets_the_same_verdict(manifest, other):
    spaced = review_body({"operation": "CREATE"} | manifest, **other)
    compact = json.dumps(json.loads(spaced), separators=(",", ":")).encode()
    at_once, apart = read_review(compact), read_review(spaced)
    assert (isinstance(at_once, PodCreation), isinstance(apart, PodCreation)) == (not other, False)
    assert review_request(at_once, BOTH, DEFAULTS) == review_request(apart, BOTH, DEFAULTS)


def test_an_unreadable_pod_is_left_for_its_review_to_refuse():
    body = review_body({"kind": "Pod", "spec": {"containers": {}}}).replace(b": ", b":")
    request = read_review(body)
    with pytest.raises(InputError, match=r"not a pod: Expected `array .* at `\$\.spec\.containers`"):
        review_request(request, BOTH, DEFAULTS)
