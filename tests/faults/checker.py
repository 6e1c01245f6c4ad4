"""Judges a cluster by what its API server says and its containers were given, and by nothing else."""

import contextlib
import itertools
import math
import threading
from collections import Counter
from typing import NamedTuple

from tests.faults import gangs, probes, reading, room
from tests.faults.cluster import Cluster
from tests.faults.evictions import Evictions
from tests.faults.given import read_given
from tests.faults.reading import annotation, has_ended, is_bound, name_of, uid_of
from tests.faults.reservations import Reservations
from tests.faults.timing import Bounds, FaultClock
from tests.faults.waits import Waits
from tests.faults.watch import PODS, PodWatch
from tests.sandbox import ApiError, oracle, wait_for
from tests.sandbox.client import NO_ANSWER


class Finding(NamedTuple):
    rule: str
    detail: str


class Checker:
    """Judges every state of the pods, in order. Use it in a `with` block.

    Nodes, quotas and volumes must exist first. `given` is the simulated kubelet's record of what each
    container got. A fault that holds the scheduler up belongs in a `with checker.clock.stopped()`.
    """

    def __init__(self, api, given, bounds=None):
        self.api = api
        self.findings = []
        self.counts = Counter()
        self._bounds = bounds = bounds or Bounds()
        self.clock = clock = FaultClock(bounds.recovery)
        self._cluster = cluster = Cluster(api)
        self.hosts = cluster.hosts
        # The same hosts, but with what the plugins handed out in place of what was allocated.
        self._served_hosts = {name: reading.emptied(host) for name, host in self.hosts.items()}
        self._given, self._served = given, {}
        self._created_at, self._outages = {}, []
        self._reservations = Reservations(cluster, clock, bounds, self._report, self.counts)
        self._waits = Waits(cluster, clock, bounds, self._report)
        self._evictions = Evictions(cluster, clock, bounds, self._waits, self._report, self.counts)
        self._serial = itertools.count(1)
        self._lock = threading.RLock()
        self._crash = None
        self._watch = PodWatch(api, self._lock, cluster.look_up, self._see, self._forget)
        self._watch.load()

    def __enter__(self):
        for work in (self._watch.follow, self._keep_reviewing):
            threading.Thread(target=self._guarded, args=[work], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._watch.stopped.set()

    def pods(self):
        if self._crash:
            raise RuntimeError("the checker has stopped") from self._crash
        with self._lock:
            return list(self._cluster.pods.values())

    def fullness(self, hosts):
        """The share of these hosts' memory that no other pod can have."""
        with self._lock:
            free = sum(sum(probes.free_memory(host).values()) for host in hosts)
        return 1 - free / sum(host.devices * host.memory for host in hosts)

    def is_whole(self, key):
        """Whether every member of a gang is bound, or has succeeded."""
        with self._lock:
            return key in self._cluster.gangs and self._cluster.gangs[key].is_whole

    def is_timing(self, unit):
        """Whether a check is timing this pod or gang, so that to delete it could hide a finding."""
        with self._lock:
            return self._waits.is_open(unit) or self._evictions.is_open(unit)

    @contextlib.contextmanager
    def outage(self, node, *indexes):
        """For devices that the API server shows as out of service from before this block until after it."""
        versions = [self._latest_version(), math.inf]
        self._outages += [(node, index, versions) for index in indexes]
        with self._lock:
            self._evictions.note_failure(node)
        try:
            yield
        finally:
            versions[1] = self._latest_version()

    def catch_up(self):
        """Returns once every write so far has been judged."""
        listed = self.api.items(PODS)
        newest = max((int(pod["metadata"]["resourceVersion"]) for pod in listed), default=0)
        present = set(map(uid_of, listed))

        def caught_up():
            older = [pod for pod in self.pods() if int(pod["metadata"]["resourceVersion"]) <= newest]
            return self._watch.version >= newest and all(uid_of(pod) in present for pod in older)

        wait_for(caught_up, "the checker to catch up")

    def review(self):
        """Judges what goes by the clock: waits, reservations and the outcome of evictions."""
        nodes = self._cluster.read_nodes()
        with self._lock:
            health = {host.name: host.unhealthy for host in self._cluster.open_hosts(nodes)}
            for name, host in self.hosts.items():
                if health.get(name) != host.unhealthy:
                    self._evictions.note_failure(name)
            self._waits.review(nodes, self._reservations.in_force())
            self._reservations.review()
            self._evictions.review()

    def check_at_rest(self, patience):
        """With nothing coming or going, every lock must go and every pod that fits must be served."""
        unrest = []

        def is_at_rest():
            self.catch_up()
            nodes = self._cluster.read_nodes()
            with self._lock:
                unrest[:] = self._unrest(nodes)
            return not unrest

        with contextlib.suppress(TimeoutError):
            wait_for(is_at_rest, "rest", patience)
        self.findings += unrest

    def check_free_room(self, patience):
        """Asks for all the room that the API server says is free. A leaked reservation keeps a probe out."""
        with self._lock:
            wanted = [probe for host in self.hosts.values() for probe in probes.probes_of(host, self._serial)]
        made = [self.api.create(probe) for probe in wanted]
        self.counts["probes"] += len(made)
        self.check_at_rest(patience)
        for probe in made:
            self.api.delete(self.api.path(probe))
        self.catch_up()

    def _guarded(self, work):
        try:
            work()
        except Exception as error:
            self._crash = error

    def _keep_reviewing(self):
        while not self._watch.stopped.wait(self._bounds.period):
            with contextlib.suppress(ApiError, *NO_ANSWER):
                self.review()

    def _latest_version(self):
        return int(self.api.get(PODS, limit=1)["metadata"]["resourceVersion"])

    def _report(self, rule, detail):
        self.findings.append(Finding(rule, f"{detail} (at version {self._watch.version})"))

    def _forget(self, uid):
        self.counts["states"] += 1
        known = self._cluster.pods[uid]
        self._take_back(uid)
        del self._created_at[uid]
        self._cluster.forget(uid)
        self._reservations.forget(uid)
        self._evictions.after(known, None, [])

    def _take_back(self, uid):
        """Returns what the pod had been given."""
        host, resident = self._served.pop(uid, (None, None))
        if host:
            host.residents.remove(resident)
        return resident

    def _see(self, pod):
        uid = uid_of(pod)
        known = self._cluster.pods.get(uid)
        is_new = is_bound(pod) and not (known and is_bound(known))
        self._evictions.before(pod)
        self._cluster.see(pod)
        self._created_at.setdefault(uid, self._watch.version)
        self.counts["states"] += 1
        self.counts["binds"] += is_new
        if reading.shape_of(pod)[0]:
            self._judge_allocation(uid, pod, is_new)
            self._judge_given(uid, pod)
        if is_new and reading.SPARE in self._cluster.labels[pod["spec"]["nodeName"]]:
            self.counts["binds on a spare"] += 1
            if not ((gang := self._cluster.gang_of(pod)) and gang.has_begun):
                self._report("spare taken", f"{name_of(pod)} replaces no member of a gang")
        if is_new and (gang := self._cluster.gang_of(pod)):
            self._judge_member(gang, pod)
        self._evictions.after(known, pod, self._reservations.see(pod))

    def _judge_allocation(self, uid, pod, is_new):
        cluster, namespace = self._cluster, pod["metadata"]["namespace"]
        allocated_before, charged_before = cluster.release(uid)
        if not is_bound(pod) or has_ended(pod):
            return
        host = self.hosts[pod["spec"]["nodeName"]]
        resident, broken = reading.read_allocation(pod, host)
        more = cluster.allocate(pod, host, resident) - charged_before
        # An older pod may have been in mid-bind when the device failed.
        for node, index, (began, ended) in self._outages if is_new else ():
            is_on_it = node == host.name and any(index in row for row in resident.rows)
            if is_on_it and began < self._created_at[uid] and self._watch.version <= ended:
                self._report(
                    "wrong device", f"{name_of(pod)} has {host.uuid(index)}, which is out of service"
                )
        if resident != allocated_before:
            for rule, detail in broken:
                self._report(rule, f"{name_of(pod)} {detail}")
            uses = oracle.booked(host)
            for index in set().union(*resident.rows):
                for rule in oracle.conflicts(host, uses[index]):
                    self._report(rule, f"{host.uuid(index)} is at {uses[index]} among {host.residents}")
        charged = cluster.charged[namespace]
        for key in cluster.over_quota(namespace, more, charged - more):
            self._report("quota overrun", f"{name_of(pod)} takes {key} to {charged[key]}")

    def _judge_given(self, uid, pod):
        before = self._take_back(uid)
        if uid not in self._given or "startTime" not in pod["status"] or has_ended(pod):
            return
        host = self._served_hosts[pod["spec"]["nodeName"]]
        resident, broken = read_given(pod, host, self._given[uid])
        host.residents.append(resident)
        self._served[uid] = host, resident
        if before is None:
            self.counts["containers served"] += len(self._given[uid])
            uses = oracle.booked(host, [oracle.Quirk.MIXED_SLICES])  # Each counts just what it got.
            for rule, detail in broken:
                self._report(rule, f"{name_of(pod)} {detail}")
            for index in set().union(*resident.rows):
                for budget, amount in oracle.left(host, uses[index]).items():
                    if amount < 0:
                        detail = f"{host.uuid(index)} is at {uses[index]} among {host.residents}"
                        self._report(f"given past its {budget}", detail)

    def _judge_member(self, gang, pod):
        """Judges a member at the moment when it is bound."""
        labels = self._cluster.labels
        homes = gang.homes(labels).get(gang.block_of(gangs.rank_of(pod)), set())
        if len(homes) > 1 or None in homes:
            self._report("split block", f"the block of {name_of(pod)} lies in {homes}")
        if len(gang.samples) < gang.size:
            self._report("bound too soon", f"{name_of(pod)}, with {len(gang.samples)} of {gang.size} made")
        elif not gang.has_begun and not gang.absent and self._room_for(pod, self.hosts.values()) is None:
            self._report("begun without room", f"{name_of(pod)} is bound, and the rest fit nowhere")
        gang.has_begun = True
        if gang.is_whole and gang.was_whole:
            self.counts["gangs mended"] += 1
        elif gang.is_whole:
            gang.was_whole = True
            self.counts["gangs"] += 1
            self.counts["gangs with blocks"] += bool(gang.homes(labels))
            if kind := reading.controller_of(pod).get("kind"):
                self.counts[f"gangs of {'OrderedReady ' * gang.is_ordered}{kind}s"] += 1

    def _room_for(self, pod, hosts):
        return room.room_for(self._cluster, pod, hosts, self._cluster.charged[pod["metadata"]["namespace"]])

    def _unrest(self, nodes):
        for node in nodes:
            if lock := annotation(node, "hami.io/mutex.lock"):
                yield Finding("leaked lock", f"{node['metadata']['name']} is locked by {lock}")
        for pod in self.pods():
            if "deletionTimestamp" in pod["metadata"]:
                yield Finding("never ended", name_of(pod))
            elif is_bound(pod) and "startTime" not in pod["status"] and not has_ended(pod):
                yield Finding("never served", name_of(pod))
        hosts = self._cluster.open_hosts(nodes)
        for pod, *_ in self._cluster.waiters().values():
            if (found := self._room_for(pod, hosts)) is not None:
                gang, rule = self._cluster.gang_of(pod), "waiting beside room"
                if gang and gang.bound:
                    rule = "left partial"
                elif pod["metadata"]["name"].startswith(probes.PREFIX):
                    rule = "leaked reservation"
                yield Finding(rule, f"{name_of(pod)} fits {found}, and was told {reading.said_to(pod)}")
