"""The decisions behind self-managed certificates. Nothing here reads a clock or a cluster.

The Secret holds the trusted CAs, the key of the newest, and the serving pair. A leaf enters it only once its
CA has spread to the API servers, so a replica that has just started can serve what it finds there.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from cryptography.x509 import Certificate

from webhook.model.errors import InputError
from webhook.tls import certs
from webhook.tls.certs import Pair

SHORTEST_LIFETIME = timedelta(seconds=10)
LONGEST_LIFETIME = timedelta(days=3650)


@dataclass(frozen=True)
class Terms:
    """What to issue. Every interval follows from the leaves' lifetime."""

    hosts: Sequence[str]
    lifetime: timedelta

    def __post_init__(self) -> None:
        certs.subject_names(self.hosts)
        if not SHORTEST_LIFETIME <= self.lifetime <= LONGEST_LIFETIME:
            raise InputError("--tls-lifetime must be from 10s to 87600h")

    @property
    def authority_lifetime(self) -> timedelta:
        return 4 * self.lifetime

    @property
    def poll(self) -> timedelta:
        return min(self.lifetime / 32, timedelta(seconds=5))

    @property
    def eager_poll(self) -> timedelta:
        """How often a replica that has nothing to serve reads the Secret."""
        return min(self.poll, timedelta(seconds=0.5))

    @property
    def settle(self) -> timedelta:
        """How long every API server is given to see a new CA."""
        return min(self.lifetime / 8, timedelta(minutes=1))


@dataclass(frozen=True)
class View:
    """What one replica knows besides the Secret."""

    now: datetime
    # The CAs that every webhook trusts, with how long this replica has seen them there.
    published: Mapping[Certificate, timedelta]
    # The CAs that any webhook trusts, and those that the Secret last held.
    known: Sequence[Certificate]
    serving: Pair | None


@dataclass(frozen=True)
class Keyring:
    """The Secret's content."""

    trusted: Sequence[Certificate]
    authority: Pair
    leaf: Pair | None

    def as_data(self) -> dict[str, bytes]:
        return {
            "ca.crt": certs.to_pem(self.trusted),
            "ca.key": self.authority.key_pem,
            "tls.crt": self.leaf.certificate_pem if self.leaf else b"",
            "tls.key": self.leaf.key_pem if self.leaf else b"",
        }


def next_keyring(data: Mapping[str, bytes], view: View, terms: Terms) -> Keyring:
    """What the Secret should hold, given what it does hold, however damaged that is."""
    stored = _current_authorities(certs.read_certificates(data.get("ca.crt", b"")), view.now)
    known = _current_authorities([*stored, *view.known], view.now)
    authority = Pair.find(known, data.get("ca.key", b""))
    stored_leaf = Pair.find(certs.read_certificates(data.get("tls.crt", b"")), data.get("tls.key", b""))
    # When the Secret has lost its leaf, the one in service goes back in, for replicas yet to start.
    usable = [each for each in (stored_leaf, view.serving) if each and _issuer(each, known, view.now)]
    leaf = usable[0] if usable else None

    if authority and _may_renew(authority, leaf, view, terms, alone=len(known) == 1):
        leaf = certs.issue_leaf(authority, terms.hosts, view.now, terms.lifetime)
    # After the renewal, so that the outgoing CA leaves a leaf behind that lasts while the new one spreads.
    if not authority or _is_half_spent(authority.certificate, view.now):
        authority = certs.issue_authority(view.now, terms.authority_lifetime)

    needed = {authority.certificate, *(_issuer(each, known, view.now) for each in (*usable, leaf) if each)}
    # Older CAs signed nothing after this one was made, so a lifetime later no replica can be serving theirs.
    if view.now < certs.issued_at(authority.certificate) + terms.lifetime:
        intact = stored_leaf in usable and authority.certificate in stored
        needed.update(stored if intact else known)
    trusted = [each for each in dict.fromkeys([*known, authority.certificate]) if each in needed]
    return Keyring(trusted, authority, leaf)


def leaf_to_serve(keyring: Keyring, view: View, terms: Terms) -> Pair | None:
    """The Secret's leaf, if this replica should change to it now."""
    leaf = keyring.leaf
    if not leaf or leaf == view.serving or not (issuer := _issuer(leaf, view.published, view.now)):
        return None
    # A Secret restored from a backup can bring a CA that has had no time to spread.
    working = view.serving and _issuer(view.serving, view.published, view.now)
    return leaf if working in (None, issuer) or view.published[issuer] >= terms.settle else None


def _may_renew(authority: Pair, leaf: Pair | None, view: View, terms: Terms, *, alone: bool) -> bool:
    if leaf and certs.signs(authority.certificate, leaf.certificate):
        return _is_half_spent(leaf.certificate, view.now) or not certs.covers(leaf.certificate, terms.hosts)
    if leaf:
        wait = terms.settle
    elif alone:
        wait = terms.eager_poll  # No request can succeed yet, so there is little to wait for.
    else:
        wait = 2 * terms.poll  # A replica that still serves an older leaf puts it back within this time.
    seen_for = view.published.get(authority.certificate)
    return seen_for is not None and seen_for >= wait


def _is_half_spent(certificate: Certificate, now: datetime) -> bool:
    # By the certificate's own dates, so that replicas with different settings do not undo each other's work.
    return now - certs.issued_at(certificate) >= certificate.not_valid_after_utc - now


def _current_authorities(certificates: Iterable[Certificate], now: datetime) -> list[Certificate]:
    unique = dict.fromkeys(certificates)
    return [each for each in unique if certs.is_authority(each) and certs.is_current(each, now)]


def _issuer(leaf: Pair, authorities: Iterable[Certificate], now: datetime) -> Certificate | None:
    """The CA among these under which the leaf verifies now."""
    if not certs.is_current(leaf.certificate, now):
        return None
    return next((each for each in authorities if certs.signs(each, leaf.certificate)), None)
