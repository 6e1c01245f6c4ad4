"""Jobs: how many of their pods are done for good, and how many more may fail."""

from webhook.model.text import whole_number
from webhook.wire.objects import Fields, Object

INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"  # An annotation of its pods.


class _PodCondition(Fields):
    type: str | None = None


class _FailureRule(Fields):
    action: str | None = None
    on_pod_conditions: list[_PodCondition] | None = None


class _FailurePolicy(Fields):
    rules: list[_FailureRule] | None = None


class _Spec(Fields):
    backoff_limit: int = 6
    backoff_limit_per_index: int | None = None
    pod_failure_policy: _FailurePolicy | None = None


class _Status(Fields):
    succeeded: int = 0
    failed: int = 0
    failed_indexes: str | None = None


class Job(Object):
    spec: _Spec | None = None
    status: _Status | None = None

    @property
    def done(self) -> int:
        """How many of its pods will not be made again: those that succeeded, and indexes that it gave up."""
        status = self.status or _Status()
        spans = [
            [whole_number(end) or 0 for end in span.split("-")]
            for span in (status.failed_indexes or "").split(",")
            if span
        ]
        return status.succeeded + sum(span[-1] - span[0] + 1 for span in spans)

    def evictions_left(self, index_failures: int | None = None) -> int | None:
        """How many evictions the Job survives, or one index that has failed so often. None is any number."""
        spec = self.spec or _Spec()
        rules = (spec.pod_failure_policy and spec.pod_failure_policy.rules) or ()
        actions = (
            rule.action
            for rule in rules
            for each in rule.on_pod_conditions or ()
            if each.type == "DisruptionTarget"
        )
        action = next(actions, "Count")
        if action != "Count":
            return None if action == "Ignore" else 0
        if index_failures is None:
            return max(spec.backoff_limit - (self.status or _Status()).failed, 0)
        return (
            None
            if spec.backoff_limit_per_index is None
            else max(spec.backoff_limit_per_index - index_failures, 0)
        )
