"""What admission decides, and how the rules' findings become that."""

from collections.abc import Callable, Iterable

from msgspec import Struct

from webhook.admission.editor import Operation
from webhook.admission.rules import RULES
from webhook.admission.workloads.adapter import Rollout
from webhook.model.findings import Finding
from webhook.model.policy import Policy
from webhook.wire.objects import Pod

Checks = list[tuple[str, Callable[..., Iterable[Finding]]]]

_MOST_FAULTS_LISTED = 100


class Batch(Struct):
    """New pods that are alike, as admission leaves them."""

    pod: Pod
    count: int
    mode_setting: str | None = None  # What its mode comes from, if that may be a default.
    gang: str = ""  # Batches with the same one make their gangs together.
    per_gang: int = 0  # How many of it each gang has. 0: all.
    joins_running_gang: bool = False
    per_workload: int = 1  # How many of it Kueue admits together.
    least: int = 0  # How few it may admit in place of those, if it may lower their number.


class Verdict(Struct):
    denials: list[Finding] = []
    warnings: list[Finding] = []
    patch: list[Operation] = []
    pods: list[Batch] = []  # Those that npugate would schedule.
    rollout: Rollout | None = None  # Set if they replace a workload's running pods.
    # The device resources asked for that are not in the catalogue.
    foreign: list[str] = []

    @property
    def allowed(self) -> bool:
        return not self.denials

    @property
    def denial_message(self) -> str:
        faults = [
            f"{fault.message} ({fault.rule}, at {fault.field})"
            for fault in self.denials[:_MOST_FAULTS_LISTED]
        ]
        if len(self.denials) == 1:
            return faults[0]
        if len(self.denials) > len(faults):
            faults.append(f"and {len(self.denials) - len(faults)} more; npugate check lists them all")
        return "\n- ".join([f"{len(self.denials)} faults:", *faults])


def verdict_on(findings: list[Finding], policy: Policy, namespace: str) -> Verdict:
    verdict = Verdict()
    if len(findings) > 1:  # Pod templates that share an annotation give the same finding about it.
        findings = list({(each.rule, each.path, each.message): each for each in findings}.values())
    for finding in findings:
        action = policy.action(finding.rule, namespace) or RULES[finding.rule].default
        if action != "off":
            (verdict.denials if action == "deny" and not finding.doubtful else verdict.warnings).append(
                finding
            )
    if verdict.denials:
        verdict.warnings = [each for each in verdict.warnings if not RULES[each.rule].tells_of_change]
    return verdict


def checks_of(what: str, groups: bool = True) -> Checks:
    """Every rule's check of a request, pod, job, manifest, write or binding."""
    rules = [rule for rule in RULES.values() if groups or not rule.about_groups]
    return [(rule.name, check) for rule in rules if (check := getattr(rule, what))]


def run(checks: Checks, *judged: object) -> list[Finding]:
    findings = []
    for name, check in checks:
        for finding in check(*judged):
            finding.rule = name
            findings.append(finding)
    return findings
