"""`npugate plan` against `npugate top`, on one snapshot."""

import json
import random
import resource
import subprocess
import tempfile
from pathlib import Path

from benchmarks.figures import expect, rounded
from benchmarks.rig import FULL, Rig
from benchmarks.servers import WITH_BYTECODE
from tests.sandbox import manifests
from tests.sandbox.oracle import DIES
from tests.sandbox.process import isolated_env
from tests.sandbox.release import NPUGATE

_NODES_IN_A_SUPER_POD = 24
_GANG = 8
_PLANS = {
    "room for a pod": (["room", "whole"], True),
    "room for a gang": (["room", "gang-0"], True),
    "room, where there is no plan": (["room", "lowly"], False),
    "drain of 10 nodes": (["drain", *(f"n{number}" for number in range(10))], True),
}


def run(rig: Rig) -> None:
    nodes = 1000 if rig.sizes is FULL else 48
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "snapshot.json"
        path.write_text(json.dumps({"items": list(_objects(nodes)), "installed": {"flags": ""}}))
        for title, (words, feasible) in _PLANS.items():
            top, _ = _cpu_seconds(["top"], path)
            plan, answer = _cpu_seconds(["plan", *words], path)
            expect(answer["feasible"] == feasible, f"plan {title} said: {answer['summary']}")
            detail = f"{rounded(plan)} s of CPU against {rounded(top)} s; {answer['summary']}"
            rig.results.add(
                f"plan.{title}", f"plan {title}, to top, {nodes:,} nodes", plan / top, detail, most=5
            )


def _objects(nodes: int):
    """Every node has 2 to 5 pods, so that none is free."""
    rng = random.Random(1)
    for number in range(nodes):
        name, first = f"n{number}", 0
        yield manifests.node(
            name, DIES, 16, labels={manifests.SUPER_POD: str(number // _NODES_IN_A_SUPER_POD)}
        )
        for dies in [rng.choice([2, 4, 6]), *[2] * rng.randint(1, 4)]:
            row = "".join(f"{name}-{die},{DIES},65536,0:" for die in range(first, first + dies))
            pod = _pod(f"{name}-{first}", dies, {manifests.rows_key(DIES): f"{row};"}, nodeName=name)
            pod["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": "web", "controller": True}]
            yield pod | {"status": {"phase": "Running"}}
            first += dies
    yield _pod("whole", 16, {})
    yield _pod("lowly", 16, {}, priority=-1)
    for rank in range(_GANG):
        yield _pod(f"gang-{rank}", 16, manifests.membership("gang", _GANG, rank, 64))


def _pod(name: str, dies: int, annotations: dict, **spec) -> dict:
    pod = manifests.pod(name, {DIES: dies}, annotations=annotations, schedulerName="npugate", **spec)
    pod["metadata"]["uid"] = name
    return pod


def _cpu_seconds(words: list[str], snapshot: Path) -> tuple[float, dict]:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [NPUGATE, *words, "--snapshot", snapshot, "-o", "json"]
    done = subprocess.run(
        command, capture_output=True, text=True, env=isolated_env(**WITH_BYTECODE), timeout=300
    )
    expect(done.returncode < 2 and not done.stderr, f"{words} gave {done.stderr}")
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, json.loads(done.stdout)
