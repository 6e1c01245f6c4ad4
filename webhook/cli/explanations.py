"""Prints what npugate explain has found."""

from collections.abc import Sequence

from webhook.cli.terminal import paint
from webhook.cli.top import print_containers
from webhook.model.policy import Settings
from webhook.model.text import counted, printable
from webhook.report.explain import Explanation, NodeVerdict, Preemption

_STYLES = {"fits now": "green", "bound": "green", "must wait": "yellow", "never fits": "red", "denied": "red"}
_MOST_LINES, _MOST_LINES_FOR_A_GANG = 20, 4
_MOST_NAMES = 3


def print_explanations(explanations: list[Explanation], settings: Settings) -> None:
    # The pod templates of one gang all get the same answer.
    distinct = {(each.pod, each.summary) if each.gang else id(each): each for each in explanations}
    for place, explanation in enumerate(distinct.values()):
        print(end="\n" if place else "")
        _print(explanation, settings)


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more


def _print(explanation: Explanation, settings: Settings) -> None:
    title = paint(printable(explanation.pod), "bold")
    print(f"{title}: {_painted(explanation.outlook)}: {printable(explanation.summary)}")
    if explanation.containers:
        print_containers(explanation.containers, [], settings.catalogue)
    (_print_nodes_for_gang if explanation.gang else _print_nodes)(explanation.nodes)
    for note in explanation.notes:
        print(printable(note))
    if explanation.preemption:
        print(printable(_about(explanation.preemption, settings.preemption)))
    if explanation.moves:
        print(f"Moving {counted(explanation.moves, 'pod')} would make room: see npugate plan room.")


def _print_nodes(verdicts: list[NodeVerdict]) -> None:
    alike: dict[object, list[NodeVerdict]] = {}
    for verdict in verdicts:
        alike.setdefault((verdict.outlook, verdict.why, *verdict.fits_after), []).append(verdict)
    groups = list(alike.values())
    for group in groups[:_MOST_LINES]:
        first = group[0]
        where = f"on {first.node} " * (len(group) > 1)
        why = f"{where}it would get {', '.join(first.devices)}" if first.devices else first.why
        print(f"  {_names(group)}: {_painted(first.outlook)}: {printable(why)}")
        if first.fits_after:
            ends = "ends" if len(first.fits_after) == 1 else "end"
            print(printable(f"    It fits once {', '.join(first.fits_after)} {ends}."))
    _print_rest(groups[_MOST_LINES:])


def _print_nodes_for_gang(verdicts: list[NodeVerdict]) -> None:
    """Says only which nodes have room for a member, since no one node decides for a gang."""
    alike: dict[str, list[NodeVerdict]] = {}
    for verdict in verdicts:
        why = "room for a member" if verdict.outlook == "fits now" else verdict.why.partition(". ")[0]
        alike.setdefault(why, []).append(verdict)
    for why, group in list(alike.items())[:_MOST_LINES_FOR_A_GANG]:
        print(f"  {_names(group)}: {printable(why)}")
    _print_rest(list(alike.values())[_MOST_LINES_FOR_A_GANG:])


def _names(verdicts: list[NodeVerdict]) -> str:
    return printable(listed([each.node for each in verdicts]))


def _print_rest(groups: list[list[NodeVerdict]]) -> None:
    if groups:
        print(f"  and {counted(sum(map(len, groups)), 'more node')}; -o json lists them all")


def _about(preemption: Preemption, is_on: bool) -> str:
    victims = f"{', '.join(preemption.victims)} on {preemption.node}"
    if preemption.under_way:
        return f"It is preempting {victims}."
    return (
        f"{'It' if is_on else 'With preemption on, it'} would preempt {victims}, if disruption budgets allow."
    )


def _painted(outlook: str) -> str:
    return paint(outlook, _STYLES.get(outlook, "dim"))
