"""Admission reviews for each second of the server's CPU, over TLS."""

import base64
import contextlib
import http.client
import itertools
import ssl
import statistics
import uuid
from collections.abc import Iterator

import jsonpatch
import msgspec

from benchmarks import servers
from benchmarks.figures import expect, rounded
from benchmarks.objects import SCHEDULER
from benchmarks.rig import PENDING, Rig
from tests.sandbox import manifests

_SIZE = 7000
_CONNECTIONS = 8
# What a user asks, its mode, and the limits that both sides must make of it.
_REQUESTS = (
    ({"Ascend910C": 1}, None, {"Ascend910C": 2, "Ascend910C-memory": 65536}),
    ({"Ascend910C": 8}, None, {"Ascend910C-memory": 65536}),
    ({"Ascend910B3": 1, "Ascend910B3-memory": 10001}, None, {"Ascend910B3-memory": 16384}),
    ({"Ascend910B3": 4}, None, {"Ascend910B3-memory": 65536}),
    ({"Ascend910B2": 1, "Ascend910B2-memory": 8192, "Ascend910B2-core": 25}, "hami-core", {}),
    ({"Ascend910B4": 1, "Ascend910B4-memory": 16384}, None, {}),
    ({"Ascend310P": 1, "Ascend310P-memory": 4096}, None, {"Ascend310P-memory": 6144}),
    ({"amd.com/gpu": 1, "amd.com/gpumem": 16384, "amd.com/gpucores": 50}, None, {}),
)


def review(pod: dict) -> dict:
    """As the API server would send it."""
    request = {
        "uid": str(uuid.uuid4()),
        "kind": {"group": "", "version": "v1", "kind": "Pod"},
        "resource": {"group": "", "version": "v1", "resource": "pods"},
        "name": pod["metadata"]["name"],
        "namespace": pod["metadata"]["namespace"],
        "operation": "CREATE",
        "userInfo": {"username": "tenant", "groups": ["system:authenticated"]},
        "object": pod,
        "oldObject": None,
        "dryRun": False,
    }
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}


def admit(server: servers.Server, asked: dict) -> dict | str:
    """The pod as patched, or why it was denied."""
    response = server.client.request("POST", "/webhook", asked).checked()["response"]
    expect(response["uid"] == asked["request"]["uid"], f"{server.side} answered another review")
    if not response["allowed"]:
        return response["status"]["message"]
    patch = msgspec.json.decode(base64.b64decode(response.get("patch") or "W10="))
    return jsonpatch.apply_patch(asked["request"]["object"], patch)


def as_submitted(rig: Rig, pod: dict) -> dict:
    """With the API server's defaults, spelling and managed fields."""
    return rig.plane.api.submit(pod, dry_run=True).checked()


def run(rig: Rig) -> None:
    samples = [_sample(rig, limits, mode) for limits, mode, _ in _REQUESTS]
    bodies = _distinct(samples)
    with contextlib.ExitStack() as stack:
        started = {side: stack.enter_context(servers.webhook(rig, side)) for side in (*rig.sides, "empty")}
        for side in rig.sides:
            _check(started[side], samples)
        rates = {side: [] for side in started}
        # In turns, so that a slow spell of the machine falls on all. The first round warms up.
        for _ in range(1 + rig.sizes.rounds):
            batch = list(itertools.islice(bodies, rig.sizes.reviews))
            for side, server in started.items():
                rates[side].append(_rate(server, batch))
        memory = started["npugate"].peak_megabytes
    rates = {side: measured[1:] for side, measured in rates.items()}
    rig.results.raw["reviews"] = {"bytes": statistics.fmean(map(len, batch)), "per_cpu_second": rates}
    for side, name, least in (("HAMi", "HAMi", 1.25), ("empty", "an empty handler", 0.4)):
        if side in rates:
            ratios = [ours / theirs for ours, theirs in zip(rates["npugate"], rates[side], strict=True)]
            ours, theirs = (rounded(statistics.median(rates[each])) for each in ("npugate", side))
            detail = f"{ours} against {theirs}; rounds from {rounded(min(ratios))} to {rounded(max(ratios))}"
            title = f"Reviews a CPU second, to {name}"
            rig.results.add(f"reviews.{side}", title, statistics.median(ratios), detail, least=least)
    rig.results.add("reviews.memory", "Admission's peak memory", memory, unit="MB", most=100)


def _sample(rig: Rig, limits: dict, mode: str | None) -> dict:
    """A serving pod with a helper container, given settings until its review is large enough."""
    probe = {"httpGet": {"path": "/healthz", "port": 8000}}
    server = {
        "image": "registry.example/models/server:2.4.1",
        "args": ["serve", "--model=/models/current", "--port=8000"],
        "ports": [{"name": "http", "containerPort": 8000}],
        "readinessProbe": probe,
        "livenessProbe": probe,
        "volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in ("models", "cache")],
        "env": [],
    }
    pod = manifests.pod(
        "server-serial",
        limits | {"cpu": 8, "memory": "32Gi", "with": server},
        {"cpu": "100m", "memory": "128Mi"},
        namespace=PENDING,
        annotations={manifests.MODE: mode} if mode else {},
        labels={"app.kubernetes.io/name": "server", "pod-template-hash": "serial"},
        volumes=[{"name": name, "emptyDir": {}} for name in ("models", "cache")],
    )
    while (short := _SIZE - len(msgspec.json.encode(made := review(as_submitted(rig, pod))))) > 0:
        for _ in range(1 + short // 200):
            server["env"].append({"name": f"SETTING_{len(server['env'])}", "value": "value-for-serial"})
    return made


def _distinct(samples: list[dict]) -> Iterator[bytes]:
    texts = [(sample["request"]["uid"].encode(), msgspec.json.encode(sample)) for sample in samples]
    for serial, (uid, text) in enumerate(itertools.cycle(texts)):
        yield text.replace(uid, str(uuid.uuid4()).encode()).replace(b"serial", b"%06x" % serial)


def _check(server: servers.Server, samples: list[dict]) -> None:
    for sample, (asked, _, changed) in zip(samples, _REQUESTS, strict=True):
        pod = admit(server, sample)
        expect(isinstance(pod, dict), f"{server.side} denied {asked}: {pod}")
        limits = pod["spec"]["containers"][0]["resources"]["limits"]
        wanted = {manifests.resource(name): str(amount) for name, amount in (asked | changed).items()}
        expect(wanted.items() <= limits.items(), f"{server.side} made {limits} of {asked}")
        expect(pod["spec"]["schedulerName"] == SCHEDULER, f"{server.side} left the scheduler of {asked}")


def _rate(server: servers.Server, bodies: list[bytes]) -> float:
    tls = ssl.create_default_context(cafile=server.client.ca_file)
    with contextlib.ExitStack() as stack:
        connections = [
            http.client.HTTPSConnection("127.0.0.1", server.port, timeout=60, context=tls)
            for _ in range(_CONNECTIONS)
        ]
        for connection in connections:
            stack.enter_context(contextlib.closing(connection)).connect()
        before = servers.cpu_seconds(server.process)
        for start in range(0, len(bodies), _CONNECTIONS):
            wave = list(zip(connections, bodies[start : start + _CONNECTIONS], strict=False))
            for connection, body in wave:
                connection.request("POST", "/webhook", body, {"Content-Type": "application/json"})
            for connection, _ in wave:
                answer = connection.getresponse().read()
                expect(
                    server.side == "empty" or b'"patch":' in answer, f"{server.side} answered {answer[:200]}"
                )
        return len(bodies) / (servers.cpu_seconds(server.process) - before)
