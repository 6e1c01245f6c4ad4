"""Prints what `check` found for CI systems, which show each finding beside its line."""

from collections.abc import Iterator
from pathlib import PurePath
from typing import Any, NamedTuple
from urllib.parse import quote

from webhook import __version__
from webhook.admission.rules import RULES
from webhook.cli.manifests import Unreadable
from webhook.cli.terminal import print_as_json
from webhook.cli.verdicts import Result, summary
from webhook.model.text import printable

_OTHER_RULES = {
    "unreadable": "A file or field that cannot be read",
    "forecast": "Whether it would run on the cluster of the snapshot",
}
_GITHUB_MESSAGE = str.maketrans({"%": "%25"})
_GITHUB_PROPERTY = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})


class _Annotation(NamedTuple):
    level: str  # As SARIF names them.
    rule: str
    file: str
    line: int
    message: str


def print_github(results: list[Result], unreadable: list[Unreadable]) -> None:
    for level, rule, file, line, message in _annotations(results, unreadable):
        command = "notice" if level == "note" else level
        place = f"file={printable(file).translate(_GITHUB_PROPERTY)},line={line},title={rule}"
        print(f"::{command} {place}::{printable(message).translate(_GITHUB_MESSAGE)}")
    print(summary(results, unreadable))


def print_sarif(results: list[Result], unreadable: list[Unreadable]) -> None:
    descriptions = {name: rule.finds for name, rule in RULES.items()} | _OTHER_RULES
    rules = [{"id": name, "shortDescription": {"text": text}} for name, text in descriptions.items()]
    run = {
        "tool": {"driver": {"name": "npugate", "version": __version__, "rules": rules}},
        "results": [_sarif_result(annotation) for annotation in _annotations(results, unreadable)],
    }
    print_as_json(
        {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}
    )


def _sarif_result(annotation: _Annotation) -> dict[str, Any]:
    path = PurePath(annotation.file)
    uri = path.as_uri() if path.is_absolute() else quote(path.as_posix(), errors="surrogateescape")
    place = {"artifactLocation": {"uri": uri}, "region": {"startLine": annotation.line}}
    return {
        "ruleId": annotation.rule,
        "level": annotation.level,
        "message": {"text": annotation.message},
        "locations": [{"physicalLocation": place}],
    }


def _annotations(results: list[Result], unreadable: list[Unreadable]) -> Iterator[_Annotation]:
    for result in results:
        manifest = result.manifest
        for level, findings in ("error", result.verdict.denials), ("warning", result.verdict.warnings):
            for finding in findings:
                yield _Annotation(
                    level, finding.rule, manifest.file, manifest.line(finding.path), finding.message
                )
        if result.forecast:
            level = "note" if result.forecast.startswith("fits now") else "warning"
            yield _Annotation(level, "forecast", manifest.file, manifest.line(), result.forecast)
    for problem in unreadable:
        yield _Annotation("error", "unreadable", problem.file, problem.line or 1, problem.cause)
