"""A serving certificate that can be swapped while connections are open."""

import os
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from cryptography import x509

from webhook.model.errors import InputError


class ServingPair:
    def __init__(self, client_ca: bytes | None = None) -> None:
        self.expires: datetime | None = None
        self._client_ca = client_ca
        self._current: ssl.SSLContext | None = None
        self.context = self._new_context()
        # Loading into a context in use breaks it if the pair is bad, so each pair gets its own.
        self.context.sni_callback = self._select

    @property
    def loaded(self) -> bool:
        return self._current is not None

    @property
    def problem(self) -> str | None:
        if self.expires is None:
            return "no serving certificate yet"
        return "the serving certificate has expired" if self.expires <= datetime.now(UTC) else None

    def load(self, cert_pem: bytes, key_pem: bytes) -> None:
        try:
            expires = x509.load_pem_x509_certificate(cert_pem).not_valid_after_utc
        except ValueError:
            raise InputError("the certificate is not in PEM form; give the tls.crt file") from None
        now = datetime.now(UTC)
        if expires <= now and not (self.expires and self.expires <= expires):
            raise InputError(f"the certificate expired at {expires:%Y-%m-%d %H:%M:%S} UTC; issue a new one")
        context = self._new_context()
        try:
            with _as_file(cert_pem + b"\n" + key_pem) as path:
                context.load_cert_chain(path, password=b"")
        except ssl.SSLError as error:
            mismatch = error.reason == "KEY_VALUES_MISMATCH"
            cause = "belongs to another certificate" if mismatch else "is not an unencrypted PEM key"
            raise InputError(f"the key {cause}; give the tls.key that was issued with it") from None
        self._current, self.expires = context, expires

    def _select(
        self, connection: ssl.SSLObject | ssl.SSLSocket, name: str | None, context: ssl.SSLContext
    ) -> None:
        if self._current is not None:
            connection.context = self._current

    def _new_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        if self._client_ca is not None:
            context.verify_mode = ssl.CERT_REQUIRED
            try:
                context.load_verify_locations(cadata=self._client_ca.decode("utf-8-sig"))
            except (ssl.SSLError, ValueError, TypeError):
                raise InputError(
                    "--client-ca holds no PEM certificate; give the CA of kube-scheduler's"
                ) from None
        return context


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """A path with this content, in memory where possible, since ssl reads keys only from files."""
    if hasattr(os, "memfd_create"):
        with open(os.memfd_create("tls"), "wb", buffering=0) as memory:
            memory.write(content)
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(content)
            yield file.name
