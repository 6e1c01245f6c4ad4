"""`npugate check` on one file, against an interpreter that does nothing."""

import statistics
import subprocess
import sys
import time

from benchmarks.figures import expect, rounded
from benchmarks.rig import Rig
from benchmarks.servers import WITH_BYTECODE
from tests.sandbox.process import isolated_env
from tests.sandbox.release import NPUGATE, ROOT

_COMMANDS = {
    "check": ([NPUGATE, "check", ROOT / "examples/910c-module.yaml"], "1 became 2"),
    "python": ([sys.executable, "-c", "pass"], ""),
}


def run(rig: Rig) -> None:
    seconds = {name: [] for name in _COMMANDS}
    for _ in range(1 + 3 * rig.sizes.rounds):
        for name, (command, wanted) in _COMMANDS.items():
            seconds[name].append(_time(command, wanted))
    check, python = (1000 * statistics.median(seconds[name][1:]) for name in _COMMANDS)
    rig.results.raw["check_seconds"] = seconds
    detail = f"{rounded(check)} ms against {rounded(python)} ms"
    rig.results.add("check", "npugate check on one file, to python -c pass", check / python, detail, most=12)


def _time(command: list, wanted: str) -> float:
    env = isolated_env(**WITH_BYTECODE)
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=60)
    took = time.perf_counter() - started
    expect(done.returncode == 0 and wanted in done.stdout, f"{command} gave {done.stdout}{done.stderr}")
    return took
