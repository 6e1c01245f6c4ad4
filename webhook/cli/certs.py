"""Issue a CA and a serving pair."""

import argparse
import tempfile
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from webhook.model.errors import InputError

_DEFAULT_HOSTS = ("localhost", "127.0.0.1", "::1", "npugate-admission.npugate-system.svc")
_FILES = ("ca.crt", "ca.key", "tls.crt", "tls.key")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help=f"where to write {', '.join(_FILES)}; a CA already there is kept, and signs the new pair",
    )
    parser.add_argument(
        "--host",
        action="extend",
        nargs="+",
        metavar="HOST",
        help=f"a DNS name or IP address to serve; repeatable (default: {', '.join(_DEFAULT_HOSTS)})",
    )


def run(args: argparse.Namespace) -> int:
    try:
        _issue(args.out, args.host or _DEFAULT_HOSTS)
    except OSError as error:
        raise InputError(
            f"cannot use {error.filename or args.out}: {error.strerror}. --out must be a writable folder"
        ) from error
    return 0


def _issue(folder: Path, hosts: Sequence[str]) -> None:
    from webhook.tls import certs  # cryptography is slow to import, and no other offline command needs it

    now = datetime.now(UTC)
    present = [name for name in _FILES if (folder / name).exists()]
    if present:
        ca_pem, key_pem = ((folder / name).read_bytes() if name in present else b"" for name in _FILES[:2])
        authority = certs.Pair.find(certs.read_certificates(ca_pem), key_pem)
        advice = f"Nothing was changed. For a new CA, move {', '.join(present)} away or use another --out"
        if not authority or not certs.is_authority(authority.certificate):
            raise InputError(f"{folder} has no ca.crt with a matching, unencrypted ca.key. {advice}")
        if not certs.is_current(authority.certificate, now):
            raise InputError(f"the CA in {folder} has expired, or is not valid yet. {advice}")
    else:
        authority = certs.issue_authority(now, 10 * certs.DEVELOPMENT_LIFETIME)
    leaf = certs.issue_leaf(authority, hosts, now, certs.DEVELOPMENT_LIFETIME)

    folder.mkdir(parents=True, exist_ok=True)
    if not present:
        _write(folder / "ca.key", authority.key_pem, 0o600)
        _write(folder / "ca.crt", authority.certificate_pem, 0o644)
    _write(folder / "tls.key", leaf.key_pem, 0o600)
    _write(folder / "tls.crt", leaf.certificate_pem, 0o644)
    print(f"{'Kept' if present else 'Made'} the CA in {folder / 'ca.crt'}")
    until = leaf.certificate.not_valid_after_utc
    print(f"Issued {folder / 'tls.crt'} for {', '.join(hosts)}, valid until {until:%Y-%m-%d}")


def _write(path: Path, content: bytes, mode: int) -> None:
    """Replaces a file in one step, so that no server reads half of it and no key is ever exposed."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as private:
        draft = Path(private, path.name)
        draft.write_bytes(content)
        draft.chmod(mode)
        draft.replace(path)
