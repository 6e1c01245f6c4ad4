"""Jobs: how many of their pods are done for good, and how many more may fail."""

from webhook.model.text import whole_number
from webhook.wire.objects import Fields, Object

INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"  # An annotation of its pods.
_KILLED = 137, 143  # The exit codes after SIGKILL and SIGTERM.


class _PodCondition(Fields):
    type: str | None = None


class _ExitCodes(Fields):
    operator: str | None = None
    values: list[int] | None = None


class _FailureRule(Fields):
    action: str | None = None
    on_pod_conditions: list[_PodCondition] | None = None
    on_exit_codes: _ExitCodes | None = None

    @property
    def decides_eviction(self) -> bool:
        """Whether the rule matches an evicted pod. One on exit codes may, and never spares the Job."""
        if codes := self.on_exit_codes:
            may_match = any((code in (codes.values or ())) == (codes.operator == "In") for code in _KILLED)
            return may_match and self.action != "Ignore"
        return any(each.type == "DisruptionTarget" for each in self.on_pod_conditions or ())


class _FailurePolicy(Fields):
    rules: list[_FailureRule] | None = None


class _Spec(Fields):
    backoff_limit: int = 6
    backoff_limit_per_index: int | None = None
    pod_failure_policy: _FailurePolicy | None = None


class _Status(Fields):
    succeeded: int = 0
    failed: int = 0
    terminating: int = 0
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
        action = next((rule.action for rule in rules if rule.decides_eviction), "Count")
        if action != "Count":
            return None if action == "Ignore" else 0
        if index_failures is None:
            status = self.status or _Status()
            return max(spec.backoff_limit - status.failed - status.terminating, 0)
        return (
            None
            if spec.backoff_limit_per_index is None
            else max(spec.backoff_limit_per_index - index_failures, 0)
        )
