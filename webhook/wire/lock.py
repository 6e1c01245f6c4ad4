"""The node lock, which tells a device plugin whose devices kubelet is asking for."""

from msgspec import Struct

from webhook.model.catalogue import Catalogue
from webhook.wire import keys
from webhook.wire.objects import NOTHING, Node, Pod
from webhook.wire.requests import containers_of
from webhook.wire.rows import has_devices
from webhook.wire.times import read_time, write_time


class NodeLock(Struct, frozen=True):
    text: str
    taken: float | None  # None: the text cannot be read, by the plugins either.
    namespace: str = ""
    pod: str = ""  # Old HAMi releases name none.
    # Its taker binds only at the pod version that it saw, so a write to the pod voids the attempt.
    fenceable: bool = False

    def age(self, now: float) -> float:
        """The lock's age. A future time counts too, or a wrong clock could block a node for ever."""
        return abs(now - self.taken) if self.taken is not None else float("inf")


def read_lock(node: Node) -> NodeLock | None:
    text = node.annotations.get(keys.NODE_LOCK)
    if text is None:
        return None
    taken, *holder = text.split(",")
    if len(holder) != 2:
        return NodeLock(text, None if holder else read_time(taken))
    return NodeLock(
        text, read_time(taken), holder[0], holder[1], node.annotations.get(keys.FENCED_LOCK) == text
    )


def write_lock(now: float, namespace: str, pod: str, previous: NodeLock | None) -> str:
    """A lock's text. It always differs from the previous one, or it would not stop a rival's swap."""
    text = f"{write_time(now)},{namespace},{pod}"
    return write_lock(now + 1, namespace, pod, None) if previous and previous.text == text else text


def awaits_plugin(pod: Pod) -> bool:
    """Whether kubelet has still to ask a plugin, of any vendor, for this bound pod's devices."""
    annotations = pod.annotations
    return (
        pod.phase == "Pending"
        and annotations.get(keys.BIND_PHASE) != "failed"
        and any(
            key.startswith("hami.io/") and has_devices(rows)
            for key, rows in annotations.items()
            if key.endswith(keys.TO_ALLOCATE_SUFFIX)
        )
    )


def needs_lock(pod: Pod, catalogue: Catalogue) -> bool:
    """Whether a bound pod still needs the lock, which some plugins check again after erasing its rows."""
    finishing = pod.annotations.get(keys.BIND_PHASE) == "allocating" and any(
        chip.vendor.checks_lock_twice and chip.keys.to_allocate in pod.annotations
        for chip in catalogue.chips.values()
    )
    return awaits_plugin(pod) or (finishing and pod.phase == "Pending")


def is_unallocated(pod: Pod, catalogue: Catalogue) -> bool:
    """Whether a pod with no allocation is yet to ask the plugin, and would get the lock holder's devices."""
    if pod.phase != "Pending" or (pod.status and pod.status.start_time):
        return False
    for container in containers_of(pod):
        for name in (container.spec.resources and container.spec.resources.limits) or NOTHING:
            chip, dimension = catalogue.resources.get(name, (None, None))
            is_unallocated = chip and dimension == "count" and chip.keys.allocated not in pod.annotations
            if is_unallocated and container.amount(name):
                return True
    return False
