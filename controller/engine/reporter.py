"""Telling people how one owner fares: Events and log lines for all, a status for custom ones.

What is said is worked out afresh from the reconciler's state, and never from an earlier report.
"""

import heapq
import math
from itertools import chain

from slicekit.controller.engine.context import Context
from slicekit.controller.engine.intent import Phase
from slicekit.controller.engine.reconciler import PAUSED, Reconciler
from slicekit.controller.engine.reports import (
    PUBLISHED,
    READY_DELAY,
    Condition,
    Report,
    merge,
    not_ready,
)
from slicekit.controller.engine.status import StatusWriter
from slicekit.controller.problems import Problem

_EVENTS_PER_OWNER = 5
# Problems that last only a moment, such as a Pod that is seen before its Node, are not reported.
_FIRST_LOOK = 0.1
_NEXT_LOOK = 0.5  # An owner may have very many problems, and each look goes through them all.
_SERVED = (Phase.WAITING, Phase.FAILED, Phase.WITHDRAWN, Phase.PUBLISHING)
_NO_PLACEHOLDER = Problem(
    "NoPlaceholder",
    "no empty child is kept, as its header is not known; give the Template `placeholders`",
)


class Reporter:
    """Implements `Peer`. Of the controllers that serve an owner, the first writes its status."""

    __slots__ = (
        "_context",
        "_has_cleared",
        "_has_looked",
        "_leading_since",
        "_look_at",
        "_reconciler",
        "_reported",
        "_served_at",
        "_status",
    )

    def __init__(self, context: Context, reconciler: Reconciler) -> None:
        self._context = context
        self._reconciler = reconciler
        self._status: StatusWriter | None = None
        self._reported: tuple[Problem, ...] = ()
        self._look_at = math.inf
        self._has_looked = self._has_cleared = False
        self._leading_since = math.inf
        self._served_at: int | None = None  # The last generation of the owner that we served.

    @property
    def is_served(self) -> bool:
        return self._reconciler.intent.phase in _SERVED

    @property
    def is_unread(self) -> bool:
        return self._reconciler.intent.phase in (Phase.UNREAD, Phase.ABSENT)

    @property
    def is_troubled(self) -> bool:
        reconciler = self._reconciler
        has_problem = any(chain(reconciler.faults(), reconciler.warnings()))
        return self.is_served and (has_problem or reconciler.is_paused)

    def is_idle(self, now: float) -> bool:
        """Whether all that there is to say has been said."""
        if self._look_at == math.inf:
            return not (self._status and self._status.is_needed(now))
        if self._context.has_status and (not self._status or self._status.is_needed(now)):
            return False
        return self._has_looked and self._problems() == self._reported

    def oldest_change(self) -> float:
        """What a standby saw does not count, and neither does what a deleted owner cannot write."""
        owner = self._reconciler.owner
        if not owner or "deletionTimestamp" in owner["metadata"]:
            return math.inf
        return max(self._reconciler.oldest_change, self._leading_since)

    def status_changed(self) -> None:
        self._context.enqueue(self._reconciler.key)

    def advance(self, now: float, *, is_leading: bool) -> float:
        """Call it after each reconcile. Returns when to be called again."""
        if not is_leading:
            self.close()
            return math.inf
        self._leading_since = min(self._leading_since, now)
        if now >= self._look_at:
            return self._look(now)
        if self._look_at == math.inf and self._may_have_news():
            self._look_at = now + (_NEXT_LOOK if self._reported else _FIRST_LOOK)
        return self._look_at

    def report(self, now: float) -> Report | None:
        """None while there is nothing to say about the owner as it is now."""
        reconciler = self._reconciler
        ready = self._readiness(now) if self.is_served else None
        if not ready or not reconciler.owner:
            return None
        caches = self._context.caches.children
        children = [child for cache in caches for child in cache.of_owner(reconciler.key).values()]
        return Report(
            ready,
            items=sum(child.length for child in children),
            slices=len(children),
            generation=reconciler.owner["metadata"].get("generation"),
            fields=reconciler.services.status_fields,
            conditions=reconciler.services.conditions,
        )

    def close(self) -> None:
        if self._reported:
            self._context.events.update_problems(self._reconciler.key, self._reported, ())
        if self._status:
            self._status.close()
        self._status, self._reported, self._served_at = None, (), None
        self._look_at = self._leading_since = math.inf
        self._has_cleared = False

    def _may_have_news(self) -> bool:
        # With several sets, finding out would cost as much as the look itself.
        if self._context.has_status or self._reported or self._reconciler.has_several_sets:
            return True
        return self.is_troubled or self._lacks_placeholder()

    def _look(self, now: float) -> float:
        self._look_at, self._has_looked = math.inf, True
        self._record_events()
        if not self._context.has_status:
            return math.inf
        overdue_at = self.oldest_change() + READY_DELAY
        if now >= overdue_at or any(self._reconciler.faults()):
            self._reconciler.expect_convergence()
        self._look_at = self._advance_status(now)
        # A change that is still unwritten by then causes no event, so it needs a timer.
        return min(self._look_at, overdue_at if overdue_at > now else math.inf)

    def _readiness(self, now: float) -> Condition | None:
        reconciler = self._reconciler
        if reconciler.is_paused:
            return Condition("Ready", "Unknown", *PAUSED.problem)
        faults, warnings = list(reconciler.faults()), list(reconciler.warnings())
        is_overdue = now >= self.oldest_change() + READY_DELAY
        if faults or is_overdue:
            return not_ready([*(faults or [reconciler.delay_problem()]), *warnings])
        if warnings and not reconciler.is_settling:
            return not_ready(warnings)
        return PUBLISHED if reconciler.has_converged and not warnings else None

    def _problems(self) -> tuple[Problem, ...]:
        """Sorted, so that what is reported does not depend on the order of events."""
        found = chain(self._reconciler.faults(), self._reconciler.warnings())
        return tuple(heapq.nsmallest(_EVENTS_PER_OWNER, found)) if self.is_served else ()

    def _record_events(self) -> None:
        key, events, problems = self._reconciler.key, self._context.events, self._problems()
        if self.is_served and self._reconciler.is_paused:
            events.add(key, "Normal", PAUSED.problem)
        elif self._lacks_placeholder():
            events.add(key, "Warning", _NO_PLACEHOLDER)
        events.update_problems(key, self._reported, problems)
        self._reported = problems

    def _lacks_placeholder(self) -> bool:
        reconciler = self._reconciler
        return reconciler.has_converged and any(
            blueprint.keeps_last and not cache.has_children(reconciler.key)
            for blueprint, cache in zip(
                reconciler.intent.blueprints, self._context.caches.children, strict=False
            )
        )

    def _advance_status(self, now: float) -> float:
        reconciler = self._reconciler
        writer = next((p for p in self._context.peers(reconciler.key) if p and p.is_served), self)
        if writer is not self:
            writer.status_changed()
        generation = reconciler.owner["metadata"].get("generation", 0) if reconciler.owner else 0
        if not self._status:
            self._status = StatusWriter(self._context, reconciler.key, self._merged_report)
        if self.is_served:
            self._served_at, self._has_cleared = generation, False
        # After a restart, only its children show that the owner was served.
        was_served = self._served_at is not None or reconciler.publication
        has_left = was_served and reconciler.intent.phase is Phase.NOT_SERVED
        # Only once, since another process may serve the owner now, and would restore its status.
        if has_left and writer is self and not self._has_cleared:
            self._status.clear(generation if self._served_at is None else self._served_at)
            self._has_cleared = True
        return self._status.advance(now)

    def _merged_report(self, now: float) -> Report | None:
        peers = [
            p
            for p in self._context.peers(self._reconciler.key)
            if not p or p.is_served or p.is_unread
        ]
        if next((p for p in peers if p and p.is_served), None) is not self:
            return None
        return merge([peer.report(now) if peer else None for peer in peers])
