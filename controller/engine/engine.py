"""One running controller: its caches, a reconciler for each owner, and the work queue.

The engine makes no request, starts no task and reads no clock. A driver calls `work` with the
time, and the outbox asks it for requests. So a test can run it through hours in a moment.
"""

from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

from slicekit.controller.api.controller import Controller
from slicekit.controller.api.owner import Opener
from slicekit.controller.cache.views import Caches
from slicekit.controller.engine.caches import ControllerCaches
from slicekit.controller.engine.context import Context, Peer
from slicekit.controller.engine.events import Events
from slicekit.controller.engine.metrics import ControllerMetrics
from slicekit.controller.engine.ownerloop import OwnerLoop
from slicekit.controller.engine.resync import Resync
from slicekit.controller.engine.settings import Settings
from slicekit.controller.kinds import Object
from slicekit.controller.planning.codecs import Encoder
from slicekit.controller.sources.failures import Failures
from slicekit.controller.sources.feed import Runner
from slicekit.controller.timers import Timers
from slicekit.controller.writing.requests import Outbox, Written
from slicekit.controller.writing.steps import WriteContext


class Engine:
    def __init__(
        self,
        controller: Controller,
        settings: Settings,
        *,
        caches: Caches,
        outbox: Outbox,
        runner: Runner,
        shared: Callable[[Opener[Any]], Awaitable[Any]],
        peers: Callable[[], Sequence["Engine | None"]],
        on_work: Callable[[], None],
        on_written: Callable[[Written], None] | None = None,
    ) -> None:
        """`peers` gives the engines of all controllers with this kind of owner, this one included.

        `on_work` is called when the work queue stops being empty.
        """
        self.owners: dict[str, OwnerLoop] = {}
        self.is_leading = False
        self._on_work = on_work
        self._peers = peers
        self._queue: OrderedDict[str, None] = OrderedDict()
        self._timers: Timers[str] = Timers()
        self._has_lag_changed = False
        encoder, metrics = (
            Encoder(controller.shapes, settings.max_per_slice),
            ControllerMetrics(controller.name),
        )
        events = Events(controller, outbox, self._owner_for_event)
        self.context = Context(
            controller=controller,
            settings=settings,
            encoder=encoder,
            caches=ControllerCaches(
                controller,
                settings,
                encoder,
                caches,
                on_owner=self._owner_changed,
                on_child=self._child_changed,
                on_lag=self._lag_changed,
            ),
            runner=runner,
            shared=shared,
            writing=WriteContext(
                outbox,
                settings.is_batching,
                metrics.count_write,
                metrics.count_error,
                lambda key, problem: events.add(key, "Warning", problem),
                on_written,
            ),
            failures=Failures(controller.name, metrics.count_error),
            events=events,
            metrics=metrics,
            enqueue=self._enqueue,
            peers=self._peers_of,
        )
        self._resync = Resync(self.context, self._all_keys, self._resync_owner)
        for key in self.context.caches.owners.keys(""):  # Another controller may have listed them.
            self._loop_of(key).invalidate()

    @property
    def has_work(self) -> bool:
        return bool(self._queue) or self._has_lag_changed

    @property
    def wake_at(self) -> float:
        """When `work` will have something to do even if nothing happens."""
        return min(self._timers.earliest, self._resync.wake_at)

    def count_waiting(self) -> int:
        """The owners that wait for their turn, to be reconciled or to write."""
        is_waiting = self.context.writing.outbox.is_waiting
        return sum(key in self._queue or is_waiting(loop) for key, loop in self.owners.items())

    def is_idle(self, now: float) -> bool:
        """Whether it has done all that it can for now."""
        if self.has_work or any(
            not (lag.is_usable or lag.hold.is_fault)
            for _, lag in self.context.caches.lags(with_optional=True)
        ):
            return False
        return all(each.is_idle(now) for each in self.owners.values())

    def set_leading(self, is_leading: bool) -> None:
        if is_leading != self.is_leading:
            self.is_leading = is_leading
            for key in self.owners:
                self._enqueue(key)

    def work(self, now: float) -> bool:
        """Takes one short step. False if there was nothing to do."""
        if self._has_lag_changed:
            self._has_lag_changed = False
            for key in self.owners:
                self._enqueue(key)
        for key in self._timers.pop_due(now):
            self._enqueue(key)
        has_resynced = self._resync.advance(now)
        if not self._queue:
            return has_resynced
        self._reconcile(next(iter(self._queue)), now)
        return True

    def close(self) -> None:
        for loop in self.owners.values():
            loop.close()
        self.owners.clear()
        self.context.caches.close()

    def _reconcile(self, key: str, now: float) -> None:
        del self._queue[key]
        loop = self.owners[key]
        wake_at = loop.reconcile(now, is_leading=self.is_leading)
        if loop.is_obsolete:
            self.owners.pop(key).close()
            self._queue.pop(key, None)
            self._timers.discard(key)
        elif wake_at <= now:
            self._enqueue(key)
        elif wake_at < self._timers.time_of(key):
            is_first = wake_at < self.wake_at
            self._timers.set(key, wake_at)
            if is_first:
                self._on_work()

    def _catch_up(self, key: str, now: float) -> None:
        """Before a request is made, so that it holds every change that has arrived."""
        if self._has_lag_changed:
            self._enqueue(key)
        if key in self._queue:
            self._reconcile(key, now)

    def _enqueue(self, key: str) -> None:
        if key in self.owners and key not in self._queue:
            self._queue[key] = None
            if len(self._queue) == 1:
                self._on_work()

    def _loop_of(self, key: str) -> OwnerLoop:
        if key not in self.owners:
            self.owners[key] = OwnerLoop(self.context, key, self._catch_up)
            self._enqueue(key)
        return self.owners[key]

    def _owner_changed(self, key: str, old: Object | None, new: Object | None) -> None:
        stable = self.context.caches.without_volatile_fields
        if stable(old) != stable(new):
            self._loop_of(key).invalidate()
        elif self.context.has_status:
            self._enqueue(key)

    def _child_changed(self, shape: int, owner_key: str, key: str, is_ours: bool) -> None:
        self._loop_of(owner_key).child_changed(shape, key, is_ours=is_ours)
        self._enqueue(owner_key)

    def _lag_changed(self) -> None:
        self._has_lag_changed = True
        self._on_work()

    def _owner_for_event(self, key: str) -> Object | None:
        is_writing = self.is_leading and not self.context.settings.is_planning
        return self.context.caches.owners.get(key) if is_writing else None

    def _peers_of(self, key: str) -> list[Peer | None]:
        loops = (engine and engine.owners.get(key) for engine in self._peers())
        return [loop.reporter if loop else None for loop in loops]

    def _all_keys(self) -> set[str]:
        return {*self.owners, *self.context.caches.owners.keys("")}

    def _resync_owner(self, key: str) -> Iterator[str | None]:
        if key in self.owners:
            yield from self.owners[key].resync()
            self._enqueue(key)
        elif self.context.caches.owners.get(key):
            self._loop_of(key)
            yield "the owner had no reconciler"
