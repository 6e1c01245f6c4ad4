"""What the workload's pods and gangs ask for, by pool."""

from tests.faults.rig import B3, C


def _template(memory, kind="app"):
    return {B3: 1, f"{B3}-memory": memory, "kind": kind}


def _soft(memory, cores, kind="app"):
    return _template(memory, kind) | {f"{B3}-core": cores}


def _gpu(memory, percent, count=1):
    return {"amd.com/gpu": count, "amd.com/gpumem": memory, "amd.com/gpucores": percent}


# Each pool's shapes: a weight, then the containers. The AMD plugin serves only one container of a pod.
PODS = {
    "paired": [
        (4, {C: 1}),
        (4, {C: 2}),
        (2, {C: 4}),
        (1, {C: 2}, {C: 2}),
        (1, {C: 2, "kind": "init"}, {C: 2}),
    ],
    "hard": [
        (8, _template(10000)),
        (4, _template(32768)),
        (2, {B3: 1}),
        (1, {B3: 2}),
        (1, _template(32768, "init"), _template(16384)),
        (1, _template(16384, "sidecar"), {}, _template(16384)),
        (1, _template(16384), _template(32768)),
    ],
    "soft": [
        (6, _soft(4096, 10)),
        (4, _soft(16384, 30)),
        (3, _soft(30000, 50)),
        (2, _soft(8192, 0)),
        (1, _soft(8192, 100)),
        (1, _soft(8192, 20) | {B3: 2}),
        (1, _soft(8192, 50), _soft(8192, 50)),
        (1, _soft(30000, 50), _soft(2000, 10)),
        (1, _soft(4096, 10, "sidecar"), _soft(32768, 60, "init"), _soft(8192, 20)),
    ],
    "amd": [
        (6, _gpu(8192, 10)),
        (4, _gpu(16384, 25)),
        (2, _gpu(20000, 50)),
        (1, {"amd.com/gpu": 1}),
        (1, _gpu(8192, 20, count=2)),
    ],
}

_LAUNCHER = {"cpu": 1}

# Each pool's gangs: a weight, the sp-block, then the one container of each rank.
GANGS = {
    "paired": [
        (4, None, {C: 2}, {C: 2}),
        (2, None, {C: 2}, {C: 4}, {C: 2}),
        (2, None, _LAUNCHER, {C: 4}, {C: 4}),
        (4, 4, {C: 2}, {C: 2}),
        (3, 4, {C: 2}, {C: 2}, {C: 2}, {C: 2}),
        (2, 8, {C: 4}, {C: 4}),
        (1, 8, _LAUNCHER, {C: 4}, {C: 2}, {C: 2}),
        (1, 4, {C: 4}, {C: 2}, {C: 2}),
        (1, 16, {C: 8}, {C: 8}),
        (1, 6, *[{C: 2}] * 6),
    ],
    "hard": [
        (5, None, _template(16384), _template(16384)),
        (2, None, _template(16384), _template(32768), _template(16384)),
        (2, None, {B3: 1}, {B3: 1}),
        (1, None, _LAUNCHER, {B3: 2}, {B3: 1}),
    ],
    "soft": [
        (5, None, _soft(8192, 20), _soft(8192, 20)),
        (2, None, _soft(4096, 10), _soft(30000, 50)),
        (1, None, _LAUNCHER, _soft(16384, 30), _soft(16384, 30)),
        (1, None, *[_soft(4096, 10)] * 5),
    ],
    "amd": [
        (5, None, _gpu(8192, 10), _gpu(8192, 10)),
        (2, None, _LAUNCHER, _gpu(16384, 25)),
        (1, None, {"amd.com/gpu": 1}, _gpu(16384, 25), _gpu(16384, 25)),
    ],
}
