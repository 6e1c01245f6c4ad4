"""How full each side gets a small cluster before it refuses a pod, and how many modules it keeps whole."""

import contextlib
import itertools
import math
import random
import statistics
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from benchmarks import inprocess, objects, servers
from benchmarks.figures import expect, paired_ratio
from benchmarks.rig import PENDING, Rig, let_watches_settle
from tests.sandbox.oracle import DIES, SOFT, Ask, Host, Resident, Rows, Shape, booked, is_overbooked
from tests.sandbox.plugins import pod_path
from webhook.config import load_settings
from webhook.filter.options import Options
from webhook.filter.ranking import Rankings
from webhook.filter.simulation import Simulation
from webhook.model.group import Member
from webhook.model.policy import Settings
from webhook.model.reservation import Purpose, Reservation

_NODES, _DEVICES = 6, 16
_DEPARTURES = 0.3


class Mix(NamedTuple):
    soft: bool
    paired: bool
    shapes: dict[Shape, float]
    policies: tuple[str, ...] = (
        "default",
        "spread",
        "binpack",
    )  # For devices. Each side chooses nodes as by default.


def _whole(count: int) -> Shape:
    return Shape(DIES, (Ask(count),))


_MIXES = {
    "whole modules": Mix(False, True, {_whole(2): 5, _whole(4): 3, _whole(8): 1}, ("default",)),
    "soft slices": Mix(
        True,
        True,
        {
            Shape(DIES, (Ask(2, 16384, 25),), SOFT): 3,
            Shape(DIES, (Ask(2, 32768, 40),), SOFT): 2,
            _whole(2): 3,
            _whole(4): 2,
            _whole(8): 0.5,
        },
    ),
    "separated dies": Mix(
        False,
        False,
        {
            Shape(DIES, (Ask(1, 16384),)): 2,
            Shape(DIES, (Ask(1, 32768),)): 2,
            _whole(1): 3,
            _whole(2): 3,
            _whole(4): 2,
            _whole(8): 0.5,
        },
    ),
}


class Ours:
    """The extender's own placement, in process: over HTTP it names no devices until the pod is bound."""

    def __init__(self, hosts: list[Host], settings: Settings, annotations: dict[str, str]) -> None:
        self._cache, self._annotations = inprocess.cache_of(hosts, settings), annotations
        self._rankings = Rankings(self._cache)

    def arrive(self, name: str, shape: Shape) -> tuple[str, Rows] | None:
        pending = inprocess.pod(name, shape, self._cache.settings, self._annotations)
        if allocation := Options(
            Simulation(self._rankings), Member(pending, self._cache.nodes.keys(), True)
        ).best():
            self._cache.reservations.put(allocation.uid, Reservation(allocation, Purpose.BINDING, math.inf))
            self._cache.assume_bound(allocation.uid, 0, 0)
            return allocation.node, (
                tuple(int(grant.device.rpartition("-")[2]) for grant in allocation.shares),
            )
        return None

    def depart(self, name: str) -> None:
        self._cache.forget_pod(f"{PENDING}/{name}")


class Theirs:
    """HAMi's filter, which books a pod and writes its devices on it."""

    def __init__(
        self, rig: Rig, server: servers.Server, hosts: list[Host], annotations: dict[str, str]
    ) -> None:
        self._rig, self._server, self._annotations = rig, server, annotations
        self._names = [host.name for host in hosts]
        self._pods: dict[str, dict] = {}

    def arrive(self, name: str, shape: Shape) -> tuple[str, Rows] | None:
        api = self._rig.plane.api
        pod = self._pods[name] = api.create(objects.pod(name, shape, PENDING, self._annotations))
        if not (node := self._server.filter(pod, self._names)):
            let_watches_settle()
            node = self._server.filter(pod, self._names)
        return node and (node, objects.granted_rows(api.get(pod_path(pod)), DIES))

    def depart(self, name: str) -> None:
        self._rig.delete_pods(PENDING, name)
        # A call that offers no node drops the reservation at once, where the watch might lag.
        self._server.filter(self._pods.pop(name), [])

    def clear(self) -> None:
        for name in list(self._pods):
            self.depart(name)


def run(rig: Rig) -> None:
    raw = rig.results.raw["packing"] = {}
    for mix_name, mix in _MIXES.items():
        hosts = [Host(f"node-{number}", DIES, _DEVICES, mix.soft, mix.paired) for number in range(_NODES)]
        settings = load_settings(None, str(servers.device_config(rig, mix.paired)))
        with contextlib.ExitStack() as stack:
            if rig.hami:
                stack.enter_context(rig.hosting(hosts))
                hami = stack.enter_context(servers.extender(rig, "HAMi", mix.paired))
            for policy in mix.policies:
                annotations = {} if policy == "default" else {"hami.io/gpu-scheduler-policy": policy}
                histories = []
                for seed in range(rig.sizes.seeds):
                    histories.append(
                        {"npugate": _history(Ours(hosts, settings, annotations), hosts, mix, seed)}
                    )
                    if rig.hami:
                        theirs = Theirs(rig, hami, hosts, annotations)
                        histories[-1]["HAMi"] = _history(theirs, hosts, mix, seed)
                        theirs.clear()
                raw[f"{mix_name}, {policy}"] = _report(rig, f"{mix_name}, {policy}", histories)


def _events(mix: Mix, seed: int) -> Iterator[tuple[str, Shape | None]]:
    """Arrivals, and now and then the departure of any pod, which has no shape."""
    random_, present = random.Random(seed), []
    for number in itertools.count():
        if present and random_.random() < _DEPARTURES:
            yield present.pop(random_.randrange(len(present))), None
        else:
            present.append(f"pod-{seed}-{number}")
            yield present[-1], random_.choices(list(mix.shapes), list(mix.shapes.values()))[0]


def _history(side: Ours | Theirs, empty: list[Host], mix: Mix, seed: int) -> list[tuple[float, int]]:
    """The share in use and the idle modules after each event, up to the first refusal."""
    hosts = {host.name: replace(host, residents=[]) for host in empty}
    homes, history = {}, []
    for name, shape in _events(mix, seed):
        if shape is None:
            side.depart(name)
            host, resident = homes.pop(name)
            host.residents.remove(resident)
        elif placed := side.arrive(name, shape):
            host, resident = homes[name] = hosts[placed[0]], Resident(name, shape, placed[1])
            host.residents.append(resident)
            exact = len(set(resident.rows[0])) == shape.asks[0].count
            expect(exact and not is_overbooked(host), f"a wrong grant, {resident}, on {host}")
        else:
            break
        uses = [use for host in hosts.values() for use in booked(host)]
        idle = sum(
            not (first.slots or second.slots) for first, second in zip(uses[::2], uses[1::2], strict=True)
        )
        history.append((sum(use.memory for use in uses) / (len(uses) * empty[0].memory), idle))
    return history


def _idle_modules(history: dict[str, list], side: str) -> float:
    """The mean over the second half of the time when both sides held the same pods."""
    shared = min(map(len, history.values()))
    return statistics.fmean(idle for _, idle in history[side][shared // 2 : shared])


def _report(rig: Rig, name: str, histories: list[dict[str, list]]) -> dict:
    shares = {side: [100 * each[side][-1][0] for each in histories] for side in rig.sides}
    modules = {side: [_idle_modules(each, side) for each in histories] for side in rig.sides}
    for key, title, values, unit in (
        ("share", "In use at the first refusal", shares, "%"),
        ("modules", "Whole modules free", modules, ""),
    ):
        means = [statistics.fmean(values[side]) for side in rig.sides]
        if not rig.hami:
            rig.results.add(f"packing.{key}.{name}", f"{title}: {name}", means[0], unit=unit)
        elif means[1]:
            ratio, margin = paired_ratio(values["npugate"], values["HAMi"])
            detail = " against ".join(f"{mean:.1f} {unit}".rstrip() for mean in means)
            rig.results.add(
                f"packing.{key}.{name}", f"{title}, to HAMi: {name}", ratio, detail, least=1, margin=margin
            )
    return {"share": shares, "modules": modules}
