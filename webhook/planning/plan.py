"""What `npugate plan` answers."""

from collections.abc import Iterable

from msgspec import Struct, field

from webhook.planning.moves import Layout
from webhook.state.cache import ClusterCache
from webhook.state.snapshot import Snapshot


class MoveView(Struct):
    pod: str
    origin: str = field(name="from")
    to: str
    devices: int


class Obstacle(Struct):
    pod: str
    node: str
    why: str


class Plan(Struct, kw_only=True):
    feasible: bool
    summary: str
    moves: list[MoveView] = []
    stranded: list[str] = []
    obstacles: list[Obstacle] = []
    broken_gangs: list[str] = []
    nodes: list[str] = []  # Where the pods that room is made for go.
    cut_short: bool = False
    not_judged: list[str] = []


def move_views(layout: Layout) -> list[MoveView]:
    return [
        MoveView(move.old.label, move.old.node, move.new.node, len(move.old.uses))
        for move in layout.moves
        if move.new
    ]


def not_judged(snapshot: Snapshot, cache: ClusterCache, words: Iterable[str]) -> list[str]:
    """These words, with those for what the snapshot lacks."""
    unread = ["disruption budgets, which were not read"] * (not snapshot.has_budgets)
    return list(dict.fromkeys([*words, *cache.unknown, *unread]))
