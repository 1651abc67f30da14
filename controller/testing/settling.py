"""Running controllers inside a test, until they have nothing left to do."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, TypeVar

from slicekit.controller.api.controller import Controller
from slicekit.controller.crd.resources import crd_of
from slicekit.controller.engine.settings import Settings
from slicekit.controller.errors import SlicekitError
from slicekit.controller.kinds import Object
from slicekit.controller.kube.client import Target, connect
from slicekit.controller.localcluster.plane import ControlPlane
from slicekit.controller.runtime.manager import Manager
from slicekit.controller.runtime.remotes import connect_remotes
from slicekit.controller.writing.requests import Written

Result = TypeVar("Result")


def settle(
    cluster: ControlPlane,
    controllers: Controller | Sequence[Controller],
    *manifests: Object | type,
    namespace: str | None = None,
    timeout: float = 60,
    removal_waits: bool = True,
) -> list[Written]:
    """Applies the owners' CRDs and `manifests`, then runs the controllers until they are done.

    Returns their writes to children. Each call is a fresh start, as after a restart. With
    `namespace` they work in it alone, and it is where manifests that name none go. A custom
    resource class among them stands for its CRD. Without `removal_waits`, what would be kept for a
    time is removed at once.
    """
    with running(
        cluster, controllers, *manifests, namespace=namespace, removal_waits=removal_waits
    ) as started:
        return started.settle(timeout)


@contextmanager
def running(
    cluster: ControlPlane,
    controllers: Controller | Sequence[Controller],
    *manifests: Object | type,
    namespace: str | None = None,
    remotes: Mapping[str, ControlPlane] | None = None,
    removal_waits: bool = True,
) -> Iterator["Running"]:
    """Like `settle`, but the controllers go on until the block ends, while the test acts."""
    controllers = [controllers] if isinstance(controllers, Controller) else controllers
    classes = [each.owner for each in controllers if isinstance(each.owner, type)]
    for manifest in (*classes, *manifests):
        if isinstance(manifest, type):
            cluster.api.apply(crd_of(manifest))
            continue
        metadata = {"namespace": namespace or "default", **manifest["metadata"]}
        cluster.api.apply({**manifest, "metadata": metadata})
    kubeconfigs = {name: str(remote.kubeconfig) for name, remote in (remotes or {}).items()}
    settings = Settings(
        namespaces=(namespace,) if namespace else (),
        qps=0,
        is_batching=False,
        removal_waits=removal_waits,
        remotes=dict.fromkeys(kubeconfigs, frozenset()),
    )
    target = Target(str(cluster.kubeconfig))
    with in_background(target, controllers, settings, kubeconfigs) as started:
        yield started


class Running:
    """Controllers on an event loop of their own, seen from the test's thread."""

    def __init__(self, manager: Manager, writes: list[Written], ended: Future[None]) -> None:
        self.manager = manager
        self._writes = writes
        self._ended = ended
        self._loop = asyncio.get_running_loop()
        self._task = asyncio.current_task()

    def settle(self, timeout: float = 60) -> list[Written]:
        """Waits until they have seen every change made so far, and have nothing left to do.

        Returns their writes to children since the last call.
        """
        return self.call(self._settle(timeout, self.manager.catch_up))

    def wait_for_writes(self, timeout: float = 60) -> list[Written]:
        """Waits until there is a write, as after a feed's news or the next poll, then settles."""
        self.call(until_written(self._writes, timeout))
        return self.settle(timeout)

    def wait_until_idle(self, timeout: float = 60) -> list[Written]:
        """Like `settle`, but leaves the watches alone, so a change may still be on its way."""
        return self.call(self._settle(timeout, lambda: None))

    def call(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Runs it on the controllers' event loop. Raises whatever has ended them."""
        if self._ended.done():
            work.close()
            self._ended.result()
        outcome = asyncio.run_coroutine_threadsafe(work, self._loop)
        either: list[Future[Any]] = [outcome, self._ended]
        wait(either, return_when=FIRST_COMPLETED)
        if self._ended.done():
            self._ended.result()
        return outcome.result()

    def stop(self) -> None:
        if self._task and not self._ended.done():
            self._loop.call_soon_threadsafe(self._task.cancel)

    async def _settle(self, timeout: float, catch_up: Callable[[], None]) -> list[Written]:
        await until_idle(self.manager, self._writes, timeout, self.manager.is_idle, catch_up)
        return take(self._writes)


async def until_idle(
    manager: Manager,
    writes: list[Written],
    timeout: float,
    is_idle: Callable[[], bool],
    catch_up: Callable[[], None] = lambda: None,
) -> None:
    try:
        async with asyncio.timeout(timeout):
            count = -1
            # One controller's writes may be another's input, so each round is followed by one.
            while count != len(writes):
                count = len(writes)
                catch_up()
                await asyncio.sleep(0.01)
                while not is_idle():
                    await asyncio.sleep(0.01)
    except TimeoutError:
        busy = "; ".join(manager.unready()) or f"still busy after {len(writes)} writes"
        raise SlicekitError(f"the controllers did not settle in time: {busy}") from None


async def until_written(writes: list[Written], timeout: float) -> None:
    try:
        async with asyncio.timeout(timeout):
            while not writes:
                await asyncio.sleep(0.01)
    except TimeoutError:
        raise SlicekitError(f"the controllers wrote no child in {timeout:g} s") from None


def take(writes: list[Written]) -> list[Written]:
    taken, writes[:] = writes.copy(), []
    return taken


@contextmanager
def in_background(
    target: Target,
    controllers: Sequence[Controller],
    settings: Settings,
    remotes: Mapping[str, str] | None = None,
) -> Iterator[Running]:
    started: Future[Running] = Future()
    ended: Future[None] = Future()

    async def run() -> None:
        writes: list[Written] = []
        try:
            async with (
                connect(target, retry_reads=False) as client,
                connect_remotes(remotes or {}) as others,
            ):
                manager = Manager(
                    client, controllers, settings, remotes=others, on_written=writes.append
                )
                manager.lead()
                started.set_result(Running(manager, writes, ended))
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
