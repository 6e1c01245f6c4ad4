"""Judges assignments by trying them all. It imports nothing from the product."""

import itertools
from dataclasses import dataclass, field

from tests.sandbox import manifests
from tests.sandbox.manifests import AMD, MODE

MEMORY = 64
_UNIT = 1024  # MiB in one of this file's units of memory.


@dataclass(frozen=True)
class Site:
    chip: str
    indexes: tuple
    unhealthy: tuple
    slots: int
    cores: int
    memory: int

    def manifest(self, name="n"):
        sizes = {"devmem": self.memory * _UNIT, "devcore": self.cores, "slots": self.slots}
        return manifests.node(
            name, self.chip, self.indexes, soft=self.chip != AMD, unhealthy=self.unhealthy, **sizes
        )


@dataclass(frozen=True)
class Need:
    kind: str
    count: int
    memory: int
    cores: int


@dataclass
class Job:
    needs: list
    mutex: bool = False
    policy: str = "spread"
    priority: int = 0
    devices: list = field(default_factory=list)  # For each need, its device indexes.

    def manifest(self, name, chip):
        names = ("amd.com/gpu", "amd.com/gpumem", "amd.com/gpucores")
        names = names if chip == AMD else (chip, f"{chip}-memory", f"{chip}-core")
        containers = [
            dict(zip(names, (need.count, need.memory * _UNIT, need.cores), strict=True)) | {"kind": need.kind}
            for need in self.needs
        ]
        annotations = {MODE: "hami-core", "hami.io/gpu-scheduler-policy": self.policy + ",mutex" * self.mutex}
        return manifests.pod(name, *containers, annotations=annotations, priority=self.priority)


def moments(site, job):
    """The sets of containers, by position, that hold devices at one time."""
    everyone = range(len(job.needs))
    if site.chip == AMD:
        return [list(everyone)]
    kinds = [need.kind for need in job.needs]
    during_init = [
        [at, *(n for n in range(at) if kinds[n] == "sidecar")] for at in everyone if kinds[at] == "init"
    ]
    return [*during_init, [n for n in everyone if kinds[n] != "init"]]


def booked(site, job, devices, index):
    """Slots, memory and cores."""

    def amounts(need):
        return 1, need.memory, max(1, site.cores * need.cores // 100) if site.chip == AMD else need.cores

    here = [[amounts(job.needs[n]) for n in moment if index in devices[n]] for moment in moments(site, job)]
    return [max(sum(each[axis] for each in moment) for moment in here) for axis in range(3)]


def is_valid(site, others, job, devices):
    for need, chosen in zip(job.needs, devices, strict=True):
        if len(set(chosen)) != need.count or len(chosen) != need.count or set(chosen) & set(site.unhealthy):
            return False
        if site.chip == "Ascend910C" and any(index ^ 1 not in chosen for index in chosen):
            return False
    for index in {index for chosen in devices for index in chosen}:
        tenants = [(other, booked(site, other, other.devices, index)) for other in others]
        tenants = [each for each in tenants if each[1][0]] + [(job, booked(site, job, devices, index))]
        slots, memory, cores = (sum(use[axis] for _, use in tenants) for axis in range(3))
        if slots > site.slots or memory > site.memory or cores > site.cores:
            return False
        if len(tenants) > 1 and any(
            who.mutex or (site.chip != AMD and use[2] >= 100) for who, use in tenants
        ):
            return False
        asks_no_cores = any(
            index in chosen and not need.cores for need, chosen in zip(job.needs, devices, strict=True)
        )
        if asks_no_cores and cores - tenants[-1][1][2] >= site.cores:
            return False
    return True


def assignments(site, others, job):
    choices = [itertools.combinations(site.indexes, need.count) for need in job.needs]
    return (devices for devices in itertools.product(*choices) if is_valid(site, others, job, devices))


def can_fit(site, others, job):
    return any(True for _ in assignments(site, others, job))


def random_site(rng, chip=None, devices=None):
    chip = chip or rng.choice(["Ascend910B3", "Ascend910C", AMD])
    indexes = sorted(
        rng.sample(range(6), devices or (rng.randint(4, 6) if chip == "Ascend910C" else rng.randint(1, 4)))
    )
    unhealthy = [index for index in indexes if not devices and rng.random() < 0.1]
    cores = 64 if chip == AMD else rng.choice([100, 100, 150])
    return Site(
        chip, tuple(indexes), tuple(unhealthy), rng.choice([2, 3, 8]), cores, rng.choice([MEMORY, 96])
    )


def random_job(rng, site, most_containers=3, count=None):
    kinds = [
        rng.choice(["init", "sidecar", "app", "app"]) for _ in range(rng.randint(1, most_containers) - 1)
    ]
    needs = [
        Need(
            kind,
            count or rng.choice([2, 2, 2, 4] if site.chip == "Ascend910C" else [1, 1, 1, 2]),
            rng.choice([4, 8, 16, 24, 32, 40, MEMORY]),
            rng.choice([10, 20, 30, 50, 70, 100] + ([] if site.chip == AMD else [0, 0])),
        )
        for kind in sorted([*kinds, "app"], key=lambda kind: kind == "app")
    ]
    return Job(needs, rng.random() < 0.1, rng.choice(["spread", "binpack"]), rng.randint(0, 3))
