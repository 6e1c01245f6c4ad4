"""Tells of devices that fail and recover, and cordons those that keep failing."""

import asyncio
from collections.abc import Callable

from webhook.kube.cordon import set_cordon
from webhook.kube.events import Events
from webhook.kube.informers import Informers
from webhook.kube.isolation import isolated
from webhook.model.node import NodeInfo, failed_under
from webhook.model.text import counted, printable
from webhook.report.wording import about_failed

_SWEEP_SECONDS = 0.1
_DAY = 24 * 3600


def fail_together(failed: int, listed: int) -> bool:
    """Whether so many of a node's devices have failed that its plugin or driver is the likelier cause."""
    return failed > max(2, listed / 2)


class DeviceHealth:
    """Every replica counts failures, so that a failover loses none. Only the leader acts on them."""

    def __init__(self, informers: Informers, events: Events, leads: Callable[[], bool]) -> None:
        self._informers, self._cache = informers, informers.cache
        self._events, self._leads = events, leads
        self._failed: dict[str, set[str]] = {}  # By node, as last seen.
        self._failures: dict[tuple[str, str], list[float]] = {}  # Their times, by node and device.
        self._warned: dict[str, set[tuple[str, str]]] = {}  # By node: a pod's UID, and what it was told.

    async def run(self) -> None:
        cache, seen = self._cache, -1
        await self._informers.until(lambda: self._informers.unsynced is None)
        self._failed = {name: _failed(cache.nodes[name]) for name in cache.failing}
        while True:
            changed, seen = cache.changes.since(seen), cache.changes.version
            ailing = cache.failing | self._failed.keys()
            for name in ailing if changed is None else ailing.intersection(changed):
                with isolated("following a node's devices", name):
                    self._warn_pods(name)
                    await self._follow(name)
            await asyncio.sleep(_SWEEP_SECONDS)

    def _warn_pods(self, node: str) -> None:
        warned = self._warned.pop(node, set())
        for pod, ids in failed_under(self._cache.bound_state(node)):
            if (pod.uid, message := about_failed(ids)) not in warned:
                self._events.record(pod, "DeviceFailed", message, warning=True, once=True)
            self._warned.setdefault(node, set()).add((pod.uid, message))

    async def _follow(self, name: str) -> None:
        before, node = self._failed.pop(name, set()), self._cache.nodes.get(name)
        if node is None:
            return
        listed = {device.id: device for each in node.inventories.values() for device in each.devices}
        if failed := _failed(node):
            self._failed[name] = failed
        self._tell(name, "DeviceFailed", failed - before, "failed")
        self._tell(name, "DeviceRecovered", (before - failed) & listed.keys(), "recovered")
        if fail_together(len(failed - before), len(listed)):
            return
        most, now = self._cache.settings.cordon_after, self._informers.now()
        self._failures = {key: times for key, times in self._failures.items() if times[-1] > now - _DAY}
        for device in sorted(each for each in failed - before if most and not listed[each].cordoned):
            times = [*(at for at in self._failures.pop((name, device), ()) if at > now - _DAY), now]
            if len(times) < most:
                self._failures[name, device] = times
            elif self._leads():
                reason = f"it failed {counted(len(times), 'time')} within a day"
                await set_cordon(self._informers.api, name, [device], reason)
                self._tell(
                    name, "DeviceCordoned", {device}, f"is cordoned, since {reason}; see npugate uncordon"
                )

    def _tell(self, node: str, reason: str, devices: set[str], what: str) -> None:
        if devices and self._leads():
            message = printable(f"{', '.join(sorted(devices))} {what}")
            self._events.record_on_node(node, reason, message, warning=reason != "DeviceRecovered")


def _failed(node: NodeInfo) -> set[str]:
    return {device.id for each in node.inventories.values() for device in each.devices if device.failed}
