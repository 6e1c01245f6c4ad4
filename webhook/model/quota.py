"""What a quota limits, and which pods it covers."""

from collections.abc import Sequence

from msgspec import Struct

from webhook.model.catalogue import Catalogue
from webhook.model.holding import Holding, quota_charges
from webhook.model.host import Requirement, Traits

Account = tuple[str, Traits]  # A resource, as used by the pods with these traits.


class Limit(Struct, frozen=True):
    resource: str
    amount: int
    scope: tuple[Requirement, ...] = ()  # Of a pod's traits.

    def covers(self, traits: Traits) -> bool:
        return in_scope(self.scope, traits)

    def counts(self, account: Account) -> bool:
        return account[0] == self.resource and self.covers(account[1])


def in_scope(scope: Sequence[Requirement], traits: Traits) -> bool:
    return all(requirement.holds(dict(traits)) for requirement in scope)


def accounts_of(holding: Holding, catalogue: Catalogue) -> list[tuple[Account, int]]:
    charges = quota_charges(holding.grants, catalogue)
    return [((resource, holding.traits), amount) for resource, amount in charges.items()]
