"""Running controllers on made-up objects, with no server and on a clock that the test moves."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import closing, contextmanager
from time import perf_counter
from typing import Any

from slicekit.controller.api.controller import Controller, watched_kinds
from slicekit.controller.api.owner import Owner
from slicekit.controller.engine.reconciler import Reconciler
from slicekit.controller.engine.settings import Settings
from slicekit.controller.errors import SlicekitError
from slicekit.controller.kinds import Kind, Object, split_key
from slicekit.controller.planning.items import Item
from slicekit.controller.runtime.manager import Manager
from slicekit.controller.testing.clock import Clock
from slicekit.controller.testing.memory import MemoryCluster
from slicekit.controller.testing.settling import take, until_idle, until_written
from slicekit.controller.writing.requests import Written

_PATIENCE = 1
"""The real seconds that a function gets for its answer, before time moves on without it."""


@contextmanager
def offline(
    controllers: Controller | Sequence[Controller], *manifests: Object, remotes: Sequence[str] = ()
) -> Iterator["Offline"]:
    """Runs the controllers on `manifests`, which are kept in memory. `remotes` names clusters."""
    if isinstance(remotes, str):
        raise SlicekitError("`remotes` takes a list, even of one name")
    controllers = [controllers] if isinstance(controllers, Controller) else controllers
    with closing(Offline(controllers, remotes)) as started:
        started.apply(*manifests)
        yield started


class Offline:
    """The controllers run in the test's thread, and only within the methods that return writes."""

    def __init__(self, controllers: Sequence[Controller], remotes: Sequence[str]) -> None:
        kinds = [kind for each in controllers for kind in watched_kinds(each)]
        others = {name: MemoryCluster(kinds) for name in remotes}
        self._clusters = {"": MemoryCluster(kinds), **others}
        self._writes: list[Written] = []
        self._clock = Clock()
        settings = Settings(qps=0, is_batching=False, remotes=dict.fromkeys(remotes, frozenset()))

        async def start() -> Manager:
            local, on_written = self._clusters[""], self._writes.append
            manager = Manager(local, controllers, settings, remotes=others, on_written=on_written)
            manager.lead()
            return manager

        self._manager = self._clock.run(start(), _never)
        self._running = self._clock.loop.create_task(self._manager.run())

    def close(self) -> None:
        async def stop() -> None:
            self._running.cancel()
            await asyncio.wait([self._running])
            if others := asyncio.all_tasks() - {asyncio.current_task()}:
                for task in others:
                    task.cancel()
                await asyncio.wait(others, timeout=_PATIENCE)
            await self._clock.loop.shutdown_asyncgens()

        with closing(self._clock.loop):
            self._clock.run(stop(), _never)

    # Changes.

    def apply(self, *manifests: Object, cluster: str = "") -> None:
        """Adds or replaces objects. One that is replaced keeps its status and finalizers."""
        for manifest in manifests:
            if not isinstance(manifest, type):  # For `settle` it means a CRD, needless here.
                self._cluster(cluster).apply(manifest)

    def delete(self, *manifests: Object, cluster: str = "") -> None:
        for manifest in manifests:
            self._cluster(cluster).delete(manifest)

    def set_reachable(self, cluster: str, is_reachable: bool) -> None:
        self._cluster(cluster).set_reachable(is_reachable)

    # Running. Each returns the writes to children since the last of these calls.

    def settle(self, timeout: float = 60) -> list[Written]:
        """Runs until nothing is left to do."""
        return self._run(self._until_idle(timeout), lambda: not self._is_busy())

    def wait_for_writes(self, timeout: float = 60) -> list[Written]:
        """Runs in real time until there is a write, as after a feed's news, and then settles."""
        self._complete(until_written(self._writes, timeout), _never)
        return self.settle(timeout)

    def advance(self, seconds: float) -> list[Written]:
        """Lets that much time pass at once, with all that falls due in it."""
        idle_at = perf_counter()

        def may_skip() -> bool:
            nonlocal idle_at
            if self._is_busy():
                return perf_counter() > idle_at + _PATIENCE
            idle_at = perf_counter()
            return True

        async def wait() -> None:
            await asyncio.sleep(seconds)
            while not may_skip():
                await asyncio.sleep(0.001)

        return self._run(wait(), may_skip)

    # Outcomes. An owner goes by its name, or by `namespace/name`.

    def items(self, owner: str) -> list[Item]:
        """What the owner's children hold, sorted by name, key and value."""
        items = [item for each in self._reconcilers(owner) for item in each.api.published()]
        return sorted(items, key=lambda item: (item.name or "", item.key or "", repr(item.value)))

    def problems(self, owner: str) -> dict[str, str]:
        """The full message for each reason that the owner has, whatever its kind."""
        found = []
        for each in self._reconcilers(owner):
            found += [*each.faults(), *each.warnings(), *(wait.problem for wait in each.waits())]
        return {problem.reason: problem.full_message for problem in sorted(found, reverse=True)}

    def owner(self, owner: str) -> Owner[Any]:
        """The `Owner` that the controller's functions get."""
        for each in self._reconcilers(owner):
            if each.intent.owner:
                return each.intent.owner
        raise SlicekitError(f"no source runs for {owner}: {self.problems(owner) or 'not served'}")

    def objects(self, kind: str | Kind) -> list[Object]:
        """The stored objects of the kind with that name, such as children or Events."""
        return self._clusters[""].stored(kind if isinstance(kind, str) else kind.name)

    def _run(self, work: Coroutine[Any, Any, None], may_skip: Callable[[], bool]) -> list[Written]:
        self._complete(work, may_skip)
        return take(self._writes)

    def _complete(self, work: Coroutine[Any, Any, None], may_skip: Callable[[], bool]) -> None:
        async def unless_ended() -> None:
            task = asyncio.create_task(work)
            await asyncio.wait([task, self._running], return_when=asyncio.FIRST_COMPLETED)
            task.cancel()
            (self._running if self._running.done() else task).result()

        self._clock.run(unless_ended(), may_skip)

    async def _until_idle(self, timeout: float) -> None:
        def is_idle() -> bool:
            return self._manager.is_idle() and not self._is_busy()

        await until_idle(self._manager, self._writes, timeout, is_idle)

    def _is_busy(self) -> bool:
        """Whether a change is on its way, or some function of a controller owes an answer."""
        owners = (each for engine in self._manager.engines for each in engine.owners.values())
        is_delivered = all(cluster.is_delivered for cluster in self._clusters.values())
        return not is_delivered or any(each.is_working for each in owners)

    def _cluster(self, name: str) -> MemoryCluster:
        if name not in self._clusters:
            raise SlicekitError(f"there is no cluster {name!r}; name it in `remotes`")
        return self._clusters[name]

    def _reconcilers(self, name: str) -> list[Reconciler]:
        found = [
            each
            for engine in self._manager.engines
            for key, each in engine.owners.items()
            if each.owner and name in (key, split_key(key)[1])
        ]
        if not found:
            raise SlicekitError(f"the controllers know no owner {name}; apply it, and then settle")
        if len({each.key for each in found}) > 1:
            raise SlicekitError(f"several owners are called {name}; give `namespace/name`")
        return found


def _never() -> bool:
    return False
