"""The scheduler in the test's own process, on the real API server and a clock that the test moves."""

import asyncio
import gc
import time
from contextlib import AsyncExitStack, suppress

import msgspec

from tests.offline import DEFAULTS
from webhook.kube.api import connect
from webhook.scheduler.bind import BindError
from webhook.scheduler.extender import Scheduler
from webhook.wire.extender import BindRequest, Offer
from webhook.wire.objects import Pod

LOCK_TIMEOUT = 300
_PATIENCE = 10


class _Loop(asyncio.SelectorEventLoop):
    """Deadlines and a watch's lag go by the loop's clock, so that moves too."""

    ahead = 0

    def time(self):
        return super().time() + self.ahead


class Clocked:
    """Use it in a `with` block. `restart` starts the mirror, which runs only during calls to this class."""

    def __init__(self, kubeconfig):
        self.now = int(time.time())
        self._kubeconfig = str(kubeconfig)
        self._runner = asyncio.Runner(loop_factory=_Loop)
        self._connection = AsyncExitStack()
        self._tasks = []

    def __enter__(self):
        self._api = self.run(self._connection.enter_async_context(connect(kubeconfig=self._kubeconfig)))
        return self

    def __exit__(self, *_):
        with self._runner:
            self._stop()
            self.run(self._connection.aclose())
        gc.unfreeze()  # The mirror froze this process's objects.

    def restart(self):
        """Only what is written in the cluster is kept."""
        self._stop()
        self.scheduler = self.call(lambda: Scheduler(self._api, DEFAULTS, LOCK_TIMEOUT, lambda: self.now))
        self.informers, self.cache = self.scheduler.informers, self.scheduler.cache
        self.start(self.informers.run())
        self.until(lambda: self.informers.unsynced is None)

    def run(self, awaitable):
        return self._runner.run(asyncio.wait_for(awaitable, _PATIENCE))

    def call(self, function):
        """For code that reads the loop's clock."""

        async def inside():
            return function()

        return self.run(inside())

    def start(self, coroutine):
        self._tasks.append(task := self._runner.get_loop().create_task(coroutine))
        self._take_turns()
        return task

    def until(self, condition):
        async def poll():
            while not condition():  # noqa: ASYNC110
                await asyncio.sleep(0.002)

        self.run(poll())

    def move(self, seconds):
        """Whatever was due in that time has begun when this returns."""
        self.now += seconds
        self._runner.get_loop().ahead += seconds
        self._take_turns()

    def see(self, manifest):
        """Waits until the watches have brought this state of a pod."""
        self.until(lambda: self.informers.pods_version >= int(manifest["metadata"]["resourceVersion"]))
        return manifest

    def filter(self, pod, *nodes):
        return self.scheduler.filter(Offer(msgspec.convert(pod, Pod), list(nodes))).fitting

    def binding(self, pod, node, set_for_gangs=True):
        """A task whose result is the error, which is empty on success."""
        request = BindRequest(*(pod["metadata"][key] for key in ("name", "namespace", "uid")), node)

        async def bind():
            try:
                await self.scheduler.bind(request, set_for_gangs)
            except BindError as error:
                return str(error)
            return ""

        return self.start(bind())

    def _take_turns(self):
        async def turns():
            for _ in range(20):
                await asyncio.sleep(0)

        self.run(turns())

    def _stop(self):
        while self._tasks:
            task = self._tasks.pop()
            task.cancel()
            with suppress(asyncio.CancelledError):
                self.run(task)
