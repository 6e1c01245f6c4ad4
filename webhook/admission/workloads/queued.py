"""Which pods of a queued workload make a gang, with nothing written to say so."""

from collections import Counter
from collections.abc import Sequence

from webhook.admission.workloads.adapter import Adapter
from webhook.admission.workloads.pod_set import PodSet


def gangs_of(adapter: Adapter, pod_sets: Sequence[tuple[str, int, PodSet | None]]) -> dict[str, str]:
    """By name, the `npugate.io/workload-gang` of these pod sets, each with its count and its reading.

    Pods that are made at the same time are one gang. Others cannot be, since they would wait for each other.
    """
    stages: dict[object, str] = {}
    stage_of, sizes = dict[str, str](), Counter[str]()
    for name, count, known in pod_sets:
        if known and known.one_by_one and not known.one_by_one.is_foreseen:
            continue
        earlier = known.later.roles if known and known.later else None
        stage_of[name] = stages.setdefault(earlier if adapter.makes_pods_together else name, name)
        sizes[stage_of[name]] += count
    if sizes.total() < 2:
        return {}
    return {
        name: f"{sizes[stage]}/{stage}" if len(sizes) > 1 else str(sizes[stage])
        for name, stage in stage_of.items()
    }
