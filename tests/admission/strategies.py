"""Pods as people write them, right and wrong."""

from hypothesis import strategies as st

from tests.sandbox.manifests import CHIPS, MODE

COUNTS = st.sampled_from([0, 1, 1, 1, "1", "1000m", 2, 2, 2, "2", 4, 3, 18, -1, "500m"])
MEMORY = st.sampled_from(
    [0, 1, 3000, "16k", 16384, 24000, 32768, 65536, 70000, "1.5Gi", "16Gi", "2Ti", "0.5"]
)
CORES = st.sampled_from([0, 0, 1, 30, "50", 100, 101])


@st.composite
def resources(draw):
    amounts = {"cpu": "1"} if draw(st.booleans()) else {}
    for chip in draw(st.lists(st.sampled_from([*CHIPS, "Ascend910C", "ascend910"]), max_size=2)):
        name = f"huawei.com/{chip}"
        names = ("amd.com/gpu", "amd.com/gpumem", "amd.com/gpucores")
        names = names if chip == "AMD" else (name, f"{name}-memory", f"{name}-core")
        optional = {names[1]: MEMORY, names[2]: CORES}
        amounts |= draw(st.fixed_dictionaries({names[0]: COUNTS}, optional=optional))
    sections = draw(st.sampled_from([("limits",), ("requests",), ("limits", "requests")]))
    return draw(st.sampled_from([{}, {"limits": None, "requests": None}])) | {
        key: dict(amounts) for key in sections
    }


def containers(prefix, **sizes):
    optional = {
        "env": st.sampled_from(
            [None, [], [{"name": "ASCEND_VISIBLE_DEVICES", "value": "1"}], [{"name": "A"}]]
        ),
        "restartPolicy": st.just("Always"),
        "futureField": st.just({"a": [1, None]}),
    }
    one = st.fixed_dictionaries({"resources": st.none() | resources() | resources()}, optional=optional)
    return st.lists(one, **sizes).map(
        lambda made: [each | {"name": f"{prefix}{n}"} for n, each in enumerate(made)]
    )


ANNOTATIONS = st.fixed_dictionaries(
    {},
    optional={
        MODE: st.sampled_from(["template", "hami-core", "hami-core", ""]),
        "hami.io/vgpu-node": st.just("n"),
        "hami.io/overwrite-env": st.just("true"),
        "npugate.io/original-request": st.sampled_from(["{}", "[", '{"c0":{"x":"1"}}']),
        "a~b/c": st.just("kept"),
    },
)
PODS = st.fixed_dictionaries(
    {
        "apiVersion": st.just("v1"),
        "kind": st.just("Pod"),
        "spec": st.fixed_dictionaries(
            {"containers": containers("c", min_size=1, max_size=2)},
            optional={
                "initContainers": st.none() | containers("i", max_size=1),
                "nodeSelector": st.sampled_from([None, {}, {"zone": "a"}, {"ascend": "off"}]),
                "schedulerName": st.sampled_from(["", "default-scheduler", "hami-scheduler", "volcano"]),
                "futureField": st.just(1.5),
            },
        ),
    },
    optional={"metadata": st.fixed_dictionaries({}, optional={"annotations": st.none() | ANNOTATIONS})},
)
