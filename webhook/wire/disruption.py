"""PodDisruptionBudgets, and the label selectors that say which pods they cover."""

from collections.abc import Mapping

from webhook.wire.objects import Fields, Object


class Requirement(Fields):
    key: str
    operator: str
    values: list[str] | None = None

    def holds(self, labels: Mapping[str, str]) -> bool:
        if self.operator in ("Exists", "DoesNotExist"):
            return (self.key in labels) == (self.operator == "Exists")
        return (labels.get(self.key) in (self.values or ())) == (self.operator == "In")


class Selector(Fields):
    match_labels: dict[str, str] | None = None
    match_expressions: list[Requirement] | None = None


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

    def covers(self, labels: Mapping[str, str]) -> bool:
        """An empty selector covers every pod, and a missing one none."""
        selector = self.spec.selector if self.spec else None
        return (
            selector is not None
            and (selector.match_labels or {}).items() <= labels.items()
            and all(requirement.holds(labels) for requirement in selector.match_expressions or ())
        )
