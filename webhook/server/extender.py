"""The routes that kube-scheduler calls."""

import logging
import time
from collections.abc import Awaitable, Callable

from prometheus_client import CollectorRegistry, Counter, Histogram
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from webhook.model.errors import InputError
from webhook.scheduler.bind import BindError
from webhook.scheduler.extender import Scheduler
from webhook.server.transport import BodyReader, RefusedBody
from webhook.wire import extender

_Verb = Callable[[Scheduler, bytes, bool], Awaitable[tuple[str, bytes]]]

# kube-scheduler calls under this prefix only if it is configured as gangs need.
_FOR_GANGS = "/gangs"
_SYNC_SECONDS = 20
_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25)

log = logging.getLogger(__name__)


class ExtenderApp:
    def __init__(self, scheduler: Callable[[], Scheduler], registry: CollectorRegistry) -> None:
        self._scheduler = scheduler
        self._bodies = BodyReader(extender.MAX_BODY, budget=2 * extender.MAX_BODY)
        self._registry = registry
        self._requests = Counter(
            "npugate_extender_requests", "Calls, by how they ended", ["verb", "outcome"], registry=registry
        )
        self._refusals = Counter(
            "npugate_filter_refusals",
            "Filter calls with no node, by each reason given",
            ["reason"],
            registry=registry,
        )
        verbs: dict[str, _Verb] = {
            "filter": self._filter,
            "prioritize": self._prioritize,
            "bind": self._bind,
            "preempt": self._preempt,
        }
        self.app = Starlette(
            routes=[route for name, verb in verbs.items() for route in self._routes(name, verb)]
        )

    def _routes(self, name: str, verb: _Verb) -> list[Route]:
        metric = f"npugate_{name}_duration_seconds"
        duration = Histogram(metric, f"Time to {name} a pod", buckets=_BUCKETS, registry=self._registry)

        async def handle(request: Request) -> Response:
            started = time.perf_counter()
            status, outcome, answer = await self._answer(name, verb, request)
            duration.observe(time.perf_counter() - started)
            self._requests.labels(name, outcome).inc()
            return Response(answer, status, media_type="application/json")

        return [Route(f"{prefix}/{name}", handle, methods=["POST"]) for prefix in ("", _FOR_GANGS)]

    async def _answer(self, name: str, verb: _Verb, request: Request) -> tuple[int, str, bytes]:
        # kube-scheduler shows `Error` only under status 200. Priorities and victims have no place for one.
        error_status = 400 if name in ("prioritize", "preempt") else 200
        try:
            body = await self._bodies.read(request)
            scheduler, set_for_gangs = self._scheduler(), request.scope["path"].startswith(_FOR_GANGS)
            if set_for_gangs:  # After an error, the chart's kube-scheduler would leave the pod for a minute.
                await scheduler.informers.until(lambda: scheduler.informers.unsynced is None, _SYNC_SECONDS)
            if reason := scheduler.informers.unsynced:
                return error_status, "not_ready", extender.error_result(f"npugate is not ready: {reason}")
            return 200, *await verb(scheduler, body, set_for_gangs)
        except RefusedBody as error:
            return error.status, "malformed", extender.error_result(str(error))
        except InputError as error:
            log.info("malformed request", extra={"verb": name, "cause": str(error)})
            return error_status, "malformed", extender.error_result(str(error))
        except BindError as error:
            return 200, "failed", extender.error_result(str(error))
        except Exception as error:
            log.exception("request failed", extra={"verb": name})
            message = f"npugate failed ({type(error).__name__}); its log has the details"
            return error_status, "failed", extender.error_result(message)

    async def _filter(self, scheduler: Scheduler, body: bytes, set_for_gangs: bool) -> tuple[str, bytes]:
        offer = extender.read_offer(body)
        decision = scheduler.filter(offer, set_for_gangs)
        for reason in () if decision.fitting else decision.reasons:
            self._refusals.labels(reason).inc()
        answer = extender.filter_result(offer, decision.fitting, decision.failed, decision.unresolvable)
        return "ok" if decision.fitting else "refused", answer

    async def _prioritize(self, scheduler: Scheduler, body: bytes, set_for_gangs: bool) -> tuple[str, bytes]:
        return "ok", extender.priorities(scheduler.prioritize(extender.read_offer(body)))

    async def _bind(self, scheduler: Scheduler, body: bytes, set_for_gangs: bool) -> tuple[str, bytes]:
        await scheduler.bind(extender.read_bind_request(body), set_for_gangs)
        return "ok", extender.error_result("")

    async def _preempt(self, scheduler: Scheduler, body: bytes, set_for_gangs: bool) -> tuple[str, bytes]:
        asked = extender.read_eviction(body)
        allowed = scheduler.may_evict_for(asked)
        return "ok" if allowed or not asked.victims else "refused", extender.preemption_result(asked, allowed)
