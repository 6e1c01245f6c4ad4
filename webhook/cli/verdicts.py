"""Prints what `check` found, in each of its forms."""

import sys
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from webhook.admission.editor import patched
from webhook.admission.verdict import Verdict
from webhook.cli.manifests import Manifest, Unreadable
from webhook.cli.terminal import Paint, painter, print_as_json
from webhook.cli.yaml_text import as_yaml, diff
from webhook.model.findings import Finding
from webhook.model.text import counted, printable

_DIFF_STYLES = {"+": "green", "-": "red", " ": "dim"}


class Result(Struct):
    manifest: Manifest
    namespace: str
    verdict: Verdict
    forecast: str | None = None

    @property
    def mutated(self) -> Any:
        return patched(self.manifest.value, self.verdict.patch)


def print_text(results: list[Result], unreadable: list[Unreadable]) -> None:
    paint = painter(sys.stdout)
    for result in results:
        verdict = result.verdict
        if verdict.denials or verdict.warnings or verdict.patch or result.forecast:
            lines = list(_findings(result, paint))
            if verdict.patch:
                changes = diff(result.manifest.value, result.mutated)
                lines += [paint(f"  {printable(line)}", _DIFF_STYLES[line[0]]) for line in changes]
            sys.stdout.write("\n".join(lines) + "\n\n")
    if results or not unreadable:
        print(summary(results, unreadable))


def summary(results: list[Result], unreadable: list[Unreadable]) -> str:
    denied = sum(not result.verdict.allowed for result in results)
    changed = sum(bool(result.verdict.patch) for result in results)
    tally = f"{len(results) - denied} admitted ({changed} changed), {denied} denied"
    return f"{counted(len(results), 'object')}: {tally}" + (
        f"; {len(unreadable)} unreadable" if unreadable else ""
    )


def print_yaml(results: list[Result], unreadable: list[Unreadable]) -> None:
    """Prints the mutated manifests, and the findings on standard error. A denied one is unchanged."""
    paint = painter(sys.stderr)
    for result in results:
        if result.verdict.denials or result.verdict.warnings or result.forecast:
            print("\n".join(_findings(result, paint)), file=sys.stderr)
    sys.stdout.write("---\n".join(as_yaml(result.mutated) for result in results))


def print_json(results: list[Result], unreadable: list[Unreadable]) -> None:
    items = [
        {
            "file": result.manifest.file,
            "line": result.manifest.line(),
            "kind": result.manifest.kind,
            "namespace": result.namespace,
            "name": result.manifest.name,
            "allowed": result.verdict.allowed,
            "denials": [_finding_json(finding, result.manifest) for finding in result.verdict.denials],
            "warnings": [_finding_json(finding, result.manifest) for finding in result.verdict.warnings],
            "patch": result.verdict.patch,
            "forecast": result.forecast,
        }
        for result in results
    ]
    errors = [
        {"file": problem.file, "line": problem.line, "message": problem.cause} for problem in unreadable
    ]
    print_as_json({"items": items, "errors": errors})


def _finding_json(finding: Finding, manifest: Manifest) -> dict[str, Any]:
    return {
        "rule": finding.rule,
        "line": manifest.line(finding.path),
        "container": finding.container,
        "field": finding.field,
        "message": finding.message,
    }


def _findings(result: Result, paint: Paint) -> Iterator[str]:
    manifest, verdict = result.manifest, result.verdict
    file = printable(manifest.file)
    if verdict.allowed:
        outcome = paint("admitted with changes" if verdict.patch else "admitted", "green")
    else:
        outcome = paint("denied", "red")
    title = printable(f"{manifest.kind} {result.namespace}/{manifest.name}")
    yield f"{file}:{manifest.line()}: {paint(title, 'bold')}: {outcome}"
    for label, style, findings in (
        ("error", "red", verdict.denials),
        ("warning", "yellow", verdict.warnings),
    ):
        for finding in findings:
            place = f"{file}:{manifest.line(finding.path)}"
            yield f"{place}: {paint(label, style)}: {finding.message} ({finding.rule})"
    if result.forecast:
        yield f"{file}:{manifest.line()}: {paint(result.forecast, 'cyan')}"
