"""Rounds of churn and faults, each ending at a quiet point."""

import contextlib
import random
import re
import statistics
import threading
import time
from collections import Counter, defaultdict
from pathlib import Path

from tests.faults.checker import Checker, Finding
from tests.faults.controlled import COLLECTIONS
from tests.faults.faults import DEATH, Faults, happens
from tests.faults.other_scheduler import other_scheduler
from tests.faults.rig import NAMESPACES, Rig
from tests.faults.scenarios import Scenarios
from tests.faults.workload import Workload
from tests.sandbox import wait_for

_PODS = "/api/v1/namespaces/{}/pods"
_BINDS_A_ROUND = 1500
_BINDS_TO_FILL = 80
_STALL_SECONDS = 180
# Longer than any reservation, and short of the 5 minutes after which kube-scheduler retries unasked.
_REST_SECONDS = 120
_MOST_GROWTH = 1.05


def resident_mebibytes(process, field="VmRSS"):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+) kB", status)[1]) / 1024


class Run:
    """After `run`, `findings` holds all that went wrong and `summary()` gives the figures."""

    def __init__(self, plane, binds, gangs, seed, preemption, say=lambda text: None):
        self.binds, self.gangs, self.seed, self.preemption = binds, gangs, seed, preemption
        self.rig = Rig(plane, preemption)
        self.checker = plane.enter(Checker(plane.api, self.rig.kubelet.given))
        self.findings = self.checker.findings
        self.fired = Counter()
        self._say = say
        self._workload = Workload(self.rig, self.checker, seed, gangs > 0)
        self._scenarios = Scenarios(self.rig, self.checker, seed, self._workload.crashes) if gangs else None
        self.played = self._scenarios.played if gangs else {}
        self._faults = Faults(self.rig, self.checker, random.Random(seed), self._more_binds, gangs > 0)
        self._roles = {
            "admission": self.rig.admission,
            "extender, never killed": self.rig.replicas[1].extender,
            "extender, killed": self.rig.replicas[0].extender,
        }
        self._memory, self._fullness = defaultdict(list), []
        self._seconds = 0
        self._winding_up = False

    @property
    def bound(self):
        return self.checker.counts["binds"] - self.checker.counts["probes"]

    def run(self):
        started = time.monotonic()
        rounds = max(1, self.binds // _BINDS_A_ROUND)
        with self._supervised(), other_scheduler(self.rig, self.checker, self.seed):
            for number in range(1, rounds + 1):
                with (
                    self._workload.running(),
                    self._scenarios.running() if self._scenarios else contextlib.nullcontext(),
                ):
                    self._round(
                        self.binds * number // rounds, self.gangs * number // rounds, self.binds // rounds
                    )
                self._quiet_point()
                self._say(f"quiet point {number} of {rounds}: {len(self.findings)} findings")
                for finding in self.findings:
                    self._say(str(finding))
                if self._winding_up:
                    break
            self._probe_the_empty_cluster()
        self._seconds = time.monotonic() - started
        self._conclude()
        return self

    def wind_up(self):
        """Skips to the last quiet point."""
        self._winding_up = True

    def _round(self, goal, gang_goal, binds):
        plan = self._faults.plan(binds)
        self._more_binds(_BINDS_TO_FILL)
        for done, (name, fault) in enumerate(plan):
            if self._winding_up:
                return
            self._advance(goal, gang_goal, len(plan) - done + 1)
            started = time.monotonic()
            self.fired[name] += happens(fault, _STALL_SECONDS)
            self._say(f"{self._progress()}: {name}, {time.monotonic() - started:.1f} s")
        self._advance(goal, gang_goal, 1)
        if self.preemption:
            with self._workload.crowded():
                wait_for(lambda: self.checker.counts["evictions of bare pods"], "an eviction", _STALL_SECONDS)
        happens(lambda: self._workload.crashes or all(self.played.values()), _STALL_SECONDS)
        self._more_binds(0)

    def _progress(self):
        return f"{self.bound} binds, {self.checker.counts['gangs']} gangs, {len(self.findings)} findings"

    def _advance(self, goal, gang_goal, steps):
        """Takes one of so many equal steps towards both goals."""
        counts = self.checker.counts
        gangs = counts["gangs"] + (gang_goal - counts["gangs"]) // steps
        self._more_binds(max(3, (goal - self.bound) // steps))
        while (seen := counts["gangs"]) < gangs and not self._winding_up:
            wait_for(lambda: self._workload.crashes or counts["gangs"] > seen, "a gang", _STALL_SECONDS)
            self._more_binds(0)

    def _more_binds(self, count):
        for goal in range(self.bound + 1, self.bound + count + 1):
            wait_for(lambda: self._workload.crashes or self.bound >= goal, "a bind", _STALL_SECONDS)  # noqa: B023
        if self._workload.crashes:
            raise ExceptionGroup("the workload crashed", self._workload.crashes)

    def _quiet_point(self):
        """Room appears for waiting pods while the extenders hear of it late, so only a wake-up can help."""
        for pool in self._workload.pools * 4:
            pool.add_one()
        self.checker.check_at_rest(_REST_SECONDS)
        for replica in self.rig.replicas:
            replica.lag = 0.5
        for pool in self._workload.pools:
            pool.replace_a_member()
        for pool in self._workload.pools * 2:
            pool.end_one()
        self.checker.check_at_rest(_REST_SECONDS)
        for replica in self.rig.replicas:
            replica.heal()
        self.checker.check_free_room(_REST_SECONDS)
        self.checker.counts["quiet points"] += 1

    def _probe_the_empty_cluster(self):
        """A full device hides a leak, and so does a standby."""
        for replica in sorted(self.rig.replicas, key=lambda each: each is not self.rig.leader):
            # Waiting pods go first, or they would be bound and deleted in the same moment.
            self._delete_all(_PODS, fieldSelector="spec.nodeName=")
            for collection in COLLECTIONS:
                self._delete_all(collection, propagationPolicy="Background")
            self._delete_all(_PODS, fieldSelector="spec.nodeName=")
            self._delete_all(_PODS)
            with self.rig.led_by(replica):
                wait_for(lambda: not self.checker.pods(), "the pods to go")
                self.checker.check_free_room(_REST_SECONDS)

    def _delete_all(self, collection, **query):
        for namespace in NAMESPACES:
            self.rig.api.delete(collection.format(namespace), **query)

    @contextlib.contextmanager
    def _supervised(self):
        stopped = threading.Event()

        def supervise():
            while not stopped.wait(0.5):
                self.rig.restart_kube_schedulers()
                self._fullness.append(self.checker.fullness(self.checker.hosts.values()))
                for name, process in self._roles.items():
                    with contextlib.suppress(OSError, TypeError):  # It has just been killed.
                        self._memory[name].append((self.bound, resident_mebibytes(process)))

        thread = threading.Thread(target=supervise)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()

    def _conclude(self):
        kubelet = self.rig.kubelet
        found = [("never fired", name) for name, count in self.fired.items() if not count]
        found += [("never played", name) for name, count in self.played.items() if not count]
        if self.checker.counts["evictions"] and not self.preemption:
            found.append(("wrong eviction", "preemption is off"))
        for uid, containers in list(kubelet.given.items()):
            found += [
                ("another pod's devices", f"{container} of {uid} got {given}")
                for container, given in containers.items()
                if given.source != uid
            ]
        found += [("not served", f"{uid}: {why}") for uid, why in kubelet.failed.items() if DEATH not in why]
        for name, process in self._roles.items():
            if not process.running or "Traceback" in process.log():
                found.append(("crash", f"{name}: {process.log().rpartition('Traceback')[2][:3000]}"))
        for name in list(self._roles)[:2] if self.binds >= _BINDS_A_ROUND else ():
            _, second, *_, last = self._memory_by_fifth(name)
            if last > second * _MOST_GROWTH:
                found.append(("memory grows", f"{name}: from {second:.1f} to {last:.1f} MiB"))
        self.findings += [Finding(*each) for each in found]

    def _memory_by_fifth(self, name):
        fifths = defaultdict(list)
        for bound, mebibytes in self._memory[name]:
            fifths[max(0, min(4, 5 * bound // self.bound))].append(mebibytes)
        return [statistics.median(fifths[fifth]) for fifth in sorted(fifths)]

    def summary(self):
        figures = {
            "seed": self.seed,
            "seconds": round(self._seconds),
            **self.checker.counts,
            "binds": self.bound,
            "median fullness": f"{statistics.median(self._fullness):.0%}",
            **self.fired,
            **self.played,
            **{f"held Bindings, {fate}": count for fate, count in self._faults.late.items()},
            **{
                f"MiB of {name}": " ".join(f"{each:.1f}" for each in self._memory_by_fifth(name))
                for name in self._roles
            },
            "findings": len(self.findings),
        }
        lines = [f"{name:50}{value}" for name, value in figures.items()]
        return "\n".join(lines + [f"{rule}: {detail}" for rule, detail in self.findings])
