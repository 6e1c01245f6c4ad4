"""Raw calls to the API server. The client's models cost too much time and memory to use."""

import asyncio
import json
import logging
import os
import random
import re
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode
from urllib.request import getproxies

import aiohttp
from kubernetes.aio import config
from kubernetes.aio.client import ApiClient, Configuration

from webhook.model.errors import InputError
from webhook.model.text import printable, shortened, whole_number

Query = Mapping[str, str | int]

# Callers wait for a free connection inside their own deadlines.
_MOST_CONNECTIONS = 64
_MOST_THROTTLED_SECONDS = 30  # For a caller with no deadline of its own.
_DRY_RUN_SECONDS = 30  # Longer than a webhook that does not answer can take.


class ApiError(Exception):
    """A failed call. Its `status` is HTTP's, or 0 if no answer came and it may yet take effect."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(printable(shortened(message, 400)))
        self.status = status


class DryRun(NamedTuple):
    status: int
    answer: str  # The object as it would be stored, or why it would be refused.
    warnings: list[str]


def resource_path(plural: str, namespace: str = "", name: str = "", group: str = "api/v1") -> str:
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    return f"/{group}{scope}/{plural}" + (f"/{quote(name, safe='')}" if name else "")


class Api:
    def __init__(self, client: Any, load_credentials: Callable[[], Awaitable[str]], namespace: str) -> None:
        self._client = client
        self._load_credentials = load_credentials
        self.namespace = namespace  # The kubeconfig context's own.

    async def request(
        self, method: str, path: str, body: object = None, query: Query | None = None, timeout: float = 10
    ) -> bytes:
        """Makes one call and returns the body of its answer. A PATCH is a merge patch."""
        with self._as_api_error():
            response = await self._send(method, path, body, query, timeout)
            async with response:
                return await response.read()

    async def dry_run(self, path: str, manifest: object) -> DryRun:
        """What the API server would say to the creation of an object. A refusal is an answer too."""
        with self._as_api_error():
            response = await self._send_once("POST", path, manifest, {"dryRun": "All"}, _DRY_RUN_SECONDS)
            async with response:
                body, status = await response.read(), response.status
        headers = response.headers.getall("Warning", ())
        warnings = [re.sub(r"\\(.)", r"\1", each.partition('"')[2][:-1]) for each in headers]
        return DryRun(status, body.decode() if status < 300 else _status_message(status, body), warnings)

    async def stream(self, path: str, query: Query, timeout: float) -> AsyncGenerator[list[bytes], None]:
        """The lines of a watch, in the batches in which they arrive; an empty one once it is open."""
        with self._as_api_error():
            response = await self._send("GET", path, None, query, timeout)
            async with response:
                yield []
                rest = b""
                async for chunk in response.content.iter_any():
                    *lines, rest = (rest + chunk).split(b"\n")
                    yield lines
                if rest.strip():
                    raise ApiError(0, "the watch ended in the middle of an event")

    async def _send(
        self, method: str, path: str, body: object, query: Query | None, timeout: float
    ) -> aiohttp.ClientResponse:
        response = await self._send_once(method, path, body, query, timeout)
        if response.status == 401:
            # The client would go on with an expired token for up to a minute.
            response.release()
            try:
                await self._load_credentials()
            except InputError as error:
                raise ApiError(401, str(error)) from None
            response = await self._send_once(method, path, body, query, timeout)
        patience: float = _MOST_THROTTLED_SECONDS
        while (pause := _told_to_wait(response)) and (patience := patience - pause) >= 0:
            response.release()
            await asyncio.sleep(pause)
            response = await self._send_once(method, path, body, query, timeout)
        if response.status >= 300:
            async with response:
                raise ApiError(response.status, _status_message(response.status, await response.read()))
        return response

    async def _send_once(
        self, method: str, path: str, body: object, query: Query | None, timeout: float
    ) -> aiohttp.ClientResponse:
        configuration = self._client.configuration
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Accept": "application/json", "Content-Type": content_type, "User-Agent": "npugate"}
        for setting in (await configuration.auth_settings()).values():
            headers[setting["key"]] = setting["value"].strip()
        url = configuration.host + path + (f"?{urlencode(query)}" if query else "")
        limit = aiohttp.ClientTimeout(total=timeout, sock_connect=min(timeout, 5))
        answer = await self._client.call_api(method, url, headers, body, _request_timeout=limit)
        response: aiohttp.ClientResponse = answer.response
        return response

    @contextmanager
    def _as_api_error(self) -> Iterator[None]:
        host = self._client.configuration.host
        try:
            yield
        except TimeoutError:
            raise ApiError(0, f"the API server at {host} did not answer in time") from None
        except (aiohttp.ClientError, OSError) as error:
            cause = getattr(error, "os_error", None) or error
            said = (
                os.strerror(cause.errno) if isinstance(cause, ConnectionError) and cause.errno else str(cause)
            )
            raise ApiError(
                0, f"cannot reach the API server at {host}: {said or type(error).__name__}"
            ) from None


def _told_to_wait(response: aiohttp.ClientResponse) -> float:
    """The seconds to wait after a throttled call, spread so that a burst does not come back whole."""
    if response.status != 429:
        return 0
    # A disruption budget says no with a 429 too, but as JSON.
    if response.url.name == "eviction" and response.content_type == "application/json":
        return 0
    return (whole_number(response.headers.get("Retry-After")) or 0) * random.uniform(1, 1.25)


def _status_message(status: int, body: bytes) -> str:
    try:
        return str(json.loads(body)["message"])
    except (ValueError, KeyError, TypeError):
        return f"the API server answered {status}: {body[:200].decode(errors='replace').strip()}"


@asynccontextmanager
async def connect(
    *,
    kubeconfig: str | None = None,
    context: str | None = None,
    in_cluster: bool = False,
    nearby: bool = False,
) -> AsyncIterator[Api]:
    """Connects by a kubeconfig or as the pod's account. With neither, kubectl's default applies."""
    # aiohttp would look for a proxy at every request, in a thread.
    session: dict[str, Any] = {"trust_env": bool(getproxies().keys() - {"no"})}
    if nearby:  # Compressing a list takes the API server longer than sending it whole.
        session["headers"] = {"Accept-Encoding": "identity"}
    configuration = Configuration(connection_pool_maxsize=_MOST_CONNECTIONS, client_session_kwargs=session)
    # Python 3.13's stricter checks refuse the CAs of many older clusters.
    configuration.disable_strict_ssl_verification = True
    path = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    source = "the in-cluster credentials" if in_cluster else f"the kubeconfig {path}"
    # The client logs what it also raises.
    logging.getLogger("kubernetes").setLevel(logging.CRITICAL)

    async def load_credentials() -> str:
        try:
            if in_cluster:
                config.load_incluster_config(configuration)
                return "default"
            if not any(os.path.exists(os.path.expanduser(part)) for part in path.split(os.pathsep)):  # noqa: ASYNC240
                raise FileNotFoundError("there is no such file; give one with --kubeconfig")
            loader = await config.load_kube_config(path, context, configuration, persist_config=False)
            return str(loader.current_context["context"].get("namespace") or "default")
        except Exception as error:  # The loader raises whatever a malformed file happens to cause.
            cause = " ".join(str(error).split()) or type(error).__name__
            raise InputError(printable(f"cannot use {source}: {shortened(cause, 200)}")) from None

    namespace = await load_credentials()
    try:
        client = ApiClient(configuration)
    except (ssl.SSLError, OSError) as error:
        raise InputError(printable(f"cannot use the certificates of {source}: {error}")) from None
    async with client:
        yield Api(client, load_credentials, namespace)
