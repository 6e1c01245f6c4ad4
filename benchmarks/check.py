"""`npugate check` on one pod, against an idle interpreter, and on many, against only loading them."""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import yaml

from benchmarks.figures import expect, rounded
from benchmarks.rig import Rig
from benchmarks.servers import WITH_BYTECODE
from tests.sandbox import manifests
from tests.sandbox.process import isolated_env
from tests.sandbox.release import NPUGATE, ROOT

_LOAD = "import sys, yaml; print(len(list(yaml.load_all(open(sys.argv[1]), yaml.CSafeLoader))))"
_CHANGED, _DENIED = ": admitted with changes\n", ": denied\n"


class _Kind(NamedTuple):
    percent: int
    limits: dict
    printed: tuple[str, ...]  # Once for each such pod.


def _added(name: str, amount: int) -> tuple[str, str]:
    return _CHANGED, f"\n  +        huawei.com/{name}: '{amount}'\n  +      requests:\n"


_KINDS = (
    _Kind(15, {"Ascend910C": 1}, (*_added("Ascend910C-memory", 65536), "(count-rounded)\n")),
    _Kind(15, {"Ascend910C": 8}, _added("Ascend910C-memory", 65536)),
    _Kind(15, {"Ascend910B3": 4}, _added("Ascend910B3-memory", 65536)),
    _Kind(15, {"Ascend910B3": 1, "Ascend910B3-memory": 10001}, _added("Ascend910B3-memory", 16384)),
    _Kind(10, {"Ascend310P": 1, "Ascend310P-memory": 4096}, _added("Ascend310P-memory", 6144)),
    _Kind(10, {"Ascend910B2": 1, "Ascend910B2-memory": 8192, "Ascend910B2-core": 25}, (_CHANGED,)),
    _Kind(7, {"amd.com/gpu": 1, "amd.com/gpumem": 16384, "amd.com/gpucores": 50}, (_CHANGED,)),
    _Kind(2, {"Ascend910C": 3}, (_DENIED, "(odd-count)\n")),
    _Kind(1, {"Ascend910B3-memory": 16384}, (_DENIED, "(missing-count)\n")),
    _Kind(10, {}, ()),
)


class _Command(NamedTuple):
    words: list
    printed: dict[str, int]  # How often it must print each.
    status: int = 0


def run(rig: Rig) -> None:
    one = _Command([NPUGATE, "check", ROOT / "examples/910c-module.yaml"], {"1 became 2": 1})
    title = "npugate check on one file, to python -c pass"
    _compare(rig, "check", title, one, _Command([sys.executable, "-c", "pass"], {}), 3 * rig.sizes.rounds, 12)
    with tempfile.TemporaryDirectory() as folder:
        path, pods = Path(folder, "pods.yaml"), rig.sizes.checked_pods
        many = _Command([NPUGATE, "check", path], write_pods(path, pods), status=1)
        load = _Command([sys.executable, "-c", _LOAD, path], {f"{pods}\n": 1})
        title = f"npugate check on {pods:,} pods, to loading their YAML"
        _compare(rig, "check.many", title, many, load, rig.sizes.rounds, 3.5)


def write_pods(path: Path, count: int) -> dict[str, int]:
    """Returns how often `check` must print each of some texts."""
    chance = random.Random(0)
    kinds = chance.choices(_KINDS, [kind.percent for kind in _KINDS], k=count)
    pods = [_pod(chance, serial, kind.limits) for serial, kind in enumerate(kinds)]
    path.write_text(yaml.dump_all(pods, Dumper=yaml.CSafeDumper, sort_keys=False))
    printed = Counter(text for kind in kinds for text in kind.printed)
    changed, denied = printed[_CHANGED], printed[_DENIED]
    summary = f"\n{count} objects: {count - denied} admitted ({changed} changed), {denied} denied\n"
    return {**printed, summary: 1, "\n  +  schedulerName: npugate\n": changed}


def _pod(chance: random.Random, serial: int, devices: dict) -> dict:
    """As a person or a chart writes it, without the API server's defaults."""
    app, team = f"model-{chance.randrange(500)}", f"team-{chance.randrange(40)}"
    name = f"{app}-{serial:05x}"
    limits = {"cpu": chance.choice((2, 4, 8, 16)), "memory": f"{chance.randrange(4, 129)}Gi"}
    main = {
        "name": "server",
        "image": f"registry.example/{team}/{app}:1.{chance.randrange(30)}.{chance.randrange(10)}",
        "args": ["serve", f"--seed={chance.randrange(10**6)}"],
        "resources": {"limits": limits | {manifests.resource(key): value for key, value in devices.items()}},
    }
    if settings := chance.sample(("MAX_BATCH_SIZE", "MAX_TOKENS", "TIMEOUT_MS"), chance.randrange(4)):
        main["env"] = [{"name": setting, "value": str(chance.randrange(10**4))} for setting in settings]
    metadata = {"name": name, "namespace": team, "labels": {"app.kubernetes.io/name": app}}
    spec = {"containers": [main]}
    if chance.random() < 0.3:
        metadata["annotations"] = {"example.com/commit": chance.randbytes(20).hex()}
    if chance.random() < 0.3:
        main["volumeMounts"] = [{"name": "models", "mountPath": "/models", "readOnly": True}]
        spec["volumes"] = [{"name": "models", "persistentVolumeClaim": {"claimName": app}}]
    if chance.random() < 0.2:
        spec["containers"].append(
            {"name": "logs", "image": "registry.example/logs:3.1", "resources": {"limits": {"cpu": "100m"}}}
        )
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _compare(rig: Rig, key: str, title: str, ours: _Command, base: _Command, rounds: int, most: int) -> None:
    seconds = {"check": [], "python": []}
    # In turns, so that a slow spell of the machine falls on both. The first round warms up.
    for _ in range(1 + rounds):
        seconds["check"].append(_time(ours))
        seconds["python"].append(_time(base))
    check, python = (1000 * statistics.median(each[1:]) for each in seconds.values())
    rig.results.raw[f"{key.replace('.', '_')}_seconds"] = seconds
    detail = f"{rounded(check)} ms against {rounded(python)} ms"
    rig.results.add(key, title, check / python, detail, most=most)


def _time(command: _Command) -> float:
    env = isolated_env(**WITH_BYTECODE)
    started = time.perf_counter()
    done = subprocess.run(command.words, capture_output=True, text=True, env=env, timeout=300)
    took = time.perf_counter() - started
    printed = {text: done.stdout.count(text) for text in command.printed}
    expect(
        (done.returncode, printed) == (command.status, command.printed),
        f"{command.words} exited {done.returncode} with {printed}, not {command.printed}: {done.stderr}",
    )
    return took
