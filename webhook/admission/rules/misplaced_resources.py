from collections.abc import Iterator

from webhook.admission.rule import Findings, Rule
from webhook.admission.workloads import Field, Workload
from webhook.model.findings import Finding, field_name
from webhook.model.text import printable, shortened

_SECTIONS = ("limits", "requests")


def check(workload: Workload) -> Findings:
    for pod_set in workload.pod_sets:
        if pod_set.bare or not pod_set.containers:
            continue
        for amounts, container in _unread_amounts(pod_set.spec, pod_set.containers, pod_set.init_containers):
            if amounts.value and (names := workload.device_names(amounts.mapping)):
                name = printable(shortened(names[0], 64))
                problem = f"{name} is under {field_name(amounts.path)}, where no container gets it"
                home = field_name((*container.path, "resources", "limits"))
                yield Finding((*amounts.path, names[0]), problem, f"move it to {home}")
                break


def _unread_amounts(spec: Field, apps: list[Field], inits: list[Field]) -> Iterator[tuple[Field, Field]]:
    """Each place where amounts are put by mistake, with the container that was meant."""
    for section in _SECTIONS:
        yield spec["resources"][section], apps[0]
    for container in (*apps, *inits):
        for section in _SECTIONS:
            yield container[section], container
            yield container["resource"][section], container
        resources = container["resources"]
        yield resources, container
        for key in resources.mapping:
            if key not in _SECTIONS:
                yield resources[key], container


RULE = Rule(
    "misplaced-resources",
    "warn",
    "Devices that no container gets: beside the containers or KServe's `model`, or not under `limits`",
    manifest=check,
)
