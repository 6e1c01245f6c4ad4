"""Random hosts and jobs, small enough for the oracle to try every assignment."""

from typing import NamedTuple

from tests.sandbox import manifests
from tests.sandbox.manifests import AMD, MODE, POLICY
from tests.sandbox.oracle import DIES, SOFT, Ask, Host, Resident, Shape


class Job(NamedTuple):
    shape: Shape
    policy: str
    priority: int

    def manifest(self, name):
        names = manifests.resources(self.shape.chip)
        containers = [dict(zip(names, ask[:3], strict=True)) | {"kind": ask.kind} for ask in self.shape.asks]
        annotations = {MODE: SOFT, POLICY: self.policy + ",mutex" * self.shape.mutex}
        return manifests.pod(name, *containers, annotations=annotations, priority=self.priority)

    def placed(self, name, cluster, host):
        """The resident that the product makes of it on this host, or None."""
        if cluster.place(pod := self.manifest(name), host.name):
            return Resident(name, self.shape, tuple(map(tuple, cluster.indexes(pod))))
        return None


def random_host(rng, chip=None, devices=None, name="n"):
    chip = chip or rng.choice(["Ascend910B3", DIES, AMD])
    indexes = sorted(
        rng.sample(range(6), devices or (rng.randint(4, 6) if chip == DIES else rng.randint(1, 4)))
    )
    return Host(
        name,
        chip,
        6,
        soft=chip != AMD,
        paired=chip == DIES,
        missing=tuple(index for index in range(6) if index not in indexes),
        unhealthy=tuple(index for index in indexes if not devices and rng.random() < 0.1),
        devcore=64 if chip == AMD else rng.choice([100, 100, 150]),
        devslots=rng.choice([2, 3, 8]),
        devmem=1024 * rng.choice([64, 96]),
    )


def random_job(rng, chip, most_containers=3, count=None):
    kinds = [
        rng.choice(["init", "sidecar", "app", "app"]) for _ in range(rng.randint(1, most_containers) - 1)
    ]
    asks = tuple(
        Ask(
            count or rng.choice([2, 2, 2, 4] if chip == DIES else [1, 1, 1, 2]),
            1024 * rng.choice([4, 8, 16, 24, 32, 40, 64]),
            rng.choice([10, 20, 30, 50, 70, 100] + ([] if chip == AMD else [0, 0])),
            kind,
        )
        for kind in sorted([*kinds, "app"], key=lambda kind: kind == "app")
    )
    shape = Shape(chip, asks, None if chip == AMD else SOFT, mutex=rng.random() < 0.1)
    return Job(shape, rng.choice(["spread", "binpack"]), rng.randint(0, 3))
