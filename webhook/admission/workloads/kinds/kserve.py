"""KServe's inference services."""

from webhook.admission.workloads.adapter import Adapter, PodSets
from webhook.admission.workloads.field import Field
from webhook.admission.workloads.kinds.leader_worker_set import leader_and_workers
from webhook.admission.workloads.pod_set import from_spec

_KSERVE_MODELS = (
    *("model", "sklearn", "xgboost", "tensorflow", "pytorch", "triton"),
    *("onnx", "huggingface", "pmml", "lightgbm", "paddle", "art"),
)


def _inference_service(service: Field) -> PodSets:
    """The pods of an InferenceService: each component is a pod spec, and its model one more container."""
    for name in "predictor", "transformer", "explainer":
        component = service["spec"][name]
        # Scaled to zero, it still needs one pod to answer.
        replicas = max(component["minReplicas"].count(1), 1)
        metadata = [service["metadata"], component]
        pod_set = from_spec(component, metadata=metadata, size=replicas, job=component.path)
        pod_set.containers[:0] = [
            Field({**component[key].mapping, "name": "kserve-container"}, component[key].path)
            for key in _KSERVE_MODELS
            if isinstance(component[key].value, dict)
        ]
        yield pod_set
        workers = component["workerSpec"]
        others = max(workers["pipelineParallelSize"].count(2) - 1, 1)
        yield from_spec(workers, metadata=metadata, size=others, copies=replicas, job=workers.path)


def _llm_inference_service(service: Field) -> PodSets:
    for part in service["spec"], service["spec"]["prefill"]:
        main, workers = (
            from_spec(part[key], metadata=[part], job=part.path) for key in ("template", "worker")
        )
        replicas, split = part["replicas"].count(1), part["parallelism"]
        if not workers.containers:
            main.size = replicas
            yield main
            continue
        by_data = split["data"].count(0) // (split["dataLocal"].count(1) or 1)
        yield from leader_and_workers(main, workers, by_data or split["pipeline"].count(1), replicas)


ADAPTERS = {
    ("serving.kserve.io", "InferenceService"): Adapter(_inference_service),
    ("serving.kserve.io", "LLMInferenceService"): Adapter(_llm_inference_service),
}
