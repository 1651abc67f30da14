"""One running controller: its caches, a reconciler for each owner, and the work queue.

The engine makes no request and starts no task. A driver calls `work` with the time, and the writer
asks its reconcilers for requests.
"""

import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from typing import Any

from slicekit.controller.api.controller import Controller
from slicekit.controller.api.owner import Opener
from slicekit.controller.cache.views import Caches
from slicekit.controller.engine.caches import ControllerCaches
from slicekit.controller.engine.context import Context
from slicekit.controller.engine.events import Events
from slicekit.controller.engine.metrics import ControllerMetrics
from slicekit.controller.engine.reconciler import Reconciler
from slicekit.controller.engine.resync import Resync
from slicekit.controller.engine.settings import Settings
from slicekit.controller.engine.status import Reporter
from slicekit.controller.kinds import Object
from slicekit.controller.planning.codecs import Encoder
from slicekit.controller.sources.failures import Failures
from slicekit.controller.sources.feed import Runner
from slicekit.controller.timers import Timers
from slicekit.controller.writing.requests import Outbox, WriteContext, Written


class Engine:
    def __init__(
        self,
        controller: Controller,
        settings: Settings,
        *,
        controllers: Sequence[Controller],
        caches: Caches,
        outbox: Outbox,
        runner: Runner,
        shared: Callable[[Opener[Any]], Awaitable[Any]],
        open_client: Opener[Any],
        peers: Callable[[], Sequence["Engine | None"]],
        on_work: Callable[[], None],
        on_written: Callable[[Written], None] | None = None,
    ) -> None:
        """`controllers` are all those of the process.

        `peers` gives the engines of all controllers with this kind of owner, this one included.

        `on_work` is called when the work queue stops being empty.
        """
        self.owners: dict[str, Reconciler] = {}
        self.reporters: dict[str, Reporter] = {}
        self.is_leading = False
        self._may_lead = False
        self._on_work = on_work
        self._peers = partial(_reporters_of, peers)
        self._queue: OrderedDict[str, None] = OrderedDict()
        self._timers: Timers[str] = Timers()
        self._has_lag_changed = False
        encoder = Encoder(controller.shapes, settings.max_per_slice)
        metrics = ControllerMetrics(controller.name)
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
                controllers=controllers,
                on_owner=self._owner_changed,
                on_child=self._child_changed,
                on_lag=self._lag_changed,
            ),
            runner=runner,
            shared=shared,
            open_client=open_client,
            writing=WriteContext(
                outbox,
                time.monotonic,
                settings.is_batching,
                metrics.count_write,
                metrics.count_error,
                lambda key, problem: events.add(key, "Warning", problem),
                on_written,
                settings.removal_waits,
            ),
            failures=Failures(controller.name, metrics.count_error),
            events=events,
            metrics=metrics,
            enqueue=self._enqueue,
            catch_up=self._catch_up,
        )
        self._resync = Resync(self.context, self._all_keys, self._resync_owner)
        for key in self.context.caches.owners.keys(""):  # Another controller may have listed them.
            self._reconciler_of(key).invalidate()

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
        return sum(key in self._queue or is_waiting(each) for key, each in self.owners.items())

    def is_idle(self, now: float) -> bool:
        """Whether it has done all that it can for now."""
        if self.has_work or any(
            not (lag.is_usable or lag.hold.is_fault)
            for _, lag in self.context.caches.lags(with_optional=True)
        ):
            return False
        return all(
            not reconciler.is_working and self.reporters[key].is_idle(now)
            for key, reconciler in self.owners.items()
        )

    def set_leading(self, is_leading: bool) -> None:
        self._may_lead = is_leading
        self._update_role()

    def _update_role(self) -> None:
        """While the owners' kind is not served it stands by, so no source runs for them."""
        is_missing = any(lag.is_kind_missing for lag in self.context.caches.owners.lags())
        is_leading = self._may_lead and not is_missing
        if is_leading != self.is_leading:
            self.is_leading = is_leading
            for key in self.owners:
                self._enqueue(key)

    def work(self, now: float) -> bool:
        """Takes one short step. False if there was nothing to do."""
        if self._has_lag_changed:
            self._has_lag_changed = False
            self._update_role()
            for key, reconciler in self.owners.items():
                if key not in self._queue and reconciler.has_lag_changed():
                    self._enqueue(key)
        for key in self._timers.pop_due(now):
            self._enqueue(key)
        has_resynced = self._resync.advance(now)
        if not self._queue:
            return has_resynced
        self._reconcile(next(iter(self._queue)), now)
        return True

    def close(self) -> None:
        for key in list(self.owners):
            self._drop(key)
        self.context.caches.close()

    def _reconcile(self, key: str, now: float) -> None:
        del self._queue[key]
        reconciler, reporter = self.owners[key], self.reporters[key]
        try:
            wake_at = reconciler.reconcile(now, is_leading=self.is_leading)
            if self.is_leading and not self.context.settings.is_planning:
                wake_at = min(wake_at, reporter.advance(now))
            else:
                reporter.close()
        except Exception as error:  # A bug of ours stops no other owner.
            reconciler.record_crash(error)
            wake_at = reconciler.hold.until if reconciler.hold else now
        if reconciler.is_obsolete:
            self._drop(key)
        elif wake_at <= now:
            self._enqueue(key)
        elif wake_at < self._timers.time_of(key):
            is_first = wake_at < self.wake_at
            self._timers.set(key, wake_at)
            if is_first:
                self._on_work()

    def _drop(self, key: str) -> None:
        self.reporters.pop(key).close()
        self.owners.pop(key).close()
        self._queue.pop(key, None)
        self._timers.discard(key)

    def _catch_up(self, key: str, now: float) -> None:
        if self._has_lag_changed:
            self._enqueue(key)
        if key in self._queue:
            self._reconcile(key, now)

    def _enqueue(self, key: str) -> None:
        if key in self.owners and key not in self._queue:
            self._queue[key] = None
            if len(self._queue) == 1:
                self._on_work()

    def _reconciler_of(self, key: str) -> Reconciler:
        if key not in self.owners:
            self.owners[key] = Reconciler(self.context, key)
            self.reporters[key] = Reporter(self.context, self.owners[key], self._peers)
            self._enqueue(key)
        return self.owners[key]

    def _owner_changed(self, key: str, old: Object | None, new: Object | None) -> None:
        stable = self.context.caches.without_volatile_fields
        if stable(old) != stable(new):
            self._reconciler_of(key).invalidate()
        elif self.context.has_status:
            self._enqueue(key)

    def _child_changed(self, shape: int, owner_key: str, key: str, is_ours: bool) -> None:
        reconciler = self._reconciler_of(owner_key)
        try:
            reconciler.api.record_child_change()
            if reconciler.children:
                reconciler.children.child_changed(shape, key, is_ours=is_ours)
        except Exception as error:
            reconciler.record_crash(error)
        self._enqueue(owner_key)

    def _lag_changed(self) -> None:
        self._has_lag_changed = True
        self._on_work()

    def _owner_for_event(self, key: str) -> Object | None:
        is_writing = self.is_leading and not self.context.settings.is_planning
        return self.context.caches.owners.get(key) if is_writing else None

    def _all_keys(self) -> set[str]:
        return {*self.owners, *self.context.caches.owners.keys("")}

    def _resync_owner(self, key: str) -> Iterator[str | None]:
        if reconciler := self.owners.get(key):
            try:
                for mistake in reconciler.resync():
                    if mistake:
                        self._enqueue(key)
                    yield mistake
            except Exception as error:
                reconciler.record_crash(error)
            self._enqueue(key)
        elif self.context.caches.owners.get(key):
            self._reconciler_of(key)
            yield "the owner had no reconciler"


def _reporters_of(peers: Callable[[], Sequence[Engine | None]], key: str) -> list[Reporter | None]:
    return [engine.reporters.get(key) if engine else None for engine in peers()]
