"""Puts the scheduler role together."""

import ipaddress

from msgspec import Struct

from webhook.cluster.scheduler import Scheduler
from webhook.model.errors import InputError
from webhook.model.policy import Settings
from webhook.server.extender import ExtenderApp
from webhook.server.role import Role, RoleOptions
from webhook.server.transport import Listener


class SchedulerOptions(Struct):
    node_lock_timeout: float
    client_ca: str | None
    legacy_metrics: bool
    metrics_lease: str | None


async def serve_scheduler(options: RoleOptions, own: SchedulerOptions) -> None:
    if not _is_loopback(options.listen.host) and not own.client_ca:
        raise InputError(
            f"anyone who reaches {options.listen} could bind pods; "
            "listen on 127.0.0.1, or give --client-ca with --tls-cert and --tls-key"
        )
    if own.client_ca and not options.tls_cert:
        raise InputError("--client-ca needs a serving pair; add --tls-cert and --tls-key")
    role = Role(options)
    tls = role.serving_pair(own.client_ca).context if options.tls_cert else None
    listener = Listener(ExtenderApp(lambda: scheduler, role.registry).app, options.listen, tls, options.drain)
    api = await role.connect()
    if api is None:
        raise InputError("the scheduler role needs a cluster; add --in-cluster or --kubeconfig")
    scheduler = Scheduler(api, role.settings, own.node_lock_timeout)

    async def start(settings: Settings) -> None:
        nonlocal scheduler
        scheduler = Scheduler(api, settings, own.node_lock_timeout)
        await scheduler.run()

    role.jobs.append(lambda: role.for_each_catalogue(start))
    await role.serve(listener, lambda: scheduler.mirror.unsynced)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
