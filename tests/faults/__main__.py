"""The long fault run: `make faults`."""

import argparse
import os
import secrets
import shutil
import signal
import sys
import tempfile
import time

from tests.faults.run import Run
from tests.sandbox import ControlPlane, Unavailable


def say(text):
    print(time.strftime("%H:%M:%S"), text, file=sys.stderr, flush=True)


def keep_logs(plane):
    folder = tempfile.mkdtemp(prefix="npugate-faults-")
    for process in plane.processes:
        shutil.copy(process.log_path, folder)
    say(f"the logs are in {folder}")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--binds", type=int, default=10_000)
    parser.add_argument("--gangs", type=int, default=1000, help="how many must be bound whole; 0 makes none")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--preemption", choices=["on", "off"], default="on")
    args = parser.parse_args()
    say(f"seed {args.seed}")
    # The control plane is the bottleneck, so it gets more memory and no queues.
    os.environ.setdefault("GOGC", "400")
    with ControlPlane(["--enable-priority-and-fairness=false"]) as plane:
        run = Run(plane, args.binds, args.gangs, args.seed, args.preemption == "on", say)
        signal.signal(signal.SIGINT, lambda *_: run.wind_up())
        try:
            print(run.run().summary())
        except BaseException:
            say(f"stopped early, with these findings: {run.findings}")
            keep_logs(plane)
            raise
        if run.findings:
            keep_logs(plane)
    return 1 if run.findings else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Unavailable as error:
        sys.exit(f"the sandbox cannot run here: {error}")
