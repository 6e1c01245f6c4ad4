"""Self-managed certificates: keeps the Secret, the webhooks' caBundle and the serving pair in step."""

import asyncio
import logging
import time
from base64 import b64decode, b64encode
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NoReturn, Protocol

import msgspec
from cryptography.x509 import Certificate

from webhook.kube.api import Api, ApiError, resource_path
from webhook.tls import certs
from webhook.tls.rotation import Keyring, Terms, View, leaf_to_serve, next_keyring

log = logging.getLogger(__name__)

_Object = dict[str, Any]
_CONFIGURATIONS = (
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations",
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
)


class ServingPair(Protocol):
    @property
    def loaded(self) -> bool: ...

    def load(self, cert_pem: bytes, key_pem: bytes) -> None: ...


async def keep_certificate(
    api: Api,
    pair: ServingPair,
    *,
    namespace: str,
    secret: str,
    configuration: str,
    hosts: Sequence[str],
    lifetime: float,
) -> NoReturn:
    """Keeps the Secret and the served pair current, on every replica. `lifetime` is in seconds."""
    terms = Terms(hosts, timedelta(seconds=lifetime))
    keeper = _Keeper(api, pair, namespace, secret, configuration, terms)
    last_problem = None
    while True:
        try:
            await keeper.step()
            last_problem = None
        except Exception as error:  # Whatever went wrong, giving up would let the certificate expire.
            lost_a_race = isinstance(error, ApiError) and error.status == 409
            if not lost_a_race and str(error) != last_problem:
                last_problem = str(error)
                log.warning("cannot keep the certificate up to date", extra={"cause": last_problem})
        await asyncio.sleep((terms.poll if pair.loaded else terms.eager_poll).total_seconds())


class _Keeper:
    def __init__(
        self, api: Api, pair: ServingPair, namespace: str, secret: str, configuration: str, terms: Terms
    ) -> None:
        self._api = api
        self._pair = pair
        self._secrets = resource_path("secrets", namespace)
        self._secret = secret
        self._configuration = configuration
        self._terms = terms
        self._serving: certs.Pair | None = None
        self._trusted: Sequence[Certificate] = ()
        self._published_since: dict[Certificate, float] = {}

    async def step(self) -> None:
        # Read before the Secret, so that writing an older bundle over a newer one always conflicts.
        paths = [f"{collection}/{self._configuration}" for collection in _CONFIGURATIONS]
        configurations = {path: found for path in paths if (found := await self._get(path))}
        if not configurations:
            raise LookupError(f"there is no webhook configuration named {self._configuration}")
        secret = await self._get(f"{self._secrets}/{self._secret}")

        view = self._view([client for each in configurations.values() for client in _clients(each)])
        data = {key: b64decode(value or "") for key, value in (secret or {}).get("data", {}).items()}
        keyring = next_keyring(data, view, self._terms)
        if (wanted := data | keyring.as_data()) != data:
            await self._store(wanted, secret, list(configurations.values()))
        self._trusted = keyring.trusted
        self._serve(keyring, view)
        for path, configuration in configurations.items():
            await self._publish(keyring, path, configuration)

    def _view(self, clients: list[_Object]) -> View:
        texts = dict.fromkeys(client.get("caBundle", "") for client in clients)
        bundles = [certs.read_certificates(b64decode(text)) for text in texts]
        anywhere = [each for bundle in bundles for each in bundle]
        clock = time.monotonic()
        self._published_since = {
            each: self._published_since.get(each, clock)
            for each in anywhere
            if all(each in bundle for bundle in bundles)
        }
        published = {each: timedelta(seconds=clock - since) for each, since in self._published_since.items()}
        return View(datetime.now(UTC), published, [*anywhere, *self._trusted], self._serving)

    async def _store(self, data: dict[str, bytes], secret: _Object | None, owners: list[_Object]) -> None:
        """Writes the Secret. Of replicas that write at once one wins, and the others adopt its result."""
        encoded = {"data": {key: b64encode(value).decode() for key, value in data.items()}}
        if secret:
            await self._api.request("PUT", f"{self._secrets}/{self._secret}", secret | encoded)
        else:
            # The owners make the garbage collector delete the keys on an uninstall.
            metadata = {"name": self._secret, "ownerReferences": [_reference(each) for each in owners]}
            await self._api.request("POST", self._secrets, {"metadata": metadata} | encoded)
        log.info("stored the certificates", extra={"secret": self._secret})

    def _serve(self, keyring: Keyring, view: View) -> None:
        if leaf := leaf_to_serve(keyring, view, self._terms):
            self._pair.load(leaf.certificate_pem, leaf.key_pem)
            self._serving = leaf
            log.info("serving a new certificate", extra={"expires": leaf.certificate.not_valid_after_utc})

    async def _publish(self, keyring: Keyring, path: str, configuration: _Object) -> None:
        bundle = b64encode(certs.to_pem(keyring.trusted)).decode()
        if any(client.get("caBundle") != bundle for client in _clients(configuration)):
            for client in _clients(configuration):
                client["caBundle"] = bundle
            await self._api.request("PUT", path, configuration)
            log.info(
                "published the CAs", extra={"kind": configuration["kind"], "count": len(keyring.trusted)}
            )

    async def _get(self, path: str) -> _Object | None:
        try:
            return msgspec.json.decode(await self._api.request("GET", path), type=_Object)
        except ApiError as error:
            if error.status == 404:
                return None
            raise


def _clients(configuration: _Object) -> list[_Object]:
    return [webhook["clientConfig"] for webhook in configuration.get("webhooks", ())]


def _reference(owner: _Object) -> _Object:
    metadata = owner["metadata"]
    return {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": metadata["name"],
        "uid": metadata["uid"],
    }
