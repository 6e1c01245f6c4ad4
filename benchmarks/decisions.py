"""Gives both sides the same random pods and nodes, and accounts for every difference in verdict."""

import contextlib
import random
from collections import Counter

from benchmarks import differences, objects, reviews, servers
from benchmarks.figures import expect
from benchmarks.rig import PENDING, Rig, let_watches_settle
from tests.sandbox import manifests
from tests.sandbox.manifests import AMD, CHIPS
from tests.sandbox.oracle import DIES, SOFT, TEMPLATE, Ask, Host, Resident, Shape, given, place

_TEMPLATES = {
    DIES: (16384, 32768),
    "Ascend910B3": (16384, 32768),
    "Ascend910B4": (8192, 16384),
    "Ascend910B4-1": (16384, 32768),
    "Ascend310P": (3072, 6144, 12288),
    AMD: (8192, 16384, 32768),
}
_NODES_A_CHIP = 6
_REVIEWS_A_POD = 4


class Tally:
    def __init__(self) -> None:
        self.verdicts: Counter[str] = Counter()
        self.deliberate: Counter[str] = Counter()
        self.unexplained: list[str] = []

    def add(self, accepted: bool, names: list[str] | None, case: object) -> None:
        self.verdicts["accepted" if accepted else "refused"] += 1
        self.verdicts["different"] += names != []
        self.deliberate.update(names or ())
        if names is None:
            self.unexplained.append(repr(case))


def run(rig: Rig) -> None:
    """With no peer, filter is still held against the oracle."""
    tallies = {"admission": Tally(), "filter": Tally()}
    for paired in (True, False):
        if rig.hami:
            _admission(rig, paired, tallies["admission"])
        _filter(rig, paired, tallies["filter"])
    rig.results.raw["decisions"] = {stage: vars(tally) for stage, tally in tallies.items()}
    for stage, tally in tallies.items():
        if verdicts := tally.verdicts:
            lines = [
                f"npugate accepts {verdicts['accepted']:,} and refuses {verdicts['refused']:,}; "
                f"{verdicts['different']:,} differ",
                *(f"{count:5,}  {name}" for name, count in tally.deliberate.most_common()),
            ]
            title = f"Unexplained differences in {stage}, from {'HAMi' if rig.hami else 'the oracle'}"
            rig.results.add(
                f"decisions.{stage}", title, len(tally.unexplained), "\n    ".join(lines), "", most=0
            )
    for stage, tally in tallies.items():
        expect(not tally.unexplained, f"an unexplained difference in {stage}: {tally.unexplained[:1]}")


def _admission(rig: Rig, paired: bool, tally: Tally) -> None:
    random_ = random.Random(paired)
    with servers.webhook(rig, "npugate", paired) as npugate, servers.webhook(rig, "HAMi", paired) as hami:
        for number in range(_REVIEWS_A_POD * rig.sizes.decisions):
            pod = reviews.as_submitted(rig, _written_pod(f"pod-{number}", random_))
            ours, theirs = (reviews.admit(server, reviews.review(pod)) for server in (npugate, hami))
            said = [
                side if isinstance(side, str) else list(differences.wishes(side, paired))
                for side in (pod, ours, theirs)
            ]
            tally.add(isinstance(ours, dict), differences.in_admission(pod, paired, ours, theirs), said)


def _written_pod(name: str, random_: random.Random) -> dict:
    """What people write, mistakes included."""

    def seldom(*values: object, chance: float = 0.05) -> object:
        return random_.choice(values) if random_.random() < chance else None

    chip = random_.choice([*CHIPS, DIES, DIES])
    containers = []
    for kind in _kinds(random_):
        amounts = (
            random_.choices([1, 2, 3, 4, 8, 18, 0, None], [50, 20, 5, 10, 5, 2, 3, 3])[0],
            seldom(0, "16Gi", "8192Mi", 70000, chance=0.1)
            if random_.random() < 0.6
            else random_.choice([random_.randint(1, CHIPS[chip][0]), 8192, 16384, 32768]),
            seldom(0, 10, 25, 50, 100, 150, chance=0.25),
        )
        limits = {key: n for key, n in zip(manifests.resources(chip), amounts, strict=True) if n is not None}
        privileged = {"securityContext": {"privileged": True}} if seldom(True, chance=0.03) else {}
        containers.append(limits | {"kind": kind, "with": privileged})
    annotations = {
        manifests.MODE: None if chip == AMD else seldom(*[SOFT] * 6, *[TEMPLATE] * 3, "soft", chance=0.5),
        "hami.io/node-scheduler-policy": seldom("binpack", "spread", "pack", chance=0.1),
    }
    spec = {"nodeName": seldom("node-1", chance=0.03), "schedulerName": seldom("volcano")}
    return manifests.pod(
        name,
        *containers,
        namespace=PENDING,
        annotations={key: value for key, value in annotations.items() if value},
        **{key: value for key, value in spec.items() if value},
    )


def _kinds(random_: random.Random) -> list[str]:
    if random_.random() < 0.6:
        return ["app"]
    return random_.choice(
        [
            ["app", "app"],
            ["app", "app", "app"],
            ["init", "app"],
            ["sidecar", "app"],
            ["sidecar", "init", "app"],
        ]
    )


def _filter(rig: Rig, paired: bool, tally: Tally) -> None:
    random_ = random.Random(paired)
    chips = list(_TEMPLATES) * _NODES_A_CHIP
    hosts = [_host(f"node-{number}", chip, paired, random_) for number, chip in enumerate(chips)]
    with rig.hosting(hosts), contextlib.ExitStack() as stack:
        sides = [stack.enter_context(servers.extender(rig, side, paired)) for side in rig.sides]
        for number in range(rig.sizes.decisions):
            chip = random_.choice(chips)
            # Nodes of a chip with a like name too, and one of any.
            offered = [host for host in hosts if host.chip.startswith(chip) or chip.startswith(host.chip)]
            offered += [host for host in random_.sample(hosts, 1) if host not in offered]
            shape = _shape(chip, paired, random_, offered)
            pod = rig.plane.api.create(objects.pod(f"pod-{number}", shape, PENDING))
            found = _compare(sides, pod, shape, offered)
            if any(names is None for _, names, _ in found):
                let_watches_settle()  # The previous pod may still have been booked.
                found = _compare(sides, pod, shape, offered)
            for entry in found:
                tally.add(*entry)
            rig.delete_pods(PENDING, pod["metadata"]["name"])


def _compare(sides: list[servers.Server], pod: dict, shape: Shape, offered: list[Host]) -> list[tuple]:
    ours, *peer = (_fitting(server, pod, [host.name for host in offered]) for server in sides)
    found = []
    for host in offered:
        fits = host.name in ours
        if peer and fits != (host.name in peer[0]):
            names = differences.in_filter(host, shape, fits, not fits)
        else:
            names = [] if fits == bool(place(host, shape)) else None
        found.append((fits, names, (shape, host, f"npugate {'accepts' if fits else 'refuses'}")))
    return found


def _fitting(server: servers.Server, pod: dict, names: list[str]) -> set[str]:
    """A filter names only its best node, so it is asked again without that one."""
    fitting = set()
    while chosen := server.filter(pod, [name for name in names if name not in fitting]):
        fitting.add(chosen)
    return fitting


def _host(name: str, chip: str, paired: bool, random_: random.Random) -> Host:
    soft = chip != AMD and random_.random() < 0.5
    devices = random_.choice([2, 4, 4, 8])
    host = Host(
        name,
        chip,
        devices,
        soft,
        paired and chip == DIES,
        unhealthy=tuple(index for index in range(devices) if random_.random() < 0.08),
        network=random_.random() < 0.8,
        devcore=random_.choice([100, 100, 200, CHIPS[chip][1]]) if soft else None,
    )
    for number in range(random_.randint(0, 2 * devices)):
        shape = _shape(chip, paired, random_, [host])
        if rows := place(host, shape, order=random_.sample(range(devices), devices)):
            # It asks for what it is given, so that both sides book the same for it.
            shape = shape._replace(asks=tuple(given(host, shape, rows)))
            host.residents.append(Resident(f"{name}-pod-{number}", shape, rows))
    return host


def _shape(chip: str, paired: bool, random_: random.Random, hosts: list[Host]) -> Shape:
    """One that npugate admits."""
    mode = None if chip == AMD else random_.choice([SOFT, SOFT, TEMPLATE, TEMPLATE, None])
    kinds, in_pairs = _kinds(random_), paired and chip == DIES
    asks = []
    for kind in kinds:
        count = random_.choice([1, 1, 1, 2] if len(kinds) > 1 else [1, 1, 1, 2, 2, 3, 4])
        count += in_pairs and count % 2
        if mode == SOFT or chip == AMD:
            memory = random_.choice([0, *(CHIPS[chip][0] // parts for parts in (2, 3, 4, 8, 8))])
            asks.append(Ask(count, memory, random_.choice([0, 10, 20, 30, 50, 50, 70, 100]), kind))
        else:
            asks.append(Ask(count, random_.choice([0, *_TEMPLATES[chip]]) if count == 1 else 0, 0, kind))
    avoided = [f"{host.name}-{random_.randrange(host.devices)}" for host in hosts]
    avoid = frozenset(avoided if random_.random() < 0.1 else ())
    return Shape(chip, tuple(asks), mode, random_.random() < 0.1, avoid)
