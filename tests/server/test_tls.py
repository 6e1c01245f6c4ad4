import contextlib
import ssl
from datetime import UTC, datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from webhook.model.errors import InputError
from webhook.tls.certs import development_pair
from webhook.tls.serving import ServingPair


def self_signed(until_year):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    dates = (datetime(year, 1, 1, tzinfo=UTC) for year in (2000, until_year))
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates).sign(key, hashes.SHA256())
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return certificate.public_bytes(pem), key.private_bytes(pem, form, serialization.NoEncryption())


def handshake(pair, client):
    """In memory. Returns the certificate that the server sees."""
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = client.wrap_bio(back, there, server_hostname="localhost"), pair.context.wrap_bio(there, back, True)
    for end in ends * 3:
        with contextlib.suppress(ssl.SSLWantReadError):
            end.do_handshake()
    return ends[1].getpeercert()


def test_an_expired_pair_never_replaces_a_good_one():
    pair = ServingPair()
    assert pair.problem == "no serving certificate yet"
    pair.load(*self_signed(2999))
    with pytest.raises(InputError, match="expired at 2001-01-01"):
        pair.load(*self_signed(2001))
    assert (pair.expires.year, pair.problem) == (2999, None)
    pair.expires = datetime.now(UTC)
    assert pair.problem == "the serving certificate has expired"


def test_a_client_ca_admits_only_its_own(tmp_path):
    ca, *serving = development_pair(["localhost"])
    known, stranger = self_signed(2999), self_signed(2999)
    pair = ServingPair(client_ca=known[0])
    pair.load(*serving)

    def client(*pems):
        context = ssl.create_default_context(cadata=ca.decode())
        if pems:
            (tmp_path / "client.pem").write_bytes(b"".join(pems))
            context.load_cert_chain(tmp_path / "client.pem")
        return context

    assert handshake(pair, client(*known))["subject"] == ((("commonName", "test"),),)
    for other in client(), client(*stranger):
        with pytest.raises(ssl.SSLError):
            handshake(pair, other)
