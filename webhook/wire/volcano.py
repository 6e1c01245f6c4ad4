"""The predicate call of Volcano's extender plugin."""

import msgspec
from msgspec import Raw, Struct

from webhook.model.reasons import Refusal
from webhook.wire.limits import check_depth, decode_json
from webhook.wire.objects import Pod

# Of a task's states: Allocated, Pipelined and Binding have a node that the API server does not know of yet.
_PLACED, _RELEASING = (2, 4, 8), 64
_UNSCHEDULABLE, _UNRESOLVABLE = 2, 3
_PODS = msgspec.json.Decoder(Pod)


class Task(Struct, rename="pascal", gc=False):
    """A pod, as Volcano sees it in one scheduling cycle."""

    uid: str = msgspec.field(name="UID")
    pod: Raw
    status: int = 0

    def read_pod(self) -> Pod:
        check_depth(bytes(self.pod))
        return decode_json(self.pod, _PODS, "a task's pod")


class _Node(Struct, rename="pascal", gc=False):
    name: str
    tasks: dict[str, Task] | None = None


class Predicate(Struct, gc=False):
    """Asks whether a task may go on a node."""

    task: Task
    node: _Node

    @property
    def placed(self) -> list[Task]:
        """The tasks that Volcano has chosen this node for, and has not seen bound."""
        return [task for task in (self.node.tasks or {}).values() if task.status in _PLACED]

    @property
    def releasing(self) -> list[str]:
        """The UIDs of the node's pods that are ending, or that Volcano thinks of evicting."""
        return [task.uid for task in (self.node.tasks or {}).values() if task.status == _RELEASING]


_PREDICATES = msgspec.json.Decoder(Predicate)


def read_predicate(body: bytes) -> Predicate:
    return decode_json(body, _PREDICATES, "a predicate call of Volcano's")


def predicate_result(why: Refusal | str | None) -> bytes:
    """The answer to a predicate call. Volcano evicts nothing on a node that is refused as unresolvable."""
    if why is None:
        return b"{}"
    if isinstance(why, str):
        return msgspec.json.encode({"status": why, "code": _UNRESOLVABLE})
    return msgspec.json.encode(
        {"status": why.text, "code": _UNRESOLVABLE if why.permanent else _UNSCHEDULABLE}
    )
