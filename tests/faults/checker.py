"""Judges a cluster by what its API server says and its containers were given, and by nothing else."""

import contextlib
import itertools
import json
import math
import threading
from collections import Counter, defaultdict
from functools import reduce
from itertools import islice
from operator import or_
from typing import NamedTuple

from tests.faults import gangs, reading
from tests.faults.given import read_given
from tests.faults.reading import annotation, has_ended, name_of
from tests.sandbox import ApiError, manifests, oracle, wait_for
from tests.sandbox.client import NO_ANSWER

PODS = "/api/v1/pods"
_SMALLEST_TEMPLATE = 16384


class Finding(NamedTuple):
    rule: str
    detail: str


class Checker:
    """Judges every state of the pods, in order. Use it in a `with` block, once nodes and quotas exist.

    `given` is the simulated kubelet's record of what each container got.
    """

    def __init__(self, api, given):
        self.api = api
        nodes = self._nodes()
        self.hosts = {host.name: host for host in map(reading.host_of, nodes)}
        self._labels = {node["metadata"]["name"]: node["metadata"]["labels"] for node in nodes}
        # The same hosts, but with what the plugins handed out in place of what was booked.
        self._served_hosts = {host.name: host for host in map(reading.host_of, nodes)}
        self._given, self._served = given, {}
        self._gangs, self._created_at, self._outages, self._turns = {}, {}, [], set()
        self.quotas = {
            quota["metadata"]["namespace"]: quota["spec"]["hard"]
            for quota in api.items("/api/v1/resourcequotas")
        }
        self.findings = []
        self.counts = Counter()
        self._pods = {}
        self._held = {}
        self._charged = defaultdict(Counter)
        self._claimed_by, self._evicted = {}, {}
        self._version = 0
        self._serial = itertools.count(1)
        self._lock = threading.RLock()
        self._stopped = threading.Event()
        self._crash = None
        self._load()

    def __enter__(self):
        threading.Thread(target=self._follow, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._stopped.set()

    def pods(self):
        if self._crash:
            raise RuntimeError("the checker has lost the pod watch") from self._crash
        with self._lock:
            return list(self._pods.values())

    def fullness(self, hosts):
        """The share of these hosts' memory that no other pod can have."""
        with self._lock:
            free = sum(sum(_free_memory(host).values()) for host in hosts)
        return 1 - free / sum(host.devices * host.memory for host in hosts)

    @contextlib.contextmanager
    def outage(self, node, index):
        """For a device that the API server shows as failed from before this block until after it."""
        versions = [self._latest_version(), math.inf]
        self._outages.append((node, index, versions))
        try:
            yield
        finally:
            versions[1] = self._latest_version()

    def catch_up(self):
        """Returns once every write so far has been judged."""
        listed = self.api.items(PODS)
        newest = max((int(pod["metadata"]["resourceVersion"]) for pod in listed), default=0)
        present = {pod["metadata"]["uid"] for pod in listed}

        def caught_up():
            older = [pod for pod in self.pods() if int(pod["metadata"]["resourceVersion"]) <= newest]
            return self._version >= newest and all(pod["metadata"]["uid"] in present for pod in older)

        wait_for(caught_up, "the checker to catch up")

    def check_at_rest(self, patience):
        """With nothing coming or going, every lock must go and every pod that fits must be served."""
        unrest = []

        def is_at_rest():
            self.catch_up()
            unrest[:] = self._unrest()
            return not unrest

        with contextlib.suppress(TimeoutError):
            wait_for(is_at_rest, "rest", patience)
        self.findings += unrest

    def check_free_room(self, patience):
        """Asks for all the room that the API server says is free. A booking that leaked keeps a probe out."""
        with self._lock:
            wanted = [probe for host in self.hosts.values() for probe in self._probes(host)]
        probes = [self.api.create(probe) for probe in wanted]
        self.counts["probes"] += len(probes)
        self.check_at_rest(patience)
        for probe in probes:
            self.api.delete(self.api.path(probe))
        self.catch_up()

    def check_evictions(self):
        for uid, (name, priority) in self._evicted.items():
            if uid not in self._claimed_by:
                self._report("wrong eviction", f"no pod claims to have displaced {name}")
            elif self._claimed_by[uid] <= priority:
                detail = f"{name}, of priority {priority}, for a pod of {self._claimed_by[uid]}"
                self._report("wrong eviction", detail)

    def _nodes(self):
        return self.api.items("/api/v1/nodes")

    def _latest_version(self):
        return int(self.api.get(PODS, limit=1)["metadata"]["resourceVersion"])

    def _report(self, rule, detail):
        self.findings.append(Finding(rule, f"{detail} (at version {self._version})"))

    def _follow(self):
        try:
            while not self._stopped.is_set():
                try:
                    self._watch()
                except (ApiError, *NO_ANSWER) as error:
                    if getattr(error, "status", None) == 410:
                        raise
                    self._stopped.wait(0.1)
        except Exception as error:
            self._crash = error

    def _watch(self):
        for event in self.api.watch(PODS, resourceVersion=self._version, timeoutSeconds=30):
            pod = event["object"]
            if self._stopped.is_set():
                return
            if event["type"] == "ERROR":
                # A restarted API server cannot replay its last moments, but can list each of them.
                if pod["code"] == 410:
                    self._load(resourceVersion=self._version + 1, resourceVersionMatch="Exact")
                return
            with self._lock:
                self._version = int(pod["metadata"]["resourceVersion"])
                if event["type"] == "DELETED":
                    self._forget(pod["metadata"]["uid"])
                else:
                    self._see(pod)

    def _load(self, **query):
        listed = self.api.get(PODS, **query)
        pods = {pod["metadata"]["uid"]: pod for pod in listed["items"]}
        with self._lock:
            self._version = int(query.get("resourceVersion") or listed["metadata"]["resourceVersion"])
            for uid in self._pods.keys() - pods.keys():
                self._forget(uid)
            for uid, pod in pods.items():
                known = self._pods.get(uid)
                if not known or known["metadata"]["resourceVersion"] != pod["metadata"]["resourceVersion"]:
                    self._see(pod)

    def _forget(self, uid):
        self.counts["states"] += 1
        self._release(uid)
        self._take_back(uid)
        self._created_at.pop(uid, None)
        if (pod := self._pods.pop(uid, None)) and (gang := self._gangs.get(gangs.key_of(pod))):
            del gang.pods[uid]
            if not gang.pods:
                del self._gangs[gang.key]

    def _take_back(self, uid):
        """Returns what the pod had been given."""
        host, resident = self._served.pop(uid, (None, None))
        if host:
            host.residents.remove(resident)
        return resident

    def _release(self, uid):
        """Returns what the pod held and was charged."""
        if uid not in self._held:
            return None, Counter()
        namespace, host, resident, charges = self._held.pop(uid)
        host.residents.remove(resident)
        self._charged[namespace] -= charges
        return resident, charges

    def _see(self, pod):
        uid = pod["metadata"]["uid"]
        known = self._pods.get(uid)
        self._pods[uid] = pod
        self._created_at.setdefault(uid, self._version)
        is_new = "nodeName" in pod["spec"] and not (known and "nodeName" in known["spec"])
        self.counts["states"] += 1
        self.counts["binds"] += is_new
        self._note_preemption(uid, pod)
        if json.loads(annotation(pod, "npugate.io/plan") or "{}").get("purpose") == "turn":
            self._turns.add(gangs.key_of(pod) or uid)
            self.counts["turns"] = len(self._turns)
        if reading.shape_of(pod)[0]:
            self._judge_booking(uid, pod, is_new)
            self._judge_given(uid, pod)
        if key := gangs.key_of(pod):
            gang = self._gangs.setdefault(key, gangs.Gang(pod))
            gang.see(pod)
            if is_new:
                self._judge_member(gang, pod)

    def _judge_booking(self, uid, pod, is_new):
        namespace = pod["metadata"]["namespace"]
        held_before, charged_before = self._release(uid)
        if "nodeName" not in pod["spec"] or has_ended(pod):
            return
        host = self.hosts[pod["spec"]["nodeName"]]
        resident, broken = reading.read_grant(pod, host)
        charges = oracle.charges(host, resident.shape, resident.rows)
        host.residents.append(resident)
        self._held[uid] = namespace, host, resident, charges
        self._charged[namespace] += charges
        # An older pod may have been in mid-bind when the device failed.
        for node, index, (began, ended) in self._outages if is_new else ():
            is_on_it = node == host.name and any(index in row for row in resident.rows)
            if is_on_it and began < self._created_at[uid] and self._version <= ended:
                self._report("wrong device", f"{name_of(pod)} has {host.uuid(index)}, which has failed")
        if resident != held_before:
            for rule, detail in broken:
                self._report(rule, f"{name_of(pod)} {detail}")
            uses = oracle.booked(host)
            for index in set().union(*resident.rows):
                for rule in oracle.conflicts(host, uses[index]):
                    self._report(rule, f"{host.uuid(index)} is at {uses[index]} among {host.residents}")
        for key in self._over_quota(namespace, charges - charged_before, self._charged[namespace]):
            self._report("quota overrun", f"{name_of(pod)} takes {key} to {self._charged[namespace][key]}")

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
        """At the moment when it is bound."""
        homes = gang.homes(self._labels).get(gang.block_of(pod), set())
        if len(homes) > 1 or None in homes:
            self._report("split block", f"the block of {name_of(pod)} lies in {homes}")
        if len(gang.devices) < gang.size:
            self._report("bound too soon", f"{name_of(pod)}, with {len(gang.devices)} of {gang.size} made")
        elif not gang.has_begun and gang.is_all_there and self._seats_for(gang) is None:
            self._report("begun without room", f"{name_of(pod)} is bound, and the rest fit nowhere")
        gang.has_begun = True
        if len(gang.bound) >= gang.size:
            self.counts["gangs mended" if gang.was_whole else "gangs"] += 1
            self.counts["gangs with blocks"] += bool(not gang.was_whole and gang.homes(self._labels))
            gang.was_whole = True

    def _seats_for(self, gang):
        def within_quota(charges):
            return not self._over_quota(gang.namespace, charges, self._charged[gang.namespace] + charges)

        return gang.seats(self.hosts.values(), self._labels, within_quota)

    def _over_quota(self, namespace, keys, used):
        limits = self.quotas.get(namespace, {})
        return [key for key in keys if key in limits and used[key] > reading.number(limits[key])]

    def _note_preemption(self, uid, pod):
        priority = pod["spec"].get("priority", 0)
        for victim in json.loads(annotation(pod, "npugate.io/preempting") or "{}").get("victims", []):
            self._claimed_by[victim] = min(priority, self._claimed_by.get(victim, priority))
        if any(each["type"] == "DisruptionTarget" for each in pod["status"].get("conditions", [])):
            self._evicted[uid] = name_of(pod), priority
            self.counts["evictions"] = len(self._evicted)

    def _unrest(self):
        for node in self._nodes():
            if lock := annotation(node, "hami.io/mutex.lock"):
                yield Finding("leaked lock", f"{node['metadata']['name']} is locked by {lock}")
        for pod in self.pods():
            if "deletionTimestamp" in pod["metadata"]:
                yield Finding("never ended", name_of(pod))
            elif "nodeName" in pod["spec"]:
                if "startTime" not in pod["status"] and not has_ended(pod):
                    yield Finding("never served", name_of(pod))
            elif not gangs.key_of(pod) and (room := self._room_for(pod)):
                is_probe = pod["metadata"]["name"].startswith("probe-")
                rule = "leaked booking" if is_probe else "waiting beside room"
                yield Finding(rule, f"{name_of(pod)} fits {room}, and was told {_said_to(pod)}")
        with self._lock:
            for gang in self._gangs.values():
                if gang.waiting and gang.is_all_there and (seats := self._seats_for(gang)) is not None:
                    rule = "left partial" if gang.bound else "waiting beside room"
                    said = [_said_to(pod) for pod in gang.waiting]
                    yield Finding(rule, f"gang {gang.key} fits {seats}, and was told {said}")

    def _room_for(self, pod):
        namespace, (shape, _) = pod["metadata"]["namespace"], reading.shape_of(pod)
        for host in self.hosts.values():
            if reading.selects(pod, self._labels[host.name]):
                with self._lock:
                    # The product offers a node's best devices, so every choice must be within the quota.
                    choices = list(islice(oracle.assignments(host, shape), 64))
                    charges = reduce(or_, (oracle.charges(host, shape, rows) for rows in choices), Counter())
                    if choices and not self._over_quota(
                        namespace, charges, self._charged[namespace] + charges
                    ):
                        return f"{choices[0]} of {host.name}"
        return None

    def _probes(self, host):
        uses, free = oracle.booked(host), _free_memory(host)
        count, memory, cores = manifests.resources(host.chip)
        idle = {index for index in free if not uses[index].pods}
        for index in free:
            left = oracle.left(host, uses[index])
            if host.paired:
                if index % 2 == 0 and {index, index + 1} <= idle:
                    yield self._probe({count: 2}, host, index, index + 1)
            elif index in idle:
                yield self._probe({count: 1}, host, index)
            elif host.chip == manifests.AMD:
                percent = -(-100 * left["cores"] // host.cores)
                yield self._probe({count: 1, memory: left["memory"], cores: percent}, host, index)
            elif host.soft:
                yield self._probe(
                    {count: 1, memory: left["memory"], cores: min(left["cores"], 99)}, host, index
                )
            else:
                for _ in range(min(left["slots"], left["memory"] // _SMALLEST_TEMPLATE)):
                    yield self._probe({count: 1, memory: _SMALLEST_TEMPLATE}, host, index)

    def _probe(self, limits, host, *indexes):
        pin = {manifests.pin_key(host.chip): ",".join(map(host.uuid, indexes))}
        return manifests.pod(f"probe-{next(self._serial)}", limits, annotations=pin)


def _said_to(pod):
    return [each.get("message") for each in pod["status"].get("conditions", [])]


def _free_memory(host):
    """As much as one more pod could have, for each device that is open to one."""
    return {
        index: host.memory - use.memory
        for index, use in enumerate(oracle.booked(host))
        if index not in host.unhealthy and not use.exclusive and min(oracle.left(host, use).values()) > 0
    }
