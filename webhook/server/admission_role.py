"""Puts the admission role together."""

import logging
from functools import partial

from msgspec import Struct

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


async def serve_admission(options: RoleOptions, managed: ManagedCertificate | None) -> None:
    role = Role(options)
    pair = role.serving_pair()
    admission = AdmissionApp(lambda: role.settings, role.registry)
    listener = Listener(admission.app, options.listen, pair.context, options.drain)
    api = await role.connect()
    if api:
        from webhook.server.forecasting import ClusterForecaster

        admission.forecaster = ClusterForecaster(role, api)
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
    await role.serve(listener, lambda: pair.problem)
