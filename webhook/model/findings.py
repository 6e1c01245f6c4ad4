"""What admission has to say about a pod."""

from typing import Literal

from msgspec import Struct

from webhook.model.text import printable, quoted, shortened

Action = Literal["deny", "warn", "off"]
Path = tuple[str | int, ...]


class Finding(Struct):
    path: Path
    problem: str
    fix: str
    container: str | None = None
    doubtful: bool = False  # It only warns, even under a rule that denies.
    rule: str = ""  # Set by whatever ran the rule.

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
