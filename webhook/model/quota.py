"""What a quota limits, and which pods it covers."""

from collections.abc import Sequence

from msgspec import Struct

from webhook.model.allocation import Allocation, quota_charges
from webhook.model.catalogue import Catalogue
from webhook.model.host import Requirement, Scopes

Account = tuple[str, Scopes]  # A resource, as used by the pods with these traits.


class Limit(Struct, frozen=True):
    resource: str
    amount: int
    scope: tuple[Requirement, ...] = ()  # Of a pod's traits.

    def covers(self, scopes: Scopes) -> bool:
        return in_scope(self.scope, scopes)

    def counts(self, account: Account) -> bool:
        return account[0] == self.resource and self.covers(account[1])


def in_scope(scope: Sequence[Requirement], scopes: Scopes) -> bool:
    return all(requirement.holds(dict(scopes)) for requirement in scope)


def accounts_of(allocation: Allocation, catalogue: Catalogue) -> list[tuple[Account, int]]:
    charges = quota_charges(allocation.shares, catalogue)
    return [((resource, allocation.scopes), amount) for resource, amount in charges.items()]
