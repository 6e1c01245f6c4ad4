from webhook.admission import mindcluster
from webhook.admission.rule import Findings, Rule
from webhook.admission.workloads import Workload
from webhook.model.findings import Finding
from webhook.model.text import nearest, quoted

_MOST_KEYS = 64


def check(workload: Workload) -> Findings:
    if workload.kind != ("", "ResourceQuota"):
        return
    hard = workload.manifest["spec"]["hard"]
    for key, amount in list(hard.mapping.items())[:_MOST_KEYS]:
        enforced = _enforced_key(key, workload)
        if enforced != key and str(hard.mapping.get(enforced)) != str(amount):
            problem = f"nothing enforces a quota on {quoted(key)}"
            yield Finding((*hard.path, key), problem, f"write {enforced}")


def _enforced_key(key: str, workload: Workload) -> str:
    name = key.removeprefix("limits.").removeprefix("requests.")
    if not workload.device_names([name]):
        return key
    settings = workload.settings
    known = settings.catalogue.resources | settings.aliases.resources
    if name not in known and name not in mindcluster.FAMILIES and not mindcluster.names_one_chip(name):
        name = nearest(name, [*known, *mindcluster.FAMILIES])
    # The API server enforces requests on anything. Of the schedulers, only npugate's limits a count.
    is_count = name not in known or known[name][1] == "count"
    counts = (
        key.startswith("limits.") and name in settings.catalogue.resources and not settings.admission_only
    )
    by_scheduler = not key.startswith("requests.") and (counts or not is_count)
    return f"{'limits' if by_scheduler else 'requests'}.{name}"


RULE = Rule(
    "unenforced-quota",
    "warn",
    "A ResourceQuota key for devices that [nothing enforces](scheduling.md#quota)",
    manifest=check,
)
