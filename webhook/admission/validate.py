"""The rules that judge a pod as it stands. Whether a finding denies or warns is the policy's business."""

from collections.abc import Callable, Iterator

from webhook.admission.amounts import differing_request
from webhook.admission.mutate import VISIBLE_DEVICES
from webhook.admission.subject import Subject
from webhook.model.catalogue import FULL_CORES, HAMI_CORE, MIB, TEMPLATE, Dimension
from webhook.model.errors import InputError
from webhook.model.findings import Finding
from webhook.model.text import nearest, quoted
from webhook.wire import keys
from webhook.wire.preferences import read_device_policy, read_node_policy, read_weights
from webhook.wire.requests import Request

Findings = Iterator[Finding]

_MOST_SUGGESTIONS = 8
_POLICY_READERS: dict[str, Callable[[str], object]] = {
    keys.NODE_POLICY: read_node_policy,
    keys.DEVICE_POLICY: read_device_policy,
    keys.WEIGHTS: read_weights,
}


def _finding(rule: str, request: Request, dimension: Dimension, but: str, fix: str) -> Finding:
    problem = f"{request.chip.resource(dimension)} is {getattr(request, dimension)}, but {but}"
    return Finding(rule, request.path(dimension), problem, fix, request.member.name)


def whole_amounts(subject: Subject, request: Request) -> Findings:
    for dimension, amount in request.amounts():
        if amount < 0 or not isinstance(amount, int):
            fix = f"round it to {max(round(amount), 1)}" if amount > 0 else "ask for 1 or more"
            if dimension == "count" and 0 < amount < 1 and request.chip.memory_resource:
                fix = f"for part of a device ask for 1, with {request.chip.memory_resource}"
            yield _finding("invalid-amount", request, dimension, "it must be whole and not negative", fix)
        if (requested := differing_request(request, dimension)) is not None:
            but = f"its request is {requested}"
            yield _finding(
                "request-differs", request, dimension, but, "make them equal, or give only the limit"
            )


def device_count(subject: Subject, request: Request) -> Findings:
    chip, count = request.chip, request.count
    if not count:
        dimension: Dimension = "memory" if request.memory else "cores"
        fix = f"add {chip.count_resource}: {2 if chip.paired else 1}"
        yield _finding("missing-count", request, dimension, "no device is asked for", fix)
    elif count > chip.max_per_node:
        but = f"a node has at most {chip.max_per_node}"
        yield _finding("count-too-large", request, "count", but, "ask for fewer, and run more pods")
    elif chip.paired and isinstance(count, int) and count > 0 and count % 2:
        fix = "ask for 2" if count == 1 else f"ask for {count - 1} or {count + 1}"
        yield _finding("odd-count", request, "count", "its dies only work in pairs", fix)


def core_range(subject: Subject, request: Request) -> Findings:
    cores = request.cores
    if cores is not None and (cores > FULL_CORES or (cores == 0 and request.chip.compute_units)):
        but = "it is a percentage of each device"
        yield _finding("cores-out-of-range", request, "cores", but, "ask for 1 to 100, or leave it out")


def memory_size(subject: Subject, request: Request) -> Findings:
    chip, memory = request.chip, request.memory or 0
    # A hami-core node may advertise more memory than it has, so only Fit can judge those.
    bounded = chip.has_modes and subject.mode != HAMI_CORE
    if bounded and memory * chip.memory_factor > chip.memory_capacity:
        but = f"a device has {chip.memory_capacity} MiB"
        fix = f"it counts for each device, so ask for at most {chip.memory_capacity // chip.memory_factor}"
        yield _finding("memory-too-large", request, "memory", but, fix)
    elif memory >= MIB:
        but = "no device has that many MiB"
        yield _finding("memory-too-large", request, "memory", but, "give MiB for each device, such as 16384")


def template_limits(subject: Subject, request: Request) -> Findings:
    chip = request.chip
    if not chip.has_modes or subject.mode not in (TEMPLATE, None):
        return
    if (request.cores or 0) > 0:
        fix = f"remove it, or set {keys.MODE} to {HAMI_CORE}"
        yield _finding("cores-in-template-mode", request, "cores", "a template fixes its own cores", fix)
    count, memory = request.count or 0, request.memory or 0
    if count <= 0 or memory <= 0 or not chip.template_for(chip.mebibytes(memory)):
        return
    if chip.paired:
        but = "a template slice cannot use paired dies"
        fix = f"slices need separated dies (superPod: false in the device config) or {keys.MODE}: {HAMI_CORE}"
        yield _finding("multi-device-slice", request, "memory", but, fix)
    elif count > 1:
        but = f"a template slice cannot span {count} devices"
        fix = f"ask for 1 {chip.count_resource}, remove the memory, or set {keys.MODE} to {HAMI_CORE}"
        yield _finding("multi-device-slice", request, "memory", but, fix)


def known_mode(subject: Subject) -> Findings:
    modes = subject.settings.policy.modes
    if subject.mode is not None and subject.mode not in modes:
        problem = f"{keys.MODE} is {quoted(subject.mode)}, which is no mode"
        yield Finding(
            "unknown-mode", ("metadata", "annotations", keys.MODE), problem, f"use {' or '.join(modes)}"
        )


def no_node_name(subject: Subject) -> Findings:
    if node := subject.pod.spec.node_name:
        problem = f"nodeName is {quoted(node)}, which skips the scheduler that grants devices"
        yield Finding(
            "node-name", ("spec", "nodeName"), problem, "use a nodeSelector on kubernetes.io/hostname"
        )


def no_privileged(subject: Subject) -> Findings:
    for member in subject.members:
        context = member.container.security_context
        if context and context.privileged:
            path = (*member.path, "securityContext", "privileged")
            problem = "privileged is true, which opens every device on the node to it"
            yield Finding(
                "privileged", path, problem, "remove it, and add only the capabilities needed", member.name
            )


def readable_policies(subject: Subject) -> Findings:
    annotations = subject.pod.annotations
    for key, read in _POLICY_READERS.items():
        if text := annotations.get(key):
            try:
                read(text)
            except InputError as fix:
                problem = f"{key} is {quoted(text)}, which cannot be read"
                yield Finding("malformed-policy", ("metadata", "annotations", key), problem, str(fix))


def looks_like_ascend(resource: str) -> bool:
    return resource.lower().startswith("huawei.com/ascend")


def known_resources(subject: Subject) -> Findings:
    known = subject.settings.catalogue.resources
    suggestions = _MOST_SUGGESTIONS
    # AMD's stock plugin has names of its own, so these are suspect only beside one of ours.
    beside_amd = any(request.chip.compute_units for request in subject.requests)
    for member in subject.members:
        resources = member.container.resources
        if resources is None:
            continue
        for name in {**(resources.limits or {}), **(resources.requests or {})}:
            if name not in known and (
                looks_like_ascend(name) or (beside_amd and name.startswith("amd.com/gpu"))
            ):
                # Never an alias: huawei.com/Ascend910 means different chips on different clusters.
                fix = (
                    f"the nearest is {nearest(name, known)}"
                    if known and suggestions > 0
                    else "check its spelling"
                )
                suggestions -= 1
                path = (*member.path, "resources", "limits", name)
                yield Finding(
                    "unknown-resource", path, f"{quoted(name)} is not in the catalogue", fix, member.name
                )


def no_visible_devices(subject: Subject) -> Findings:
    for member in {request.member.position: request.member for request in subject.ascend_requests}.values():
        for index, entry in enumerate(member.container.env or ()):
            if entry.name == VISIBLE_DEVICES:
                problem = f"{VISIBLE_DEVICES} is set, which overrides the devices granted"
                yield Finding(
                    "visible-devices-env", (*member.path, "env", index), problem, "remove it", member.name
                )


def plugin_limits(subject: Subject) -> Findings:
    firsts: dict[str, Request] = {}
    for request in subject.requests:
        first = firsts.setdefault(request.chip.name, request)
        if first is request:
            continue
        if request.chip.compute_units:
            problem = "the AMD plugin fails a pod's second GPU container"
            fix = "give it a pod of its own"
            yield Finding("second-amd-container", request.path("count"), problem, fix, request.member.name)
        elif (request.memory, request.cores or 0) != (first.memory, first.cores or 0):
            problem = f"its slice differs from that of {quoted(first.member.name)}"
            fix = "on one NPU both would get the last one's, so make them equal"
            yield Finding("unequal-slices", request.path("memory"), problem, fix, request.member.name)


AMOUNT_RULES = (whole_amounts, device_count, core_range, memory_size)
_REQUEST_RULES = (*AMOUNT_RULES, template_limits)
_DEVICE_POD_RULES = (known_mode, no_visible_devices, plugin_limits)
_PLACEMENT_RULES = (no_node_name, no_privileged, readable_policies)


def validate(subject: Subject) -> list[Finding]:
    findings = list(known_resources(subject))
    if not subject.requests:
        return findings
    for request in subject.requests:
        for request_rule in _REQUEST_RULES:
            findings += request_rule(subject, request)
    for pod_rule in _DEVICE_POD_RULES + _PLACEMENT_RULES if subject.ours else _DEVICE_POD_RULES:
        findings += pod_rule(subject)
    return findings
