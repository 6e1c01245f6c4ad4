from collections.abc import Mapping

from webhook.admission.rule import Findings, Rule
from webhook.admission.subject import Subject
from webhook.model.catalogue import Catalogue
from webhook.model.findings import Finding
from webhook.model.node import NodeInfo
from webhook.model.text import quoted
from webhook.wire.objects import Pod
from webhook.wire.requests import containers_of

_HARM = "so the device plugin could give it another pod's devices"


def ungranted(pod: Pod, annotations: Mapping[str, str], node: NodeInfo, catalogue: Catalogue) -> str | None:
    """A resource that the pod asks of HAMi's plugin on this node, and that these annotations do not grant."""
    for name in node.inventories:
        chip = catalogue.chips[name]
        if chip.keys.allocated not in annotations and any(
            container.amount(chip.count_resource) for container in containers_of(pod)
        ):
            return chip.count_resource
    return None


def check_binding(pod: Pod, annotations: Mapping[str, str], node: NodeInfo, catalogue: Catalogue) -> Findings:
    if resource := ungranted(pod, annotations, node, catalogue):
        scheduler = quoted(pod.spec.scheduler_name or "")
        fix = f"create it with no schedulerName, or add {scheduler} to allocateFor in npugate's policy"
        if pod.spec.scheduler_name == "default-scheduler":
            fix = "create it again, where npugate's admission sees it"
        yield Finding(("target", "name"), f"the pod asks for {resource} but has no grant, {_HARM}", fix)


def check_pod(subject: Subject) -> Findings:
    if subject.requests and not subject.allocated_here and (node := subject.pod.spec.node_name):
        problem = f"nodeName is {quoted(node)}, which skips the Binding that grants devices, {_HARM}"
        yield Finding(("spec", "nodeName"), problem, "use a nodeSelector on kubernetes.io/hostname")


RULE = Rule(
    "no-grant",
    "off",
    "Another scheduler's device pod that would reach a node [with no grant](volcano.md#other-schedulers)",
    pod=check_pod,
    binding=check_binding,
)
