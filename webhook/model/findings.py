"""What admission has to say about a pod."""

from typing import Literal

from msgspec import Struct

from webhook.model.text import printable, quoted, shortened

Action = Literal["deny", "warn", "off"]
Path = tuple[str | int, ...]

# Every rule's stable name, with what it does unless the policy says otherwise.
RULES: dict[str, Action] = {
    "odd-count": "deny",
    "count-too-large": "deny",
    "invalid-amount": "deny",
    "request-differs": "deny",
    "missing-count": "deny",
    "cores-out-of-range": "deny",
    "memory-too-large": "deny",
    "unknown-mode": "deny",
    "cores-in-template-mode": "deny",
    "multi-device-slice": "deny",
    "node-name": "deny",
    "privileged": "deny",
    "malformed-policy": "deny",
    "allocation-annotations": "deny",
    "unknown-resource": "warn",
    "visible-devices-env": "warn",
    "unequal-slices": "warn",
    "second-amd-container": "warn",
    "selector-conflict": "warn",
    "count-rounded": "warn",
    "memory-in-bytes": "warn",
    "memory-rounded": "warn",
    "allocation-removed": "warn",
}


class Finding(Struct, frozen=True):
    rule: str
    path: Path
    problem: str
    fix: str
    container: str | None = None

    @property
    def message(self) -> str:
        subject = "" if self.container is None else f"container {quoted(self.container)}: "
        return f"{subject}{self.problem}; {self.fix}"

    @property
    def field(self) -> str:
        return field_name(self.path)


def field_name(path: Path) -> str:
    """A path as Kubernetes prints it: spec.containers[0].resources.limits[amd.com/gpu]."""
    steps = (
        f".{step}" if isinstance(step, str) and step.isidentifier() else f"[{shortened(str(step), 96)}]"
        for step in path
    )
    return printable("".join(steps).removeprefix("."))
