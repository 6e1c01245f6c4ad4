"""Puts the admission role together."""

import logging
from functools import partial

from msgspec import Struct
from starlette.routing import Route

from webhook.model.errors import InputError
from webhook.server.admission import AdmissionApp
from webhook.server.role import Role, RoleOptions
from webhook.server.transport import Listener

log = logging.getLogger(__name__)


class ManagedCertificate(Struct):
    secret: str
    configuration: str
    hosts: list[str]
    lifetime: float


async def serve_admission(
    options: RoleOptions, managed: ManagedCertificate | None, lock_timeout: float
) -> None:
    role = Role(options)
    pair = role.serving_pair()
    admission = AdmissionApp(lambda: role.settings, role.registry)
    listener = Listener(admission.app, options.listen, pair.context, options.drain)
    api, routes = await role.connect(), []
    if api:
        from webhook.server.cluster_view import ClusterView

        admission.cluster = view = ClusterView(role, api, lock_timeout)
        # Volcano cannot be given a CA, so it asks on the status port, where nothing can be changed.
        routes.append(Route("/volcano/predicate", view.predicate, methods=["POST"]))
    if managed:
        if api is None:
            raise InputError("--tls-secret needs a cluster; add --in-cluster or --kubeconfig")
        from webhook.tls.keeper import keep_certificate

        role.jobs.append(
            partial(
                keep_certificate,
                api,
                pair,
                namespace=role.settings.namespace,
                secret=managed.secret,
                configuration=managed.configuration,
                hosts=managed.hosts,
                lifetime=managed.lifetime,
            )
        )
    elif not pair.loaded:
        from webhook.tls.certs import development_pair

        hosts = dict.fromkeys(filter(None, ("localhost", "127.0.0.1", "::1", options.listen.host)))
        _, certificate, key = development_pair(list(hosts))
        pair.load(certificate, key)
        log.warning("made a development certificate, which no cluster trusts; give --tls-cert and --tls-key")
    await role.serve(listener, lambda: pair.problem, routes=routes)
