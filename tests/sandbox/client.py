"""A small synchronous client for the API server and for the product's own HTTP ports."""

import contextlib
import http.client
import re
import select
import ssl
import threading
from dataclasses import dataclass
from urllib.parse import urlencode, urlsplit

import msgspec

NO_ANSWER = (OSError, http.client.HTTPException)


@dataclass(frozen=True)
class Response:
    status: int
    content: bytes
    warnings: list[str]

    @property
    def ok(self):
        return 200 <= self.status < 300

    @property
    def text(self):
        return self.content.decode(errors="replace")

    @property
    def message(self):
        """The message of a Kubernetes Status, else the whole body."""
        try:
            return self.json()["message"]
        except (msgspec.DecodeError, KeyError, TypeError):
            return self.text

    def json(self):
        return msgspec.json.decode(self.content)

    def checked(self):
        if not self.ok:
            raise ApiError(self)
        return self.json()


class ApiError(Exception):
    def __init__(self, response):
        super().__init__(f"{response.status}: {response.message}")
        self.status = response.status
        self.message = response.message


class Client:
    """Keeps one connection a thread. `request` and `submit` return any answer; the rest raise ApiError."""

    def __init__(self, url, token=None, ca_file=None, headers=None, timeout=60):
        self.url = url
        self.token = token
        self.ca_file = ca_file
        self._headers = (headers or {}) | ({"Authorization": f"Bearer {token}"} if token else {})
        self._timeout = timeout
        self._tls = ssl.create_default_context(cafile=ca_file) if url.startswith("https:") else None
        self._local = threading.local()
        self._resources = {}

    def impersonating(self, user, group="system:authenticated"):
        return Client(
            self.url, self.token, self.ca_file, {"Impersonate-User": user, "Impersonate-Group": group}
        )

    def request(self, method, path, body=None, query=None, content_type=None):
        """Sends `body` as JSON unless it is bytes. PATCH is a merge patch unless `content_type` says else."""
        default_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = self._headers | {"Content-Type": content_type or default_type}
        if body is not None and not isinstance(body, bytes):
            body = msgspec.json.encode(body)
        connection = self._kept_connection()
        try:
            connection.request(method, f"{path}?{urlencode(query)}" if query else path, body, headers)
            answer = connection.getresponse()
            warnings = [_warning_text(value) for value in answer.headers.get_all("Warning", [])]
            return Response(answer.status, answer.read(), warnings)
        except BaseException:
            connection.close()
            raise

    def answers(self, path):
        """Whether a GET succeeds, as a probe would see it."""
        try:
            return self.request("GET", path).ok
        except NO_ANSWER:
            return False

    def get(self, path, **query):
        return self.request("GET", path, query=query).checked()

    def items(self, path, **query):
        """The objects of a list, each with the apiVersion and kind that the API server leaves out."""
        found = self.get(path, **query)
        identity = {"apiVersion": found["apiVersion"], "kind": found["kind"].removesuffix("List")}
        return [identity | item for item in found["items"]]

    def patch(self, path, body):
        return self.request("PATCH", path, body).checked()

    def delete(self, path, **query):
        """Deletes an object or a collection. One that is already gone is no error."""
        response = self.request("DELETE", path, query=query)
        if response.status != 404:
            response.checked()

    def submit(self, manifest, dry_run=False):
        return self.request(
            "POST", self.collection(manifest), manifest, {"dryRun": "All"} if dry_run else None
        )

    def create(self, manifest):
        return self.submit(manifest).checked()

    def apply(self, manifest):
        """Server-side apply."""
        query = {"fieldManager": "sandbox", "force": "true"}
        return self.request(
            "PATCH", self.path(manifest), manifest, query, "application/apply-patch+yaml"
        ).checked()

    def refresh(self, manifest):
        return self.get(self.path(manifest))

    def path(self, manifest):
        return f"{self.collection(manifest)}/{manifest['metadata']['name']}"

    def collection(self, manifest):
        version, kind = manifest["apiVersion"], manifest["kind"]
        root = "/api/v1" if version == "v1" else f"/apis/{version}"
        if (version, kind) not in self._resources:
            found = self.get(root)["resources"]
            self._resources |= {(version, each["kind"]): each for each in found if "/" not in each["name"]}
        resource = self._resources[version, kind]
        if resource["namespaced"]:
            root += f"/namespaces/{manifest['metadata'].get('namespace', 'default')}"
        return f"{root}/{resource['name']}"

    def watch(self, path, **query):
        """Yields the events of one watch, until the server ends it."""
        with contextlib.closing(self._connect()) as connection:
            connection.request("GET", f"{path}?{urlencode(query | {'watch': 'true'})}", None, self._headers)
            answer = connection.getresponse()
            if answer.status != 200:
                raise ApiError(Response(answer.status, answer.read(), []))
            for line in answer:
                if not line.endswith(b"\n"):
                    raise http.client.IncompleteRead(line)
                yield msgspec.json.decode(line)

    def _connect(self):
        address = urlsplit(self.url).netloc
        if self._tls:
            return http.client.HTTPSConnection(address, timeout=self._timeout, context=self._tls)
        return http.client.HTTPConnection(address, timeout=self._timeout)

    def _kept_connection(self):
        if not hasattr(self._local, "connection"):
            self._local.connection = self._connect()
        connection = self._local.connection
        if connection.sock:
            poller = select.poll()
            poller.register(connection.sock, select.POLLIN)
            if poller.poll(0):  # An idle connection is readable only once the server has closed it.
                connection.close()
        return connection


def _warning_text(header):
    quoted = header.encode("latin-1").decode().partition('"')[2].removesuffix('"')
    return re.sub(r"\\(.)", r"\1", quoted)
