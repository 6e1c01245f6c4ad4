"""Judges a cluster by what its API server says, and by nothing else."""

import contextlib
import itertools
import json
import threading
from collections import Counter, defaultdict
from typing import NamedTuple

from tests.faults import rules
from tests.faults.rules import annotation, name_of
from tests.sandbox import ApiError, manifests, wait_for
from tests.sandbox.client import NO_ANSWER

PODS = "/api/v1/pods"
_SMALLEST_TEMPLATE = 16384


class Finding(NamedTuple):
    rule: str
    detail: str


class Checker:
    """Judges every state of the pods, in order. Use it in a `with` block, once nodes and quotas exist."""

    def __init__(self, api):
        self.api = api
        self.devices = {each.id: each for node in self._nodes() for each in rules.devices_of(node)}
        self.quotas = {
            quota["metadata"]["namespace"]: quota["spec"]["hard"]
            for quota in api.items("/api/v1/resourcequotas")
        }
        self.findings = []
        self.counts = Counter()
        self._pods = {}
        self._booked = {device: {} for device in self.devices.values()}
        self._held, self._free = {}, {}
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

    def booked(self):
        with self._lock:
            return {device: list(bookings.values()) for device, bookings in self._booked.items()}

    def fullness(self, devices):
        """The share of these devices' memory that no other pod can have."""
        with self._lock:
            free = sum(self._free.get(device, device.memory * device.healthy) for device in devices)
        return 1 - free / sum(device.memory for device in devices)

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
        probes = [self.api.create(probe) for probe in self._probes()]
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
        self._pods.pop(uid, None)

    def _release(self, uid):
        namespace, bookings, charges = held = self._held.pop(uid, ("", {}, Counter()))
        for device in bookings:
            del self._booked[device][uid]
            self._free[device] = rules.free_memory(device, self._booked[device].values())
        self._charged[namespace] -= charges
        return held

    def _see(self, pod):
        uid, namespace = pod["metadata"]["uid"], pod["metadata"]["namespace"]
        known = self._pods.get(uid)
        self._pods[uid] = pod
        self.counts["states"] += 1
        self._note_preemption(uid, pod)
        _, booked_before, charged_before = self._release(uid)
        if "nodeName" not in pod["spec"] or rules.has_ended(pod):
            return
        grant, broken = rules.read_grant(pod, self.devices)
        bookings, charges = rules.bookings_of(pod, grant), rules.charges_of(pod, grant)
        self._held[uid] = namespace, bookings, charges
        self._charged[namespace] += charges
        is_new = not known or "nodeName" not in known["spec"]
        self.counts["binds"] += is_new
        for rule, detail in broken if is_new or bookings != booked_before else ():
            self._report(rule, f"{name_of(pod)} {detail}")
        for device, booking in bookings.items():
            self._booked[device][uid] = booking
            together = list(self._booked[device].values())
            self._free[device] = rules.free_memory(device, together)
            for rule in rules.conflicts(device, together) if booking != booked_before.get(device) else ():
                self._report(rule, f"{device.id} holds {together}")
        for key in self._over_quota(namespace, charges - charged_before, self._charged[namespace]):
            self._report("quota overrun", f"{name_of(pod)} takes {key} to {self._charged[namespace][key]}")

    def _over_quota(self, namespace, keys, used):
        limits = self.quotas.get(namespace, {})
        return [key for key in keys if key in limits and used[key] > rules.number(limits[key])]

    def _note_preemption(self, uid, pod):
        priority = pod["spec"].get("priority", 0)
        for victim in json.loads(annotation(pod, "npugate.io/preempting") or "{}").get("victims", []):
            self._claimed_by[victim] = min(priority, self._claimed_by.get(victim, priority))
        if any(each["type"] == "DisruptionTarget" for each in pod["status"].get("conditions", [])):
            self._evicted[uid] = name_of(pod), priority
            self.counts["evictions"] = len(self._evicted)

    def _unrest(self):
        nodes = self._nodes()
        for node in nodes:
            if lock := annotation(node, "hami.io/mutex.lock"):
                yield Finding("leaked lock", f"{node['metadata']['name']} is locked by {lock}")
        for pod in self.pods():
            if "deletionTimestamp" in pod["metadata"]:
                yield Finding("never ended", name_of(pod))
            elif "nodeName" in pod["spec"]:
                if "startTime" not in pod["status"] and not rules.has_ended(pod):
                    yield Finding("never served", name_of(pod))
            elif room := self._room_for(pod, nodes):
                is_probe = pod["metadata"]["name"].startswith("probe-")
                said = [each.get("message") for each in pod["status"].get("conditions", [])]
                rule = "leaked booking" if is_probe else "waiting beside room"
                yield Finding(rule, f"{name_of(pod)} fits {room}, and was told {said}")

    def _room_for(self, pod, nodes):
        namespace, booked = pod["metadata"]["namespace"], self.booked()
        for node in nodes:
            if pod["spec"].get("nodeSelector", {}).items() <= node["metadata"]["labels"].items():
                devices = [device for device in booked if device.node == node["metadata"]["name"]]
                for grant in rules.possible_grants(pod, devices, booked):
                    charges = +rules.charges_of(pod, grant)
                    with self._lock:
                        if not self._over_quota(namespace, charges, self._charged[namespace] + charges):
                            return sorted({device.id for _, device in grant})
        return None

    def _probes(self):
        booked = self.booked()
        idle = {(device.node, device.index): device for device in booked if device.healthy}
        idle = {place: device for place, device in idle.items() if not booked[device]}
        for device, bookings in booked.items():
            left = rules.left_on(device, bookings)
            count, memory, cores = rules.RESOURCES[device.chip]
            if not rules.free_memory(device, bookings):
                continue
            if device.chip == rules.PAIRED:
                partner = idle.get((device.node, device.index + 1))
                if partner and not bookings and device.index % 2 == 0:
                    yield self._probe({count: 2}, device, partner)
            elif not bookings:
                yield self._probe({count: 1}, device)
            elif device.chip == rules.AMD:
                percent = -(-100 * left["cores"] // device.cores)
                yield self._probe({count: 1, memory: left["memory"], cores: percent}, device)
            elif device.soft:
                yield self._probe({count: 1, memory: left["memory"], cores: min(left["cores"], 99)}, device)
            else:
                for _ in range(min(left["slots"], left["memory"] // _SMALLEST_TEMPLATE)):
                    yield self._probe({count: 1, memory: _SMALLEST_TEMPLATE}, device)

    def _probe(self, limits, *devices):
        key = manifests.pin_key(manifests.AMD if devices[0].chip == rules.AMD else devices[0].chip)
        pin = {key: ",".join(device.id for device in devices)}
        return manifests.pod(f"probe-{next(self._serial)}", limits, annotations=pin)
