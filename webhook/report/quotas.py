"""What the API server's own quotas do to new pods, and to gangs whose members it creates one by one."""

from collections.abc import Iterator

from msgspec.structs import replace

from webhook.model.demand import PendingPod
from webhook.model.gang import Gang
from webhook.planning.groups import Replicas
from webhook.report.shortage import Forecast
from webhook.report.wording import amount_text
from webhook.state.cache import ClusterCache
from webhook.state.quotas import charge_of
from webhook.wire.quotas import CreationQuota, read_usage


def limit_to_quotas(wanted: list[Replicas], cache: ClusterCache) -> Forecast | None:
    """Lowers each count to what the API server would create, and says why it would not create more."""
    quotas, short = cache.quotas.on_creation(wanted[0].pod.namespace), None
    for members in _gangs(wanted, cache) if quotas else ():
        for quota in quotas:
            if (needed := charge_of(members, quota)) > quota.hard:
                for each in wanted:
                    each.count *= not each.pod.gang
                figures = f"{_amount(quota, needed)} of {quota.key}, and the namespace's quota is"
                return Forecast("never fits", f"its gang needs {figures} {_amount(quota, quota.hard)}")
    for each in wanted if quotas else ():
        if each.pod.uid in cache.waiting:  # One that exists has been let through.
            continue
        charges = [quota.charge(read_usage(each.batch.pod), each.pod.scopes) for quota in quotas]
        for quota, charge in zip(quotas, charges, strict=True):
            if charge * each.count > quota.left:
                each.count = quota.left // charge
                each.count *= not each.pod.gang or each.count >= (each.batch.per_gang or each.batch.count)
                left = f"{_amount(quota, quota.left)} of {_amount(quota, quota.hard)} left"
                needs = f"each needs {_amount(quota, charge)}, {left}"
                detail = f"the namespace's quota is short of {quota.key}: {needs}"
                short = Forecast("never fits" if charge > quota.hard else "must wait", detail)
        pairs = zip(quotas, charges, strict=True)
        quotas = [replace(quota, used=quota.used + charge * each.count) for quota, charge in pairs]
    return short


def deadlock_warning(wanted: list[Replicas], cache: ClusterCache) -> str:
    """Warns of a gang under a `requests.` quota on devices, which its pending members hold."""
    for members in _gangs(wanted, cache):
        for quota in cache.quotas.on_creation(members[0].namespace) if len(members) > 1 else ():
            if _is_on_devices(quota, cache) and charge_of(members, quota):
                return (
                    f"pending pods hold the quota on {quota.key}, so two gangs can each get part of it, "
                    f"and neither start; {_fix(quota, cache)}"
                )
    return ""


def deadlocks(cache: ClusterCache) -> Iterator[tuple[Gang, str]]:
    """Each gang that a quota keeps incomplete even if every running pod ends, with the cause and the fix."""
    incomplete: dict[str, list[Gang]] = {}
    for gang in cache.gangs.all():
        if 0 < len(gang.waiting) < gang.missing:
            incomplete.setdefault(gang.namespace, []).append(gang)
    for namespace, gangs in incomplete.items():
        for quota in cache.quotas.on_creation(namespace):
            held = [charge_of(gang.waiting, quota) for gang in gangs]
            rest = [charge_of(_rest_of(gang), quota) for gang in gangs]
            fitting = [more for own, more in zip(held, rest, strict=True) if 0 < own + more <= quota.hard]
            is_stuck = all(sum(held) + more > quota.hard for more in fitting)
            holders = ", ".join(gang.name for gang, own in zip(gangs, held, strict=True) if own)
            hard = f"the quota on {quota.key} of {_amount(quota, quota.hard)}"
            for gang, own, more in zip(gangs, held, rest, strict=True):
                if own + more > quota.hard:
                    fix = "raise the quota, or make the gang smaller"
                    yield (
                        gang,
                        f"gang {gang.name} needs {_amount(quota, own + more)}, more than {hard}; {fix}",
                    )
                elif own and is_stuck:
                    cause = f"pending members of the gangs {holders} hold {hard}, so none can be completed"
                    yield gang, f"{cause}; delete one gang's workload, and {_fix(quota, cache)}"


def _rest_of(gang: Gang) -> list[PendingPod]:
    """The members that a gang lacks, taken to be like its last."""
    return gang.waiting[-1:] * (gang.missing - len(gang.waiting))


def _gangs(wanted: list[Replicas], cache: ClusterCache) -> Iterator[list[PendingPod]]:
    """The members of one gang of each kind, which must all exist before any is bound."""
    kinds: dict[str, list[Replicas]] = {}
    for each in wanted:
        if each.pod.gang and not each.batch.joins_running_gang:
            kinds.setdefault(each.batch.gang, []).append(each)
    for alike in kinds.values():
        membership = alike[0].pod.gang
        assert membership
        if alike[0].pod.uid in cache.waiting and (gang := cache.gangs.get(membership.key)):
            members = (gang.waiting + _rest_of(gang))[: gang.missing]
        else:
            size = membership.size or cache.gangs.pod_groups.get(
                (alike[0].pod.namespace, membership.pod_group), 0
            )
            pods = [each.pod for each in alike for _ in range(min(each.batch.per_gang or each.count, size))]
            members = (pods + pods[-1:] * size)[:size]
        if members:
            yield members


def _is_on_devices(quota: CreationQuota, cache: ClusterCache) -> bool:
    return quota.key.removeprefix("requests.") in cache.settings.catalogue.resources


def _fix(quota: CreationQuota, cache: ClusterCache) -> str:
    if _is_on_devices(quota, cache):
        return (
            f"write limits.{quota.key.removeprefix('requests.')} in its place, under which gangs take turns"
        )
    return "raise the quota to hold all the gangs that may wait at once"


def _amount(quota: CreationQuota, thousandths: int) -> str:
    return amount_text(quota.key.removeprefix("requests.").removeprefix("limits."), thousandths)
