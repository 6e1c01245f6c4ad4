import argparse
import contextlib
import ssl
import stat
from datetime import UTC, datetime, timedelta

import pytest

from webhook.cli import certs as command
from webhook.model.errors import InputError
from webhook.tls import certs


def issue(*args):
    parser = argparse.ArgumentParser()
    command.configure(parser)
    return command.run(parser.parse_args([str(arg) for arg in args]))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def handshake(folder, host):
    """A TLS handshake in memory, under OpenSSL's strict rules."""
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    client = ssl.create_default_context(cafile=folder / "ca.crt")
    client.verify_flags |= ssl.VERIFY_X509_STRICT
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = client.wrap_bio(down, up, server_hostname=host), server.wrap_bio(up, down, server_side=True)
    for end in ends:
        with contextlib.suppress(ssl.SSLWantReadError):
            end.do_handshake()
    ends[0].do_handshake()


def test_the_default_pair_serves_loopback_and_the_service(tmp_path):
    folder = tmp_path / "new/certs"
    assert issue("--out", folder) == 0
    for host in "localhost", "127.0.0.1", "::1", "npugate-admission.npugate-system.svc":
        handshake(folder, host)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()}
    assert modes == {"ca.crt": 0o644, "ca.key": 0o600, "tls.crt": 0o644, "tls.key": 0o600}


def test_a_second_run_keeps_the_ca_and_serves_only_the_new_hosts(tmp_path, capsys):
    issue("--out", tmp_path)
    (tmp_path / "ca.crt").write_bytes(b"\xef\xbb\xbf" + contents(tmp_path)["ca.crt"].replace(b"\n", b"\r\n"))
    before = contents(tmp_path)
    issue("--out", tmp_path, "--host", "NPU.example.", "[fd00::1]", "--host", "*.lab.example")
    assert {name for name, content in contents(tmp_path).items() if content != before[name]} == {
        "tls.crt",
        "tls.key",
    }
    assert "Kept the CA" in capsys.readouterr().out
    for host in "npu.example", "fd00::1", "a.lab.example":
        handshake(tmp_path, host)
    with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
        handshake(tmp_path, "localhost")


def _expired():
    authority = certs.issue_authority(datetime.now(UTC) - timedelta(days=2), timedelta(days=1))
    return {"ca.crt": authority.certificate_pem, "ca.key": authority.key_pem}


def _not_a_ca():
    _, certificate, key = certs.development_pair(["localhost"])
    return {"ca.crt": certificate, "ca.key": key}


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda: {"ca.key": None}, "no ca.crt with a matching"),
        (lambda: {"ca.crt": None}, "no ca.crt with a matching"),
        (lambda: {"ca.crt": None, "ca.key": None}, "move tls.crt, tls.key away"),
        (lambda: {"ca.crt": b"\xff\x00"}, "no ca.crt with a matching"),
        (lambda: {"ca.key": _expired()["ca.key"]}, "no ca.crt with a matching"),
        (_not_a_ca, "no ca.crt with a matching"),
        (_expired, "has expired"),
    ],
)
def test_a_ca_that_cannot_sign_is_reported_and_left_alone(tmp_path, damage, cause):
    issue("--out", tmp_path)
    for name, content in damage().items():
        (tmp_path / name).unlink()
        if content:
            (tmp_path / name).write_bytes(content)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=cause):
        issue("--out", tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "host", ["", "https://a.example", "a.example:8443", "a..b", "bücher.example", "a" * 64, "a\n"]
)
def test_a_bad_host_writes_nothing(tmp_path, host):
    with pytest.raises(InputError, match="is not a DNS name or an IP address"):
        issue("--out", tmp_path / "out", "--host", host)
    assert contents(tmp_path) == {}


def test_an_out_that_is_a_file_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"file: .* must be a writable folder"):
        issue("--out", tmp_path / "file")


def test_a_development_pair_verifies(tmp_path):
    for name, pem in zip(
        ("ca.crt", "tls.crt", "tls.key"), certs.development_pair(["127.0.0.1"]), strict=True
    ):
        (tmp_path / name).write_bytes(pem)
    handshake(tmp_path, "127.0.0.1")


def test_a_leaf_never_outlives_its_ca():
    now = datetime.now(UTC)
    authority = certs.issue_authority(now, timedelta(hours=1))
    leaf = certs.issue_leaf(authority, ["localhost"], now, timedelta(days=1))
    assert leaf.certificate.not_valid_after_utc == authority.certificate.not_valid_after_utc


def test_a_damaged_certificate_does_not_hide_the_others():
    ca, leaf, _ = certs.development_pair(["localhost"])
    assert certs.to_pem(certs.read_certificates(ca[:200] + ca[260:] + ca[:100] + leaf)) == leaf
