"""Flags that several commands share."""

import argparse
import re
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from webhook.config import load_settings
from webhook.model.errors import InputError
from webhook.model.policy import Settings
from webhook.model.text import quoted, whole_number
from webhook.wire.objects import NOTHING
from webhook.wire.preferences import read_device_policy, read_node_policy

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_DURATION_PART = r"([0-9]{1,9}(?:\.[0-9]+)?)(ms|s|m|h)"


def add_settings_flags(parser: argparse.ArgumentParser, of_role: bool = False) -> None:
    """Adds the settings. The help of a command other than `serve` offers only the two files."""
    others = None if of_role else "The other settings of `npugate serve scheduler --help` work here too."
    group = parser.add_argument_group("settings", others)
    group.add_argument("--config", metavar="F", help="npugate's policy file")
    group.add_argument(
        "--device-config-file", metavar="F", help="HAMi's device-config.yaml, or its ConfigMap"
    )

    def add(flag: str, help: str, **options: Any) -> None:
        group.add_argument(flag, help=help if of_role else argparse.SUPPRESS, **options)

    add("--scheduler-name", metavar="NAME", help="default: npugate")
    add(
        "--node-scheduler-policy",
        dest="node_policy",
        metavar="POLICY",
        type=_checked_by(read_node_policy),
        help="least-waste (default), binpack or spread",
    )
    add(
        "--gpu-scheduler-policy",
        dest="device_policy",
        metavar="POLICY",
        type=_checked_by(read_device_policy),
        help="least-waste (default), spread, binpack, numa or mutex, or several with commas",
    )
    for flag, meaning in (
        ("--preemption", "pods may displace those of lower priority"),
        ("--admission-only", "the scheduler is not npugate's, and knows no gangs"),
        ("--kueue", "serve Kueue's admission check, and take queued jobs for gangs"),
        ("--evict-partial-gangs", "evict a gang that is still partial after --gang-timeout"),
        ("--replace-failed", "evict a pod whose device has failed, once its replacement has room"),
    ):
        add(flag, action="store_true", default=None, help=meaning)
    add(
        "--cordon-after",
        metavar="COUNT",
        type=_count,
        help="cordon a device that has failed this often within a day; 0 never does (default: 3)",
    )
    for flag, meaning in (
        (
            "--reserve-after",
            "reserve room for a request that has waited this long; 0 never does (default: 10m)",
        ),
        ("--reserve-for", "give that room up if it has not come free in this time (default: 2h)"),
        ("--gang-timeout", "reserve room this long for a gang's missing members (default: 2m)"),
    ):
        add(flag, metavar="DURATION", type=duration, help=meaning)


def add_lock_timeout_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--node-lock-timeout",
        metavar="DURATION",
        type=duration,
        default="5m",
        help="how long a pod that its plugin never serves holds a node up (default: 5m)",
    )


def overrides(arguments: argparse.Namespace, installed: Mapping[str, str] = NOTHING) -> dict[str, Any]:
    """The fields of Settings that flags give: those on the command line, else those that the chart gave."""
    parser = argparse.ArgumentParser(prog="the installed flags", allow_abbrev=False, add_help=False)
    add_settings_flags(parser)
    of_chart, _ = parser.parse_known_args(installed.get("flags", "").split())
    return {
        field: value
        for source in (of_chart, arguments)
        for field in vars(of_chart).keys() & Settings.__struct_fields__
        if (value := getattr(source, field)) is not None
    }


def settings_from(arguments: argparse.Namespace, installed: Mapping[str, str] = NOTHING) -> Settings:
    loaded = load_settings(arguments.config, arguments.device_config_file, installed)
    return replace(loaded, **overrides(arguments, installed))


def duration(text: str) -> float:
    """Reads a duration in Go's spelling, as seconds."""
    if text != "0" and not re.fullmatch(f"({_DURATION_PART})+", text):
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not a duration; write one like 30s, 5m or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION_PART, text))


def _count(text: str) -> int:
    if (number := whole_number(text)) is None:
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not a count; write a whole number such as 3")
    return number


def _checked_by(read: Callable[[str], object]) -> Callable[[str], str]:
    def checked(text: str) -> str:
        try:
            read(text)
        except InputError as fix:
            raise argparse.ArgumentTypeError(f"{quoted(text)} is no policy; {fix}") from None
        return text.strip()

    return checked
