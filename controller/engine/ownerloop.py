"""One owner's reconciler and reporter. A bug of ours in either stops no other owner."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from slicekit.controller.engine.context import Context
from slicekit.controller.engine.events import log_fields
from slicekit.controller.engine.intent import Phase
from slicekit.controller.engine.reconciler import Reconciler
from slicekit.controller.engine.reporter import Reporter
from slicekit.controller.kinds import split_key
from slicekit.controller.problems import Hold, Scope
from slicekit.controller.writing.marks import controller_reference
from slicekit.controller.writing.requests import Exchange, Outcome

log = logging.getLogger("slicekit")

_RETRY_AFTER_BUG = 10


class OwnerLoop:
    """Implements `Requester`. After an internal error it starts afresh from the caches."""

    __slots__ = (
        "_catch_up",
        "_context",
        "_has_crashed",
        "_key",
        "orphans",
        "reconciler",
        "reporter",
    )

    def __init__(self, context: Context, key: str, catch_up: Callable[[str, float], None]) -> None:
        """`catch_up` reconciles the owner with that key at once, if it is in the work queue."""
        self.reconciler = Reconciler(context, key)
        self.reporter = Reporter(context, self.reconciler)
        self.orphans: tuple[str, ...] = ()
        """The children that name this owner, if it does not exist, and have no reference."""
        self._context = context
        self._key = key
        self._catch_up = catch_up
        self._has_crashed = False
        context.caches.owner_added(split_key(key)[0])

    def is_idle(self, now: float) -> bool:
        return not self.reconciler.is_working and self.reporter.is_idle(now)

    @property
    def is_obsolete(self) -> bool:
        if self.reconciler.intent.phase is not Phase.ABSENT or self.reconciler.is_in_flight:
            return False
        caches = self._context.caches
        has_children = any(cache.has_children(self._key) for cache in caches.children)
        return not has_children and not caches.owners.get(self._key)

    def invalidate(self) -> None:
        self.reconciler.invalidate()

    def child_changed(self, shape: int, key: str, *, is_ours: bool) -> None:
        try:
            self.reconciler.child_changed(shape, key, is_ours=is_ours)
        except Exception as error:
            self._crashed(error)

    def reconcile(self, now: float, *, is_leading: bool) -> float:
        """Returns when to be called again."""
        context, reconciler, wake_at = self._context, self.reconciler, math.inf
        try:
            if self._has_crashed:
                self._has_crashed = False
                message = "slicekit has a bug, whose traceback is in the log; it starts afresh"
                until = now + _RETRY_AFTER_BUG
                reconciler.suspend(
                    Hold("InternalError", message, Scope.OWNER, until, is_fault=True)
                )
            is_urgent, wake_at = reconciler.reconcile(now, is_leading=is_leading)
            if is_urgent is None:
                context.writing.outbox.withdraw(self)
            else:
                context.writing.outbox.submit(
                    self, reconciler.children_namespace, is_urgent=is_urgent
                )
            may_report = is_leading and not context.settings.is_planning
            wake_at = min(wake_at, self.reporter.advance(now, is_leading=may_report))
            if self.orphans or reconciler.intent.phase is Phase.ABSENT:
                self._find_orphans()
        except Exception as error:
            self._crashed(error)
            return now + _RETRY_AFTER_BUG if reconciler.is_suspended else now
        return wake_at

    def next_exchange(self, now: float) -> Exchange | None:
        self._catch_up(self._key, now)
        try:
            exchange = None if self._has_crashed else self.reconciler.start_exchange(now)
        except Exception as error:
            self._crashed(error)
            exchange = None
        self._context.writing.outbox.withdraw(self)
        # The request may have turned into a wait, or there may be another to make meanwhile.
        if exchange is None or self.reconciler.may_start_another:
            self._context.enqueue(self._key)
        return Exchange(exchange.request, partial(self._finish, exchange)) if exchange else None

    def resync(self) -> Iterator[str | None]:
        try:
            for mistake in self.reconciler.resync():
                if mistake:
                    self._context.enqueue(self._key)
                yield mistake
        except Exception as error:
            self._crashed(error)

    def close(self) -> None:
        self._context.writing.outbox.withdraw(self)
        self.reporter.close()
        self.reconciler.close()
        for cache in self._context.caches.children:
            cache.forget_owner(self._key)
        self._context.caches.owner_removed(split_key(self._key)[0])

    def _finish(self, exchange: Exchange, outcome: Outcome, now: float) -> None:
        try:
            exchange.on_outcome(outcome, now)
        except Exception as error:
            self._crashed(error)
        self._context.enqueue(self._key)

    def _crashed(self, error: Exception) -> None:
        context = self._context
        fields = log_fields(context.controller.name, self._key, "InternalError")
        log.error("starting %s afresh", self._key, exc_info=error, extra=fields)
        context.metrics.count_error("internal")
        with suppress(Exception):  # The state that it has to undo may be what is broken.
            self.reconciler.close()
        self._has_crashed = True
        if not self.reconciler.is_suspended:
            context.enqueue(self._key)

    def _find_orphans(self) -> None:
        """Children that still refer to the missing owner are left to the garbage collector."""
        context, reported, self.orphans = self._context, self.orphans, ()
        for cache in (
            context.caches.children if self.reconciler.intent.phase is Phase.ABSENT else ()
        ):
            for key, child in cache.of_owner(self._key).items():
                if not controller_reference(child.metadata):
                    self.orphans += (key,)
                    if key not in reported:
                        owner = f"{cache.marks.owner_kind.name} {self._key}"
                        fields = log_fields(context.controller.name, self._key, "Orphan")
                        words = "%s %s is an orphan: there is no %s"
                        log.warning(words, cache.kind.name, key, owner, extra=fields)
