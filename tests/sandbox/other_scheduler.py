"""A small stand-in for Volcano's scheduler. It posts Bindings, and asks the predicate, in Volcano's form."""

from tests.sandbox.manifests import annotations_of
from tests.sandbox.process import wait_for
from tests.sandbox.site import binding
from tests.sandbox.volcano import scheduler_account

NAME = "volcano"
PENDING, ALLOCATED, RELEASING = 1, 2, 64


class OtherScheduler:
    """Its Bindings carry their pod's annotations, as Volcano's do."""

    def __init__(self, plane):
        self.api = scheduler_account(plane)

    def bind(self, pod, node, annotations=None, resource="pods/binding", dry_run=False):
        """Posts one Binding, to `pods/binding` or to `bindings`, and returns the answer."""
        posted = binding(pod, node, annotations_of(pod) | (annotations or {}))
        posted["metadata"]["uid"] = pod["metadata"]["uid"]
        namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
        path = f"/api/v1/namespaces/{namespace}/{resource.replace('/', f'/{name}/')}"
        return self.api.request("POST", path, posted, {"dryRun": "All"} if dry_run else None)

    def place(self, pod, node, timeout=60):
        """Posts the Binding until it is stored."""
        wait_for(lambda: self.bind(pod, node).ok, f"{pod['metadata']['name']} to be bound", timeout)


def predicate(status, pod, node, tasks=()):
    """What a replica's status port says of a pod on a node that has these (pod, state) pairs on it."""

    def task(each, state):
        return {"UID": each["metadata"]["uid"], "Status": state, "Pod": each}

    on_node = {each["metadata"]["name"]: task(each, state) for each, state in tasks}
    asked = {"task": task(pod, PENDING), "node": {"Name": node, "Tasks": on_node}}
    return status.request("POST", "/volcano/predicate", asked).checked()
