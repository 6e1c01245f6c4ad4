"""Measures npugate, and HAMi's scheduler beside it if given. Exits 1 on a wrong answer or a missed target."""

import argparse
import dataclasses
import json
import os
import platform
import re
import signal
import sys
import time
from collections.abc import Collection
from pathlib import Path

from benchmarks import (
    chart,
    check,
    cluster,
    decisions,
    kept_room,
    kept_room_chart,
    packing,
    plan,
    preemption,
    queued,
    reviews,
    trace,
    trace_chart,
    trace_live,
    volcano,
    writes,
)
from benchmarks.figures import WrongAnswer
from benchmarks.rig import FULL, SMALL, Rig
from tests.sandbox import Unavailable
from tests.sandbox.binaries import KUBERNETES_VERSION
from tests.sandbox.isolation import without_network
from tests.sandbox.process import has_only_loopback

# Those that need no control plane come first, and have the machine to themselves.
_SEPARATE = {
    "check": check,
    "plan": plan,
    "preemption": preemption,
    "kept-room": kept_room,
    "trace": trace,
    "reviews": reviews,
    "writes": writes,
    "decisions": decisions,
    "packing": packing,
    "trace-live": trace_live,
    "queued": queued,
    "volcano": volcano,
}
PARTS = (*_SEPARATE, *cluster.PARTS)
_MOST_SECONDS = 5400


def measure(rig: Rig, parts: Collection[str] = PARTS) -> None:
    for name, part in _SEPARATE.items():
        if name in parts:
            part.run(rig)
    if any(name in parts for name in cluster.PARTS):
        cluster.run(rig, parts)


def main(words: list[str] | None = None) -> int:
    arguments = _arguments(words)
    if (arguments.kueue or arguments.volcano) and not has_only_loopback():
        command = without_network([sys.executable, "-m", "benchmarks", *(words or sys.argv[1:])])
        os.execvp(command[0], command)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGALRM, _overdue)
    signal.alarm(_MOST_SECONDS)
    started, machine, fault = time.monotonic(), _machine(), None
    print(", ".join(f"{key} {value}" for key, value in machine.items()), flush=True)
    if arguments.small:
        print("A small run only shows that the rig works. The targets are set for the full sizes.")
    with Rig(
        SMALL if arguments.small else FULL,
        arguments.hami,
        arguments.kueue,
        arguments.volcano,
        arguments.trace,
    ) as rig:
        try:
            measure(rig, arguments.parts)
        except (WrongAnswer, Unavailable, TimeoutError, KeyboardInterrupt) as error:
            fault = str(error) or "interrupted"
        finally:
            figures = [dataclasses.asdict(figure) | {"met": figure.met} for figure in rig.results.figures]
            run = {"machine": machine, "sizes": dataclasses.asdict(rig.sizes), "fault": fault}
            run |= {"seconds": time.monotonic() - started, "figures": figures, "raw": rig.results.raw}
            _save(run, arguments.out)
    missed = [figure.title for figure in rig.results.figures if figure.met is False and not arguments.small]
    for problem in filter(None, [fault and f"Stopped: {fault}", *(f"Missed: {title}" for title in missed)]):
        print(problem, file=sys.stderr)
    return int(bool(fault or missed))


def _arguments(words: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", metavar="PART", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--hami", metavar="F", type=Path, help="the scheduler binary of HAMi v2.10")
    parser.add_argument("--kueue", metavar="F", type=Path, help="Kueue's program, in its source tree")
    parser.add_argument("--volcano", metavar="F", type=Path, help="Volcano's scheduler, in its source tree")
    parser.add_argument("--trace", metavar="DIR", type=Path, help="the folder data/csv of Alibaba's trace")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to try the rig")
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        default=Path(__file__).parent / "results" / time.strftime("%Y%m%d-%H%M%S"),
        help="where results.json and the charts go",
    )
    arguments = parser.parse_args(words)
    if unknown := [part for part in arguments.parts if part not in PARTS]:
        parser.error(f"{unknown[0]!r} is no part; choose from {', '.join(PARTS)}")
    for peer, what in (
        ("hami", "HAMi's scheduler binary"),
        ("kueue", "Kueue's manager"),
        ("volcano", "vc-scheduler"),
    ):
        if path := getattr(arguments, peer):
            setattr(arguments, peer, path := path.expanduser().resolve())
            if not (path.is_file() and os.access(path, os.X_OK)):
                parser.error(f"{path} is not a program; give the path of {what}")
    if arguments.volcano and not (manager := arguments.volcano.with_name("vc-controller-manager")).is_file():
        parser.error(f"{manager} is missing; build it there from Volcano's ./cmd/controller-manager")
    for part, needed in (
        ("queued", "kueue"),
        ("volcano", "volcano"),
        ("trace", "trace"),
        ("trace-live", "trace"),
    ):
        if part in arguments.parts and not getattr(arguments, needed):
            parser.error(f"the part {part} needs an input that is not shipped; give {needed.upper()}=path")
    if arguments.trace and not (arguments.trace / trace.NODES).is_file():
        parser.error(f"{arguments.trace} has no {trace.NODES}; give the folder data/csv of the trace")
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot make {arguments.out}: {error.strerror}; choose another --out")
    arguments.parts = arguments.parts or PARTS
    return arguments


def _overdue(*_: object) -> None:
    # Not a TimeoutError, which a socket's caller would take for its own.
    raise KeyboardInterrupt(f"the run took more than {_MOST_SECONDS} s")


def _machine() -> dict[str, object]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "CPU": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "GB": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9),
        "load": round(os.getloadavg()[0], 2),
        "Python": platform.python_version(),
        "Kubernetes": KUBERNETES_VERSION,
    }


def _save(run: dict, folder: Path) -> None:
    text = json.dumps(run, indent=1)
    (folder / "results.json").write_text(f"{text}\n")
    (folder / "chart.svg").write_text(chart.draw(json.loads(text)))
    if rows := run["raw"].get("kept_room"):
        (folder / "kept-room.svg").write_text(kept_room_chart.draw(rows))
    if curves := run["raw"].get("trace"):
        (folder / "trace.svg").write_text(trace_chart.draw(curves))
    print(f"Saved in {folder}, after {run['seconds']:.0f} s.")


if __name__ == "__main__":
    sys.exit(main())
