"""The pure decisions of rotation, played by several replicas on a made-up clock."""

from datetime import UTC, datetime, timedelta

import pytest

from webhook.model.errors import InputError
from webhook.tls import certs
from webhook.tls.rotation import Terms, View, leaf_to_serve, next_keyring

TERMS = Terms(["npugate.example"], timedelta(seconds=64))
START = datetime(2030, 1, 1, tzinfo=UTC)


class Replica:
    def __init__(self, world, terms=TERMS):
        self.world, self.terms = world, terms
        self.serving, self.trusted, self.seen = None, [], {}

    def step(self):
        world = self.world
        self.seen = {each: self.seen.get(each, world.now) for each in world.bundle}
        published = {each: world.now - since for each, since in self.seen.items()}
        view = View(world.now, published, [*world.bundle, *self.trusted], self.serving)
        keyring = next_keyring(world.secret, view, self.terms)
        world.writes += keyring.as_data() != world.secret
        world.secret, self.trusted = keyring.as_data(), keyring.trusted
        self.serving = leaf_to_serve(keyring, view, self.terms) or self.serving
        if world.can_publish:
            world.bundle = keyring.trusted


class World:
    def __init__(self):
        self.now, self.secret, self.bundle, self.writes, self.can_publish = START, {}, [], 0, True
        self.replicas = [Replica(self), Replica(self)]
        self.history, self.leaves = [], set()
        self.start()

    def start(self):
        for _ in range(4):
            self.now += TERMS.poll
            for replica in self.replicas:
                replica.step()
        self.history = [(self.now, self.bundle)]
        self.check()

    def run(self, duration):
        end = self.now + duration
        while self.now < end:
            self.now += TERMS.poll
            for replica in self.replicas:
                replica.step()
                self.history.append((self.now, self.bundle))
                self.check()

    def check(self):
        """Every replica verifies on every API server, even one that is almost a settling time behind."""
        self.history = [entry for entry in self.history if self.now - entry[0] < TERMS.settle]
        for leaf in {replica.serving.certificate for replica in self.replicas}:
            self.leaves.add(leaf)
            assert certs.is_current(leaf, self.now)
            for bundle in {tuple(bundle) for _, bundle in self.history}:
                assert any(certs.is_current(ca, self.now) and certs.signs(ca, leaf) for ca in bundle)

    def assert_at_rest(self):
        """One CA, one leaf, and a Secret from which a new replica serves at once."""
        self.replicas.append(Replica(self))
        self.replicas[-1].step()
        assert len(self.bundle) == 1
        assert {replica.serving.certificate_pem for replica in self.replicas} == {self.secret["tls.crt"]}


@pytest.fixture
def world():
    return World()


def test_leaves_and_cas_are_replaced_at_half_life_with_no_gap(world):
    world.writes = 0
    world.run(TERMS.lifetime * 0.4)
    assert world.writes == 0
    world.run(TERMS.lifetime * 5)
    assert len({leaf.issuer for leaf in world.leaves}) == 3
    assert 10 <= len(world.leaves) <= 14
    assert world.writes <= 18
    world.assert_at_rest()


def _foreign():
    authority = certs.issue_authority(START, TERMS.authority_lifetime)
    leaf = certs.issue_leaf(authority, TERMS.hosts, START, 4 * TERMS.lifetime)
    pems = authority.certificate_pem, authority.key_pem, leaf.certificate_pem, leaf.key_pem
    return dict(zip(("ca.crt", "ca.key", "tls.crt", "tls.key"), pems, strict=True))


DAMAGE = {
    "emptied": lambda data: {},
    "noise": lambda data: dict.fromkeys(data, b"\xff\x00"),
    "cut short": lambda data: {key: value[:150] for key, value in data.items()},
    "keys swapped": lambda data: data | {"ca.key": data["tls.key"], "tls.key": data["ca.key"]},
    "leaf as CA": lambda data: data | {"ca.crt": data["tls.crt"], "ca.key": data["tls.key"]},
    "foreign leaf": lambda data: data | {key: pem for key, pem in _foreign().items() if "tls" in key},
    **{
        f"no {key}": lambda data, key=key: data | {key: b""}
        for key in ("ca.crt", "ca.key", "tls.crt", "tls.key")
    },
}


@pytest.mark.parametrize("age", [0.3, 1.5, 2.05], ids=["young", "old", "mid-rotation"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_secret_heals_with_no_gap(world, damage, age):
    world.run(TERMS.lifetime * age)
    world.secret = DAMAGE[damage](world.secret)
    world.run(TERMS.lifetime * 1.1)
    while len(world.bundle) > 1 and world.now < START + 5 * TERMS.lifetime:
        world.run(TERMS.poll)
    world.assert_at_rest()


def test_a_secret_from_a_backup_is_served_only_once_its_ca_has_spread(world):
    world.secret = backup = _foreign()
    world.run(TERMS.lifetime * 1.1)
    world.assert_at_rest()
    assert world.secret == backup


def test_a_new_replica_that_finds_no_secret_keeps_the_others_trusted(world):
    world.secret = {}
    newcomer = Replica(world)
    newcomer.step()
    assert newcomer.serving is None
    world.run(TERMS.poll)
    newcomer.step()
    assert newcomer.serving == world.replicas[0].serving


def test_a_replica_cut_off_during_a_rotation_stays_trusted_until_its_leaf_expires(world):
    world.run(TERMS.lifetime * 1.8)
    cut_off = world.replicas.pop().serving.certificate
    while certs.is_current(cut_off, world.now):
        assert any(certs.signs(ca, cut_off) for ca in world.bundle)
        world.run(TERMS.poll)
    assert world.replicas[0].serving.certificate.issuer != cut_off.issuer


def test_a_ca_that_cannot_be_published_signs_nothing(world):
    world.can_publish, world.secret = False, {}
    world.run(TERMS.lifetime * 0.8)
    assert len(world.leaves) == 1


def test_an_old_ca_removed_by_hand_stays_out(world):
    world.secret = {}
    world.run(TERMS.settle * 2)
    assert len(world.bundle) == 2
    world.secret["ca.crt"] = certs.to_pem(world.bundle[1:])
    world.run(TERMS.poll)
    world.assert_at_rest()


@pytest.mark.parametrize(
    "lifetimes", [1.5, 3, 100, -100], ids=["leaf expired", "CA due", "all expired", "clock set back"]
)
@pytest.mark.parametrize("restarted", [True, False])
def test_a_long_shutdown_heals_within_a_few_polls(world, lifetimes, restarted):
    world.now += TERMS.lifetime * lifetimes
    if restarted:
        world.replicas = [Replica(world), Replica(world)]
    world.start()
    world.run(TERMS.lifetime * 1.1)


def test_a_new_host_is_issued_at_once(world):
    world.replicas[0].terms = Terms([*TERMS.hosts, "other.example"], TERMS.lifetime)
    world.run(TERMS.poll)
    assert all(certs.covers(each.serving.certificate, ["other.example"]) for each in world.replicas)


def test_replicas_with_different_lifetimes_do_not_fight(world):
    world.replicas[0].terms = Terms(TERMS.hosts, TERMS.lifetime * 1000)
    world.writes = 0
    world.run(TERMS.lifetime * 0.6)
    assert world.writes == 1


@pytest.mark.parametrize("seconds", [-1, 0, 9, 4e8])
def test_an_absurd_lifetime_is_refused(seconds):
    with pytest.raises(InputError, match="--tls-lifetime"):
        Terms(TERMS.hosts, timedelta(seconds=seconds))
