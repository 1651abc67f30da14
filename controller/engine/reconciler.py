"""Reconciles one owner: reads it, runs its source, and offers its next request to the writer."""

import logging
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson

from slicekit.controller.api.owner import Owner
from slicekit.controller.api.sources import Members, Polled
from slicekit.controller.cache.dependencies import Call
from slicekit.controller.cache.views import Lag
from slicekit.controller.engine.allowance import USED_ANNOTATION, Allowance
from slicekit.controller.engine.context import Context
from slicekit.controller.engine.events import log_fields
from slicekit.controller.engine.finalizer import Finalizer
from slicekit.controller.engine.intent import Intent, Phase, absent_intent, read_intent
from slicekit.controller.engine.owner_api import OwnerApi
from slicekit.controller.kinds import Object, split_key
from slicekit.controller.problems import Hold, Problem, Wait
from slicekit.controller.sources.feed import APPLYING, Change, Feed, FeedContext, Part, SourceFeed
from slicekit.controller.sources.members import MemberFeed
from slicekit.controller.sources.polling import PollFeed
from slicekit.controller.sources.several import SeveralFeeds
from slicekit.controller.sources.streaming import StreamFeed
from slicekit.controller.writing.children import ORIGINS_ANNOTATION, Children
from slicekit.controller.writing.marks import controller_reference
from slicekit.controller.writing.requests import Outcome, Request, Urgency
from slicekit.controller.writing.retries import Retries

log = logging.getLogger("slicekit")

PAUSED_ANNOTATION = "slicekit.dev/paused"
PAUSED = Hold("Paused", f"{PAUSED_ANNOTATION} is set: no child is written")
_NOT_LEADING = Hold("NotLeading", "this process does not hold the Lease")
_UNREAD = Hold("CacheBehind", "the owner has not been read yet")
_HANDING_OVER = Hold("Behind", "requests for the owner's earlier children are in flight")
_FAILED = Hold("SourceFailed", "a function of the controller has failed")
_DELETING = Problem("Deleting", "the owner is being deleted, so no child can be created")
_CRASHED = "slicekit has a bug, whose traceback is in the log; it starts afresh"
_RETRY_AFTER_CRASH = 10


class _IntentCall(Call):
    """The calls of `when`, `template` and `select`."""

    __slots__ = ("_context", "_key", "is_valid")

    def __init__(self, context: Context, key: str) -> None:
        super().__init__()
        self.is_valid = False
        self._context = context
        self._key = key

    def run(self, obj: Object, state: dict[str, Any], api: OwnerApi) -> Intent:
        self.is_valid = True
        return read_intent(self._context, obj, state, api, self)

    def invalidate(self) -> None:
        self.is_valid = False
        self._context.enqueue(self._key)


class Reconciler:
    """Implements `Requester`. There is one for every key that an owner has or a child names.

    Its states are `Phase`. It has `children` while it publishes in one place, or deletes what it
    has published. Without a `feed` nothing is desired.
    """

    __slots__ = (
        "_call",
        "_complete_at",
        "_context",
        "_crash",
        "_earlier_children",
        "_earlier_members",
        "_feed_lags",
        "_is_leading",
        "_is_responsible",
        "_namespace",
        "_stalled_since",
        "_state",
        "_waiting_since",
        "allowance",
        "api",
        "children",
        "feed",
        "finalizer",
        "has_converged",
        "hold",
        "intent",
        "is_paused",
        "key",
        "lags",
        "orphans",
        "owner",
    )

    def __init__(self, context: Context, key: str) -> None:
        self.key = key
        self.owner: Object | None = None
        """As it was last read."""
        self.is_paused = False
        self.intent = Intent(Phase.UNREAD)
        self.api = OwnerApi(context, key)
        self.feed: Feed | None = None
        self.children: Children | None = None
        self.finalizer: Finalizer | None = None
        self.lags: tuple[Lag, ...] = ()
        self.hold: Hold | None = _UNREAD
        """Why no request at all may be made for the owner."""
        self.has_converged = False
        """Whether the children have been right since the owner was read, or had a problem."""
        self.orphans: tuple[str, ...] = ()
        """The children that name this owner, if it does not exist, and have no reference."""
        self._context = context
        self._namespace = split_key(key)[0]
        self._call = _IntentCall(context, key)
        self.allowance = Allowance()
        self._state: dict[str, Any] = {}
        # `state` outlives a feed, so the next one calls `removed` for what went meanwhile.
        self._earlier_members: dict[str, set[str]] | None = None
        self._earlier_children: tuple[Children, ...] = ()  # Closed, with requests in flight.
        self._feed_lags: tuple[Lag, ...] = ()
        self._is_leading = False
        self._is_responsible = False  # Whether we lead, and know what to write, and may write it.
        self._crash: Hold | None = None
        self._complete_at = math.inf  # When the desired items were first complete after that.
        self._waiting_since = math.inf  # Since when a feed has owed an answer that has no timeout.
        self._stalled_since = math.inf  # From the last children, for those that take their place.
        context.caches.owner_added(self._namespace)

    def close(self) -> None:
        self._context.writing.outbox.withdraw(self)
        self._stop_publishing()
        self._drop_finalizer()
        self._call.reset()
        for cache in self._context.caches.children:
            cache.forget_owner(self.key)
        self._context.caches.owner_removed(self._namespace)

    # News from the caches.

    def invalidate(self) -> None:
        """Has the owner read again."""
        self._call.invalidate()

    def has_lag_changed(self) -> bool:
        """Whether a cache that this owner needs is in another state than at its last reconcile."""
        if not self._call.is_valid or self.api.has_waiting_calls:
            return True
        feed_lags = self.feed.lags if self.feed else ()
        return feed_lags != self._feed_lags or self._shared_lags() + self.api.lags() != self.lags

    # One turn in the work queue.

    def reconcile(self, now: float, *, is_leading: bool) -> float:
        """Does a bounded amount of work. Returns when to be called again at the latest."""
        if self._crash:
            if now < self._crash.until:
                return self._crash.until
            self._crash = None
            self.invalidate()
        if is_leading != self._is_leading:
            self._change_role(is_leading)
        for cache in () if is_leading else self._context.caches.children:
            cache.stand_by(self.key)
        self.api.repeat_waiting_calls()
        if self.api.is_refresh_due:
            self._call.is_valid = False
        if not self._call.is_valid:
            self._read_owner()
        if not self.children:
            self._start_publishing()
        wake_at = self._advance_feed(now)
        if self.finalizer:
            wake_at = min(wake_at, self.finalizer.advance(self.intent, now, is_leading=is_leading))
        feed_hold = self.feed.hold if self.feed else None
        self.hold = self._find_hold(feed_hold)
        urgency = None
        if children := self.children:
            if not self._is_responsible and is_leading and not (feed_hold or self.is_paused):
                self._is_responsible = True
                children.restart_ages(now, self._stalled_since)
                self._stalled_since = math.inf
            if not self.hold or self.hold is _NOT_LEADING:
                urgency, due_at = children.prepare(now, is_leading=not self.hold)
                # A standby may start afresh when it leads, and its waits would then be back.
                if is_leading and self.allowance.is_open and self._end_waits(children, now):
                    urgency, due_at = None, now
                wake_at = min(wake_at, due_at)
                self._note_progress(children, now)
        self._offer(None if self.hold else urgency)
        if self.orphans or self.intent.phase is Phase.ABSENT:
            self._find_orphans()
        return wake_at

    def _change_role(self, is_leading: bool) -> None:
        self._is_leading, self._is_responsible = is_leading, False
        self._waiting_since = self._stalled_since = math.inf
        self.expect_convergence()
        if self.allowance.is_open:
            self.allowance.doubt()
            self.invalidate()
        if self._needs_lead:
            # The other leader's work makes what the source remembers out of date.
            self._stop_publishing()
            self._forget_functions_state()
            self.invalidate()
        elif self.feed and self.feed.is_in_doubt:
            self._stop_publishing()
        elif self.children:
            self.children.wake_all()

    @property
    def _needs_lead(self) -> bool:
        """Whether the source runs only on the leader. A standby keeps any other warm."""
        source, *others = self._context.controller.sources
        is_several = bool(others) or self.intent.is_several
        return is_several or not isinstance(source, Members) or source.trigger is not None

    def _forget_functions_state(self) -> None:
        self._call.reset()
        self._state, self.api = {}, OwnerApi(self._context, self.key)
        self._earlier_members = None

    def _read_owner(self) -> None:
        caches, before = self._context.caches, self.owner
        owner = caches.without_volatile_fields(caches.owners.get(self.key))
        if before and (not owner or before["metadata"]["uid"] != owner["metadata"]["uid"]):
            self._stop_publishing()
            self._forget_functions_state()
            self._drop_finalizer()
            self.owner = before = None
            self.allowance = Allowance()
            self.intent, self.is_paused = Intent(Phase.UNREAD), False
        if owner is None:
            lag = caches.owners.lag(self._namespace)
            if not lag or lag.is_usable:
                self.intent = absent_intent(self._context)
                self._call.is_valid = bool(self.intent.blueprints)
            return
        # While a cache is only being filled, the functions would be called in vain.
        if _is_filling(caches.lags_for(self._namespace)):
            return
        earlier, intent = self.intent, self._call.run(owner, self._state, self.api)
        self.owner, self.intent = owner, intent
        self.finalizer = self.finalizer or Finalizer.if_needed(self._context, self.key, owner)
        self.is_paused = _is_paused(owner) and not intent.despite_pause
        self._is_responsible &= not self.is_paused
        status = self._context.has_status and (caches.owners.get(self.key) or {}).get("status")
        self.allowance.read(owner, (status or {}).get("conditions") or ())
        self.expect_convergence()
        if not self.children or not intent.can_follow(earlier) or self._lacks_finalizer:
            # A template that keeps changing must not keep all that is unstored young.
            since = min(self._stalled_since, self.unstored_since)
            self._stop_publishing()
            self._stalled_since = since if intent.place and not self.is_paused else math.inf
            return
        change = _change(before, owner)
        self.children.owner_changed(intent.blueprints, retry=change is Change.SPEC)
        if self.feed and intent.owner:
            self.feed.update(intent.owner, intent.parts, change)

    @property
    def _lacks_finalizer(self) -> bool:
        """Whatever the source makes before the finalizer is stored might never be cleaned up."""
        if not (self.finalizer and self.owner and self.intent.owner):
            return False
        return not self.finalizer.allows_source(self.owner)

    def _drop_finalizer(self) -> None:
        if self.finalizer:
            self.finalizer.stop()
        self.finalizer = None

    def _start_publishing(self) -> None:
        context, intent, caches = self._context, self.intent, self._context.caches
        if not intent.blueprints or not self._call.is_valid or self._lacks_finalizer:
            return
        if self._needs_lead and not self._is_leading:
            for part in intent.parts:
                if (selection := part.selection) and isinstance(part.source, Members):
                    view = caches.membership(part.source, selection.cluster).view
                    self.api.keep_watched(view, selection.namespace or "", self._call)
        elif intent.owner or any(cache.has_children(self.key) for cache in caches.children):
            retries = Retries(caches.owner_kind, self.key, self._is_current)
            self.children = Children(
                context.writing,
                context.encoder,
                caches.children,
                self.key,
                intent.blueprints,
                retries,
            )
            self.feed = self._new_feed(self.children)
            self.expect_convergence()

    def _is_current(self, encoded: bytes) -> bool:
        """Whether an owner that has just been read is as we take it to be."""
        caches, selector = self._context.caches, self._context.caches.owner_kind.selector
        if self.intent.phase is not Phase.ABSENT or selector is None:
            return caches.is_cached_owner(self.key, encoded)
        owner = orjson.loads(encoded)
        return not (selector.matches(owner["metadata"].get("labels") or {}) or _is_paused(owner))

    def _new_feed(self, children: Children) -> Feed | None:
        context, intent = self._context, self.intent
        if not intent.owner:
            return None
        may_wait = context.settings.removal_waits
        lent = FeedContext(
            children, children.retained, context.runner, context.failures, self._wake, may_wait
        )
        if intent.is_several:
            return SeveralFeeds(lent, children, self._source_feed, intent.owner, intent.parts)
        return self._source_feed(lent, intent.owner, intent.parts[0])

    def _wake(self) -> None:
        self._context.enqueue(self.key)

    def _source_feed(self, lent: FeedContext, owner: Owner[Any], part: Part) -> SourceFeed:
        source, selection = part.source, part.selection
        if isinstance(source, Polled):
            return PollFeed(lent, source, owner)
        if not isinstance(source, Members):
            return StreamFeed(lent, source, owner)
        assert selection
        membership = self._context.caches.membership(source, selection.cluster)
        feed = MemberFeed(lent, membership, owner, selection, self._call.invalidate)
        feed.inherit((self._earlier_members or {}).pop(part.name, ()))
        return feed

    def _stop_publishing(self) -> None:
        feed, children, self.feed, self.children = self.feed, self.children, None, None
        self._is_responsible, self._feed_lags = False, ()
        self._waiting_since = self._stalled_since = math.inf
        if children:
            self._earlier_children += (children,) if children.in_flight else ()
            children.close()
        if feed:
            self._earlier_members = feed.members()
            feed.close()
            self.api.is_pending = False

    def _advance_feed(self, now: float) -> float:
        shared, feed, wake_at = self._shared_lags(), self.feed, math.inf
        self.lags = shared + self.api.lags()
        if not feed:
            return wake_at
        # The functions must run beside a failed cache that only some calls claim, because a claim
        # ends only when its call is repeated or dropped.
        may_call = not self.lags or all(
            lag.is_usable or (lag.hold.is_fault and lag not in shared) for lag in self.holding_lags
        )
        if may_call and self._call.is_valid:
            if self.api.poll_delay is not None:
                feed.poll_in(self.api.poll_delay)
                self.api.poll_delay = None
            wake_at = feed.advance(now)
            self.lags = shared + self.api.lags()
        self._feed_lags = feed.lags
        self._waiting_since = min(self._waiting_since, now) if feed.overdue_problem else math.inf
        return wake_at

    def _shared_lags(self) -> tuple[Lag, ...]:
        return self._context.caches.lags_for(self._namespace)

    @property
    def holding_lags(self) -> tuple[Lag, ...]:
        """Those that can stop the whole owner. One source's lookup must not hold back another."""
        return self._shared_lags() if self.intent.is_several else self.lags

    def _find_hold(self, feed_hold: Hold | None) -> Hold | None:
        for lag in self.holding_lags if self.lags else ():
            if not lag.is_usable:
                return lag.hold
        if not self._call.is_valid:
            return _UNREAD
        if self.intent.phase is Phase.FAILED:
            return _FAILED
        if feed_hold:
            return feed_hold
        if self._earlier_children:
            return _HANDING_OVER
        if self.is_paused:
            return PAUSED
        return None if self._is_leading and not self._context.settings.is_planning else _NOT_LEADING

    def _end_waits(self, children: Children, now: float) -> bool:
        """Uses the allowance, if something waits and the source has had its say."""
        feed, caches = self.feed, self._context.caches.children
        stored = (child.metadata for cache in caches for child in cache.of_owner(self.key).values())
        if not self.allowance.check_unused(stored):
            return False
        has_ended = feed is not None and feed.end_waits()
        if not has_ended and not any(wait.is_endable for wait in children.waits()):
            if self.allowance.is_for_earlier_wait and self.has_converged:
                self.allowance.is_open = False  # The wait that it was set for has ended.
            return False
        children.end_waits(now)
        self.allowance.is_open = False
        return True

    def _note_progress(self, children: Children, now: float) -> None:
        feed, is_converged = self.feed, children.is_converged
        if is_converged and feed:
            feed.record_published()
        if self.has_converged and not self.api.waiters:
            return

        # Under constant change it never converges, so it is enough that older changes are stored.
        def is_published(time: float) -> bool:
            return is_converged or (time < now and not children.has_unstored_from(time))

        is_complete = not (feed and feed.is_pending)
        if is_complete and not self.api.is_pending:
            self._complete_at = min(self._complete_at, now)
            self.has_converged = self.has_converged or is_published(self._complete_at)
        if not feed or feed.may_release_waiters:
            self.api.release_waiters(now, children.in_flight, is_published)

    def _offer(self, urgency: Urgency | None) -> None:
        outbox, place = self._context.writing.outbox, self.intent.place
        if urgency is None:
            outbox.withdraw(self)
        else:
            outbox.submit(self, place[0] if place else self._namespace, urgency)

    def _find_orphans(self) -> None:
        """Children that still refer to the missing owner are left to the garbage collector."""
        context, reported, self.orphans = self._context, self.orphans, ()
        for cache in context.caches.children if self.intent.phase is Phase.ABSENT else ():
            for key, child in cache.of_owner(self.key).items():
                if not controller_reference(child.metadata):
                    self.orphans += (key,)
                    if key not in reported:
                        owner = f"{cache.marks.owner_kind.name} {self.key}"
                        fields = log_fields(context.controller.name, self.key, "Orphan")
                        words = "%s %s is an orphan: there is no %s"
                        log.warning(words, cache.kind.name, key, owner, extra=fields)

    # One turn in the writer's queue.

    def next_request(self, now: float) -> Request | None:
        self._context.catch_up(self.key, now)
        self._context.writing.outbox.withdraw(self)
        children, request = self.children, None
        if children and not self.hold:
            notes = {USED_ANNOTATION: self.allowance.used_value, ORIGINS_ANNOTATION: None}
            request = children.start(now, self.feed.trigger_time if self.feed else None, notes)
        # The request may have turned into a wait, or there may be another to make meanwhile.
        if not request or (children and children.may_start_another):
            self._context.enqueue(self.key)
        return request

    def finish(self, request: Request, outcome: Outcome, now: float) -> None:
        self._context.enqueue(self.key)
        earlier = self._earlier_children
        children = next((each for each in earlier if request in each.in_flight), self.children)
        assert children
        try:
            children.finish(request, outcome, now)
        finally:
            self._earlier_children = tuple(each for each in earlier if each.in_flight)

    def record_crash(self, error: Exception) -> None:
        """Drops all that was worked out, and starts afresh from the caches a little later."""
        context = self._context
        fields = log_fields(context.controller.name, self.key, "InternalError")
        log.error("starting %s afresh", self.key, exc_info=error, extra=fields)
        context.metrics.count_error("internal")
        with suppress(Exception):  # The state that it has to undo may be what is broken.
            self._stop_publishing()
            self._call.reset()
        if not self._crash:
            until = context.writing.clock() + _RETRY_AFTER_CRASH
            self.hold = self._crash = Hold("InternalError", _CRASHED, until, is_fault=True)
            context.enqueue(self.key)

    # How the owner fares.

    @property
    def is_obsolete(self) -> bool:
        if self.intent.phase is not Phase.ABSENT or self._earlier_children:
            return False
        caches = self._context.caches
        has_children = any(cache.has_children(self.key) for cache in caches.children)
        return not has_children and not caches.owners.get(self.key)

    @property
    def is_working(self) -> bool:
        """Whether it awaits an answer or has writes to make, other than ones that keep failing."""
        children = self.children
        if self._earlier_children or (children and children.in_flight) or _is_filling(self.lags):
            return True
        if self.finalizer and self.finalizer.is_working:
            return True
        if not children or any(not lag.is_usable for lag in self.holding_lags):
            return False
        if self.api.is_pending:
            return True
        if self.hold is APPLYING:
            return True
        return bool(self.feed and self.feed.is_running) or (not self.hold and children.is_working)

    @property
    def is_settling(self) -> bool:
        """Whether its first answer or its first writes for the owner as it is now are under way."""
        if self.has_converged or self._crash:
            return False
        if not self._call.is_valid or (self.feed and self.feed.is_pending) or self.hold is APPLYING:
            return True
        is_writing = self.children is not None and not self.hold and self.children.is_working
        return is_writing or _is_filling(self.lags)

    @property
    def unstored_since(self) -> float:
        """Since when something that we should have stored has not been. Infinite if nothing is.

        What a standby saw does not count, and neither does what a paused owner cannot write.
        """
        if self.finalizer and not self.children:
            return self.finalizer.missing_since
        if not self.children or not self._is_leading or self.is_paused:
            return math.inf
        if not self.owner:
            return math.inf
        since = self.children.unstored_since if self._is_responsible else math.inf
        return min(since, self._waiting_since)

    @property
    def is_being_deleted(self) -> bool:
        return self.owner is not None and "deletionTimestamp" in self.owner["metadata"]

    def expect_convergence(self) -> None:
        """Keeps the owner from being Ready until all that it has to write now has been written."""
        self.has_converged, self._complete_at = False, math.inf

    def faults(self) -> list[Problem]:
        """The problems that stop writes, or make the caches unreliable."""
        holds = [lag.hold for lag in (*self.lags, *self._feed_lags)]
        holds += [self._crash] if self._crash else ()
        holds += self.children.holds() if self.children else ()
        return list(dict.fromkeys(hold.problem for hold in holds if hold.is_fault)) if holds else []

    def warnings(self) -> list[Problem]:
        """The problems of the controller's functions, and of single items."""
        return [
            *(self._call.warnings or ()),
            *(self.finalizer.problems() if self.finalizer else ()),
            *(self.feed.problems() if self.feed else ()),
            *(self.children.problems() if self.children else ()),
        ]

    def waits(self) -> list[Wait]:
        """What is kept although it is no longer given."""
        feed, children = self.feed, self.children
        return [
            *(feed.waits() if feed else ()),
            *(children.waits() if children else ()),
        ]

    def cause_of_delay(self) -> Problem | None:
        """Why a change is waiting, if it is for more than its turn."""
        if self.feed and self.feed.overdue_problem:
            return self.feed.overdue_problem
        hold = self.hold or (next(self.children.holds(), None) if self.children else None)
        if hold:
            return hold.problem
        return _DELETING if self.is_being_deleted else None

    # The resync.

    def resync(self) -> Iterator[str | None]:
        """Works the owner's state out afresh from the caches, in steps, and mends what differs.

        A step yields what was wrong, if anything.
        """
        if (
            self._crash
            or not self._call.is_valid
            or any(not lag.is_usable for lag in self.holding_lags)
        ):
            return
        if mistake := self._check_intent():
            self.invalidate()
            yield mistake
            return
        children = self.children
        if not children:
            return
        for mistake in self.feed.resync() if self.feed else ():
            yield mistake
            if self.children is not children:
                return
        for mistake in children.audit():
            if mistake:
                self._stop_publishing()
            yield mistake
            if self.children is not children:
                return
        children.wake_all()

    def _check_intent(self) -> str | None:
        caches = self._context.caches
        owner = caches.without_volatile_fields(caches.owners.get(self.key))
        if owner != self.owner:
            return "the owner differed from the one in the cache"
        # Functions that keep state cannot be called again without an effect on it.
        if owner is None or self._state:
            return None
        call = _IntentCall(self._context, self.key)
        fresh = call.run(owner, {}, OwnerApi(self._context, self.key))
        call.reset()
        return None if fresh == self.intent else "`when`, `template` or `select` was out of date"


def _is_paused(owner: Object) -> bool:
    return (owner["metadata"].get("annotations") or {}).get(PAUSED_ANNOTATION) == "true"


def _is_filling(lags: tuple[Lag, ...]) -> bool:
    """Whether some cache is not usable yet, and needs only time."""
    return any(not lag.is_usable and not lag.hold.is_fault for lag in lags)


def _change(before: Object | None, after: Object) -> Change:
    """The spec is everything but the metadata and the status, since not every kind has a `spec`."""
    if before == after:
        return Change.NONE
    fields = {*(before or ()), *after} - {"metadata", "status"}
    is_same = before and all(before.get(field) == after.get(field) for field in fields)
    return Change.METADATA if is_same else Change.SPEC
