"""A second scheduler on the same nodes, whose pods get their devices from npugate's admission."""

import contextlib
import random
import threading

from tests.faults.reading import is_bound
from tests.faults.rig import POOL
from tests.sandbox.client import NO_ANSWER, ApiError
from tests.sandbox.other_scheduler import NAME, OtherScheduler, predicate
from tests.sandbox.plugins import pod_path


@contextlib.contextmanager
def other_scheduler(rig, checker, seed):
    """Binds the pods that name it, one at a time, to any node of their pool that the predicate passes."""
    scheduler, chance, stopped = OtherScheduler(rig.plane), random.Random(seed), threading.Event()

    def schedule(pod):
        nodes = [name for name in checker.hosts if name.startswith(pod["metadata"]["labels"][POOL])]
        chance.shuffle(nodes)
        answers = {node: predicate(rig.admission.status, pod, node).get("status") for node in nodes}
        if fitting := [node for node in nodes if not answers[node]]:
            answer = scheduler.bind(pod, fitting[0], resource=chance.choice(["pods/binding", "bindings"]))
            checker.counts["binds by another scheduler"] += answer.ok
        elif not pod["status"].get("conditions"):
            refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            conditions = [refused | {"message": answers[nodes[0]]}]
            metadata = {"resourceVersion": pod["metadata"]["resourceVersion"]}
            scheduler.api.patch(
                f"{pod_path(pod)}/status", {"metadata": metadata, "status": {"conditions": conditions}}
            )

    def run():
        while not stopped.wait(0.2):
            for pod in checker.pods():
                if pod["spec"]["schedulerName"] == NAME and not is_bound(pod):
                    with contextlib.suppress(ApiError, *NO_ANSWER):
                        schedule(pod)

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
