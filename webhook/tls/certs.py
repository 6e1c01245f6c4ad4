"""Issues and reads the CAs and serving certificates of the admission role."""

import contextlib
import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self, TypeVar

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from webhook.model.errors import InputError

_Key = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey
_Extension = TypeVar("_Extension", bound=x509.ExtensionType)

# Certificates are backdated by this much, so that a machine whose clock is behind accepts them.
CLOCK_SKEW = timedelta(minutes=5)
DEVELOPMENT_LIFETIME = timedelta(days=365)

_PEM_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_DNS_NAME = re.compile(r"(\*\.)?[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")


@dataclass(frozen=True)
class Pair:
    """A certificate and its private key."""

    certificate: x509.Certificate
    key_pem: bytes

    @classmethod
    def find(cls, certificates: Sequence[x509.Certificate], key_pem: bytes) -> Self | None:
        """Pairs the key with its certificate. None if it has none, or is not a usable key."""
        if key := _read_key(key_pem):
            for certificate in certificates:
                with contextlib.suppress(ValueError, UnsupportedAlgorithm):
                    if certificate.public_key() == key.public_key():
                        return cls(certificate, key_pem)
        return None

    @property
    def certificate_pem(self) -> bytes:
        return to_pem([self.certificate])


def issue_authority(now: datetime, lifetime: timedelta) -> Pair:
    key = ec.generate_private_key(ec.SECP256R1())
    identifier = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    # Two CAs share a bundle while one replaces the other, and verifiers look them up by name.
    name = _name(f"npugate CA {identifier.digest[:6].hex()}")
    certificate = (
        _builder(key, name, now, now + lifetime, is_authority=True)
        .issuer_name(name)
        .add_extension(identifier, critical=False)
        .sign(key, hashes.SHA256())
    )
    return Pair(certificate, _key_pem(key))


def issue_leaf(authority: Pair, hosts: Sequence[str], now: datetime, lifetime: timedelta) -> Pair:
    """A serving pair for these hosts. It never outlives its CA."""
    key = ec.generate_private_key(ec.SECP256R1())
    signer = _read_key(authority.key_pem)
    assert signer, "a Pair's key is readable"
    expires = min(now + lifetime, authority.certificate.not_valid_after_utc)
    certificate = (
        _builder(key, _name("npugate admission"), now, expires, is_authority=False)
        .issuer_name(authority.certificate.subject)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
        .add_extension(x509.SubjectAlternativeName(subject_names(hosts)), False)
        .sign(signer, hashes.SHA256())
    )
    return Pair(certificate, _key_pem(key))


def development_pair(hosts: Sequence[str]) -> tuple[bytes, bytes, bytes]:
    """The PEM of a throwaway CA's certificate, a serving certificate, and the serving key."""
    now = datetime.now(UTC)
    authority = issue_authority(now, DEVELOPMENT_LIFETIME)
    leaf = issue_leaf(authority, hosts, now, DEVELOPMENT_LIFETIME)
    return authority.certificate_pem, leaf.certificate_pem, leaf.key_pem


def subject_names(hosts: Sequence[str]) -> list[x509.GeneralName]:
    if not hosts:
        raise InputError("a certificate needs at least one host name or address")
    return list(dict.fromkeys(map(_subject_name, hosts)))


def read_certificates(pem: bytes) -> list[x509.Certificate]:
    """The certificates that can be read; a damaged one does not hide the others."""
    certificates = []
    for block in _PEM_CERTIFICATE.findall(pem):
        with contextlib.suppress(ValueError, x509.InvalidVersion):
            certificates.append(x509.load_pem_x509_certificate(block))
    return certificates


def to_pem(certificates: Sequence[x509.Certificate]) -> bytes:
    return b"".join(each.public_bytes(serialization.Encoding.PEM) for each in certificates)


def issued_at(certificate: x509.Certificate) -> datetime:
    return certificate.not_valid_before_utc + CLOCK_SKEW


def is_current(certificate: x509.Certificate, now: datetime) -> bool:
    return certificate.not_valid_before_utc <= now < certificate.not_valid_after_utc


def is_authority(certificate: x509.Certificate) -> bool:
    constraints = _extension(certificate, x509.BasicConstraints)
    return constraints is not None and constraints.ca


def signs(authority: x509.Certificate, certificate: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(authority)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True


def covers(certificate: x509.Certificate, hosts: Sequence[str]) -> bool:
    return set(subject_names(hosts)) <= set(_extension(certificate, x509.SubjectAlternativeName) or ())


def _extension(certificate: x509.Certificate, kind: type[_Extension]) -> _Extension | None:
    try:
        return certificate.extensions.get_extension_for_class(kind).value
    except (ValueError, x509.ExtensionNotFound, x509.DuplicateExtension, x509.UnsupportedGeneralNameType):
        return None


def _subject_name(host: str) -> x509.GeneralName:
    with contextlib.suppress(ValueError):
        return x509.IPAddress(ipaddress.ip_address(host.removeprefix("[").removesuffix("]")))
    name = host.lower().removesuffix(".")
    if len(name) > 253 or not host.isascii() or not _DNS_NAME.fullmatch(name):
        raise InputError(
            f"{host[:80]!r} is not a DNS name or an IP address: give it in ASCII, with no scheme or port"
        )
    return x509.DNSName(name)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _builder(
    key: _Key, subject: x509.Name, now: datetime, expires: datetime, *, is_authority: bool
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_authority,
        crl_sign=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - CLOCK_SKEW)
        .not_valid_after(expires)
        .add_extension(x509.BasicConstraints(is_authority, 0 if is_authority else None), critical=True)
        .add_extension(usage, critical=True)
    )


def _read_key(pem: bytes) -> _Key | None:
    try:
        key = serialization.load_pem_private_key(pem, password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return None
    return key if isinstance(key, _Key) else None


def _key_pem(key: _Key) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
