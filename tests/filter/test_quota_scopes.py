import pytest

from tests.offline import B3, SOFT, Cluster, sliced
from tests.sandbox.manifests import node

ELSEWHERE = {"weight": 1, "podAffinityTerm": {"topologyKey": "rack", "namespaces": ["other"]}}
CROSSING = {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [ELSEWHERE]}}
HIGH, DEADLINE, CPU = {"priorityClassName": "high"}, {"activeDeadlineSeconds": 60}, {"cpu": 1}


def selector(operator, *values):
    requirement = {"scopeName": "PriorityClass", "operator": operator, "values": values}
    return {"scopeSelector": {"matchExpressions": [requirement]}}


@pytest.mark.parametrize(
    ("scope", "inside", "outside"),
    [
        ({"scopes": ["Terminating"]}, DEADLINE, {}),
        ({"scopes": ["NotTerminating"]}, {}, DEADLINE),
        ({"scopes": ["BestEffort"]}, {}, CPU),
        ({"scopes": ["NotBestEffort"]}, CPU, {}),
        ({"scopes": ["CrossNamespacePodAffinity"]}, {"affinity": CROSSING}, {}),
        (selector("In", "high"), HIGH, {"priorityClassName": "low"}),
        (selector("NotIn", "high"), {}, HIGH),
        (selector("Exists"), HIGH, {}),
        (selector("DoesNotExist"), {}, HIGH),
        ({"scopes": ["Terminating"]} | selector("In", "high"), HIGH | DEADLINE, HIGH),
    ],
)
def test_a_quota_limits_and_counts_only_the_pods_in_its_scope(scope, inside, outside):
    cluster = Cluster(node("n", B3, 1, soft=True, slots=8))
    quota = cluster.quota({f"limits.huawei.com/{B3}-memory": "1500"})
    quota["spec"] |= scope
    cluster.put(quota)

    def pod(traits):
        container, spec = (traits, {}) if traits is CPU else ({}, traits)
        return cluster.pod(sliced(1000) | container, annotations=SOFT, **spec)

    assert [bool(cluster.place(pod(each))) for each in (outside, outside, inside, outside)] == [True] * 4
    assert "needs 1000, 500 of 1500 left" in cluster.refusal(pod(inside)).text
