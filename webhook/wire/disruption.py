"""PodDisruptionBudgets."""

from collections.abc import Iterable, Mapping

from webhook.wire.objects import Fields, Object, Pod, Selector


class _Spec(Fields):
    selector: Selector | None = None


class _Status(Fields):
    disruptions_allowed: int = 0


class DisruptionBudget(Object):
    spec: _Spec | None = None
    status: _Status | None = None

    @property
    def allowed(self) -> int:
        return self.status.disruptions_allowed if self.status else 0

    @property
    def label_keys(self) -> list[str]:
        selector = (self.spec and self.spec.selector) or Selector()
        return [
            *(selector.match_labels or ()),
            *(each.key or "" for each in selector.match_expressions or ()),
        ]

    def covers(self, labels: Mapping[str, str]) -> bool:
        """Whether the budget selects these labels. An empty selector selects all, and a missing one none."""
        return bool(self.spec and self.spec.selector and self.spec.selector.matches(labels))


def blocks_a_drain(pod: Pod, budgets: Iterable[DisruptionBudget]) -> bool:
    """Whether `kubectl drain` would ask for the pod's eviction, and these budgets would refuse it."""
    if pod.phase != "Running" or pod.meta.deletion_timestamp or pod.owner.startswith(("DaemonSet/", "Node/")):
        return False
    covering = [budget for budget in budgets if budget.covers(pod.labels)]
    # The API server never evicts a pod that two budgets cover.
    return len(covering) > 1 or any(budget.allowed < 1 for budget in covering)
