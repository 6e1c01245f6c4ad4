"""Puts the scheduler role together."""

import asyncio
import ipaddress
import time
from functools import partial

from msgspec import Struct

from webhook.kube.lease import ReportingLease
from webhook.model.errors import InputError
from webhook.model.policy import Settings
from webhook.report.metrics import Detail
from webhook.scheduler.extender import Scheduler
from webhook.server.allocation_metrics import AllocationMetrics
from webhook.server.collectors import SchedulerCollector, WatchCollector
from webhook.server.drift import watch_for_drift
from webhook.server.extender import ExtenderApp
from webhook.server.listing import listing_routes
from webhook.server.role import Role, RoleOptions
from webhook.server.transport import Listener


class SchedulerOptions(Struct):
    node_lock_timeout: float
    client_ca: str | None
    metrics_detail: Detail
    metrics_lease: str | None
    plugin_config: str | None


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
    scheduler = Scheduler(api, role.settings, own.node_lock_timeout, time.time)
    allocations = AllocationMetrics(scheduler.cache, own.metrics_detail)
    lease = ReportingLease(api, role.settings.namespace, own.metrics_lease) if own.metrics_lease else None

    async def start(settings: Settings) -> None:
        nonlocal scheduler, allocations
        scheduler = Scheduler(api, settings, own.node_lock_timeout, time.time)
        allocations = AllocationMetrics(scheduler.cache, own.metrics_detail)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(scheduler.run())
            await scheduler.informers.until(lambda: scheduler.informers.unsynced is None)
            await allocations.keep_prepared()

    async def hold_lease(lease: ReportingLease) -> None:
        while not allocations.is_prepared:  # noqa: ASYNC110  (they may be replaced meanwhile)
            await asyncio.sleep(0.1)
        await lease.run()

    def reporting() -> bool:
        return not scheduler.informers.unsynced and (lease is None or lease.held)

    role.jobs.append(lambda: role.for_each_catalogue(start))
    if lease:
        role.jobs.append(partial(hold_lease, lease))
    if own.plugin_config:
        role.jobs.append(
            partial(watch_for_drift, api, own.plugin_config, lambda: role.settings, role.registry)
        )
    role.registry.register(WatchCollector(lambda: scheduler.informers))
    names_pods = own.metrics_detail != "anonymous"
    role.registry.register(SchedulerCollector(lambda: scheduler, reporting, names_pods))
    await role.serve(
        listener,
        unready=lambda: scheduler.informers.unsynced,
        metrics=lambda: allocations.stream() if reporting() else None,
        routes=listing_routes(lambda: scheduler.informers) if names_pods else (),
    )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
