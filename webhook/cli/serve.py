"""npugate serve admission, and npugate serve scheduler."""

import argparse
import re
from collections.abc import Coroutine
from typing import Any

import uvloop

from webhook.cli.flags import add_lock_timeout_flag, add_settings_flags, duration, overrides
from webhook.model.errors import InputError
from webhook.model.text import quoted
from webhook.server.logs import configure_logging
from webhook.server.role import RoleOptions
from webhook.server.transport import Address


def configure(parser: argparse.ArgumentParser) -> None:
    roles = parser.add_subparsers(dest="role", metavar="ROLE", required=True)
    admission = roles.add_parser("admission", help="The admission webhook, over HTTPS", allow_abbrev=False)
    _add_role_flags(admission, "127.0.0.1:8443")
    managed = admission.add_argument_group("self-managed certificates")
    managed.add_argument(
        "--tls-secret", metavar="NAME", help="keep a CA and pair in this Secret of --namespace"
    )
    managed.add_argument("--webhook-configuration", metavar="NAME", help="whose caBundle to keep right")
    managed.add_argument("--tls-host", metavar="HOST", action="append", help="a name to certify; repeatable")
    managed.add_argument(
        "--tls-lifetime", metavar="DURATION", type=duration, default="2160h", help="default: 2160h"
    )

    scheduler = roles.add_parser("scheduler", help="The kube-scheduler extender", allow_abbrev=False)
    _add_role_flags(scheduler, "127.0.0.1:9444")
    scheduler.add_argument(
        "--client-ca", metavar="F", help="require client certificates; needed off loopback"
    )
    details = scheduler.add_mutually_exclusive_group()
    for detail, effect in (
        ("legacy", "export HAMi's old metric names too"),
        ("compact", "export no series for single devices or containers"),
    ):
        details.add_argument(
            f"--{detail}-metrics", dest="metrics_detail", action="store_const", const=detail, help=effect
        )
    details.add_argument(
        "--anonymous-status",
        dest="metrics_detail",
        action="store_const",
        const="anonymous",
        help="name no pod or gang on the status port: compact metrics, and no API",
    )
    scheduler.set_defaults(metrics_detail="full")
    scheduler.add_argument(
        "--metrics-lease", metavar="NAME", help="only this Lease's holder exports allocations"
    )
    scheduler.add_argument(
        "--plugin-config",
        metavar="NAMESPACE/NAME/KEY",
        type=_config_map_key,
        help="the device plugin's ConfigMap, to notice when it differs from --device-config-file",
    )


def _config_map_key(text: str) -> str:
    if not re.fullmatch(r"[^/]+/[^/]+/[^/]+", text):
        example = "kube-system/hami-scheduler-device/device-config.yaml"
        raise argparse.ArgumentTypeError(
            f"{quoted(text)} is not NAMESPACE/NAME/KEY; write one like {example}"
        )
    return text


def _add_role_flags(parser: argparse.ArgumentParser, listen: str) -> None:
    parser.add_argument(
        "--listen", metavar="HOST:PORT", type=_address, default=listen, help="default: %(default)s"
    )
    parser.add_argument(
        "--status-listen", metavar="HOST:PORT", type=_address, help="probes and metrics, over HTTP"
    )
    parser.add_argument("--tls-cert", metavar="F", help="the serving certificate; reloaded when it changes")
    parser.add_argument("--tls-key", metavar="F", help="its key")
    cluster = parser.add_mutually_exclusive_group()
    cluster.add_argument("--kubeconfig", metavar="F", help="reach the cluster with this file")
    cluster.add_argument(
        "--in-cluster", action="store_true", help="reach the cluster as the pod's service account"
    )
    parser.add_argument(
        "--namespace", metavar="NAME", default="npugate-system", help="npugate's own (default: %(default)s)"
    )
    parser.add_argument(
        "--drain",
        metavar="DURATION",
        type=duration,
        default="0s",
        help="serve this long, unready, after SIGTERM",
    )
    parser.add_argument(
        "--log-level", choices=("debug", "info", "warning", "error"), default="info", help="default: info"
    )
    add_lock_timeout_flag(parser)
    add_settings_flags(parser, of_role=True)


def _address(text: str) -> Address:
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9.-]*)):([0-9]{1,5})", text)
    if match is None or int(match[3]) > 65535:
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not an address; write one like 127.0.0.1:8443")
    return Address(match[1] or match[2], int(match[3]))


def run(arguments: argparse.Namespace) -> int:
    if bool(arguments.tls_cert) != bool(arguments.tls_key):
        raise InputError("--tls-cert and --tls-key go together; give both")
    configure_logging(arguments.log_level)
    given = {name: getattr(arguments, name) for name in RoleOptions.__struct_fields__ if name != "overrides"}
    options = RoleOptions(**given, overrides=overrides(arguments) | {"namespace": arguments.namespace})
    if arguments.role == "admission":
        _serve_admission(options, arguments)
    else:
        from webhook.server.scheduler_role import SchedulerOptions, serve_scheduler

        own = SchedulerOptions(*(getattr(arguments, name) for name in SchedulerOptions.__struct_fields__))
        _run_role(serve_scheduler(options, own))
    return 0


def _serve_admission(options: RoleOptions, arguments: argparse.Namespace) -> None:
    from webhook.server.admission_role import ManagedCertificate, serve_admission

    managed = None
    needed = (arguments.tls_secret, arguments.webhook_configuration, arguments.tls_host)
    if any(needed):
        if not all(needed):
            raise InputError(
                "--tls-secret, --webhook-configuration and --tls-host go together; give all three"
            )
        if arguments.tls_cert:
            raise InputError("--tls-secret and --tls-cert are two sources of one certificate; give one")
        if arguments.tls_lifetime <= 0:
            raise InputError("--tls-lifetime must be above 0; try 2160h")
        managed = ManagedCertificate(*needed, arguments.tls_lifetime)
    _run_role(serve_admission(options, managed, arguments.node_lock_timeout))


def _run_role(role: Coroutine[Any, Any, None]) -> None:
    try:
        uvloop.run(role)
    except* InputError as errors:
        raise errors.exceptions[0] from None
