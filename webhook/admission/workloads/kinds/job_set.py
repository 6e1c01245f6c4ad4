"""JobSets."""

from webhook.admission.workloads.adapter import Adapter, PodSets
from webhook.admission.workloads.field import Field
from webhook.admission.workloads.kinds.batch import job_pods
from webhook.admission.workloads.pod_set import Delay
from webhook.wire import keys

_EXCLUSIVE, _BY_SELECTOR = (
    f"alpha.jobset.sigs.k8s.io/{key}" for key in ("exclusive-topology", "node-selector")
)


def _pod_sets(job_set: Field) -> PodSets:
    order = job_set["spec"]["startupPolicy"]["startupPolicyOrder"]
    after: dict[str, frozenset[str]] = {}
    for entry in job_set["spec"]["replicatedJobs"].objects():
        if order.text == "InOrder":
            earlier, path, fix = list(after), order.path, "use AnyOrder"
        else:
            earlier = [each["name"].text for each in entry["dependsOn"].objects()]
            path, fix = entry["dependsOn"].path, "remove dependsOn"
        roles = frozenset(earlier).union(*(after.get(name, ()) for name in earlier))
        after[entry["name"].text] = roles
        for pod_set in job_pods(entry["template"]):
            pod_set.role, pod_set.copies = entry["name"].text, entry["replicas"].count(1)
            if roles:
                cause = "the JobSet makes these pods only once its earlier Jobs run"
                pod_set.later = Delay(path, cause, f"{fix}, or give each Job a gang of its own", roles)
            pod_set.one_by_one = _exclusive(entry["template"]) or _exclusive(job_set)
            if pod_set.names_gang:
                pod_set.job = ()
            yield pod_set


def _exclusive(holder: Field) -> Delay | None:
    annotations = holder["metadata"]["annotations"]
    if _EXCLUSIVE not in annotations.mapping or _BY_SELECTOR in annotations.mapping:
        return None
    cause = "under exclusive-topology a Job's other pods are made only once its first is bound"
    return Delay(annotations[_EXCLUSIVE].path, cause, f"use {keys.SP_BLOCK} in its place, or have no gang")


def _restarts(job_set: Field, _: int) -> bool:
    return not (job_set["spec"]["suspend"].value or job_set["status"]["terminalState"].text)


ADAPTERS = {
    ("jobset.x-k8s.io", "JobSet"): Adapter(
        _pod_sets,
        resource=("apis/jobset.x-k8s.io/v1alpha2", "jobsets"),
        replaces_gang=_restarts,
        makes_pods_together=True,
    )
}
