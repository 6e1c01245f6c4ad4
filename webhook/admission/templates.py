"""Writes the final amounts into the templates of a queued workload, since Kueue charges by those."""

from collections.abc import Iterator

from webhook.admission.editor import Operation, pointer
from webhook.admission.subject import Subject
from webhook.admission.workloads import Field, Workload
from webhook.model.findings import Path


def final_amounts(workload: Workload, subject: Subject) -> Iterator[Operation]:
    """The patch that gives a template the amounts of its mutated pod, only where it names the count.

    An amount that was added under `requests` would no longer match once the file is applied again.
    """
    for *_, change in subject.changes.values():
        request = change.request
        for section in "limits", "requests":
            path = subject.locate((*request.container.path, "resources", section))
            written, resource = _at(workload.manifest, path).mapping, request.chip.resource(change.dimension)
            if resource in written or (change.before is None and request.chip.count_resource in written):
                yield {"op": "add", "path": pointer((*path, resource)), "value": str(change.after)}


def changes_amounts(workload: Workload, before: Workload) -> bool:
    """Whether an update changes any amount. If not, none is patched, since most templates may not change."""
    return _amounts(workload) != _amounts(before)


def _amounts(workload: Workload) -> list[object]:
    return [
        container[pod_set.bare or "resources"].value
        for pod_set in workload.pod_sets
        for container in (*pod_set.init_containers, *pod_set.containers)
    ]


def _at(field: Field, path: Path) -> Field:
    for step in path:
        field = field[step] if isinstance(step, str) else Field(field.value[step])
    return field
