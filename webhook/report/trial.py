"""Places new pods as the scheduler would, and then takes them out again."""

from msgspec import Struct
from msgspec.structs import replace

from webhook.admission.verdict import Batch
from webhook.filter.gangs import group_for
from webhook.filter.group import place_group
from webhook.filter.simulation import Simulation
from webhook.model.demand import Applicant
from webhook.model.gang import Gang
from webhook.model.group import Group, Member
from webhook.report.shortage import Forecast, shortage, shortage_of_gang


class Wanted(Struct):
    batch: Batch
    member: Member
    count: int  # Those that the API server will let be created.


class Trial:
    def __init__(self, simulation: Simulation, now: float, most: int) -> None:
        self._simulation, self._ledger = simulation, simulation.ledger
        self._now = now
        self._most = most
        self._placed = 0

    def run(self, wanted: list[Wanted]) -> tuple[int, list[Forecast]]:
        """How many were placed, and why not the others."""
        simulation, start = self._simulation, self._simulation.mark()
        simulation.as_seen_by(Group([each.member for each in wanted]))
        gangs: dict[object, list[Wanted]] = {}
        for number, each in enumerate(wanted):
            is_member = each.member.applicant.gang and not each.batch.joins_running_gang
            gangs.setdefault(each.batch.gang if is_member else number, []).append(each)
        outcomes = [
            self._place(kinds[0]) if isinstance(key, int) else self._place_gangs(kinds)
            for key, kinds in gangs.items()
        ]
        simulation.roll_back(start)
        return self._placed, [short for short in outcomes if short]

    @property
    def _preempting_at(self) -> float | None:
        return self._now if self._ledger.settings.preemption and not self._placed else None

    def _place(self, wanted: Wanted) -> Forecast | None:
        for _ in range(min(wanted.count, self._most - self._placed)):
            applicant = replace(wanted.member.applicant, uid=f"trial {self._placed}")
            group = Group([replace(wanted.member, applicant=applicant)])
            if not place_group(self._simulation, group):
                return shortage(self._simulation, group, wanted.batch, self._preempting_at)
            self._placed += 1
        return None

    def _place_gangs(self, kinds: list[Wanted]) -> Forecast | None:
        """A workload may make several gangs alike, as a LeaderWorkerSet does."""
        left = [each.count for each in kinds]
        while any(left) and self._placed < self._most:
            counts = [
                min(count, each.batch.per_gang or count, self._most)
                for count, each in zip(left, kinds, strict=True)
            ]
            left = [count - taken for count, taken in zip(left, counts, strict=True)]
            pods = [
                each.member.applicant for each, count in zip(kinds, counts, strict=True) for _ in range(count)
            ]
            if short := self._place_gang(pods, kinds[-1].batch):
                return short
        return None

    def _place_gang(self, pods: list[Applicant], batch: Batch) -> Forecast | None:
        ledger, first = self._ledger, pods[0]
        assert first.gang
        exists, known = first.uid in ledger.waiting, ledger.gangs.get(first.gang.key)
        if not exists:
            pods = [
                replace(pod, uid=f"trial {self._placed} {n}", name=f"{pod.name}-{n}")
                for n, pod in enumerate(pods)
            ]
        size = first.gang.size or ledger.gangs.pod_groups.get(
            (first.namespace, first.gang.pod_group), len(pods)
        )
        block = max(pod.gang.block for pod in pods if pod.gang)
        gang = known or Gang(
            key=first.gang.key, namespace=first.namespace, name=first.gang.name, size=size, block=block
        )
        gang = gang if exists else replace(gang, waiting=gang.waiting + pods, size=gang.size or size)
        # A new pod's missing fellows are taken to be like it.
        shape = None if exists and not first.gang.maker else pods[-1]
        under_way: dict[str, str] = {}
        for pod in pods:
            if pod.uid not in under_way:
                group = group_for(
                    gang, pod, ledger, lambda member: ledger.nodes_for(member.host), under_way, shape
                )
                if not isinstance(group, Group):
                    return Forecast("must wait", group)
                seats = place_group(self._simulation.as_seen_by(group), group)
                if not seats:
                    return shortage_of_gang(self._simulation, group, batch, self._preempting_at)
                under_way |= {seat.holding.uid: seat.holding.node for seat in seats}
            self._placed += 1
        return None
