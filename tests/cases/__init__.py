"""The case files, and the pods that they describe."""

from pathlib import Path

import yaml

from tests.sandbox import manifests
from tests.sandbox.manifests import AMD, MODE


def load(name):
    return yaml.safe_load(Path(__file__).with_name(f"{name}.yaml").read_text())


def admission_pod(case, name="case"):
    containers = [
        each["ask"] | {key: each[key] for key in each.keys() - {"ask"}} for each in case["containers"]
    ]
    return manifests.pod(
        name,
        *containers,
        annotations=case.get("annotations"),
        labels=case.get("labels"),
        **case.get("spec", {}),
    )


def fit_node(case, name):
    return manifests.node(name, **{"devmem": 65536, "devcore": 20, "slots": 8} | case["node"])


def fit_pod(case, step, name, node):
    """A step's pod, as it would be after admission, for the node of this name."""
    chip = case["node"]["chip"]
    annotations = {}
    if mode := step.get("mode", "hami-core" if case["node"].get("soft") else None):
        annotations[MODE] = mode
    if "pin" in step:
        annotations[manifests.pin_key(chip)] = ",".join(f"{node}-{index}" for index in step["pin"])
    return manifests.pod(name, *(_limits(chip, each) for each in step["containers"]), annotations=annotations)


def _limits(chip, container):
    kind = {"kind": container.get("kind", "app")}
    if container.get("count") == 0:
        return kind
    if chip == AMD:
        names = {"count": "amd.com/gpu", "memory": "amd.com/gpumem", "core": "amd.com/gpucores"}
        amounts = {"count": 1} | container
    else:
        names = {"count": chip, "memory": f"{chip}-memory", "core": f"{chip}-core"}
        amounts = {"count": 1, "memory": 65536} | container
    return kind | {names[key]: amount for key, amount in amounts.items() if key in names}
