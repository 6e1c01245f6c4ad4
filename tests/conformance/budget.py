"""Judges what containers were given, from their environment alone. It reads no annotation."""

import collections
from typing import NamedTuple

import yaml

from tests.conformance.real_nodes import DEVICE_CONFIG
from tests.sandbox.manifests import AMD, CHIPS, containers_of, resources

_TEMPLATES = {
    (chip["commonWord"], template["name"]): template
    for chip in yaml.safe_load(DEVICE_CONFIG.read_text())["vnpus"]["configs"]
    for template in chip["templates"]
}


class Share(NamedTuple):
    """What a container may use of each of its devices: MiB, and a percentage of the cores."""

    devices: list[int]
    memory: int
    cores: float


class Tenant(NamedTuple):
    """A served pod, as it was submitted. `starting` is whether its init containers may still run."""

    pod: dict
    envs: dict[str, dict[str, str]]
    starting: bool


def share_of(chip, env):
    memory, cores, _ = CHIPS[chip]
    if chip == AMD:
        spans = [
            span.partition("-") for span in env["HSA_CU_MASK"].split(";")[0].partition(":")[2].split(",")
        ]
        units = sum(int(last or first) - int(first) + 1 for first, _, last in spans)
        devices = [int(name.rpartition("-")[2]) for name in env["ROCR_VISIBLE_DEVICES"].split(",")]
        return Share(devices, int(env["HIP_DEVICE_MEMORY_LIMIT"].removesuffix("m")), 100 * units / cores)
    devices = [int(number) for number in env["ASCEND_VISIBLE_DEVICES"].split(",")]
    if "ASCEND_VNPU_SPECS" in env:
        template = _TEMPLATES[chip, env["ASCEND_VNPU_SPECS"]]
        return Share(devices, template["memory"], 100 * template["aiCore"] / cores)
    if "NPU_MEM_QUOTA" in env:
        return Share(devices, int(env["NPU_MEM_QUOTA"]), int(env.get("NPU_PRIORITY", 0)))
    return Share(devices, memory, 100)


def flaws(chip, tenants):
    """Each container of one node that got less than it asked, and each device that is past its budget."""
    found, total = [], collections.Counter()
    for tenant in tenants:
        lasting, peak = collections.Counter(), collections.Counter()
        for container in containers_of(tenant.pod):
            limits = container["resources"]["limits"]
            count, memory, cores = (int(limits.get(name, 0)) for name in resources(chip))
            if not count:
                continue
            share = share_of(chip, tenant.envs[container["name"]])
            if (
                len(set(share.devices)) < count
                or share.memory < (memory or CHIPS[chip][0])
                or share.cores < cores
            ):
                found.append(
                    f"{tenant.pod['metadata']['name']}/{container['name']} asked {limits} and got {share}"
                )
            load = collections.Counter()
            for device in share.devices:
                load.update({(device, "memory"): share.memory, (device, "cores"): share.cores})
            if container in tenant.pod["spec"]["containers"] or container.get("restartPolicy") == "Always":
                lasting += load
            elif tenant.starting:
                peak |= lasting + load
        total += peak | lasting
    budget = {"memory": CHIPS[chip][0], "cores": 100}
    return found + [
        f"device {device} hands out {amount:g} of {budget[kind]} {kind}"
        for (device, kind), amount in sorted(total.items())
        if amount > budget[kind]
    ]
