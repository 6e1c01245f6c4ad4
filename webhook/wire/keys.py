"""The annotations and labels that are the same for every chip."""

from functools import lru_cache

from webhook.model.catalogue import Catalogue

OPT_OUT = "hami.io/webhook"
MODE = "huawei.com/vnpu-mode"
NODE_POLICY = "hami.io/node-scheduler-policy"
DEVICE_POLICY = "hami.io/gpu-scheduler-policy"
WEIGHTS = "hami.io/device-scoring-weights"
OVERWRITE_ENV = "hami.io/overwrite-env"
OVERWRITE_ENV_CONTAINERS = "hami.io/overwrite-env-containers"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SP_BLOCK = "sp-block"
VISIBLE_DEVICES = "ASCEND_VISIBLE_DEVICES"  # An environment variable.

KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"  # A label.
KUEUE_POD_SET = "kueue.x-k8s.io/podset"  # A label, which Kueue adds when it admits a workload.
KUEUE_GATE = "kueue.x-k8s.io/admission"
KUEUE_LEAST_PODS = "kueue.x-k8s.io/job-min-parallelism"

ASSIGNED_NODE = "hami.io/vgpu-node"
ASSIGNED_TIME = "hami.io/vgpu-time"
BIND_TIME = "hami.io/bind-time"
BIND_PHASE = "hami.io/bind-phase"
PREDICATE_TIME = "predicate-time"
AMD_COMPUTE_UNITS = "hami.io/amd-cu-allocated"
TO_ALLOCATE_SUFFIX = "-devices-to-allocate"
ALLOCATED_SUFFIX = "-devices-allocated"

NODE_LOCK = "hami.io/mutex.lock"
FENCED_LOCK = "npugate.io/fenced-lock"

ORIGINAL_REQUEST = "npugate.io/original-request"
SHARING = "npugate.io/sharing"
PREEMPTING = "npugate.io/preempting"
PLAN = "npugate.io/plan"
MISSING_MEMBERS = "npugate.io/missing-members"
GANG, GANG_SIZE, RANK = "npugate.io/gang", "npugate.io/gang-size", "npugate.io/rank"
# The admission check puts these on a queued workload's pods: its name, and the size of their gang.
WORKLOAD, WORKLOAD_GANG = "npugate.io/workload", "npugate.io/workload-gang"
PLANNED_AT = "npugate.io/planned-at"  # A label, on the members of gangs that npugate binds.
WHOLE_MODULES = "npugate.io/whole-modules"  # A node's label: its operator vouches for its pairs.
SPARE = "npugate.io/spare"  # A node's label.
DEVICE_CORDON = "hami.io/device-cordon"  # On a node: device ids, with commas.
CORDON_REASONS = "npugate.io/cordon-reasons"  # Beside it, as JSON by id.
ATTEMPT = "npugate.io/attempt"
BINDING_PREFIX = "bind-"  # Starts an attempt that a Binding may follow.

UNGATED_AT = "npugate.io/ungated-at"
# Volcano copies a pod's annotations to its Binding, where this one tells the API server to call npugate.
ALLOCATE_FOR = "npugate.io/allocate-for"
WRITTEN_HERE = frozenset((ORIGINAL_REQUEST, ATTEMPT, UNGATED_AT, WORKLOAD, WORKLOAD_GANG, ALLOCATE_FOR))
FOR_GANGS = (GANG, GANG_SIZE, RANK, SP_BLOCK)
_FOR_ANY_POD = (
    *FOR_GANGS,
    MODE,
    NODE_POLICY,
    DEVICE_POLICY,
    WEIGHTS,
    OVERWRITE_ENV,
    OVERWRITE_ENV_CONTAINERS,
)
_ALLOCATION = frozenset(
    (
        ASSIGNED_NODE,
        ASSIGNED_TIME,
        BIND_TIME,
        BIND_PHASE,
        PREDICATE_TIME,
        AMD_COMPUTE_UNITS,
        SHARING,
        PREEMPTING,
        PLAN,
        MISSING_MEMBERS,
    )
)
_ROW_SUFFIXES = (TO_ALLOCATE_SUFFIX, ALLOCATED_SUFFIX)


def is_allocation(key: str, catalogue: Catalogue) -> bool:
    """Whether only a scheduler or a device plugin may write this annotation. With no chips, none is ours."""
    return bool(catalogue.chips) and (
        key in _ALLOCATION
        or key in catalogue.runtime_keys
        or (key.startswith("hami.io/") and key.endswith(_ROW_SUFFIXES))
    )


@lru_cache(4)
def pod_annotations(catalogue: Catalogue) -> frozenset[str]:
    """The annotations that users write on a device pod."""
    chips = [chip.keys for chip in catalogue.chips.values()]
    lists = [
        key for each in chips for key in (each.use_uuid, each.avoid_uuid, each.use_type, each.avoid_type)
    ]
    return frozenset((*_FOR_ANY_POD, *filter(None, lists)))
