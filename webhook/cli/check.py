"""npugate check: admission's verdicts on files."""

import argparse
import sys

from webhook.admission.review import BOTH, Stage, is_opted_out, review_manifest
from webhook.cli.annotations import print_github, print_sarif
from webhook.cli.flags import add_settings_flags, settings_from
from webhook.cli.manifests import Manifest, Unreadable, read_manifests
from webhook.cli.verdicts import Result, print_json, print_text, print_yaml
from webhook.model.policy import Settings
from webhook.wire.requests import UnreadableField

_PRINTERS = {
    "text": print_text,
    "json": print_json,
    "yaml": print_yaml,
    "sarif": print_sarif,
    "github": print_github,
}
_OPTED_OUT = Stage(mutates=True, validates=True, allocations_only=True)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits 0 if all is admitted, 1 if something is denied, 2 if something cannot be read."
    parser.add_argument(
        "sources", metavar="FILE|DIR|-", nargs="+", help="YAML or JSON manifests; - is standard input"
    )
    parser.add_argument(
        "-o",
        "--output",
        choices=_PRINTERS,
        default="text",
        help="findings and a diff, JSON, the mutated manifests, SARIF, or annotations for GitHub Actions",
    )
    parser.add_argument("-n", "--namespace", default="default", help="for objects that name none")
    parser.add_argument("--snapshot", metavar="F", help="also say whether each would run on this cluster")
    parser.add_argument(
        "--skip-other-files",
        action="store_true",
        help="pass over files that hold no Kubernetes object, as in a folder",
    )
    add_settings_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    settings = settings_from(arguments)
    results, unreadable = judge(arguments.sources, arguments.namespace, settings, arguments.skip_other_files)
    if arguments.snapshot:
        _add_forecasts(results, arguments.snapshot, settings)
    _PRINTERS[arguments.output](results, unreadable)
    for problem in unreadable:
        print(f"npugate: {problem}", file=sys.stderr)
    return 2 if unreadable else int(any(not result.verdict.allowed for result in results))


def judge(
    sources: list[str], default_namespace: str, settings: Settings, skip_others: bool = False
) -> tuple[list[Result], list[Unreadable]]:
    found = list(read_manifests(sources, skip_others))
    if not found and not skip_others:
        # Such as the output of a command that failed.
        found = [Unreadable(", ".join(sources), None, "holds no Kubernetes object; check what wrote it")]
    manifests = [item for item in found if isinstance(item, Manifest)]
    unreadable = [item for item in found if isinstance(item, Unreadable)]
    opted_out = {
        manifest.name
        for manifest in manifests
        if manifest.kind == "Namespace" and is_opted_out(manifest.metadata.get("labels"))
    }
    results = []
    for manifest in manifests:
        namespace = manifest.namespace(default_namespace)
        stage = _OPTED_OUT if namespace in opted_out else BOTH
        try:
            results.append(
                Result(manifest, namespace, review_manifest(manifest.value, namespace, settings, stage))
            )
        except UnreadableField as error:
            unreadable.append(Unreadable(manifest.file, manifest.line(error.path), str(error)))
    return results, unreadable


def _add_forecasts(results: list[Result], path: str, settings: Settings) -> None:
    # Imported here, so that a plain check starts without the scheduling code.
    from webhook.cli.source import load_snapshot
    from webhook.filter.choose import Chooser
    from webhook.report.forecast import forecast, unoffered

    snapshot = load_snapshot(path)
    chooser = Chooser(snapshot.ledger(settings))
    for result in results:
        verdict = result.verdict
        if not verdict.allowed:
            continue
        for pod, _ in verdict.pods:
            snapshot.resolve_priority(pod)
        outcome = unoffered(verdict.foreign, chooser.ledger)
        if outcome := outcome or forecast(chooser, verdict.pods, result.namespace, snapshot.taken):
            result.forecast = str(outcome)
