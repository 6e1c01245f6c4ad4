"""Prints what `check` found, in each of its forms."""

import json
import sys
from collections.abc import Iterator
from typing import Any, TextIO

import yaml
from msgspec import Struct

from webhook.admission.verdict import Verdict
from webhook.cli.manifests import Manifest, Unreadable
from webhook.cli.terminal import paint, print_as_json
from webhook.model.findings import Finding
from webhook.model.text import counted, printable


class Result(Struct):
    manifest: Manifest
    namespace: str
    verdict: Verdict
    forecast: str | None = None

    @property
    def mutated(self) -> Any:
        if not self.verdict.patch:
            return self.manifest.value
        import jsonpatch

        # Through JSON, so that containers that share an anchor are patched apart.
        original = json.loads(json.dumps(self.manifest.value))
        return jsonpatch.apply_patch(original, self.verdict.patch, in_place=True)


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        """kubectl reads y, n and 1e3 as other types, where PyYAML sees no need for quotes."""
        ambiguous = text in ("y", "Y", "n", "N") or (text[:1] in "0123456789+-." and _is_number(text))
        return self.represent_scalar("tag:yaml.org,2002:str", text, style="'" if ambiguous else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def _is_number(text: str) -> bool:
    try:
        int(text, 0) if text.lstrip("+-")[:2].lower() in ("0x", "0o", "0b") else float(text)
    except ValueError:
        return False
    return True


def _as_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**16)


def print_text(results: list[Result], unreadable: list[Unreadable]) -> None:
    for result in results:
        verdict = result.verdict
        if verdict.denials or verdict.warnings or verdict.patch or result.forecast:
            _print_findings(result, sys.stdout)
            for line in _diff(result):
                print(paint(line, {"+": "green", "-": "red"}.get(line[2:3], "dim")))
            print()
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
    """Findings go to standard error, and a denied object is printed as it was."""
    for result in results:
        if result.verdict.denials or result.verdict.warnings or result.forecast:
            _print_findings(result, sys.stderr)
    sys.stdout.write("---\n".join(_as_yaml(result.mutated) for result in results))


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


def _print_findings(result: Result, stream: TextIO) -> None:
    manifest, verdict = result.manifest, result.verdict
    file = printable(manifest.file)
    if verdict.allowed:
        outcome = paint("admitted with changes" if verdict.patch else "admitted", "green", stream)
    else:
        outcome = paint("denied", "red", stream)
    title = printable(f"{manifest.kind} {result.namespace}/{manifest.name}")
    print(f"{file}:{manifest.line()}: {paint(title, 'bold', stream)}: {outcome}", file=stream)
    for label, style, findings in (
        ("error", "red", verdict.denials),
        ("warning", "yellow", verdict.warnings),
    ):
        for finding in findings:
            place = f"{file}:{manifest.line(finding.path)}"
            print(f"{place}: {paint(label, style, stream)}: {finding.message} ({finding.rule})", file=stream)
    if result.forecast:
        print(f"{file}:{manifest.line()}: {paint(result.forecast, 'cyan', stream)}", file=stream)


def _diff(result: Result) -> Iterator[str]:
    if not result.verdict.patch:
        return
    from difflib import unified_diff

    before, after = (_as_yaml(value).splitlines() for value in (result.manifest.value, result.mutated))
    lines = list(unified_diff(before, after, n=2, lineterm=""))[3:]
    for line in lines:
        yield "   ..." if line.startswith("@@") else f"  {printable(line)}"
