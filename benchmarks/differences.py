"""Names the deliberate rule behind a difference from HAMi's verdict, or finds that there is none."""

import re
from collections.abc import Callable, Iterator
from itertools import combinations
from typing import NamedTuple

from tests.sandbox.manifests import AMD, CHIPS, MODE, annotations_of, containers_of, resources
from tests.sandbox.oracle import DIES, SOFT, Host, Quirk, Shape, place

SEARCH = "A pod with several containers fits wherever an assignment exists, not only the greedy one"

_MIB = 2**20
_SUFFIXES = {"Ki": 2**10, "Mi": _MIB, "Gi": 2**30, "k": 1000, "M": 10**6, "G": 10**9, "": 1}
_LARGEST_TEMPLATE = {"Ascend910A": 17476, "Ascend910B4": 16384, "Ascend310P": 12288}


def in_filter(host: Host, shape: Shape, ours: bool, theirs: bool) -> list[str] | None:
    """The oracle must give our verdict, and HAMi's under HAMi's rules. The fewest that turn it are named."""
    if bool(place(host, shape)) != ours:
        return None
    if bool(place(host, shape, tuple(Quirk))) != theirs:
        concurrent = sum(ask.kind == "app" for ask in shape.asks)
        return [SEARCH] if ours and concurrent > 1 else None
    for size in range(1, len(Quirk) + 1):
        for quirks in combinations(Quirk, size):
            if bool(place(host, shape, quirks)) == theirs:
                return [quirk.value for quirk in quirks]
    return None


class Wish(NamedTuple):
    """One container's limits for one chip, with what the rules need of its pod."""

    container: str
    chip: str
    count: int | None
    memory: int | None
    cores: int | None
    mode: str | None
    foreign: bool  # The pod names another scheduler.
    paired: bool

    @property
    def mebibytes(self) -> int:
        memory = self.memory or 0
        return -(-memory // _MIB) if memory >= _MIB else memory

    @property
    def is_slice(self) -> bool:
        return 0 < self.mebibytes <= _LARGEST_TEMPLATE.get(self.chip, 32768)


class Case(NamedTuple):
    pod: dict
    wishes: list[Wish]

    def any(self, holds: Callable[[Wish], object]) -> bool:
        return any(map(holds, self.wishes))

    @property
    def infers_soft(self) -> bool:
        return self.any(lambda wish: wish.chip != AMD and wish.cores and wish.mode is None)


# For each of our rules that HAMi lacks, the pods that it may deny.
_WE_DENY: dict[str, tuple[str, Callable[[Case], bool]]] = {
    "count-too-large": (
        "More 910C dies than a node has are denied",
        lambda case: case.any(lambda wish: wish.chip == DIES and (wish.count or 0) > 16),
    ),
    "missing-count": (
        "Memory or cores with no count are denied",
        lambda case: case.any(lambda wish: not wish.count and (wish.memory or wish.cores)),
    ),
    "cores-out-of-range": (
        "Ascend cores above 100 are denied, not clamped",
        lambda case: case.any(lambda wish: wish.chip != AMD and (wish.cores or 0) > 100),
    ),
    "cores-in-template-mode": (
        "Memory or cores with no count are denied",
        lambda case: case.any(lambda wish: wish.count is None and wish.cores and wish.mode == "template"),
    ),
    "unknown-mode": (
        "An unknown vnpu-mode is denied",
        lambda case: case.any(lambda wish: wish.chip != AMD and wish.mode not in (None, SOFT, "template")),
    ),
    "multi-device-slice": (
        "A template slice of a paired 910C is denied, not doubled",
        lambda case: case.any(lambda w: w.paired and w.count == 1 and w.is_slice and w.mode != SOFT),
    ),
    "malformed-policy": (
        "A malformed scheduling policy is denied",
        lambda case: (
            annotations_of(case.pod).get("hami.io/node-scheduler-policy") not in (None, "binpack", "spread")
        ),
    ),
}
# For each of HAMi's messages, the pods that we may admit all the same.
_WE_ADMIT: tuple[tuple[str, str, Callable[[Case], bool]], ...] = (
    (
        r"only supported in hami-core|vNPU not supported for multiple devices|-memory \d+ is invalid",
        "Cores with no vnpu-mode imply hami-core",
        lambda case: case.infers_soft,
    ),
    (
        r"-memory \d{7,} is invalid",
        "Memory given in bytes is converted to MiB",
        lambda case: case.any(lambda wish: (wish.memory or 0) >= _MIB),
    ),
    (
        "vNPU not supported for multiple devices",
        "A memory of 0 is the whole device, not the smallest template",
        lambda case: case.any(lambda wish: wish.memory == 0 and (wish.count or 0) > 1),
    ),
    (
        "is privileged|has node assigned",
        "A count of 0 is no request",
        lambda case: not case.any(lambda wish: wish.count or wish.memory or wish.cores),
    ),
)
_FOREIGN = "Another scheduler's pods get the rules on amounts too"
_PLACEMENT_RULES = ("node-name", "privileged", "malformed-policy")


def in_admission(pod: dict, paired: bool, ours: dict | str, theirs: dict | str) -> list[str] | None:
    """Each side gave the patched pod, or why it denied. No names means that they agree."""
    case = Case(pod, list(wishes(pod, paired)))
    if isinstance(ours, str) and isinstance(theirs, str):
        return []
    if isinstance(ours, str):
        rules = set(re.findall(r"\(([a-z-]+), at ", ours))
        if case.any(lambda wish: wish.foreign):
            return [_FOREIGN] if rules and rules.isdisjoint(_PLACEMENT_RULES) else None
        if "missing-count" in rules and not case.any(lambda wish: wish.count is not None):
            rules -= set(_PLACEMENT_RULES)  # To HAMi it is no device pod.
        names = [
            _WE_DENY[rule][0] if rule in _WE_DENY and _WE_DENY[rule][1](case) else None for rule in rules
        ]
    elif isinstance(theirs, str):
        names = [
            next((name for text, name, holds in _WE_ADMIT if re.search(text, theirs) and holds(case)), None)
        ]
    else:
        mine, hami = ({wish[:2]: wish for wish in wishes(side, paired)} for side in (ours, theirs))
        if not mine.keys() == hami.keys() == {wish[:2] for wish in case.wishes}:
            return None
        names = [
            _other_amounts(wish, mine[wish[:2]], hami[wish[:2]])
            for wish in case.wishes
            if mine[wish[:2]][2:5] != hami[wish[:2]][2:5]
        ]
        return None if None in names else sorted(set(names))
    return None if None in names or not names else sorted(set(names))


def _other_amounts(asked: Wish, ours: Wish, theirs: Wish) -> str | None:
    if asked.foreign:
        count = 2 if asked.paired and asked.count == 1 else asked.count
        memory = asked.memory and asked.mebibytes
        return _FOREIGN if theirs[2:5] == asked[2:5] and ours[2:5] == (count, memory, asked.cores) else None
    if (ours.count, ours.cores) != (theirs.count, theirs.cores):
        return None
    if not (asked.count or asked.memory) and ours.memory == asked.memory:
        return "A count of 0 is no request"
    if (asked.memory or 0) >= _MIB and (ours.memory, theirs.memory) == (asked.mebibytes, asked.memory):
        return "Memory given in bytes is converted to MiB"
    if asked.memory == 0 and ours.memory == CHIPS[asked.chip][0]:
        return "A memory of 0 is the whole device, not the smallest template"
    return None


def wishes(pod: dict, paired: bool) -> Iterator[Wish]:
    mode = annotations_of(pod).get(MODE)
    foreign = pod["spec"].get("schedulerName") == "volcano"
    for container in containers_of(pod):
        limits = container["resources"].get("limits", {})
        for chip in CHIPS:
            amounts = [_amount(limits.get(name)) for name in resources(chip)]
            if amounts != [None] * 3:
                yield Wish(container["name"], chip, *amounts, mode, foreign, paired and chip == DIES)


def _amount(quantity: str | None) -> int | None:
    if quantity is None:
        return None
    digits, suffix = re.fullmatch(r"(\d+)(\D*)", quantity).groups()
    return int(digits) * _SUFFIXES[suffix]
