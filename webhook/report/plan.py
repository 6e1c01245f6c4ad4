"""What `npugate plan` answers."""

from collections.abc import Iterable

from msgspec import Struct, field

from webhook.filter.moves import Layout
from webhook.model.device import node_state
from webhook.model.group import Member
from webhook.report.snapshot import Snapshot
from webhook.report.view import NodeView, node_view
from webhook.state.ledger import Ledger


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


def not_judged(snapshot: Snapshot, ledger: Ledger, members: Iterable[Member]) -> list[str]:
    words = [*(word for member in members for word in member.applicant.host.unjudged), *ledger.unknown]
    return [*dict.fromkeys(words), *["disruption budgets, which were not read"] * (not snapshot.has_budgets)]


def before_and_after(ledger: Ledger, layout: Layout) -> tuple[list[NodeView], list[NodeView]]:
    """The nodes that change."""
    gone = {move.old.uid for move in layout.moves}
    new = [*layout.seats, *(move.new for move in layout.moves if move.new)]
    names = sorted({pod.node for pod in (*new, *(move.old for move in layout.moves))})
    before = [state for name in names if (state := ledger.bound_state(name)).loads]
    after = [
        node_state(
            state.info,
            [pod for pod in state.holdings if pod.uid not in gone and pod.ends_by is None]
            + [pod for pod in new if pod.node == state.info.name],
        )
        for state in before
    ]
    return list(map(node_view, before)), list(map(node_view, after))
