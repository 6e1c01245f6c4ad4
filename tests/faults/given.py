"""What a pod's containers were given, read from the variables that the plugin set for them."""

from tests.faults import reading
from tests.sandbox.manifests import AMD, containers_of
from tests.sandbox.oracle import Resident

_TEMPLATES = {"vir05_1c_16g": 16384, "vir10_3c_32g": 32768}


def read_given(pod, host, given):
    """What a served pod's containers still have, and each (rule, detail) that they break."""
    shape, positions = reading.shape_of(pod)
    containers, ended = containers_of(pod), reading.ended_inits(pod, shape.chip)
    asks, rows, broken = [], [], []
    for position, ask in zip(positions, shape.asks, strict=True):
        name = containers[position]["name"]
        if name not in given:
            broken.append(("given too little", f"got nothing for {name}"))
            continue
        row, memory, cores = (_of_gpus if shape.chip == AMD else _of_npus)(given[name].env, host)
        least_memory, least_cores = host.grant(ask)
        if len(set(row)) < ask.count or memory < least_memory or cores < least_cores:
            broken.append(("given too little", f"asked {ask} for {name}, and got {given[name].env}"))
        if position not in ended:
            percent = -(-100 * cores // host.cores) if shape.chip == AMD else cores
            asks.append(ask._replace(memory=memory, cores=percent))
            rows.append(row)
    return Resident(reading.name_of(pod), shape._replace(asks=tuple(asks)), tuple(rows)), broken


def _of_npus(env, host):
    row = tuple(map(int, env["ASCEND_VISIBLE_DEVICES"].split(",")))
    template = env.get("ASCEND_VNPU_SPECS")
    memory = _TEMPLATES[template] if template else int(env.get("NPU_MEM_QUOTA", host.memory))
    return row, memory, int(env.get("NPU_PRIORITY", 0))


def _of_gpus(env, host):
    row = tuple(int(uuid.rpartition("-")[2]) for uuid in env["ROCR_VISIBLE_DEVICES"].split(","))
    masks = (mask.partition(":")[2] for mask in env["HSA_CU_MASK"].split(";"))
    return row, int(env["HIP_DEVICE_MEMORY_LIMIT"].removesuffix("m")), min(map(_units_in, masks))


def _units_in(mask):
    spans = (span.split("-") for span in mask.split(","))
    return sum(int(span[-1]) - int(span[0]) + 1 for span in spans)
