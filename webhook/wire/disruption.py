"""PodDisruptionBudgets."""

from collections.abc import Mapping

from webhook.wire.objects import Fields, Object, Selector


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
