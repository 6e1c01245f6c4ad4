"""The judge must see the faults that it is there for."""

import pytest

from tests.conformance.budget import Tenant, flaws
from tests.sandbox import manifests

B3 = "Ascend910B3"


def soft(memory, cores, device=0):
    return {"ASCEND_VISIBLE_DEVICES": str(device), "NPU_MEM_QUOTA": str(memory), "NPU_PRIORITY": str(cores)}


def tenant(*envs, kinds=("app", "app"), asks=None, starting=True):
    ask = asks or {B3: 1, f"{B3}-memory": 2000, f"{B3}-core": 10}
    pod = manifests.pod("pod", *(ask | {"kind": kind} for kind in kinds[-len(envs) :]))
    return Tenant(pod, {f"c{position}": env for position, env in enumerate(envs)}, starting)


@pytest.mark.parametrize(
    ("tenants", "expected"),
    [
        ([tenant(soft(1999, 10))], "asked"),
        ([tenant(soft(2000, 9))], "asked"),
        ([tenant({"ASCEND_VISIBLE_DEVICES": "0,0"}, asks={B3: 2})], "asked"),
        (
            [tenant({"ASCEND_VISIBLE_DEVICES": "0", "ASCEND_VNPU_SPECS": "vir10_3c_32g"}, asks={B3: 1})],
            "asked",
        ),
        ([tenant(soft(40960, 10), soft(40960, 10))], "81920 of 65536 memory"),
        ([tenant(soft(2000, 60)), tenant(soft(2000, 50))], "110 of 100 cores"),
        ([tenant(soft(40960, 10), soft(40960, 10), kinds=("sidecar", "app"))], "81920 of"),
        (
            [tenant(soft(60000, 10), soft(2000, 10), kinds=("init", "app")), tenant(soft(6000, 10))],
            "66000 of",
        ),
    ],
)
def test_a_fault_is_found(tenants, expected):
    assert expected in flaws(B3, tenants)[0]


def test_init_containers_take_turns_and_end():
    assert flaws(B3, [tenant(soft(40960, 60), soft(40960, 60), kinds=("init", "app"))]) == []
    ended = tenant(soft(60000, 10), soft(2000, 10), kinds=("init", "app"), starting=False)
    assert flaws(B3, [ended, tenant(soft(60000, 10)), tenant(soft(60000, 10, device=1))]) == []
