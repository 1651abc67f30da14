"""Running controllers inside a test, until they have nothing left to do."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from slicekit.controller.api.controller import Controller
from slicekit.controller.crd.resources import crd_of
from slicekit.controller.engine.settings import Settings
from slicekit.controller.engine.writer import Written
from slicekit.controller.errors import SlicekitError
from slicekit.controller.kinds import Object
from slicekit.controller.kube.client import Target, connect
from slicekit.controller.localcluster.plane import ControlPlane
from slicekit.controller.runtime.manager import Manager

_QUIET_SECONDS = 0.2  # For a write of one controller to reach the watches of the others.


def settle(
    cluster: ControlPlane,
    controllers: Controller | Sequence[Controller],
    *manifests: Object,
    namespace: str | None = None,
    timeout: float = 60,
) -> list[Written]:
    """Applies the owners' CRDs and `manifests`, then runs the controllers until they are done.

    Returns their writes to children. Each call is a fresh start, as after a restart. With
    `namespace` they work in it alone, and it is where manifests that name none go.
    """
    controllers = [controllers] if isinstance(controllers, Controller) else controllers
    for owner in (each.owner for each in controllers if isinstance(each.owner, type)):
        cluster.api.apply(crd_of(owner))
    for manifest in manifests:
        metadata = {"namespace": namespace or "default", **manifest["metadata"]}
        cluster.api.apply({**manifest, "metadata": metadata})
    settings = Settings(namespaces=(namespace,) if namespace else (), qps=0)
    with in_background(Target(str(cluster.kubeconfig)), controllers, settings) as running:
        return running.settle(timeout)


class Background:
    """Controllers on an event loop of their own, seen from the test's thread."""

    def __init__(self, manager: Manager, ended: Future[None]) -> None:
        self.manager = manager
        self._ended = ended
        self._loop = asyncio.get_running_loop()
        self._task = asyncio.current_task()
        self._writes: list[Written] = []
        manager.writer.listener = self._writes.append

    def settle(self, timeout: float = 60) -> list[Written]:
        """Waits until they are idle. Returns the writes since the last call."""
        deadline, count = time.monotonic() + timeout, -1
        while True:
            self._wait_until_idle(deadline)
            if count == len(self._writes):
                writes, self._writes[:count] = self._writes[:count], []
                return writes
            count = len(self._writes)
            time.sleep(_QUIET_SECONDS)

    def _wait_until_idle(self, deadline: float) -> None:
        while time.monotonic() < deadline:
            if self._ended.done():
                self._ended.result()
            if self.manager.is_idle():
                return
            time.sleep(0.01)
        busy = "; ".join(self.manager.unready()) or f"still busy after {len(self._writes)} writes"
        raise SlicekitError(f"the controllers did not settle in time: {busy}")

    def stop(self) -> None:
        if self._task and not self._ended.done():
            self._loop.call_soon_threadsafe(self._task.cancel)


@contextmanager
def in_background(
    target: Target, controllers: Sequence[Controller], settings: Settings
) -> Iterator[Background]:
    started: Future[Background] = Future()
    ended: Future[None] = Future()

    async def run() -> None:
        try:
            async with connect(target) as client:
                manager = Manager(client, controllers, settings)
                manager.lead()
                started.set_result(Background(manager, ended))
                await manager.run()
        except Exception as error:
            (ended if started.done() else started).set_exception(error)

    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, run())
        background = started.result()
        try:
            yield background
        finally:
            background.stop()
