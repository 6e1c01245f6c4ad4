"""The seeded cluster that is measured: nodes of 16 devices, 70 % full and unlike each other."""

import random
from collections.abc import Sequence

from tests.sandbox.oracle import DIES, SOFT, Ask, Host, Resident, Shape, place

CARDS = "Ascend910B3"
DEVICES = 16

# Each small enough to be asked for hundreds of times over.
SMALL_SHAPES = (
    Shape(DIES, (Ask(2),)),
    Shape(DIES, (Ask(4),)),
    Shape(CARDS, (Ask(1),)),
    Shape(CARDS, (Ask(2),)),
    Shape(CARDS, (Ask(1, 16384),)),
    Shape(CARDS, (Ask(1, 32768),)),
    Shape(CARDS, (Ask(1, 12000, 20),), SOFT),
    Shape(CARDS, (Ask(1, 30000, 50),), SOFT),
)
SHAPES = (
    *SMALL_SHAPES,
    Shape(DIES, (Ask(8),)),
    Shape(CARDS, (Ask(1, 8000, 10), Ask(1, 20000, 30)), SOFT),
    Shape(DIES, (Ask(16),)),  # No node is empty, so every node must be given a reason.
)

# What lives on each kind of node, with its weight. It comes to a little over eight pods a node.
_TENANTS = (
    (DIES, False, {SHAPES[0]: 5, SHAPES[1]: 2, SHAPES[8]: 0.3}),
    (CARDS, False, {SHAPES[2]: 3, SHAPES[3]: 3, Shape(CARDS, (Ask(4),)): 1.5, SHAPES[4]: 1, SHAPES[5]: 1}),
    (CARDS, True, {SHAPES[2]: 3, SHAPES[3]: 2.5, SHAPES[6]: 1, SHAPES[7]: 1.5}),
)


def host(number: int) -> Host:
    """The same for the same number. It is filled, then pods leave at random, which leaves real holes."""
    random_ = random.Random(number)
    chip, soft, tenants = _TENANTS[number % len(_TENANTS)]
    unhealthy = (random_.randrange(DEVICES),) if random_.random() < 0.05 else ()
    made = Host(f"node-{number:04}", chip, DEVICES, soft, chip == DIES, unhealthy)
    fill(made, list(tenants), list(tenants.values()), random_)
    random_.shuffle(made.residents)
    wanted = random_.uniform(0.56, 1)
    while made.fullness > wanted and len(made.residents) > 1:
        made.residents.pop()
    return made


def fill(target: Host, shapes: Sequence[Shape], weights: Sequence[float], random_: random.Random) -> None:
    """Until none of the shapes fits."""
    order = random_.sample(range(target.devices), target.devices)
    left = dict(zip(shapes, weights, strict=True))
    while left:
        (shape,) = random_.choices(list(left), list(left.values()))
        if rows := place(target, shape, order=order):
            target.residents.append(Resident(f"{target.name}-pod-{len(target.residents)}", shape, rows))
        else:
            del left[shape]
