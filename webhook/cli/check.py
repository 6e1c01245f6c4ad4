"""npugate check: admission's verdicts on files."""

import argparse
import gc
import sys
from typing import TYPE_CHECKING

from webhook.admission.review import BOTH, Stage, is_opted_out, review_manifest
from webhook.cli.annotations import print_github, print_sarif
from webhook.cli.flags import add_settings_flags, settings_from
from webhook.cli.manifests import Manifest, Unreadable, read_manifests
from webhook.cli.verdicts import Result, print_json, print_text, print_yaml
from webhook.filter.simulation import command_simulation
from webhook.model.policy import Settings
from webhook.wire.requests import UnreadableField

if TYPE_CHECKING:
    from webhook.state.snapshot import Snapshot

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
    # All that is read is kept to the end, so the collector would walk it again and again for nothing.
    gc.disable()
    try:
        return _check(arguments)
    finally:
        gc.enable()


def _check(arguments: argparse.Namespace) -> int:
    snapshot = _load_snapshot(arguments.snapshot) if arguments.snapshot else None
    settings = settings_from(arguments, snapshot.installed if snapshot else {})
    results, unreadable = judge(arguments.sources, arguments.namespace, settings, arguments.skip_other_files)
    if snapshot:
        _add_forecasts(results, snapshot, settings)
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


def _load_snapshot(path: str) -> "Snapshot":
    from webhook.cli.source import load_snapshot  # So that a plain check starts without the scheduling code.

    return load_snapshot(path)


def _add_forecasts(results: list[Result], snapshot: "Snapshot", settings: Settings) -> None:
    from webhook.report.forecast import IN_A_COMMAND, forecast

    simulation = command_simulation(snapshot.cache(settings))
    for result in results:
        for batch in result.verdict.pods:
            snapshot.resolve_priority(batch.pod)
        if result.verdict.allowed:
            outcome = forecast(simulation, result.verdict, result.namespace, snapshot.taken, IN_A_COMMAND)
            result.forecast = ". ".join(filter(None, (str(outcome), outcome.warning))) if outcome else None
