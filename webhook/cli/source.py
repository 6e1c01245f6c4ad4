"""Where the reports get their cluster from: a kubeconfig, or a snapshot file."""

import argparse
import sys
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from webhook.cli.flags import add_settings_flags, settings_from
from webhook.config import read_file
from webhook.model.errors import InputError
from webhook.model.policy import Settings
from webhook.model.text import printable
from webhook.state.snapshot import Snapshot, read_snapshot

if TYPE_CHECKING:
    from webhook.kube.api import Api

T = TypeVar("T")

_LARGEST_SNAPSHOT = 2 * 2**30


def add_source_flags(
    parser: argparse.ArgumentParser, namespace_help: str | None, forms: tuple[str, ...]
) -> None:
    parser.set_defaults(namespace=None)
    if namespace_help:
        scope = parser.add_mutually_exclusive_group()
        scope.add_argument("-n", "--namespace", help=namespace_help)
        scope.add_argument("-A", "--all-namespaces", action="store_true", help="look in every namespace")
    parser.add_argument("-o", "--output", choices=forms, default=forms[0], help="default: %(default)s")
    parser.add_argument(
        "--snapshot", metavar="F", help="read this file instead of a cluster; - is standard input"
    )
    add_cluster_flags(parser)


def add_cluster_flags(parser: argparse.ArgumentParser) -> None:
    source = parser.add_argument_group("cluster")
    source.add_argument("--kubeconfig", metavar="F", help="default: $KUBECONFIG, else ~/.kube/config")
    source.add_argument("--context", metavar="NAME", help="the kubeconfig context to use")
    source.add_argument(
        "--installed-in",
        metavar="NAMESPACE",
        default="npugate-system",
        help="whose settings apply where no flag gives them (default: %(default)s)",
    )
    add_settings_flags(parser)


def load_snapshot(path: str) -> Snapshot:
    try:
        return read_snapshot(read_file(path, _LARGEST_SNAPSHOT), time.time())
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_cluster(
    arguments: argparse.Namespace, also_pod: str | None = None
) -> tuple[Snapshot, Settings, str]:
    """The snapshot, settings and namespace that apply: the flags', else the cluster's and context's."""
    if arguments.snapshot:
        snapshot = load_snapshot(arguments.snapshot)
        warn_of_defaults(arguments, snapshot.installed)
        return snapshot, settings_from(arguments, snapshot.installed), arguments.namespace or "default"
    import asyncio

    from webhook.kube.collect import collect  # The client takes half a second to import.

    try:
        snapshot, settings, namespace = asyncio.run(
            collect(
                arguments.kubeconfig,
                arguments.context,
                arguments.installed_in,
                partial(settings_from, arguments),
                _progress,
                also_pod,
            )
        )
    finally:
        _show("")
    warn_of_defaults(arguments, snapshot.installed)
    return snapshot, settings, arguments.namespace or namespace


def warn_of_defaults(arguments: argparse.Namespace, installed: Mapping[str, str]) -> None:
    if not (installed or arguments.config):
        why = (
            "the snapshot holds none; see --config"
            if arguments.snapshot
            else f"the ConfigMap {arguments.installed_in}/npugate is absent or may not be read; "
            "see --installed-in"
        )
        print(printable(f"npugate: using the default settings, since {why}"), file=sys.stderr)


def ask_cluster(arguments: argparse.Namespace, ask: "Callable[[Api], Awaitable[T]]") -> T:
    """Connects as the flags say, and runs `ask`. A call that fails is the user's to mend."""
    import asyncio

    from webhook.kube.api import ApiError, connect

    async def connected() -> T:
        in_cluster = getattr(arguments, "in_cluster", False)
        async with connect(
            kubeconfig=arguments.kubeconfig, context=arguments.context, in_cluster=in_cluster
        ) as api:
            return await ask(api)

    try:
        return asyncio.run(connected())
    except ApiError as error:
        fixes = {0: "check the kubeconfig and --context", 401: "log in again", 403: "ask for that right"}
        raise InputError(f"{error}; {fixes.get(error.status, 'check the name')}") from None


def _progress(plural: str, count: int) -> None:
    _show(f"reading {plural}: {count}")


def _show(status: str) -> None:
    if sys.stderr.isatty():
        print(f"\r{status:<40}\r{status}", end="", file=sys.stderr, flush=True)
