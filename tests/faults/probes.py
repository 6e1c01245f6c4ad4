"""Pods that ask for exactly the room that the API server shows as free."""

from tests.sandbox import manifests, oracle

PREFIX = "probe-"
_SMALLEST_TEMPLATE = 16384


def free_memory(host):
    """As much as one more pod could have, for each device that is open to one."""
    return {
        index: host.memory - use.memory
        for index, use in enumerate(oracle.booked(host))
        if index not in host.unhealthy and not use.exclusive and min(oracle.left(host, use).values()) > 0
    }


def probes_of(host, serial):
    """Pods that are pinned to a host's free devices, and fill them. `serial` numbers their names."""
    for limits, *indexes in _free_room(host):
        pin = {manifests.pin_key(host.chip): ",".join(map(host.uuid, indexes))}
        yield manifests.pod(f"{PREFIX}{next(serial)}", limits, annotations=pin)


def _free_room(host):
    uses, free = oracle.booked(host), free_memory(host)
    count, memory, cores = manifests.resources(host.chip)
    idle = {index for index in free if not uses[index].pods}
    for index in free:
        left = oracle.left(host, uses[index])
        if host.paired:
            if index % 2 == 0 and {index, index + 1} <= idle:
                yield {count: 2}, index, index + 1
        elif index in idle:
            yield {count: 1}, index
        elif host.chip == manifests.AMD:
            percent = -(-100 * left["cores"] // host.cores)
            yield {count: 1, memory: left["memory"], cores: percent}, index
        elif host.soft:
            yield {count: 1, memory: left["memory"], cores: min(left["cores"], 99)}, index
        else:
            for _ in range(min(left["slots"], left["memory"] // _SMALLEST_TEMPLATE)):
                yield {count: 1, memory: _SMALLEST_TEMPLATE}, index
