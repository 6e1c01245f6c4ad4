"""The admission routes."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Protocol

from prometheus_client import CollectorRegistry, Counter, Histogram
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from webhook.admission.review import BOTH, Stage, review_request
from webhook.admission.verdict import Verdict
from webhook.model.errors import InputError
from webhook.model.policy import Settings
from webhook.server.transport import LARGE_BODY, BodyReader, RefusedBody
from webhook.wire import review
from webhook.wire.review import MAX_BODY, AdmissionRequest


class Cluster(Protocol):
    """The answers that need a view of the cluster."""

    def forecast(self, request: AdmissionRequest, verdict: Verdict) -> list[str]:
        """The warnings for an admitted request on whether its pods will run."""

    async def scaling(self, request: AdmissionRequest) -> Verdict: ...

    async def binding(self, request: AdmissionRequest) -> Verdict: ...


_BINDINGS = "/mutate/bindings"
_STAGES = {
    _BINDINGS: Stage(allocations_only=True),
    "/mutate": Stage(mutates=True),
    "/validate": Stage(validates=True),
    "/webhook": BOTH,
    "/mutate/allocations": Stage(mutates=True, allocations_only=True),
    "/validate/allocations": Stage(validates=True, allocations_only=True),
}
_BUCKETS = (0.00025, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10)
_MOST_LARGE_WAITING = 4

log = logging.getLogger(__name__)


class AdmissionApp:
    def __init__(self, settings: Callable[[], Settings], registry: CollectorRegistry) -> None:
        self.cluster: Cluster | None = None
        self._settings = settings
        self._bodies = BodyReader(MAX_BODY, budget=4 * MAX_BODY)
        # One at a time and off the event loop, so that ordinary reviews go on beside them.
        self._large_reviews = ThreadPoolExecutor(1)
        self._large_waiting = 0
        requests = Counter(
            "npugate_admission_requests",
            "Reviews, by how they ended",
            ["route", "outcome"],
            registry=registry,
        )
        decisions = Counter(
            "npugate_admission_decisions", "Findings, by rule", ["route", "rule", "action"], registry=registry
        )
        durations = Histogram(
            "npugate_admission_duration_seconds",
            "Time to review",
            ["route"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self._requests, self._decisions = cache(requests.labels), cache(decisions.labels)
        self._durations = {path: durations.labels(path) for path in _STAGES}
        self._router = Router([Route(path, self._handle, methods=["POST"]) for path in _STAGES])

    async def app(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serves a review directly, and hands any other request to the router."""
        is_review = scope.get("method") == "POST" and scope["path"] in _STAGES
        answer = await self._handle(Request(scope, receive)) if is_review else self._router
        await answer(scope, receive, send)

    async def _handle(self, request: Request) -> Response:
        route = request.scope["path"]
        try:
            body = await self._bodies.read(request)
            started = time.perf_counter()
            if len(body) > LARGE_BODY:
                asked, verdict = await self._review_large(body, _STAGES[route])
            else:
                asked, verdict = self._review(body, _STAGES[route])
            if asked.sub_resource == "scale" and self.cluster:
                verdict = await self.cluster.scaling(asked)
            elif route == _BINDINGS:
                no_cluster = "npugate needs a cluster to judge a Binding; add --in-cluster or --kubeconfig"
                verdict = await self.cluster.binding(asked) if self.cluster else no_cluster
        except (RefusedBody, InputError) as error:
            self._requests(route, "malformed").inc()
            log.info("malformed request", extra={"route": route, "cause": str(error)})
            return PlainTextResponse(f"{error}\n", error.status if isinstance(error, RefusedBody) else 400)
        answer = self._answer(route, asked, verdict)
        self._durations[route].observe(time.perf_counter() - started)
        return Response(answer, media_type="application/json")

    async def _review_large(self, body: bytes, stage: Stage) -> tuple[AdmissionRequest, Verdict | str]:
        if self._large_waiting >= _MOST_LARGE_WAITING:
            raise RefusedBody(429, "too many large requests at once; try again shortly")
        self._large_waiting += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(
                self._large_reviews, self._review, body, stage
            )
        finally:
            self._large_waiting -= 1

    def _review(self, body: bytes, stage: Stage) -> tuple[AdmissionRequest, Verdict | str]:
        """The request and its verdict, or a fault as text, which the user then sees in the answer."""
        asked = review.read_review(body)
        try:
            return asked, review_request(asked, stage, self._settings())
        except InputError as error:
            return asked, str(error)
        except Exception as error:
            log.exception("review failed", extra={"uid": asked.uid})
            return asked, f"npugate failed on this object ({type(error).__name__}); its log has the details"

    def _answer(self, route: str, asked: AdmissionRequest, verdict: Verdict | str) -> bytes:
        if isinstance(verdict, str):
            self._record(route, "malformed", asked, verdict)
            return review.refused(asked.uid, [], 400, verdict)
        warnings = []
        for finding in verdict.warnings:
            self._decisions(route, finding.rule, "warn").inc()
            warnings.append(finding.message)
        if not verdict.allowed:
            for finding in verdict.denials:
                self._decisions(route, finding.rule, "deny").inc()
            self._record(route, "denied", asked, verdict.denial_message)
            return review.refused(asked.uid, warnings, 403, verdict.denial_message)
        # A pod with a foreign name may be sent to no route but /mutate.
        # Nobody reads the warnings on what a controller makes.
        if (
            self.cluster
            and (verdict.foreign or (verdict.pods and _STAGES[route].validates))
            and (asked.dry_run or not any(batch.pod.controller for batch in verdict.pods))
        ):
            warnings[:0] = self._forecast(self.cluster, asked, verdict)
        self._record(route, "patched" if verdict.patch else "allowed", asked, None)
        return review.allowed(asked.uid, warnings, verdict.patch)

    @staticmethod
    def _forecast(cluster: Cluster, asked: AdmissionRequest, verdict: Verdict) -> list[str]:
        try:
            return cluster.forecast(asked, verdict)
        except Exception:  # Advice must never change a verdict.
            log.exception("forecast failed", extra={"uid": asked.uid})
            return []

    def _record(self, route: str, outcome: str, asked: AdmissionRequest, cause: str | None) -> None:
        self._requests(route, outcome).inc()
        level = logging.INFO if cause else logging.DEBUG
        if log.isEnabledFor(level):
            fields = {
                "route": route,
                "uid": asked.uid,
                "kind": asked.kind and asked.kind.kind,
                "object": f"{asked.namespace or ''}/{asked.name or ''}",
                "user": asked.user_info and asked.user_info.username,
                "dry_run": bool(asked.dry_run),
                "cause": cause,
            }
            log.log(level, outcome, extra=fields)
