"""What a rule is made of. The rules themselves are in `rules/`, one to a file."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from msgspec import Struct

from webhook.admission.guard import Write
from webhook.admission.subject import Change, Job, Subject
from webhook.admission.workloads import Workload
from webhook.model.catalogue import Catalogue, Dimension
from webhook.model.findings import Action, Finding
from webhook.model.node import NodeInfo
from webhook.wire.objects import Pod
from webhook.wire.requests import Request

Findings = Iterator[Finding]


class Rule(Struct, frozen=True):
    """A named set of checks, one for each thing judged. The policy says whether it denies or warns."""

    name: str
    default: Action
    finds: str  # Its row in docs/admission.md.
    request: Callable[[Subject, Request], Iterable[Finding]] | None = None
    pod: Callable[[Subject], Iterable[Finding]] | None = None
    job: Callable[[Job], Iterable[Finding]] | None = None
    manifest: Callable[[Workload], Iterable[Finding]] | None = None
    write: Callable[[Write], Iterable[Finding]] | None = None
    # It gets the pod, its annotations once bound, and the node.
    binding: Callable[[Pod, Mapping[str, str], NodeInfo, Catalogue], Iterable[Finding]] | None = None
    # A denied pod is not changed, so it is spared such news.
    tells_of_change: bool = False
    # Its check of a job is about gangs or Huawei's scheduler, so a plain pod is spared it.
    about_groups: bool = False


def about_amount(request: Request, dimension: Dimension, but: str, fix: str) -> Finding:
    problem = f"{request.chip.resource(dimension)} is {getattr(request, dimension)}, but {but}"
    return Finding(request.path(dimension), problem, fix, request.container.name)


def about_change(rule: Rule, subject: Subject, change: Change, why: str) -> Finding:
    request, denied = change.request, subject.settings.policy.action(rule.name, subject.namespace) == "deny"
    verb = "would become" if denied else "became"
    problem = f"{request.chip.resource(change.dimension)} {change.written} {verb} {change.after}"
    fix = f"{why}, so ask for {change.after}" if denied else why
    return Finding(request.path(change.dimension), problem, fix, request.container.name)
